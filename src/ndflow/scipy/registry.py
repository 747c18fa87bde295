"""Declares what stands for one of SciPy's functions, classes or objects inside a transform."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ndflow.core import scopes, trees
from ndflow.core.errors import NotComposable
from ndflow.core.promotion import Policy
from ndflow.numpy.host_calls import call_on_host, is_numbers
from ndflow.numpy.lookalikes import without_rule
from ndflow.primitives.creation import constant
from ndflow.runtime._native import Forwarder

F = TypeVar("F", bound=Callable[..., Any])

#: By the identity of something of SciPy's: that thing, which this keeps alive, and what stands for it.
stand_ins: dict[int, tuple[Any, Any]] = {}
#: By one of SciPy's classes: what makes the stand-in for an instance, or returns None if that has no rules.
adapters: dict[type, Callable[[Any], Any]] = {}

_NUMPY_PROMOTION = Policy("legacy", False)


class Rule(Forwarder):
    """A composition that stands for SciPy's function. While nothing is recording, SciPy's own runs."""

    __name__: str
    original: Any
    #: The composition as it was declared. Its parameters are those that have a rule.
    body: Callable[..., Any]
    #: Every call is an `opaque_call`.
    is_opaque = False

    def __getattr__(self, name: str) -> Any:
        if name == "original":
            raise AttributeError(name)
        return getattr(self.original, name)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self.original)

    def __mro_entries__(self, bases: Any) -> tuple[Any]:
        return (self.original,)

    def __repr__(self) -> str:
        return repr(self.original)


def stand_in[F: Callable[..., Any]](original: Any, ours: F) -> F:
    """Declare ndflow's version of something of SciPy's that is no function, such as a distribution."""
    stand_ins[id(original)] = (original, ours)
    return ours


def require(condition: object) -> None:
    """Leave the call to SciPy unless the condition holds. SciPy then computes it, or raises its own error."""
    if not condition:
        raise NotComposable("this call of SciPy has no rule")


def always_opaque(*args: Any, **kwargs: Any) -> None:
    """The body of a rule that leaves every call to SciPy."""
    require(False)


def opaque_call(original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """SciPy's own function as a host call: it batches and compiles, and a gradient that needs it raises."""
    if isinstance(original, type):
        return without_rule(f"scipy's {original.__name__} with these arguments", original, args, kwargs)
    holds_objects = False

    @functools.wraps(original, updated=())
    def with_numpy_scalars(*args: Any, **kwargs: Any) -> Any:
        nonlocal holds_objects
        leaves, structure = trees.flatten(original(*args, **kwargs))
        # A Python float would count as a constant of the call.
        leaves = [np.asarray(leaf)[()] if type(leaf) in (float, complex) else leaf for leaf in leaves]
        holds_objects = not all(is_numbers(leaf) or isinstance(leaf, (int, str)) for leaf in leaves)
        return structure.unflatten(leaves)

    result = call_on_host(with_numpy_scalars, args, kwargs)
    if holds_objects:
        # The arguments' numbers live on inside an object, where no transform can follow them.
        without_rule(
            f"scipy's {original.__name__} with these arguments", lambda *_: result, (args, kwargs), {}
        )
    return result


def takes(body: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(body).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def composed_rule(original: Callable[..., Any], body: Callable[..., Any], forward: bool = True) -> Rule:
    """As `rule`, but not entered in the registry: for a method of an object, say.

    With `forward=False` the composition runs even when nothing is recording.
    """

    def composition(*args: Any, **kwargs: Any) -> Any:
        try:
            with scopes.setting(scopes.policy, _NUMPY_PROMOTION):
                return body(*args, **kwargs)
        except TypeError as error:
            if not isinstance(error, NotComposable) and takes(body, args, kwargs):
                raise
        return opaque_call(original, args, kwargs)

    made = Rule(original if forward else None, composition)
    made.original, made.body, made.__doc__ = original, body, original.__doc__
    made.__name__ = (original if hasattr(original, "__name__") else body).__name__
    return made


def rule(original: Any) -> Callable[[F], F]:
    """Declare a composition of primitives as the rule for one of SciPy's functions.

    The composition names only the options that it has a rule for, under SciPy's names. Any other call
    becomes an `opaque_call`, as does one in which it raises `NotComposable` (see `require`). It follows
    NumPy's promotion whatever the user's mode.
    """

    def register(body: F) -> Any:
        return stand_in(original, composed_rule(original, body))

    return register


def constant_rule(original: Any) -> None:
    """For a function of sizes alone, whose result a program holds as a constant."""

    @rule(original)
    def computed_once(*args: Any, **kwargs: Any) -> Any:
        value = original(*args, **kwargs)
        return constant(value=value) if is_numbers(value) else value


def host_rule(*originals: Any) -> None:
    """For pure functions that have no derivative. They compile and batch as host calls."""
    for original in originals:
        made = composed_rule(original, always_opaque)
        stand_in(original, made).is_opaque = True
