"""Objects that pass for a sparse matrix, a pandas object or an `np.matrix`, and hold ndflow's arrays.

The library's own object stays as it is until it meets a value that a transform follows. The operation is
then made on its lookalike. What a lookalike has no rule for, the library computes, with no derivative.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core import scopes, trees
from ndflow.core.array import Array, shared
from ndflow.core.dispatch import Use, active_interpreters, read
from ndflow.core.dtypes import is_inexact, is_numeric
from ndflow.core.errors import NoGradientError, NotComposable, user_site
from ndflow.primitives.conversion import WeakScalar, as_array
from ndflow.primitives.creation import stop_gradient
from ndflow.primitives.host import HostFunction, host_call

#: A library's module and class, and the module and class of their lookalike, which load on first use.
_KINDS = (
    ("numpy", "matrix", "ndflow.numpy.matrix_class", "Matrix"),
    ("scipy.sparse", "sparray", "ndflow.scipy.sparse.matrix", "Sparse"),
    ("scipy.sparse", "spmatrix", "ndflow.scipy.sparse.matrix", "Sparse"),
    ("pandas", "Series", "ndflow._pandas.labelled", "Labelled"),
    ("pandas", "DataFrame", "ndflow._pandas.labelled", "Labelled"),
)
_TEXT = (str, bytes, bool, int, type(None), np.dtype, type)


def _lookalike_class(cls: type) -> Any:
    """What stands for instances of a class. A lookalike stands for itself."""
    if issubclass(cls, Lookalike):
        return cls
    for module, name, home, ours in _KINDS:
        if issubclass(cls, getattr(sys.modules.get(module), name, ())):
            return getattr(importlib.import_module(home), ours)
    return None


lookalike_class: Callable[[type], Any] = functools.lru_cache(maxsize=1024)(_lookalike_class)


def is_lookalike(value: Any) -> bool:
    return issubclass(type(value), Lookalike)


def has_lookalike(value: Any) -> bool:
    return lookalike_class(type(value)) is not None


def adapted(value: Any) -> Any:
    """The lookalike for a library's object that can have one. Anything else as it is."""
    cls = lookalike_class(type(value))
    ours = None if cls is None or cls is type(value) else cls.of(value)
    return value if ours is None else ours


def _arrays_in(tree: Any) -> list[Array]:
    found: list[Array] = []
    for leaf in trees.flatten(tree)[0]:
        if is_lookalike(leaf):
            found += leaf._arrays()
        elif issubclass(type(leaf), (Array, WeakScalar)):
            found.append(as_array(leaf))
        elif type(leaf) is np.ndarray and is_numeric(leaf.dtype):
            found.append(shared(leaf))
    return found


def is_followed(tree: Any) -> bool:
    """Whether an active transform has to see what is done with one of these values."""
    if scopes.interpreter.get() is None:
        return False
    return any(each.follows(array) for array in _arrays_in(tree) for each in active_interpreters())


def is_differentiated(tree: Any) -> bool:
    return any(each.differentiates(array) for array in _arrays_in(tree) for each in active_interpreters())


def numbers_of(array: Any) -> Any:
    """NumPy's array or scalar, for a caller that itself sees to it that no gradient is lost."""
    return read(stop_gradient(array), Use.MEMORY)


def plain(tree: Any) -> Any:
    """The same values as the objects of NumPy and of the libraries. No transform must need them."""

    def one(leaf: Any) -> Any:
        if is_lookalike(leaf):
            return leaf._plain(lambda array: read(array, Use.MEMORY))
        if issubclass(type(leaf), WeakScalar):
            return float(leaf)
        return read(leaf, Use.MEMORY) if isinstance(leaf, Array) else leaf

    return trees.map_leaves(one, tree)


def without_rule(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Make a call on the libraries' own objects. A gradient that needs its result raises, with `name`."""
    sources = [x for x in _arrays_in((args, kwargs)) if is_inexact(x.dtype) and is_followed(x)]

    def given(leaf: Any) -> Any:
        if is_lookalike(leaf):
            return leaf._plain(numbers_of)
        return numbers_of(as_array(leaf)) if isinstance(leaf, Array) and is_followed(leaf) else plain(leaf)

    args, kwargs = trees.map_leaves(given, (args, kwargs))
    result = function(*args, **kwargs)
    if not is_differentiated(sources):
        return result

    def marked(data: Any) -> Array:
        return host_call(*sources, call=HostFunction(name, lambda *_: [data]))[0]

    def returned(leaf: Any) -> Any:
        if is_lookalike(ours := adapted(leaf)):
            return ours._with_values(marked(numbers_of(ours._arrays()[0])))
        if issubclass(type(leaf), (np.ndarray, np.generic, float, complex)):
            return marked(np.asarray(leaf)[()]) if is_inexact(np.asarray(leaf).dtype) else leaf
        if issubclass(type(leaf), _TEXT) or type(leaf).__module__.startswith("matplotlib"):
            return leaf
        raise NoGradientError(
            f"{name} has no derivative rule, and would hide differentiated values in a {type(leaf).__name__} "
            f"(called at {user_site()}).\nWork on arrays, or pass the values through ndflow.stop_gradient."
        )

    return trees.map_leaves(returned, result)


def library_call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A function of NumPy's, or an operator, with a library's object or a lookalike among its arguments."""
    leaves = trees.flatten((args, kwargs))[0]
    if not any(map(is_lookalike, leaves)) and not is_followed(leaves):
        args, kwargs = plain((args, kwargs))
        return function(*args, **kwargs)
    ours, options = trees.map_leaves(adapted, (args, kwargs))
    first = next(filter(is_lookalike, trees.flatten((ours, options))[0]), None)
    result = NotImplemented if first is None else first._in_function(function, ours, options)
    if result is NotImplemented:
        return without_rule(f"{function.__name__} of a library's object", function, args, kwargs)
    return result


def or_by_library(method: Callable[..., Any]) -> Any:
    """For a lookalike's method. The library's own serves for other options, and what is not composable."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def attempt(self: Lookalike, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *map(adapted, args), **{key: adapted(x) for key, x in kwargs.items()})
        except NotComposable:
            pass
        except TypeError:
            if _fits(signature, (self, *args), kwargs):
                raise
        return self._by_library(method.__name__, *args, **kwargs)

    return attempt


def _fits(signature: inspect.Signature, args: Any, kwargs: Any) -> bool:
    try:
        return bool(signature.bind(*args, **kwargs))
    except TypeError:
        return False


class Lookalike:
    """The first of its `_arrays` holds the values."""

    __array_priority__ = 1000.0
    __hash__: Any = None
    #: The object of the caller's that it stands for while a function is recorded.
    _original: Any = None

    @classmethod
    def of(cls, value: Any) -> Any:
        """The lookalike of a library's object, or None if that holds more than numbers."""
        raise NotImplementedError

    @classmethod
    def guarded(cls, value: Any, name: str, array: Callable[..., Array], fixed: Callable[..., None]) -> Any:
        """The same for a recording, which fetches each `array(getter)` and checks each `fixed(getter)`."""
        return None

    @classmethod
    def leaves_to_library(cls, *operators: str) -> None:
        for name in operators:
            setattr(cls, f"__{name}__", functools.partialmethod(cls._by_library, f"__{name}__"))

    def _arrays(self) -> list[Array]:
        raise NotImplementedError

    def _with_values(self, values: Array) -> Any:
        raise NotImplementedError

    def _build(self, fetch: Callable[[Array], Any]) -> Any:
        """The library's object, from the NumPy arrays that `fetch` gives."""
        raise NotImplementedError

    def _dense(self) -> Array:
        """What `np.asarray` makes of it."""
        return self._arrays()[0]

    def _in_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The result of an operator or of one of NumPy's functions, or `NotImplemented`."""
        raise NotImplementedError

    def _plain(self, fetch: Callable[[Array], Any]) -> Any:
        if self._original is None:
            return self._build(fetch)
        # This ends the recording, which would not see what the library does.
        fetch(self._arrays()[0])
        return self._original

    def _by_library(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method that has no rule. It may change the object."""
        return self._in_library(
            name, lambda own, /, *args, **kwargs: getattr(own, name)(*args, **kwargs), args, kwargs
        )

    def _in_library(self, name: str, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        original = self._original

        def call(own: Any, *args: Any, **kwargs: Any) -> Any:
            result = method(own, *args, **kwargs)
            return (own, None) if result is None or result is own else (None, result), result is own

        label = f"{self.__class__.__name__}.{name}"
        (changed, result), is_self = without_rule(label, call, (self, *args), kwargs)
        if changed is not None:
            if not is_lookalike(ours := adapted(changed)):
                # It no longer holds numbers alone, so the library answers for it from now on.
                return self._give_way(changed) if not is_self else changed
            vars(self).update(vars(ours), _original=original)
        return self if is_self else result

    def _give_way(self, value: Any) -> None:
        object.__setattr__(self, "_original", value)
        vars(object)["__class__"].__set__(self, _Released)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if callable(getattr(self.__class__, name, None)):
            return functools.partial(self._by_library, name)
        return without_rule(f"{self.__class__.__name__}.{name}", getattr, (self, name), {})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(plain(self), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return library_call(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __repr__(self) -> str:
        return repr(self._build(lambda array: read(array, Use.DISPLAY)))

    def __str__(self) -> str:
        return str(self._build(lambda array: read(array, Use.DISPLAY)))


class _Released(Lookalike):
    """What a lookalike becomes when its object is changed into one that has none."""

    __class__ = property(lambda self: type(self._original))

    def _arrays(self) -> list[Array]:
        return []

    def _plain(self, fetch: Callable[[Array], Any]) -> Any:
        return self._original

    _build = _plain

    def _dense(self) -> Array:
        return as_array(self._original)

    def _in_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return NotImplemented


_Released.leaves_to_library("getitem", "setitem", "delitem", "len", "iter", "contains")
