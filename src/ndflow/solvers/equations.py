"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

import ndflow.numpy as xp
from ndflow.core import trees
from ndflow.core.array import Array, Spec
from ndflow.core.errors import NoGradientError
from ndflow.numpy.lookalikes import Lookalike, plain
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import stop_gradient
from ndflow.scipy.registry import rule
from ndflow.solvers.driving import SCALAR, driven, packed, with_arguments
from ndflow.solvers.flows import Flow

_IVP, _ODEINT = "scipy.integrate.solve_ivp", "scipy.integrate.odeint"
_IVP_SIGNATURE, _ODEINT_SIGNATURE = map(inspect.signature, (integrate.solve_ivp, integrate.odeint))
_ODEINT_TOLERANCE = 1.49012e-8


class Steps(Lookalike):
    """An array with one entry on its last axis for each of the solver's steps.

    Their number depends on data, which a batch cannot allow and a compiled function must guard. So the
    last entry is known by itself, and the others are computed only if they are used.
    """

    def __init__(
        self, last: Any, whole: Callable[[], Any], is_turned: bool = False, base: Any = None
    ) -> None:
        self._last, self._whole, self._is_turned = last, functools.cache(whole), is_turned
        #: The cached `_whole` of the array that this is a view of, or else its own.
        self._base_whole = base or self._whole

    def _arrays(self) -> list[Array]:
        return [self._whole()]

    def _build(self, fetch: Callable[[Array], Any]) -> Any:
        return fetch(self._whole())

    def _in_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        args, kwargs = trees.map_leaves(lambda x: x._whole() if type(x) is Steps else x, (args, kwargs))
        return function(*args, **kwargs)

    __class__ = property(lambda self: Array)

    def __getattr__(self, name: str) -> Any:
        if name == "T" and self._last.ndim:
            return Steps(self._last, lambda: self._whole().T, not self._is_turned, self._base_whole)
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._whole(), name)

    def __getitem__(self, key: Any) -> Any:
        keys = list(key) if type(key) is tuple else [key]
        # Once every step is computed it may have been written to, which `_last` would not show.
        if self._base_whole.cache_info().currsize or any(each is None for each in keys):
            return self._whole()[key]
        keys += [slice(None)] * (self._last.ndim + 1 - len(keys))
        *others, step = keys[::-1] if self._is_turned else keys
        if len(others) == self._last.ndim and type(step) is int and step == -1:
            return self._last[tuple(others)] if others else self._last
        if type(key) is int and others and not self._is_turned:
            return Steps(self._last[key], lambda: self._whole()[key], base=self._base_whole)
        return self._whole()[key]

    def __iter__(self) -> Any:
        if self._last.ndim and not self._is_turned:
            return map(self.__getitem__, range(len(self._last)))
        return iter(self._whole())


def _on_the_whole(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self._whole(), name)(*args)


for _name in ("add", "sub", "mul", "truediv", "pow", "matmul", "mod", "floordiv"):
    for _prefix in ("", "r"):
        setattr(Steps, f"__{_prefix}{_name}__", _on_the_whole(f"__{_prefix}{_name}__"))
for _name in ("neg", "abs", "len", "setitem", "lt", "le", "eq", "ne", "gt", "ge"):
    setattr(Steps, f"__{_name}__", _on_the_whole(f"__{_name}__"))


def _state(y0: Any) -> Any:
    y0 = as_array(y0)
    return as_array(y0, np.dtype(complex if y0.dtype.kind == "c" else float))


def _trimmed(keeps_steps: bool, **options: Any) -> Any:
    """With no dense output, which is an object that hides numbers, and perhaps with the last step alone."""
    result = integrate.solve_ivp(**options | {"dense_output": False})
    if not keeps_steps:
        result.t, result.y = result.t[-1:], result.y[:, -1:]
    return result


def _with_derivative(result: Any, flow: Flow, options: Any, inputs: list[Array]) -> Any:
    start, stop, y0, *params = inputs
    if options.get("t_eval") is not None:
        result.t = as_array(options["t_eval"], SCALAR.dtype)[: len(result.t)].copy()
    else:
        # The solver chose the times between the ends, and they count as fixed.
        times = stop_gradient(result.t)
        times[-1] = xp.where(times[-1] == stop, stop, times[-1])
        result.t = packed([start, times[1:]]) if len(times) > 1 else times
    states = xp.concatenate([y0[None], as_array(result.y).reshape(len(y0), -1).T])
    result.y = flow.attached(states, packed([start, result.t]), y0, *params)[1:].T

    def at(t: Any) -> Array:
        t = as_array(t, SCALAR.dtype)
        return flow.states(packed([start, t, stop]), y0, *params)[1:-1].T.reshape(len(y0), *t.shape)

    result.sol = at if options.get("dense_output") else None
    return result


def _without_rule(functions: dict[str, Any], options: dict[str, Any], extra: tuple[Any, ...]) -> Any:
    events = options.pop("events", None)
    listed = () if events is None else [events] if callable(events) else events
    named = {f"event {number}": with_arguments(event, extra) for number, event in enumerate(listed)}

    def run(**given: Any) -> Any:
        watched = [given.pop(key) for key in named]
        return integrate.solve_ivp(**given, events=None if events is None else watched)

    result = driven(f"{_IVP} with events or vectorized", run, functions | named, options, None).result
    if result.sol is not None and isinstance(result.y, Array):
        raise NoGradientError(
            f"{_IVP} has no derivative with events or vectorized, and its dense output would hide that"
        )
    return result


@rule(integrate.solve_ivp)
def solve_ivp(*args: Any, **kwargs: Any) -> Any:
    options = dict(_IVP_SIGNATURE.bind(*args, **kwargs).arguments)
    options |= options.pop("options", {})
    extra = options.pop("args", None)
    if not (callable(options["fun"]) and (extra is None or np.iterable(extra))):
        return integrate.solve_ivp(*args, **kwargs)
    extra = () if extra is None else tuple(extra)
    keys = [key for key in ("fun", "jac") if callable(options.get(key))]
    functions, y0 = {key: with_arguments(options.pop(key), extra) for key in keys}, _state(options["y0"])
    if options.get("events") is not None or options.get("vectorized") or y0.ndim != 1 or not y0.size:
        return _without_rule(functions, options, extra)
    is_brief = options.get("t_eval") is None
    solution = driven(
        _IVP,
        integrate.solve_ivp,
        functions,
        options,
        [SCALAR, Spec(y0.shape, y0.dtype)],
        functools.partial(_trimmed, not is_brief),
    )
    if solution.function is None:
        return solution.result
    ends = [as_array(t, SCALAR.dtype) for t in options["t_span"]]
    inputs = [x.copy() for x in (*ends, y0, *solution.params)]
    settings = {key: options[key] for key in options.keys() & {"rtol", "atol", "max_step", "first_step"}}
    flow = Flow(_IVP, solution.function, plain(settings) | {"method": options.get("method", "RK45")})
    result = _with_derivative(solution.result, flow, options, inputs)
    if is_brief and solution.again is not None:
        again = solution.again
        whole = functools.cache(
            lambda: _with_derivative(again(functools.partial(_trimmed, True)), flow, options, inputs)
        )
        result.t, result.y = Steps(result.t[-1], lambda: whole().t), Steps(result.y[:, -1], lambda: whole().y)
    return result


@rule(integrate.odeint)
def odeint(*args: Any, **kwargs: Any) -> Any:
    options = dict(_ODEINT_SIGNATURE.bind(*args, **kwargs).arguments)
    extra, is_time_first = options.pop("args", ()), options.pop("tfirst", False)
    if not (callable(options["func"]) and isinstance(extra, tuple)):
        return integrate.odeint(*args, **kwargs)

    def time_first(function: Any) -> Any:
        return with_arguments(function, extra) if is_time_first else lambda t, y: function(y, t, *extra)

    functions = {key: time_first(options.pop(key)) for key in ("func", "Dfun") if callable(options.get(key))}
    y0, times = xp.atleast_1d(_state(options["y0"])), xp.atleast_1d(as_array(options["t"], SCALAR.dtype))
    has_rule = y0.ndim == times.ndim == 1 and y0.dtype.kind == "f" and y0.size and times.size
    specs = [SCALAR, Spec(y0.shape, y0.dtype)] if has_rule else None
    solution = driven(_ODEINT, integrate.odeint, functions, options | {"tfirst": True}, specs)
    if solution.function is None:
        return solution.result
    settings = {
        key: _ODEINT_TOLERANCE if options.get(key) is None else options[key] for key in ("rtol", "atol")
    }
    settings |= {"method": "LSODA", "max_step": plain(options.get("hmax")) or np.inf}
    flow, is_full = Flow(_ODEINT, solution.function, plain(settings)), isinstance(solution.result, tuple)
    states = flow.attached(solution.result[0] if is_full else solution.result, times, y0, *solution.params)
    return (states, solution.result[1]) if is_full else states
