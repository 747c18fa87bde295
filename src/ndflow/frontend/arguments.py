"""A call as the front ends and the C dispatcher have it: a tuple of values, and the keywords of the last."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ndflow.core.errors import Site, user_site

#: The keywords of a call, which name the last of its values.
Keywords = tuple[str, ...] | None


class Arguments(NamedTuple):
    values: tuple[Any, ...]
    names: Keywords

    @classmethod
    def pack(cls, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        return cls((*args, *kwargs.values()), tuple(kwargs) or None)

    def apply(self, function: Callable[..., Any]) -> Any:
        values, names = self
        if names is None:
            return function(*values)
        return function(*values[: -len(names)], **dict(zip(names, values[-len(names) :], strict=True)))


def get_definition_site(function: Any) -> Site:
    """Where a function is defined."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return user_site() if code is None else Site(code, code.co_firstlineno)


def name_arguments(function: Any, count: int, names: Keywords) -> list[str]:
    code = getattr(function, "__code__", None) if not inspect.ismethod(function) else None
    declared = code.co_varnames[: code.co_argcount] if code else ()
    positional = range(count - len(names or ()))
    return [*[declared[at] if at < len(declared) else f"args[{at}]" for at in positional], *(names or ())]
