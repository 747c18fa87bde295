"""Which dtype an operation computes in, under each of the four promotion modes."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from ndflow.core import scopes
from ndflow.core.dtypes import BOOL, FLOAT64, DType, kind
from ndflow.runtime import _native

#: What promotion knows of an operand: its dtype, or the type of a (weak) Python scalar.
Typed = DType | type

_MODES = {"legacy": "legacy", "numpy": "legacy", "off": "off", "all": "all", "safe": "safe"}
_RANK = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_WEAK_RANK: dict[Any, int] = {bool: 0, int: 1, float: 2, complex: 3}


class Policy(NamedTuple):
    mode: str = "legacy"
    prefer_float32: bool = False


NUMPY = Policy()
_default = NUMPY


def _policy(mode: str, prefer_float32: bool) -> Policy:
    if mode not in _MODES:
        raise ValueError(f"unknown promotion mode {mode!r}: choose one of {', '.join(map(repr, _MODES))}")
    return Policy(_MODES[mode], bool(prefer_float32))


def current_policy() -> Policy:
    return scopes.policy.get() or _default


def set_default_policy(mode: str, prefer_float32: bool) -> None:
    global _default
    _default = _policy(mode, prefer_float32)
    _native.set_forwarding(_default == NUMPY)


def promotion(mode: str, prefer_float32: bool = False) -> AbstractContextManager[None]:
    """Use a promotion mode for a block, in this thread or task only.

    The modes are "legacy" (NumPy's rules; also "numpy"), "off", "all" and "safe". With
    `prefer_float32`, Python floats that meet no float array become float32.
    """
    policy = _policy(mode, prefer_float32)
    return scopes.setting(scopes.policy, None if policy == _default else policy)


def numpy_policy() -> Policy | None:
    """The value of the policy's scope that gives NumPy's rules. None keeps the C fast paths open."""
    return None if _default == NUMPY else NUMPY


def default_dtype(scalar_type: type, policy: Policy) -> DType:
    """The dtype of a Python scalar that stands alone."""
    if policy.prefer_float32 and scalar_type in (float, complex):
        return np.dtype(np.float32 if scalar_type is float else np.complex64)
    return np.dtype(scalar_type)


def _numpy_join(a: Typed, b: Typed) -> DType:
    # Unlike result_type, the loops of add know what bfloat16 makes with every other dtype.
    return np.add.resolve_dtypes((a, b, None))[2]


def _significant_bits(dtype: DType) -> int:
    if dtype.kind in "fc":
        return np.finfo(dtype).nmant + 1
    return 8 if kind(dtype) == "f" else 1 if dtype == BOOL else 8 * dtype.itemsize


def _refusal(a: Typed, b: Typed, mode: str) -> TypeError:
    names = [f"Python {each.__name__}" if isinstance(each, type) else each.name for each in (a, b)]
    return TypeError(
        f"promotion mode {mode!r} does not combine {names[0]} with {names[1]}: convert one with astype"
    )


def _join(a: DType, b: DType, mode: str) -> DType:
    if a == b:
        return a.newbyteorder("=") if not a.isnative else a
    if mode == "legacy":
        return _numpy_join(a, b)
    low, high = sorted((a, b), key=lambda dtype: _RANK[kind(dtype)])
    joined = high if _RANK[kind(low)] < 2 <= _RANK[kind(high)] else _numpy_join(a, b)
    loses = _significant_bits(low) > _significant_bits(joined)
    if mode == "off" or (mode == "safe" and (joined not in (a, b) or loses)):
        raise _refusal(a, b, mode)
    return joined


def _join_weak(dtype: DType, weak: type, policy: Policy) -> DType:
    rank = _RANK[kind(dtype)]
    if _WEAK_RANK[weak] <= rank:
        return dtype
    exact = dtype in (BOOL, FLOAT64) or (rank == 1 and weak is complex and dtype.itemsize < 8)
    if policy.mode == "off" or (policy.mode == "safe" and not exact):
        raise _refusal(dtype, weak, policy.mode)
    return _numpy_join(dtype, weak) if rank == 2 else default_dtype(weak, policy)


def _tagged(operands: tuple[Typed, ...]) -> tuple[bool, ...]:
    # A dtype equals the Python type that names it, so a cache needs more to tell the two apart.
    return tuple([type(operand) is type for operand in operands])


@lru_cache(maxsize=4096)
def _common_dtype(operands: tuple[Typed, ...], weakness: tuple[bool, ...], policy: Policy) -> DType:
    strong = [operand for operand in operands if not isinstance(operand, type)]
    weak = [operand for operand in operands if isinstance(operand, type)]
    highest = max(weak, key=_WEAK_RANK.__getitem__, default=bool)
    if not strong:
        return default_dtype(highest, policy)
    # Floats first, as NumPy does: int8 and uint8 both fit in float16, though their join does not.
    strong.sort(key=lambda dtype: -_RANK[kind(dtype)])
    return _join_weak(reduce(lambda a, b: _join(a, b, policy.mode), strong, strong[0]), highest, policy)


def common_dtype(*operands: Typed) -> DType:
    """The dtype that the operands are brought to, under the current policy."""
    return _common_dtype(operands, _tagged(operands), current_policy())


@lru_cache(maxsize=8192)
def _loop_dtypes(
    ufunc: np.ufunc, operands: tuple[Typed, ...], weakness: tuple[bool, ...], policy: Policy
) -> tuple[DType, ...]:
    # The exponent of ldexp is a count, not a number to combine.
    if (policy != NUMPY and ufunc is not np.ldexp) or all(weakness):
        common = _common_dtype(operands, weakness, policy)
        if policy.mode != "legacy" or (any(weakness) and (all(weakness) or kind(common) in "fc")):
            operands = (common,) * len(operands)
    given = tuple(BOOL if operand is bool else operand for operand in operands)
    return tuple(ufunc.resolve_dtypes(given + (None,) * ufunc.nout))


def loop_dtypes(ufunc: np.ufunc, operands: tuple[Typed, ...]) -> tuple[DType, ...]:
    """The dtypes of the inputs and then the outputs of the loop that serves these operands."""
    return _loop_dtypes(ufunc, operands, _tagged(operands), scopes.policy.get() or _default)
