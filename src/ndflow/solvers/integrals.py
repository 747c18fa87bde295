"""`quad`. The derivative of an integral is the integral of the derivative, with a term for each limit."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import LowLevelCallable, integrate

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.numpy.lookalikes import plain
from ndflow.primitives.conversion import as_array
from ndflow.primitives.pointwise import where
from ndflow.scipy.registry import rule
from ndflow.solvers.closures import PureFunction
from ndflow.solvers.driving import (
    SCALAR,
    driven,
    on_host,
    packed,
    pulled,
    spread_over,
    unpacked,
    with_arguments,
)
from ndflow.transforms.custom.rules import Pull, with_rule

_NAME = "scipy.integrate.quad"
_SIGNATURE = inspect.signature(integrate.quad)
_TOLERANCE = _SIGNATURE.parameters["epsrel"].default


def _rule_for(function: PureFunction, tolerances: dict[str, Any]) -> Pull:
    """The inputs are the limits, the points at which the integrand is rough, and its parameters."""

    def pull(cotangents: Any, results: Any, kept: Any, wanted: Any) -> list[Array | None]:
        function.verify()
        (g,), (a, b, points, *params) = cotangents, kept

        def at_limit(limit: Array) -> Array:
            inside = where(
                xp.isfinite(limit), limit, where(xp.isfinite(a), a + 1, where(xp.isfinite(b), b - 1, 0))
            )
            return where(xp.isfinite(limit), xp.sum(g * function.body(inside, *params).reshape(g.shape)), 0)

        limits = [-at_limit(a) if wanted[0] else None, at_limit(b) if wanted[1] else None, None]
        moving = [at for at, is_wanted in enumerate(wanted[3:]) if is_wanted]
        if not moving:
            return [*limits, *[None] * len(params)]
        slopes = function.derived(
            lambda x, g, *params: packed(pulled(function.body, (x, *params), [at + 1 for at in moving], g))
        )
        models = [params[at] for at in moving]
        spec = Spec((sum(x.size for x in models),), np.result_type(float, *[x.dtype for x in models]))
        total = _integral(slopes, tolerances, spec, [a, b, points, g, *params])
        return [*limits, *spread_over(len(params), moving, unpacked(total, models))]

    return pull


def _integral(
    function: PureFunction, tolerances: dict[str, Any], spec: Spec, operands: Sequence[Array]
) -> Array:
    """Of a function that is linear in its first parameter."""

    def compute(a: Any, b: Any, points: Any, g: Any, *params: Any) -> Sequence[Any]:
        scale = np.abs(g).max()
        if not scale or a == b:
            return [np.zeros(*spec)]
        integrand, breaks = function.on_data(g / scale, *params), list(points) or None
        total, _, report = integrate.quad_vec(integrand, a, b, points=breaks, full_output=True, **tolerances)
        # Status 2 says only that rounding error is the larger.
        if report.status not in (0, 2):
            message = f"the derivative of an integral is unreliable. {report.message}"
            warnings.warn(message, integrate.IntegrationWarning, stacklevel=2)
        return [total * scale]

    return on_host(f"the derivative of {_NAME}", compute, [spec], operands, _rule_for(function, tolerances))[
        0
    ]


@rule(integrate.quad)
def quad(*args: Any, **kwargs: Any) -> Any:
    options = dict(_SIGNATURE.bind(*args, **kwargs).arguments)
    func, extra = options.pop("func"), options.pop("args", ())
    if isinstance(func, LowLevelCallable) or not callable(func):
        return integrate.quad(*args, **kwargs)
    has_rule = options.get("weight") is None and not options.get("complex_func")
    functions = {"func": with_arguments(func, extra if isinstance(extra, tuple) else (extra,))}
    result, function, params, _ = driven(
        _NAME, integrate.quad, functions, options, [SCALAR] if has_rule else None
    )
    if function is None:
        return result
    points = () if options.get("points") is None else options["points"]
    inputs = [*[as_array(x, SCALAR.dtype) for x in (options["a"], options["b"], points)], *params]
    tolerances = {key: plain(options.get(key, _TOLERANCE)) for key in ("epsabs", "epsrel")}
    (value,) = with_rule(_NAME, [result[0]], inputs, inputs, _rule_for(function, tolerances))
    return (value, *result[1:])
