"""Each method of a generator as a composition: a `Draw`, and primitives around it.

A draw has no derivative, so whatever can be applied afterwards (a location, a scale, the array to
choose from) stays outside it. The stream is the same either way.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array, Shape, Spec
from ndflow.core.dtypes import FLOAT64, INDEX
from ndflow.numpy.arguments import axis_of, deliver, destination_of, flattened, shape_of
from ndflow.numpy.products import permuted, shaped
from ndflow.numpy.python_numbers import as_python_number
from ndflow.numpy.random._streams import Draw, Stream
from ndflow.numpy.subscripts import taken
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import PYTHON_SCALARS, as_array
from ndflow.primitives.creation import convert, copy, iota
from ndflow.primitives.elementary import exp
from ndflow.primitives.host import host_call
from ndflow.primitives.pointwise import broadcast_shape
from ndflow.primitives.views import expanded, stretched
from ndflow.primitives.writing import gather, write

#: The parameters of each distribution of independent numbers. `size` follows them, then `_OPTIONS`.
_CONTINUOUS = {
    "beta": "a b",
    "chisquare": "df",
    "exponential": "scale",
    "f": "dfnum dfden",
    "gamma": "shape scale",
    "gumbel": "loc scale",
    "laplace": "loc scale",
    "logistic": "loc scale",
    "lognormal": "mean sigma",
    "noncentral_chisquare": "df nonc",
    "noncentral_f": "dfnum dfden nonc",
    "normal": "loc scale",
    "pareto": "a",
    "power": "a",
    "random": "",
    "random_sample": "",
    "rayleigh": "scale",
    "standard_cauchy": "",
    "standard_exponential": "",
    "standard_gamma": "shape",
    "standard_normal": "",
    "standard_t": "df",
    "triangular": "left mode right",
    "uniform": "low high",
    "vonmises": "mu kappa",
    "wald": "mean scale",
    "weibull": "a",
}
_DISCRETE = {
    "binomial": "n p",
    "geometric": "p",
    "hypergeometric": "ngood nbad nsample",
    "integers": "low high",
    "logseries": "p",
    "negative_binomial": "n p",
    "poisson": "lam",
    "randint": "low high",
    "random_integers": "low high",
    "tomaxint": "",
    "zipf": "a",
}
_OPTIONS = {
    "integers": "dtype endpoint",
    "randint": "dtype",
    "random": "dtype out",
    "standard_exponential": "dtype method out",
    "standard_gamma": "dtype out",
    "standard_normal": "dtype out",
}
_SCALED = ("exponential", "gamma", "gumbel", "laplace", "logistic", "normal", "rayleigh")

#: A method's name -> its composition, whose first argument is the stream.
compositions: dict[str, Callable[..., Any]] = {}


def _composes(function: Callable[..., Any]) -> Callable[..., Any]:
    compositions[function.__name__.lstrip("_")] = function
    return function


def _is_fixed(value: Any) -> bool:
    return value is None or type(value) in PYTHON_SCALARS


def _size(size: Any) -> Shape:
    shape = () if size is None else shape_of(size)
    if any(each < 0 for each in shape):
        raise ValueError(f"a draw cannot have the negative size {shape}")
    return shape


def _draw(
    stream: Stream, name: str, given: dict[str, Any], spec: Spec, elementwise: bool = False, **options: Any
) -> Array:
    operands = {key: as_array(value) for key, value in given.items() if not _is_fixed(value)}
    fixed = {key: value for key, value in given.items() if key not in operands}
    call = Draw(stream, name, list(operands), fixed | options, spec, elementwise)
    return host_call(*operands.values(), call=call)[0]


def _scaled(noise: Array, location: Any, scale: Any) -> Array:
    scale = as_array(scale, FLOAT64)
    ensure(
        ~np.signbit(scale) | np.isnan(scale),
        error=ValueError,
        message="the scale of a distribution is negative",
    )
    return scale * noise if location is None else as_array(location, FLOAT64) + scale * noise


def _independent_draw(stream: Stream, name: str, given: dict[str, Any], spec: Spec, **options: Any) -> Array:
    if all(map(_is_fixed, given.values())):
        return _draw(stream, name, given, spec, True, **options)
    if name in _SCALED:
        location, scale = given.pop("loc", None), given.pop("scale", 1.0)
        return _scaled(_draw(stream, name, given, spec, True), location, scale)
    if name == "lognormal":
        noise = _draw(stream, "normal", {}, spec, True)
        return exp(_scaled(noise, given.get("mean"), given.get("sigma", 1.0)))
    if name == "uniform":
        low = as_array(given.get("low", 0.0), FLOAT64)
        width = as_array(given.get("high", 1.0), FLOAT64) - low
        ensure(np.isfinite(width), error=OverflowError, message="uniform needs a finite range")
        if not stream.is_legacy:
            ensure(~np.signbit(width), error=ValueError, message="uniform needs high to be at least low")
        return low + width * _draw(stream, name, {}, spec, True)
    return _draw(stream, name, given, spec, True, **options)


def _independent(name: str, stream: Stream, /, *args: Any, **kwargs: Any) -> Any:
    parameters = (_CONTINUOUS.get(name) or _DISCRETE.get(name, "")).split()
    has_options = name == "randint" or not stream.is_legacy
    names = [*parameters, "size", *(_OPTIONS.get(name, "").split() if has_options else ())]
    if len(args) > len(names) or not kwargs.keys() <= {*names[len(args) :]}:
        raise TypeError(f"{name} takes the arguments {', '.join(names)}, each at most once")
    options = dict(zip(names, args, strict=False)) | kwargs
    given = {key: options.pop(key) for key in parameters if key in options}
    given = {key: value if _is_fixed(value) else as_array(value) for key, value in given.items()}
    size, out = options.pop("size", None), options.pop("out", None)
    dtype = np.dtype(options.get("dtype", FLOAT64 if name in _CONTINUOUS else np.long))
    shapes = [value.shape for value in given.values() if isinstance(value, Array)]
    shape = broadcast_shape(*shapes) if size is None else _size(size)
    if out is not None:
        out = destination_of(out)
        if not (out._data.flags.c_contiguous or (out._data.flags.f_contiguous and not any(shapes))):
            raise ValueError(f"{name} needs a contiguous out")
        if out.dtype != dtype:
            raise TypeError(f"{name} draws {dtype}, but out has dtype {out.dtype}")
        if size is not None and shape != out.shape:
            raise ValueError(f"{name}: size {shape} is not the shape of out, {out.shape}")
        # NumPy fills the memory in order.
        filled = _in_memory_order(out)
        shape = filled.shape
    if broadcast_shape(shape, *shapes) != shape:
        raise ValueError(f"{name}: parameters of shapes {shapes} do not broadcast to size {shape}")
    result = _independent_draw(stream, name, given, Spec(shape, dtype), **options)
    if out is not None:
        deliver(result, filled)
        return out
    if shape or size is not None:
        return result if shape else copy(result)
    if name in ("integers", "randint", "random_integers"):
        requested = options.get("dtype", int if name == "randint" else None)
        is_python = requested is int or requested is bool
        return as_python_number(result) if is_python else result
    return as_python_number(convert(result, FLOAT64) if name in _CONTINUOUS else result)


def _in_memory_order(x: Array) -> Array:
    return permuted(x, range(x.ndim)[::-1]) if x._data.flags.fnc else x


for _name in _CONTINUOUS | _DISCRETE:
    compositions[_name] = functools.partial(_independent, _name)


@_composes
def _rand(stream: Stream, *sizes: int) -> Any:
    return _independent("random_sample", stream, sizes or None)


@_composes
def _randn(stream: Stream, *sizes: int) -> Any:
    return _independent("standard_normal", stream, sizes or None)


def _vectors(stream: Stream, name: str, given: dict[str, Any], size: Any, like: str, **options: Any) -> Array:
    """A draw of vectors that are as long as the last axis of the parameter `like`."""
    model = given[like] = as_array(given[like])
    if not model.ndim:
        raise ValueError(f"{name}: {like} must be a vector")
    if size is not None:
        size = shape = _size(size)
    elif name == "multinomial":
        shape = broadcast_shape(as_array(given["n"]).shape, model.shape[:-1])
    else:
        shape = ()
    dtype = FLOAT64 if name in ("dirichlet", "multivariate_normal") else INDEX
    return _draw(stream, name, given, Spec((*shape, model.shape[-1]), dtype), size=size, **options)


@_composes
def _dirichlet(stream: Stream, alpha: Any, size: Any = None) -> Array:
    return _vectors(stream, "dirichlet", {"alpha": alpha}, size, "alpha")


@_composes
def _multinomial(stream: Stream, n: Any, pvals: Any, size: Any = None) -> Array:
    return _vectors(stream, "multinomial", {"n": n, "pvals": pvals}, size, "pvals")


@_composes
def _multivariate_hypergeometric(
    stream: Stream, colors: Any, nsample: Any, size: Any = None, method: str = "marginals"
) -> Array:
    given = {"colors": colors, "nsample": nsample}
    return _vectors(stream, "multivariate_hypergeometric", given, size, "colors", method=method)


@_composes
def _multivariate_normal(
    stream: Stream,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: Any = 1e-8,
    **how: Any,
) -> Array:
    mean = as_array(mean)
    given = {"mean": stretched(as_array(0.0), mean.shape), "cov": cov, "tol": tol}
    return mean + _vectors(stream, "multivariate_normal", given, size, "mean", check_valid=check_valid, **how)


def _no_axis_if_legacy(stream: Stream, name: str, is_default: bool) -> None:
    if stream.is_legacy and not is_default:
        raise TypeError(f"the legacy {name} works on the first axis, and takes no further options")


@_composes
def _choice(
    stream: Stream,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    shuffle: bool = True,
) -> Any:
    _no_axis_if_legacy(stream, "choice", axis == 0 and shuffle)
    options: dict[str, Any] = {"size": None if size is None else _size(size), "replace": bool(replace)}
    options |= {} if stream.is_legacy else {"shuffle": bool(shuffle)}
    spec = Spec(_size(size), INDEX)
    population = a if _is_fixed(a) else as_array(a)
    if _is_fixed(a) or not population.ndim:
        chosen = _draw(stream, "choice", {"a": population, "p": p}, spec, **options)
        return as_python_number(chosen) if size is None else chosen if chosen.ndim else copy(chosen)
    if stream.is_legacy and population.ndim > 1:
        raise ValueError("the legacy choice needs a vector to choose from")
    axis = axis_of(axis, population.ndim)
    places = _draw(stream, "choice", {"a": population.shape[axis], "p": p}, spec, **options)
    chosen = taken(population, places, axis)
    return chosen if size is None or chosen.ndim else copy(chosen)


def _order(stream: Stream, count: int) -> Array:
    return _draw(stream, "permutation", {"x": count}, Spec((max(count, 0),), INDEX))


@_composes
def _permutation(stream: Stream, x: Any, axis: int = 0) -> Array:
    _no_axis_if_legacy(stream, "permutation", axis == 0)
    x = x if type(x) is int else as_array(x)
    if type(x) is int or (x._is_scalar and x.dtype.kind in "iu"):
        return _order(stream, operator.index(x))
    axis = axis_of(axis, x.ndim)
    return taken(x, _order(stream, x.shape[axis]), axis)


@_composes
def _shuffle(stream: Stream, x: Any, axis: int = 0) -> None:
    _no_axis_if_legacy(stream, "shuffle", axis == 0)
    count = len(x)
    if isinstance(x, (Array, np.ndarray)):
        x = as_array(x)
        if x.size:
            write(x, _permutation(stream, x, axis), combine=None)
    elif axis != 0:
        raise NotImplementedError("only an array can be shuffled along another axis than the first")
    else:
        order, items = _order(stream, count), list(x)
        for place in range(count):
            x[place] = items[order[place]]


@_composes
def _permuted(stream: Stream, x: Any, *, axis: int | None = None, out: Any = None) -> Array:
    x = as_array(x)
    out = copy(x) if out is None else deliver(x, out, "safe")
    if axis is None:
        ordered = _in_memory_order(out)
        write(ordered, shaped(_permutation(stream, flattened(ordered)), ordered.shape), combine=None)
        return out
    axis = axis_of(axis, x.ndim)
    places = [expanded(iota(size=size), range(1, x.ndim - each)) for each, size in enumerate(x.shape)]
    given = {"x": stretched(places[axis], x.shape)}
    places[axis] = _draw(stream, "permuted", given, Spec(x.shape, INDEX), axis=axis)
    return deliver(gather(out, *places), out)
