"""Runs a NumPy function that has no composition, in a way that every transform can account for."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.array import Array, shared
from ndflow.core.dispatch import Use, read
from ndflow.core.dtypes import is_numeric
from ndflow.core.errors import GuardFailed
from ndflow.core.trees import flatten
from ndflow.numpy.lookalikes import has_lookalike, is_followed, is_lookalike, library_call, lookalike_class
from ndflow.primitives.conversion import WeakScalar, as_array, foreign_array, is_weak
from ndflow.primitives.host import HostFunction, host_call
from ndflow.primitives.writing import write
from ndflow.runtime._native import wrap

_FAMILIAR = (None, np.ndarray.__array_ufunc__, np.ndarray.__array_function__)
#: How the names begin of NumPy's functions that write files or change settings.
_WITH_EFFECTS = ("save", "tofile", "dump", "set_", "seterr", "setbufsize", "show", "info")


def is_numbers(value: Any) -> bool:
    """Whether ndflow can wrap this as it is."""
    return (type(value) is np.ndarray or isinstance(value, np.generic)) and is_numeric(value.dtype)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray):
        return isinstance(second, np.ndarray) and np.array_equal(first, second)
    with contextlib.suppress(ValueError):  # it holds arrays, so its equality has no truth
        return type(first) is type(second) and bool(first == second)
    return False


def _destinations(function: Callable[..., Any], args: Any, kwargs: Any) -> list[Any]:
    """What a call is given as `out`, by name or by position."""
    if "out" in kwargs:
        return flatten(kwargs["out"])[0]
    if isinstance(function, np.ufunc):
        return flatten(args[function.nin :])[0]
    with contextlib.suppress(TypeError, ValueError):
        return flatten(inspect.signature(function).bind(*args, **kwargs).arguments.get("out"))[0]
    return []


def _may_hold_floats(result: Any) -> bool:
    """Whether `result` is an object, such as a masked array or a quantity, whose floats no tape follows."""
    if isinstance(result, (np.ndarray, np.generic)):
        return result.dtype.kind in "fcOVUST"
    return type(result).__module__ != "builtins" and not isinstance(result, (type, np.dtype, _Operand))


class _Operand(int):
    """Among results, the argument at this position."""


class StructuredCall(HostFunction):
    """A call whose arrays are operands and whose other arguments are fixed.

    What it returns besides arrays of numbers is fixed too: a later call that differs fails its guard.
    """

    def __init__(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        super().__init__(name, self._run)
        self._original = function
        self._leaves, self._structure = flatten((args, kwargs))
        self._positions = [
            position
            for position, leaf in enumerate(self._leaves)
            if issubclass(type(leaf), (Array, WeakScalar)) or (type(leaf) is np.ndarray and is_numbers(leaf))
        ]
        self._weak = [is_weak(self._leaves[position]) for position in self._positions]
        firsts: dict[int, int] = {}
        #: For each operand, the first position that holds the same object. A function may test for that.
        self._first_positions = [firsts.setdefault(id(self._leaves[at]), at) for at in self._positions]
        destinations = set(map(id, _destinations(function, args, kwargs)))
        #: The operands that the function writes to. It gets copies, which come back as further results.
        self._written = [at for at in self._positions if id(self._leaves[at]) in destinations]
        self._returned: tuple[list[Any], Any] | None = None
        #: The files and other iterators, which each call moves on.
        self._streams = [at for at, leaf in enumerate(self._leaves) if isinstance(leaf, Iterator)]
        calls_back = any(callable(leaf) and not isinstance(leaf, type) for leaf in self._leaves)
        has_effect = "random" in name or name.rpartition(".")[2].startswith(_WITH_EFFECTS)
        self.is_repeatable = not (self._streams or calls_back or has_effect)

    def _is_spent(self, position: int) -> bool:
        """Whether a stream is closed or let go, so that the user's code would make another for this call."""
        # Two references are ours: the list's and the argument.
        return sys.getrefcount(self._leaves[position]) <= 2 or getattr(
            self._leaves[position], "closed", False
        )

    def _run(self, *data: Any) -> list[Any]:
        if self._returned is not None and any(map(self._is_spent, self._streams)):
            raise GuardFailed(f"{self.name} is given a file or an iterator that each call makes anew")
        leaves = list(self._leaves)
        for position, is_python, value in zip(self._positions, self._weak, data, strict=True):
            leaves[position] = value.item() if is_python else value
        for position, first in zip(self._positions, self._first_positions, strict=True):
            leaves[position] = leaves[first]
        for position in self._written:
            leaves[position] = leaves[position].copy(order="K")
        args, kwargs = self._structure.unflatten(leaves)
        results, structure = flatten(self._original(*args, **kwargs))
        copies = {id(leaves[position]): _Operand(position) for position in self._written}
        fixed = [copies.get(id(result), Array if is_numbers(result) else result) for result in results]
        if self._returned is None:
            self._returned = (fixed, structure)
        elif structure != self._returned[1] or not all(map(_same, fixed, self._returned[0])):
            raise GuardFailed(f"{self.name} returned another Python value than it did when it was recorded")
        fresh = [result for result, leaf in zip(results, fixed, strict=True) if leaf is Array]
        return [*[leaves[position] for position in self._written], *fresh]

    def objects(self) -> list[Any]:
        fixed = self._returned[0] if self._returned else ()
        return [result for result in fixed if _may_hold_floats(result)]

    def apply(self) -> Any:
        """Make the call, once, through the active transforms."""
        operands = [as_array(self._leaves[position]) for position in self._positions]
        for position in self._positions:
            self._leaves[position] = None
        arrays = iter(host_call(*operands, call=self))
        if self._returned is None:
            self.infer(*operands)
        assert self._returned is not None
        given = dict(zip(self._positions, operands, strict=True))
        for position in self._written:
            write(given[position], next(arrays), combine=None)
        fixed, structure = self._returned
        leaves = [given[leaf] if type(leaf) is _Operand else leaf for leaf in fixed]
        return structure.unflatten([next(arrays) if leaf is Array else leaf for leaf in leaves])


def answers_for_itself(cls: type, protocol: str) -> bool:
    """Whether another library's type has its own answer to one of NumPy's protocols, as pandas's do."""
    return getattr(cls, protocol, None) not in _FAMILIAR and not (
        issubclass(cls, Array) or cls.__module__.startswith("ndflow")
    )


def is_left_to_numpy(args: Any) -> bool:
    """Whether a call has such an argument. Under a transform, only one that has a lookalike counts."""
    if scopes.interpreter.get() is not None:
        return any(map(lookalike_class, map(type, args)))
    return any(answers_for_itself(type(each), "__array_ufunc__") or is_lookalike(each) for each in args)


def _is_foreign_dtype(value: Any) -> bool:
    return hasattr(type(value), "as_numpy_dtype")


def with_numpy_dtypes(error: TypeError, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Repeat a call that failed, with NumPy's dtypes for TensorFlow's. If it had none, the error stands."""
    if not any(map(_is_foreign_dtype, (*args, *kwargs.values()))):
        raise error

    def own(value: Any) -> Any:
        return np.dtype(value.as_numpy_dtype) if _is_foreign_dtype(value) else value

    return function(*map(own, args), **{name: own(value) for name, value in kwargs.items()})


def call_on_host(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    leaves, structure = flatten((args, kwargs))
    if function is np.asmatrix and len(leaves) == 1 and is_followed(leaves):
        return lookalike_class(np.matrix)(as_array(leaves[0]))
    if any(map(is_lookalike if scopes.interpreter.get() is None else has_lookalike, leaves)):
        return library_call(function, args, kwargs)
    leaves = [leaf if (array := foreign_array(leaf)) is None else array for leaf in leaves]
    is_elsewhere = any(isinstance(leaf, Array) and leaf._backing is not None for leaf in leaves)
    if scopes.interpreter.get() is not None or scopes.device.get() is not None or is_elsewhere:
        args, kwargs = structure.unflatten(leaves)
        module = (getattr(function, "__module__", None) or "numpy").split("._")[0]
        return StructuredCall(f"{module}.{function.__name__}", function, args, kwargs).apply()
    data = [read(leaf, Use.MEMORY) if isinstance(leaf, Array) else leaf for leaf in leaves]
    given = {id(plain): leaf for plain, leaf in zip(data, leaves, strict=True) if isinstance(leaf, Array)}
    args, kwargs = structure.unflatten(data)
    results, structure = flatten(function(*args, **kwargs))
    return structure.unflatten(
        [given.get(id(result), _wrapped(result)) if is_numbers(result) else result for result in results]
    )


def _wrapped(result: Any) -> Array:
    return shared(result) if isinstance(result, np.ndarray) else wrap(result)
