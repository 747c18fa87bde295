"""A transformed function pickles wherever the plain one does.

One that its module holds under its own name is pickled by that name. Any other is pickled as the call that
made it, such as `ndflow.grad(loss, argnums=1)`, and the pickler sends `loss` as it would alone.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable
from types import FrameType, FunctionType, MethodType
from typing import Any, NamedTuple, cast


class Recipe(NamedTuple):
    """The call of a transform. It unpickles as the result of that call."""

    transform: Callable[..., Any]
    function: Any
    options: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(self.transform, **self.options), (self.function,)


class Portable:
    """The base of what transforms return."""

    __qualname__: str
    _recipe: Recipe
    #: What `_unpickled` is to be told, beyond the recipe.
    _notes: tuple[Any, ...] = ()

    def _is_found_by_name(self) -> bool:
        found: Any = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is self

    def _unpickled(self) -> Any:
        """What a pickle opens as. Saved pickles call this, so it must keep its name."""
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._is_found_by_name() and not _sends_by_value(sys._getframe(1), self.__module__):
            return self.__qualname__
        return operator.methodcaller("_unpickled", *self._notes), (self._recipe,)


def _sends_by_value(caller: FrameType, module: str) -> bool:
    """Whether the pickler sends the code of this module's functions, since its reader may lack the module.

    cloudpickle and dill do so for a script. The protocol does not say which pickler asks, but they call from
    one of their methods.
    """
    is_a_picklers = caller.f_code.co_name in ("dump", "save")
    for cls in type(caller.f_locals.get("self")).__mro__ if is_a_picklers else ():
        # joblib and Ray have carried copies of cloudpickle inside their own packages.
        if not {"cloudpickle", "dill"}.isdisjoint(cls.__module__.split(".")):
            listed: Any = getattr(sys.modules.get(cls.__module__), "list_registry_pickle_by_value", tuple)
            return any(f"{module}.".startswith(f"{each}.") for each in ("__main__", *listed()))
    return False


class Transformed(Portable, functools.partial[Any]):
    """A function that can say how it is pickled, which a `def` cannot. It binds and copies as they do."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __copy__(self) -> Transformed:
        return self

    def __deepcopy__(self, memo: Any) -> Transformed:
        return self

    def __repr__(self) -> str:
        return f"<{self._recipe.transform.__name__} of {self._recipe.function!r}>"


def portable[Transform: Callable[..., Any]](transform: Transform) -> Transform:
    """Decorates a transform of `ndflow` from a function to a function, so that its results can be pickled."""
    names = list(inspect.signature(transform).parameters)

    @functools.wraps(transform)
    def public(*args: Any, **kwargs: Any) -> Any:
        result = transform(*args, **kwargs)
        options = dict(zip(names, args, strict=False), **kwargs)
        function = options.pop(names[0], None)
        if function is None or result is function:
            return result
        if isinstance(result, FunctionType):
            made, result = result, functools.update_wrapper(Transformed(result), result)
            result.__wrapped__ = getattr(made, "__wrapped__", made)
        if isinstance(result, Portable):
            result._recipe = Recipe(public, function, options)
        return result

    # A pickle names it, and so has to name it as it is public.
    public.__module__ = "ndflow"
    return cast(Transform, public)
