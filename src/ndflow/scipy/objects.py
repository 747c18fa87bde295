"""Stand-ins for SciPy's objects, such as a frozen distribution or a spline, whose methods have rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ndflow.core import trees
from ndflow.core.array import Array
from ndflow.numpy.host_calls import call_on_host
from ndflow.numpy.lookalikes import is_differentiated, without_rule


class Facade:
    """It has the members that it is given. For any other, it asks SciPy's own object, which `make` gives.

    An object that is made from a transform's arrays has a `functools.partial` of them as its `make`.
    """

    def __init__(self, cls: type, make: Callable[[], Any], /, **members: Any) -> None:
        given = (make.args, make.keywords) if isinstance(make, functools.partial) else ((), {})
        vars(self).update(members, _class=cls, _make=getattr(make, "func", make), _given=given, _made=None)

    def _ask(self, name: str, question: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """`question(SciPy's object, ...)`. A gradient that needs the answer raises."""

        def answer(given: Any, /, *args: Any, **kwargs: Any) -> Any:
            return question(self._make(*given[0], **given[1]), *args, **kwargs)

        return without_rule(f"{self._class.__name__}.{name}", answer, (self._given, *args), kwargs)

    def _original(self) -> Any:
        if self._made is None:
            vars(self)["_made"] = without_rule(self._class.__name__, self._make, *self._given)
        return self._made

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` asks after the type."""
        return self._class

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__array", "__name__")):
            raise AttributeError(name)
        if not is_differentiated(self._given):
            return getattr(self._original(), name)
        if not callable(getattr(self._class, name, None)):
            return self._ask(name, getattr, name)
        return functools.partial(
            self._ask, name, lambda own, *args, **kwargs: getattr(own, name)(*args, **kwargs)
        )

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original(), name, value)
        if name != "random_state":
            self._retire()

    def _retire(self) -> None:
        """The rules know the object as it was made, so a changed one answers for itself."""
        for name in vars(self).keys() - {"_class", "_make", "_given", "_made"}:
            del vars(self)[name]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (vars(self).get("__call__") or self._original())(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._original().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return self._ask("__repr__", repr)


def named(label: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function under a name such as "stats.norm.cdf", for messages."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__module__, call.__name__, call.__doc__ = "scipy", label, function.__doc__
    return call


def present(label: str, getter: Callable[[], Any]) -> Any:
    """What one of SciPy's objects holds now. No guard looks inside it, so a compiled call reads it again."""
    if any(isinstance(leaf, Array) for leaf in trees.flatten(getter())[0]):
        return getter()
    return call_on_host(named(label, getter), (), {})
