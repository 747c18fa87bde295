"""What stands for a distribution, such as `stats.norm`, and for a frozen one, such as `stats.norm(0, 2)`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ndflow.scipy.objects import Facade, named
from ndflow.scipy.registry import composed_rule, stand_in

Methods = Mapping[str, Callable[..., Any]]


class Distribution(Facade):
    """`methods` are bodies of rules, which take SciPy's arguments. `freeze` takes the parameters alone."""

    def __init__(self, name: str, original: Any, methods: Methods, freeze: Callable[..., Any]) -> None:
        rules = {
            method: composed_rule(named(f"stats.{name}.{method}", getattr(original, method)), body)
            for method, body in methods.items()
        }
        call = composed_rule(named(f"stats.{name}", original), freeze)
        super().__init__(type(original), lambda: original, **rules, __call__=call)
        stand_in(original, self)


def frozen(
    cls: type, make: Callable[[], Any], methods: Methods, parameters: Callable[[], tuple[Any, Any]]
) -> Facade:
    """Each method passes the parameters on, after its own arguments, to the distribution's."""

    def call(name: str, *args: Any, **kwargs: Any) -> Any:
        positional, by_name = parameters()
        # A point that is given by name must still come before the parameters.
        args += tuple(
            kwargs.pop(point) for point in ("x", "k", "q", "confidence", "order") if point in kwargs
        )
        return methods[name](*args, *positional, **kwargs, **by_name)

    return Facade(cls, make, **{name: functools.partial(call, name) for name in methods})
