"""The derivatives of the solution of a differential equation, to any order.

The gradient solves the adjoint equation backward, along a stored forward solution, so it costs the same for
any number of parameters. Its own derivative is that of a larger equation, for the state and its tangent.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import integrate, sparse

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.core.errors import NoGradientError
from ndflow.primitives.creation import convert, element
from ndflow.primitives.matrices import real
from ndflow.primitives.pointwise import conjugated
from ndflow.solvers.closures import PureFunction
from ndflow.solvers.driving import holding_the_rest, on_host, packed, pulled, spread_over, unpacked
from ndflow.transforms.autodiff.functional import jvp
from ndflow.transforms.custom.rules import with_rule

_EXPLICIT = ("RK23", "RK45", "DOP853")
#: With more parameters than this, an implicit method is told that the adjoint does not depend on them.
_MAX_DENSE = 100


class Flow:
    """`function.body(t, y, *params)` is the rate. `times` has the start first, and the furthest time last."""

    def __init__(self, name: str, function: PureFunction, options: dict[str, Any]) -> None:
        self.name, self.function, self.options = name, function, options

    def _rate(self, t: Array, y: Array, *params: Array) -> Array:
        rate = self.function.body(t, y, *params)
        return convert(
            rate.reshape(y.shape) if rate.size == y.size else xp.broadcast_to(rate, y.shape), y.dtype
        )

    def _solved(self, rate: Any, start: Any, stop: Any, y: Any, **options: Any) -> Any:
        solution = integrate.solve_ivp(rate, (start, stop), y, **self.options | options)
        if not solution.success:
            raise NoGradientError(
                f"{self.name} failed on the equation for its derivative: {solution.message}"
            )
        return solution

    def _path(self, times: Any, y0: Any, params: Sequence[Any], function: PureFunction) -> Any:
        ends = sorted((times[0], times[-1]))
        if times.min() < ends[0] or times.max() > ends[1]:
            raise ValueError(f"a solution of {self.name} has derivatives only within its span of time")
        if times[0] == times[-1]:
            return lambda t: np.multiply.outer(y0, np.ones_like(t))
        return self._solved(function.on_data(*params), times[0], times[-1], y0, dense_output=True).sol

    def attached(self, states: Array, *inputs: Array) -> Array:
        """Give a derivative to the states, one row for each time. The inputs are `times, y0, *params`."""
        return with_rule(self.name, [states], inputs, inputs, self._pull)[0]

    def states(self, *inputs: Array) -> Array:
        function = self.function.derived(self._rate)

        def compute(times: Any, y0: Any, *params: Any) -> Sequence[Any]:
            return [np.ascontiguousarray(self._path(times, y0, params, function)(times).T)]

        spec = Spec((len(inputs[0]), len(inputs[1])), inputs[1].dtype)
        return on_host(self.name, compute, [spec], inputs, self._pull)[0]

    def _pull(self, cotangents: Any, results: Any, kept: Any, wanted: Any) -> list[Array | None]:
        self.function.verify()
        (g,), (states,), (times, y0, *params) = cotangents, results, kept
        moving = [at for at, is_wanted in enumerate(wanted[2:]) if is_wanted]
        for_y0, *for_params = self._adjoint(moving, g, times, y0, *params)
        for_times = None
        if wanted[0]:
            rates = xp.stack([self._rate(element(t), y, *params) for t, y in zip(times, states, strict=True)])
            for_times = xp.sum(real(conjugated(g) * rates), -1)
            for_times[0] -= xp.sum(real(conjugated(for_y0) * rates[0]))
        return [for_times, for_y0, *spread_over(len(params), moving, for_params)]

    def _adjoint(self, moving: list[int], *operands: Array) -> Sequence[Array]:
        """The gradients of the first state and of the moving parameters, from `g, times, y0, *params`."""
        positions = [1, *[at + 2 for at in moving]]
        specs = [Spec(operands[at + 1].shape, operands[at + 1].dtype) for at in positions]
        forward = self.function.derived(self._rate)
        backward = self.function.derived(
            lambda t, y, weights, *params: -packed(pulled(self._rate, (t, y, *params), positions, weights))
        )

        def compute(g: Any, times: Any, y0: Any, *params: Any) -> Sequence[Any]:
            size, scale = len(y0), np.abs(g).max()
            state = np.zeros(
                sum(int(np.prod(each.shape)) for each in specs), np.result_type(*[s.dtype for s in specs])
            )
            if not scale or not np.isfinite(scale):
                return unpacked(state + scale * 0, specs)
            path, rate = self._path(times, y0, params, forward), backward.on_data(*params)
            options = self._options_for_adjoint(size, len(state))
            rows = np.flatnonzero(g.any(1))
            rows = rows[np.argsort(-abs(times[rows] - times[0]))]
            # It stops at each time at which the result was used, and takes up that gradient.
            for row, stop in zip(rows, [*times[rows[1:]], times[0]], strict=True):
                state[:size] += g[row] / scale
                if times[row] != stop:
                    state = self._solved(
                        lambda t, z: rate(t, path(t), z[:size]), times[row], stop, state, **options
                    ).y[:, -1]
            return unpacked(state * scale, specs)

        def pull(directions: Any, results: Any, kept: Any, wanted: Any) -> list[Array | None]:
            (g, times, y0, *params), size, count = kept, len(kept[2]), len(kept) - 3

            def with_tangent(t: Array, z: Array, *rest: Array) -> Array:
                arrays = (t, z[:size], *rest[:count])
                partial = holding_the_rest(self._rate, arrays, positions)
                return packed(jvp(partial, [arrays[at] for at in positions], [z[size:], *rest[count:]]))

            larger = Flow(self.name, self.function.derived(with_tangent), self._with_one_tolerance())
            inputs = (times, packed([y0, directions[0]]), *params, *directions[1:])
            states = larger.states(*inputs)
            if not any(wanted[1:]):
                return [states[:, size:], *[None] * (len(kept) - 1)]
            weights = xp.concatenate([xp.zeros_like(g), g], -1)
            found: Any = larger._pull([weights], [states], inputs, [*wanted[1:], *[False] * len(moving)])
            return [states[:, size:], found[0], found[1][:size], *found[2 : 2 + count]]

        return on_host(f"the derivative of {self.name}", compute, specs, operands, pull)

    def _with_one_tolerance(self) -> dict[str, Any]:
        tolerances = {key: np.min(self.options[key]) for key in self.options.keys() & {"rtol", "atol"}}
        return self.options | tolerances | {"first_step": None}

    def _options_for_adjoint(self, size: int, total: int) -> dict[str, Any]:
        options = self._with_one_tolerance()
        # A relative tolerance alone would stall the solver, since the adjoint starts with zeros.
        options["atol"] = max(options.get("atol", 1e-6), 1e-9 * options.get("rtol", 1e-3))
        if options["method"] not in _EXPLICIT and total - size > _MAX_DENSE:
            pattern = sparse.hstack(
                [sparse.csc_array(np.ones((total, size))), sparse.csc_array((total, total - size))]
            )
            options |= {"method": "BDF", "jac_sparsity": pattern}
        return options
