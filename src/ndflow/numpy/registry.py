"""Which NumPy functions ndflow composes from primitives, and the callable that stands for each."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from ndflow.core import scopes
from ndflow.core.errors import NotComposable
from ndflow.core.promotion import Policy, current_policy
from ndflow.numpy.deferred_masks import Selection, rules
from ndflow.numpy.host_calls import call_on_host, is_left_to_numpy, with_numpy_dtypes
from ndflow.primitives.conversion import promoted
from ndflow.runtime._native import Forwarder

F = TypeVar("F", bound=Callable[..., Any])
Promotes = tuple[str, ...] | Callable[..., tuple[Any, ...]]

#: NumPy's function -> the composition that stands for it.
native: dict[Any, Function] = {}
_hosted: dict[Any, Function] = {}
#: By the identity of one of NumPy's classes or objects, what ndflow has in its place.
stand_ins: dict[int, Any] = {}
#: NumPy's modules that have a counterpart here. Each registers its functions when it is first imported.
SUBMODULES = (
    "numpy.fft",
    "numpy.lib",
    "numpy.lib.stride_tricks",
    "numpy.linalg",
    "numpy.random",
)


class Function(Forwarder):
    """A function of `ndflow.numpy`. While nothing is recording, C hands the call to NumPy's own."""

    __name__: str

    def __repr__(self) -> str:
        return f"<function {self.__module__}.{self.__name__}>"

    def __get__(self, instance: Any, owner: type | None = None) -> Function:
        """It never binds. Having this makes `help` take it for a function, and show its signature."""
        return self

    def __reduce__(self) -> str:
        return self.__name__


def _public_module(original: Any) -> str:
    return "ndflow." + (getattr(original, "__module__", None) or "numpy").split("._")[0]


def _under_policy(body: Callable[..., Any], promotes: Promotes, args: Any, kwargs: Any) -> Any:
    """Promote the named arguments by the user's mode. The arithmetic inside is ndflow's own business."""
    policy = current_policy()
    if callable(promotes):
        args = promotes(*args)
    elif promotes and policy.mode != "legacy":
        bound = inspect.signature(body).bind(*args, **kwargs)
        groups = {
            name: list(value) if name.startswith("*") else [value]
            for name in promotes
            if (value := bound.arguments.get(name.lstrip("*"))) is not None
        }
        if groups and bound.arguments.get("dtype") is None:
            arrays = iter(promoted(*[value for group in groups.values() for value in group]))
            for name, group in groups.items():
                converted = tuple(next(arrays) for _ in group)
                bound.arguments[name.lstrip("*")] = converted if name.startswith("*") else converted[0]
        args, kwargs = bound.args, bound.kwargs
    with scopes.setting(scopes.policy, Policy("legacy", policy.prefer_float32)):
        return body(*args, **kwargs)


def implements(
    original: Any, *aliases: Any, promotes: Promotes = (), forward: bool | Callable[..., Any] = True
) -> Callable[[F], F]:
    """Declare a composition of primitives as ndflow's version of a NumPy function.

    `promotes` names the arguments that the promotion mode combines ("*name" for a sequence of them),
    or is a function that returns the positional arguments, promoted.
    With `forward=False` the composition runs even when nothing is recording, and a function given as
    `forward` runs then in place of NumPy's. A composition that raises `NotComposable`, before it has
    written anything, becomes a host call.
    """

    def register(body: F) -> Any:
        @functools.wraps(body)
        def composition(*args: Any, **kwargs: Any) -> Any:
            if original in rules and Selection in map(type, args):
                result = rules[original](*args, **kwargs)
                if result is not NotImplemented:
                    return result
            if is_left_to_numpy(args):
                return call_on_host(original, args, kwargs)
            try:
                if current_policy().mode == "legacy":
                    return body(*args, **kwargs)
                return _under_policy(body, promotes, args, kwargs)
            except NotComposable:
                return call_on_host(original, args, kwargs)
            except TypeError as error:
                return with_numpy_dtypes(error, composition, args, kwargs)

        function = Function(original if forward is True else forward or None, composition)
        functools.update_wrapper(function, body)
        function.__name__, function.__module__ = original.__name__, _public_module(original)
        native.update(dict.fromkeys((original, *aliases), function))
        return function

    return register


def implement_variant(body: Callable[..., Any], doc: str, original: Any, *aliases: Any) -> Callable[..., Any]:
    """As `implements`, for one of several functions that a factory makes from the same `body`."""
    body.__name__ = body.__qualname__ = original.__name__
    body.__doc__ = doc
    return implements(original, *aliases)(body)


def stand_in(original: Any, ours: Any) -> Any:
    """Declare ndflow's version of something of NumPy's that is no function."""
    stand_ins[id(original)] = ours
    return ours


def composition_of(original: Any) -> Function | None:
    """The composition that stands for one of NumPy's functions, if there is one."""
    if type(original).__hash__ is None:
        return None
    if original not in native and (module := getattr(original, "__module__", None)) in SUBMODULES:
        importlib.import_module(f"ndflow.{module}")
    return native.get(original)


def function_for(original: Any) -> Function:
    """ndflow's version of any NumPy function: its composition, or else a host call."""
    function = native.get(original) or _hosted.get(original) or composition_of(original)
    if function is None:
        function = Function(original, lambda *args, **kwargs: call_on_host(original, args, kwargs))
        functools.update_wrapper(function, original, updated=())
        function.__module__ = _public_module(original)
        _hosted[original] = function
    return function
