"""The linear filters. Like SciPy's they compute in float64, and round once for each axis."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import constant, convert, full, iota
from ndflow.scipy.correlation import LARGEST_STENCIL, Border, Correlation, flipped, stencil
from ndflow.scipy.operands import axes_of, doubles
from ndflow.scipy.registry import composed_rule, require, rule

#: `np.pad`'s name for each mode.
_MODES = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "constant": "constant",
}
_MODES |= {"grid-mirror": "symmetric", "grid-wrap": "wrap", "grid-constant": "constant"}


def image_rule(original: Any) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """As `rule`. The body is given a float64 `input` and a `dtype` for its result, which goes to `output`."""
    signature = inspect.signature(original)

    def register(body: Callable[..., Array]) -> Callable[..., Array]:
        def of_floats(input: Array, output: Any, **options: Any) -> Array:
            require(input.dtype.char in "fd" and output.char in "fd" and input.ndim and input.size)
            require(options.keys() <= inspect.signature(body).parameters.keys())
            return convert(body(doubles(input), output, **options), output)

        fresh = composed_rule(original, of_floats, forward=False)

        @rule(original)
        def into_output(*args: Any, **kwargs: Any) -> Array:
            options = signature.bind(*args, **kwargs).arguments
            options |= options.pop("kwargs", {})
            x, output = as_array(options.pop("input")), options.pop("output", None)
            if not isinstance(output, (Array, np.ndarray)):
                return fresh(input=x, output=x.dtype if output is None else np.dtype(output), **options)
            result = fresh(input=x, output=output.dtype, **options)
            if result.dtype.kind == "c" and output.dtype.kind != "c":
                raise RuntimeError(f"the result is complex, but output has dtype {output.dtype}")
            if result.shape != output.shape:
                raise RuntimeError(f"the output has the shape {output.shape}, and needs {result.shape}")
            as_array(output)[...] = result
            return output  # type: ignore[return-value]

        return body

    return register


def _each(value: Any, axes: Sequence[int]) -> list[Any]:
    """A value for each axis, from one or from a sequence."""
    values = [value] * len(axes) if isinstance(value, str) or not np.ndim(value) else list(value)
    require(len(values) == len(axes))
    return values


def _border(counts: Sequence[int], origins: Sequence[int], mode: str) -> Border:
    before = [count // 2 + operator.index(origin) for count, origin in zip(counts, origins, strict=True)]
    margins = tuple((lead, count - 1 - lead) for lead, count in zip(before, counts, strict=True))
    require(isinstance(mode, str) and mode in _MODES and min(map(min, margins)) >= 0)
    return Border(margins, (_MODES[mode],) * len(counts))


def _fill(cval: Any) -> Array:
    fill = doubles(cval)
    require(not fill.ndim)
    return fill


def _along(
    x: Array, weights: Array, axis: int, mode: str, cval: Any, origin: int = 0, is_mean: bool = False
) -> Array:
    """The correlation along one axis, which is counted from the end."""
    require(weights.ndim == 1)
    count, others = len(weights), [1] * (-1 - axis)
    border = _border([count, *others], [origin, *[0] * len(others)], mode)
    operands = doubles(x), weights.reshape(count, *others), _fill(cval)
    if count <= LARGEST_STENCIL and not is_mean:
        return stencil(border, *operands)

    def compute(x: Any, weights: Any, fill: Any) -> Any:
        if is_mean:  # a running sum
            return ndimage.uniform_filter1d(x, count, axis, None, mode, fill, origin)
        return ndimage.correlate1d(x, weights.reshape(count), axis, None, mode, fill, origin)

    return _Line("ndimage.correlate1d", border, compute)(*operands)[0]


class _Line(Correlation):
    def function(self, *data: Any) -> Sequence[Any]:
        """SciPy takes a stack of images, but only one kernel."""
        is_shared = data[1].ndim == self.ranks[1] and not data[2].ndim
        return self.run(*data) if is_shared else super().function(*data)


def _turned(origin: int, count: int) -> int:
    """The origin of the flipped kernel."""
    return -origin - 1 + count % 2


@image_rule(ndimage.correlate1d)
def correlate1d(
    x: Array,
    dtype: Any,
    weights: ArrayLike,
    axis: int = -1,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    return _along(x, doubles(weights), axes_of(axis, x.ndim)[0], mode, cval, origin)


@image_rule(ndimage.convolve1d)
def convolve1d(
    x: Array,
    dtype: Any,
    weights: ArrayLike,
    axis: int = -1,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    weights = doubles(weights)
    require(weights.ndim == 1)
    return correlate1d(x, dtype, weights[::-1], axis, mode, cval, _turned(origin, len(weights)))


def _with_kernel(
    is_convolution: bool,
    x: Array,
    dtype: Any,
    weights: ArrayLike,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> Array:
    weights, axes = doubles(weights), axes_of(axes, x.ndim)
    require(weights.ndim == len(axes) and axes == tuple(sorted(axes)))
    origins = _each(origin, axes)
    if is_convolution:
        weights, origins = flipped(weights, len(axes)), list(map(_turned, origins, weights.shape))
    counts, origins = (
        [dict(zip(axes, values, strict=True)).get(axis, absent) for axis in range(-x.ndim, 0)]
        for values, absent in ((weights.shape, 1), (origins, 0))
    )
    border, operands = _border(counts, origins, mode), (x, weights.reshape(counts), _fill(cval))
    if weights.size <= LARGEST_STENCIL:
        return stencil(border, *operands, skips_zeros=True)

    def compute(x: Any, weights: Any, fill: Any) -> Any:
        return ndimage.correlate(x, weights, None, mode, fill, origins)

    return Correlation("ndimage.correlate", border, compute)(*operands)[0]


image_rule(ndimage.correlate)(functools.partial(_with_kernel, False))
image_rule(ndimage.convolve)(functools.partial(_with_kernel, True))


@image_rule(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    x: Array,
    dtype: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    radius: int | None = None,
) -> Array:
    require(not np.ndim(sigma) and sigma > 0)
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    require(isinstance(radius, (int, np.integer)) and radius >= 0 and operator.index(order) >= 0)
    offsets, precision = radius - iota(size=2 * int(radius) + 1), 1 / doubles(sigma) ** 2
    bell = xp.exp(-0.5 * precision * offsets**2)
    # Each derivative of the bell follows from the two before it.
    before, weights = 0.0, bell / xp.sum(bell)
    for done in range(order):
        before, weights = weights, -precision * (offsets * weights + done * before)
    return _along(x, weights, axes_of(axis, x.ndim)[0], mode, cval)


@image_rule(ndimage.gaussian_filter)
def gaussian_filter(
    x: Array,
    dtype: Any,
    sigma: Any,
    order: Any = 0,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    given, axes = x, axes_of(axes, x.ndim)
    settings = [_each(value, axes) for value in (sigma, order, mode, radius)]
    for axis, width, derivative, way, reach in zip(axes, *settings, strict=True):
        if width > 1e-15:
            x = convert(
                gaussian_filter1d(x, dtype, width, axis, derivative, way, cval, truncate, reach), dtype
            )
    return x.copy() if x is given else x


@image_rule(ndimage.uniform_filter1d)
def uniform_filter1d(
    x: Array, dtype: Any, size: int, axis: int = -1, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    require(isinstance(size, (int, np.integer)) and size > 0)
    weights = full((int(size),), np.dtype(float), 1 / size)
    return _along(x, weights, axes_of(axis, x.ndim)[0], mode, cval, origin, is_mean=True)


@image_rule(ndimage.uniform_filter)
def uniform_filter(
    x: Array,
    dtype: Any,
    size: Any = 3,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> Array:
    given, axes = x, axes_of(axes, x.ndim)
    for axis, count, way, shift in zip(
        axes, *[_each(each, axes) for each in (size, mode, origin)], strict=True
    ):
        if count > 1:
            x = convert(uniform_filter1d(x, dtype, int(count), axis, way, cval, shift), dtype)
    return x.copy() if x is given else x


def _fixed(x: Array, dtype: Any, weights: Sequence[float], axis: int, mode: str, cval: Any) -> Array:
    return convert(_along(x, constant(value=np.array(weights, float)), axis, mode, cval), dtype)


@image_rule(ndimage.laplace)
def laplace(x: Array, dtype: Any, mode: Any = "reflect", cval: Any = 0.0, axes: Any = None) -> Array:
    axes = axes_of(axes, x.ndim)
    pairs = zip(axes, _each(mode, axes), strict=True)
    return functools.reduce(
        operator.add, [_fixed(x, dtype, (1, -2, 1), axis, way, cval) for axis, way in pairs]
    )


@image_rule(ndimage.gaussian_laplace)
def gaussian_laplace(
    x: Array, dtype: Any, sigma: Any, mode: Any = "reflect", cval: Any = 0.0, truncate: float = 4.0
) -> Array:
    axes = axes_of(None, x.ndim)
    terms = [
        gaussian_filter(x, dtype, sigma, [2 * (each == axis) for each in axes], way, cval, truncate)
        for axis, way in zip(axes, _each(mode, axes), strict=True)
    ]
    return functools.reduce(operator.add, terms)


def _edges(
    smoothing: Sequence[float], x: Array, dtype: Any, axis: int = -1, mode: Any = "reflect", cval: Any = 0.0
) -> Array:
    (axis,), axes = axes_of(axis, x.ndim), axes_of(None, x.ndim)
    modes = _each(mode, axes)
    for each in sorted(axes, key=lambda each: each != axis):
        x = _fixed(x, dtype, (-1, 0, 1) if each == axis else smoothing, each, modes[each], cval)
    return x


image_rule(ndimage.sobel)(functools.partial(_edges, (1, 2, 1)))
image_rule(ndimage.prewitt)(functools.partial(_edges, (1, 1, 1)))
