"""Root finders. By the implicit function theorem, the derivative needs only the root, not the way to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from scipy import optimize

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.core.errors import NoGradientError, user_site
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import stop_gradient
from ndflow.primitives.pointwise import zero_safe_multiply
from ndflow.scipy.registry import rule
from ndflow.solvers.closures import PureFunction
from ndflow.solvers.driving import SCALAR, driven, pulled, spread_over, with_arguments
from ndflow.transforms.autodiff.functional import jacobian
from ndflow.transforms.custom.rules import with_rule

#: A point counts as a root if Newton's step from it is at most this, relative to its size plus one.
_LONGEST_STEP = 1e-3
_FUNCTIONS = ("fprime", "fprime2", "jac")


def _with_derivative(
    name: str, x: Any, function: PureFunction, params: Sequence[Array], is_system: bool
) -> Any:
    site = user_site()

    def residual(x: Array, *params: Array) -> Array:
        found = function.body(x, *params)
        if found.size != x.size:
            raise NoGradientError(
                f"{name} has a derivative only for as many equations as unknowns (at {site})"
            )
        return (found - x if name.endswith("fixed_point") else found).reshape(x.shape)

    def pull(cotangents: Any, results: Any, kept: Any, wanted: Any) -> list[Array | None]:
        function.verify()
        (g,), (x,) = cotangents, results
        left = stop_gradient(residual(x, *kept))
        if is_system:
            slopes = jacobian(residual)(x, *kept).reshape(x.size, x.size)
            step = xp.linalg.solve(stop_gradient(slopes), left.reshape(-1)).reshape(x.shape)
            weights = xp.linalg.solve(slopes.T, g.reshape(-1))
        else:
            (slopes,) = pulled(residual, (x, *kept), [0], xp.ones_like(x))
            step, weights = (
                zero_safe_multiply(left, 1 / stop_gradient(slopes)),
                zero_safe_multiply(g, 1 / slopes),
            )
        ensure(
            xp.all(abs(step) <= _LONGEST_STEP * (1 + abs(x))) | xp.all(g == 0),
            error=NoGradientError,
            message=f"{name} stopped far from a root (at {site}), so its result has no derivative. "
            "Start nearer, or tighten the tolerance.",
        )
        moving = [at for at, is_wanted in enumerate(wanted) if is_wanted]
        return spread_over(
            len(kept), moving, pulled(residual, (x, *kept), [at + 1 for at in moving], -weights)
        )

    # With no inputs it still ends the path to the first guess, on which the root does not depend.
    return with_rule(name, [as_array(x)], params, params, pull)[0]


def _vector(options: dict[str, Any]) -> Spec | None:
    guess = as_array(options["x0"])
    flattens = options.get("method", "hybr") in ("hybr", "lm")
    if guess.dtype.char not in "dlq" or not (flattens or guess.ndim == 1):
        return None
    return Spec((guess.size,), SCALAR.dtype)


def _like_the_guess(options: dict[str, Any]) -> Spec | None:
    guess = as_array(options["x0"])
    return Spec(guess.shape, SCALAR.dtype) if guess.dtype.char in "dlq" else None


def _scalar(options: dict[str, Any]) -> Spec | None:
    return None if options.get("x0") is not None and as_array(options["x0"]).dtype.kind == "c" else SCALAR


def _finder(original: Any, spec_of: Callable[[Any], Spec | None], is_system: bool) -> None:
    signature, name = inspect.signature(original), f"scipy.optimize.{original.__name__}"
    first = next(iter(signature.parameters))

    @rule(original)
    def find(*args: Any, **kwargs: Any) -> Any:
        options = dict(signature.bind(*args, **kwargs).arguments)
        extra = options.pop("args", ())
        extra = extra if isinstance(extra, tuple) else (extra,)
        keys = [key for key in (first, *_FUNCTIONS) if callable(options.get(key))]
        functions = {key: with_arguments(options.pop(key), extra) for key in keys}
        if first not in functions:
            return original(*args, **kwargs)
        spec = spec_of(options)
        has_rule = spec is not None and not any(options.get(key) is True for key in _FUNCTIONS)
        # A callback may do anything, and so has to be called as it is.
        has_rule &= options.get("callback") is None
        result, function, params, _ = driven(name, original, functions, options, [spec] if has_rule else None)  # type: ignore[list-item]
        if function is None:
            return result
        if isinstance(result, dict):
            key = "x" if "x" in result else "root"
            result[key] = _with_derivative(name, result[key], function, params, is_system)
            return result
        if not isinstance(result, tuple):
            return _with_derivative(name, result, function, params, is_system)
        parts = [_with_derivative(name, result[0], function, params, is_system), *result[1:]]
        if isinstance(parts[1], optimize.RootResults):
            parts[1]["root"] = parts[0]
        return getattr(type(result), "_make", tuple)(parts)


for _original in (optimize.bisect, optimize.brenth, optimize.brentq, optimize.ridder, optimize.root_scalar):
    _finder(_original, _scalar, is_system=False)
_finder(optimize.newton, _like_the_guess, is_system=False)
_finder(optimize.fixed_point, _like_the_guess, is_system=True)
_finder(optimize.fsolve, _vector, is_system=True)
_finder(optimize.root, _vector, is_system=True)
