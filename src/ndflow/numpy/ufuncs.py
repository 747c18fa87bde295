"""ndflow's version of any ufunc, NumPy's or another library's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dispatch import bind
from ndflow.core.dtypes import BOOL
from ndflow.core.errors import NotComposable
from ndflow.core.promotion import loop_dtypes
from ndflow.numpy.arguments import EXACT_CASTINGS, cast_to, check_cast, deliver, destination_of, order_for
from ndflow.numpy.deferred_masks import Selection, lanewise
from ndflow.numpy.host_calls import call_on_host, is_left_to_numpy, with_numpy_dtypes
from ndflow.primitives.conversion import as_array, is_weak, typed
from ndflow.primitives.creation import cast
from ndflow.primitives.pointwise import pointwise_for, rows
from ndflow.primitives.pointwise import where as select
from ndflow.primitives.products import matmul
from ndflow.runtime._native import Forwarder

#: For a ufunc that is no pointwise row (several outputs, or core axes): its result from its inputs.
composed: dict[np.ufunc, Callable[..., Any]] = {}
#: `reduce`, `accumulate` and the rest, each a function of the NumPy ufunc and the method's arguments.
methods: dict[str, Callable[..., Any]] = {}

_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")
_TAKE_ANY_DTYPE = (np.logical_and, np.logical_or, np.logical_xor)
_wrappers: dict[np.ufunc, Ufunc] = {}


def _loop_operands(ufunc: np.ufunc, values: Any, signature: Any, casting: Any) -> list[Array]:
    """The inputs in the dtypes of the loop that `dtype=`, `signature=` and `casting=` select."""
    pairs = [typed(value) for value in values]
    typings = tuple(typing for _, typing in pairs)
    if casting in EXACT_CASTINGS and ufunc.signature is None and any(map(is_weak, values)):
        # `resolve_dtypes` does not apply `casting` to Python scalars, so a call on no elements validates it.
        samples = [typing(1) if isinstance(typing, type) else np.empty(0, typing) for typing in typings]
        options = {} if signature is None else {"signature": signature}
        with np.errstate(all="ignore"):
            ufunc(*samples, casting=casting, **options)
    if signature is None:
        dtypes = loop_dtypes(ufunc, typings)
    else:
        given = tuple(BOOL if typing is bool else typing for typing in typings) + (None,) * ufunc.nout
        dtypes = ufunc.resolve_dtypes(given, signature=signature, casting=casting)
    operands = []
    for (value, _), dtype in zip(pairs, dtypes, strict=False):
        if not is_weak(value) and ufunc not in _TAKE_ANY_DTYPE:
            check_cast(value.dtype, dtype, casting, ufunc.__name__)
        operands.append(as_array(value, dtype) if is_weak(value) else cast_to(value, dtype))
    return operands


def _computed(ufunc: np.ufunc, values: Any, signature: Any, casting: Any, core: dict[str, Any]) -> Any:
    if ufunc in composed:
        return composed[ufunc](*_loop_operands(ufunc, values, signature, casting), **core)
    if ufunc.nout > 1 or ufunc.signature is not None:
        raise NotComposable(f"{ufunc.__name__} has no composition")
    if signature is None and casting == "same_kind":
        return pointwise_for(ufunc)(*values)
    try:
        operands = _loop_operands(ufunc, values, signature, casting)
    except OverflowError:
        if signature is not None:
            raise
        # A comparison accepts a Python int that is out of bounds for the other operand's dtype.
        return pointwise_for(ufunc)(*values)
    return bind(pointwise_for(ufunc), tuple(operands), {})


def _check_core_axes(ufunc: np.ufunc, values: Any, result: Array, out: Array, core: dict[str, Any]) -> None:
    """A product stretches to fit `out` along its loop axes only."""
    rank = sum(as_array(x).ndim > 1 for x in values) if ufunc is np.matmul else int(ufunc is not np.vecdot)
    rank = result.ndim if core.get("axes") or core.get("keepdims") else rank
    if result.shape[result.ndim - rank :] != out.shape[out.ndim - rank :]:
        raise ValueError(f"{ufunc.__name__}: out has shape {out.shape}, but the result has {result.shape}")


def _call_with_options(
    ufunc: np.ufunc,
    *values: Any,
    out: Any = None,
    where: Any = True,
    casting: Any = "same_kind",
    order: str | None = "K",
    dtype: Any = None,
    subok: bool = True,
    signature: Any = None,
    **core: Any,
) -> Any:
    name = ufunc.__name__
    if not ufunc.nin <= len(values) <= ufunc.nargs or (len(values) > ufunc.nin and out is not None):
        raise TypeError(f"{name} takes {ufunc.nin} inputs and {ufunc.nout} outputs, given once each")
    if ufunc.nout > 1 and not (out is None or out is ... or isinstance(out, tuple)):
        raise TypeError(f"{name} has {ufunc.nout} outputs, so out must be a tuple")
    if isinstance(out, tuple) and any(destination is ... for destination in out):
        raise TypeError(f"{name} takes out=..., but no ... inside a tuple")
    values, outs = values[: ufunc.nin], values[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
    outs = (*[None if each is ... else each for each in outs], *(None,) * (ufunc.nout - len(outs)))
    if len(outs) != ufunc.nout:
        raise ValueError(f"{name} has {ufunc.nout} outputs, but out holds {len(outs)}")
    if core and ufunc.signature is None:
        raise TypeError(f"{name} takes no argument {next(iter(core))!r}")
    if dtype is not None:
        if signature is not None:
            raise TypeError(f"{name} takes a dtype or a signature, not both")
        signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    if where is not True and (where := as_array(where)).dtype != BOOL:
        raise TypeError(f"{name}: where must be boolean, not {where.dtype}")
    if casting != "same_kind":
        np.can_cast(BOOL, BOOL, casting)  # refuses a rule that does not exist

    if where is True:
        result = _computed(ufunc, values, signature, casting, core)
    else:
        # The places that are left out are computed too, so they must not fail or warn.
        if ufunc is np.power and not is_weak(values[1]) and as_array(values[1]).dtype.kind == "i":
            values = (values[0], select(where, values[1], 0))
        with np.errstate(all="ignore"):
            result = _computed(ufunc, values, signature, casting, core)

    results = []
    for each, destination in zip(result if ufunc.nout > 1 else (result,), outs, strict=True):
        if destination is None and where is not True:
            each = select(where, each, each.dtype.type(0))
        if destination is None and (out is ... or (each.ndim > 1 and order != "K")):
            each = cast(each, dtype=each.dtype, order=order_for(order, each.ndim, each))
        if destination is not None and ufunc.signature is not None:
            _check_core_axes(ufunc, values, each, destination_of(destination), core)
        results.append(deliver(each, destination, casting, where, stretch=True))
    return tuple(results) if ufunc.nout > 1 else results[0]


def _or_on_host(composition: Callable[..., Any], ufunc: np.ufunc, original: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_left_to_numpy(args):
            return call_on_host(original, args, kwargs)
        try:
            return composition(ufunc, *args, **kwargs)
        except NotComposable:
            return call_on_host(original, args, kwargs)
        except TypeError as error:
            return with_numpy_dtypes(error, call, args, kwargs)

    return call


def _call(ufunc: np.ufunc, *values: Any, **options: Any) -> Any:
    if Selection in map(type, values) and not options and len(values) == ufunc.nin and not ufunc.signature:
        result = lanewise(ufunc, values)
        if result is not NotImplemented:
            return result
    if not options and len(values) == ufunc.nin and ufunc.nout == 1 and ufunc.signature is None:
        return pointwise_for(ufunc)._apply(*values)
    return _call_with_options(ufunc, *values, **options)


def _method(name: str) -> Callable[..., Any]:
    return lambda ufunc, *args, **kwargs: methods[name](ufunc, *args, **kwargs)


class Ufunc(Forwarder):
    """A ufunc that takes and returns ndflow arrays, with the methods and attributes of NumPy's."""

    def __init__(self, ufunc: np.ufunc) -> None:
        super().__init__(ufunc, _or_on_host(_call, ufunc, ufunc))
        if ufunc.nout == 1 and ufunc.signature is None:
            self._read_inputs, self._uses_threads = ufunc.nin, True
        self._decision = (
            rows[ufunc].decision if ufunc in rows else matmul.decision if ufunc is np.matmul else None
        )
        self.__name__ = ufunc.__name__
        self.__module__ = "ndflow.numpy"
        self.__doc__ = ufunc.__doc__

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._numpy, name)
        if name in _METHODS:
            value = self.__dict__[name] = Forwarder(value, _or_on_host(_method(name), self._numpy, value))
        return value

    def __repr__(self) -> str:
        return repr(self._numpy)

    def __reduce__(self) -> Any:
        if getattr(np, self.__name__, None) is self._numpy:
            return self.__name__
        return ufunc_for, (self._numpy,)


def ufunc_for(ufunc: np.ufunc) -> Ufunc:
    return _wrappers.get(ufunc) or _wrappers.setdefault(ufunc, Ufunc(ufunc))
