"""Runs a SciPy solver under the active transforms, and gives what its derivative needs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

import ndflow.numpy as xp
from ndflow.core import scopes, trees
from ndflow.core.array import Array, Spec
from ndflow.core.dispatch import active_interpreters
from ndflow.core.errors import NoValueError, user_site
from ndflow.numpy.host_calls import StructuredCall
from ndflow.numpy.lookalikes import is_differentiated, numbers_of, plain
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert, full
from ndflow.primitives.host import HostFunction, host_call
from ndflow.primitives.matrices import real
from ndflow.solvers.closures import Lookout, PureFunction, by_tracing
from ndflow.transforms.autodiff.functional import vjp
from ndflow.transforms.autodiff.reverse import Tape, only_tapes_are_active
from ndflow.transforms.custom.rules import Pull, with_rule

SCALAR = Spec((), np.dtype(float))


class Solution(NamedTuple):
    """What the solver returned. No gradient passes through it yet."""

    result: Any
    #: The first function, whose arguments are followed by `params`. None if no rule is to be attached.
    function: PureFunction | None = None
    params: Sequence[Array] = ()
    #: If the call was one operation: makes it again, on the same values, with another `run`.
    again: Callable[[Callable[..., Any]], Any] | None = None


class _SolverCall(StructuredCall):
    def infer(self, *operands: Any) -> tuple[Spec, ...]:
        raise NoValueError(f"{self.name} (at {user_site()}) needs values, which the body of a loop lacks")


def _opened(result: Any, counts_vary: bool) -> Any:
    """A result as a tree. Its numbers become NumPy's, which a host call takes to be data."""
    if isinstance(result, OptimizeResult):
        return [type(result), _opened(dict(result), counts_vary)]
    if type(result) in ((float, complex, int, bool) if counts_vary else (float, complex)):
        return np.asarray(result)[()]
    if isinstance(result, (tuple, list, dict)):
        return trees.map_leaves(functools.partial(_opened, counts_vary=counts_vary), result)
    return result


def _closed(tree: Any) -> Any:
    if type(tree) is list and tree and isinstance(tree[0], type):
        record: Any = dict.__new__(tree[0])
        record.update(tree[1])
        return record
    return tuple(map(_closed, tree)) if type(tree) is tuple else tree


def driven(
    name: str,
    run: Callable[..., Any],
    functions: dict[str, Callable[..., Any]],
    options: dict[str, Any],
    specs: Sequence[Spec] | None,
    recorded: Callable[..., Any] | None = None,
) -> Solution:
    """Call `run(**functions, **options)`. Each function takes arrays of these specs.

    With no specs the call has no rule. A gradient that needs it then raises.
    `recorded` takes the place of `run` where the call is compiled or batched.
    """
    if not only_tapes_are_active():
        traces = None
        if specs is not None:
            with contextlib.suppress(Exception):  # an error of the user's comes again below
                traces = [by_tracing(function, specs) for function in functions.values()]
        if traces is not None:
            return _as_operation(name, recorded or run, dict(zip(functions, traces, strict=True)), options)
        if any(isinstance(each, Tape) for each in active_interpreters()):
            numbers_of(full((1,), SCALAR.dtype, 0))  # which ends a recording
        if not only_tapes_are_active():
            return Solution(run(**functions, **options))
    return _under_tapes(name, run, functions, options, specs)


def _as_operation(name: str, run: Callable[..., Any], traces: dict[str, Any], options: Any) -> Solution:
    pure = {key: function for key, (function, _) in traces.items()}

    def call(run: Callable[..., Any], options: Any, captured: Any) -> Any:
        with scopes.setting(scopes.interpreter, None):
            functions = {key: function.on_data(*captured[key]) for key, function in pure.items()}
            return _opened(run(**functions, **trees.map_leaves(_writable, options)), counts_vary=True)

    captured = {key: arrays for key, (_, arrays) in traces.items()}
    operands = trees.map_leaves(lambda x: x.copy() if isinstance(x, Array) else x, (options, captured))

    def apply(run: Callable[..., Any]) -> Any:
        return _closed(_SolverCall(name, functools.partial(call, run), operands, {}).apply())

    function, params = next(iter(traces.values()))
    return Solution(apply(run), function, params, apply)


def _writable(leaf: Any) -> Any:
    return leaf.copy() if type(leaf) is np.ndarray else leaf


def _under_tapes(name: str, run: Callable[..., Any], functions: Any, options: Any, specs: Any) -> Solution:
    lookout, first = Lookout(), next(iter(functions.values()))
    watched = {key: lookout.watching(function, function is first) for key, function in functions.items()}
    with lookout.pausing():
        with lookout.active():
            given = plain(options)
        result = run(**watched, **given)
    sources = list(filter(is_differentiated, lookout.roots.values()))
    if not sources:
        return Solution(result)
    opened = _opened(result, counts_vary=False)
    result = _closed(_SolverCall(name, lambda *_: opened, sources, {}).apply())
    if specs is None:
        return Solution(result)
    try:
        return Solution(result, *by_tracing(first, specs))
    except Exception:
        if lookout.met_alias:
            return Solution(result)
        return Solution(result, lookout.by_substitution(first, sources, name), sources)


def with_arguments(function: Any, args: Any) -> Any:
    """The function with a solver's `args` after its own."""
    if not args:
        return function
    return functools.wraps(function, assigned=())(lambda *own: function(*own, *args))


class _Derivative(HostFunction):
    def __init__(self, name: str, compute: Callable[..., Sequence[Any]], specs: Sequence[Spec]) -> None:
        def function(*data: Any) -> Sequence[Any]:
            with scopes.setting(scopes.interpreter, None):
                return [np.asarray(x, spec.dtype)[()] for x, spec in zip(compute(*data), specs, strict=True)]

        super().__init__(name, function)
        self._specs = tuple(specs)

    def infer(self, *operands: Any) -> tuple[Spec, ...]:
        return self._specs


def on_host(
    name: str,
    compute: Callable[..., Sequence[Any]],
    specs: Sequence[Spec],
    operands: Sequence[Array],
    pull: Pull,
) -> Sequence[Array]:
    """A step of a derivative that runs on NumPy's arrays, with its own derivative."""
    values = host_call(*operands, call=_Derivative(name, compute, specs))
    return with_rule(name, values, operands, operands, pull)


def pulled(
    body: Callable[..., Array], arrays: Sequence[Array], moving: Sequence[int], g: Array
) -> Sequence[Array]:
    """The gradients for the arrays at the positions in `moving`."""
    value, pullback = vjp(holding_the_rest(body, arrays, moving), *[arrays[at] for at in moving])
    return pullback(convert(g if value.dtype.kind == "c" else real(g), value.dtype).reshape(value.shape))


def holding_the_rest(body: Callable[..., Array], arrays: Sequence[Array], moving: Sequence[int]) -> Any:
    def partial(*chosen: Array) -> Array:
        given = dict(zip(moving, chosen, strict=True))
        return body(*[given.get(at, x) for at, x in enumerate(arrays)])

    return partial


def packed(arrays: Sequence[Any]) -> Any:
    return xp.concatenate([as_array(x).reshape(-1) for x in arrays])


def unpacked(vector: Any, like: Sequence[Any]) -> list[Any]:
    """The parts of a packed vector, in the shapes and dtypes of these arrays."""
    parts, start = [], 0
    for x in like:
        part = vector[start : (start := start + int(np.prod(x.shape)))]
        parts.append((part if x.dtype.kind == "c" else part.real).astype(x.dtype).reshape(x.shape))
    return parts


def spread_over(count: int, moving: Sequence[int], gradients: Sequence[Any]) -> list[Any]:
    found = dict(zip(moving, gradients, strict=True))
    return [found.get(at) for at in range(count)]
