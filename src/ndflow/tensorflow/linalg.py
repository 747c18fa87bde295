"""Linear algebra, Fourier transforms and convolution as TensorFlow ops.

A vector of a decomposition may have the other sign than LAPACK's. A complex one is turned to the phase
that LAPACK gives it, because the derivative rules hold that phase fixed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ndflow.backends.functional.protocol import NoLowering
from ndflow.primitives.linalg import cholesky
from ndflow.primitives.matrices import EPSILON
from ndflow.tensorflow import shapes
from ndflow.tensorflow.elementwise import apply, widened
from ndflow.tensorflow.shapes import dims
from ndflow.tensorflow.sizes import lowered
from ndflow.tensorflow.structural import require
from ndflow.tensorflow.table import lowers

lowers("inv")(tf.linalg.inv)
lowers("det")(tf.linalg.det)
lowers("qr")(lambda a, *, complete: tf.linalg.qr(a, full_matrices=complete))


def _one_stack(*matrices: Any) -> list[Any]:
    stack = shapes.common_shape(*[dims(x)[:-2] for x in matrices])
    return [shapes.broadcast(x, [*stack, *dims(x)[-2:]]) for x in matrices]


@lowers("slogdet")
def _slogdet(a: Any) -> tuple[Any, Any]:
    sign, size = tf.linalg.slogdet(a)
    return sign, tf.math.real(size)


@lowers("solve")
def _solve(a: Any, b: Any) -> Any:
    return tf.linalg.solve(*_one_stack(a, b))


@lowers("cholesky")
def _cholesky(a: Any) -> Any:
    factor = tf.linalg.cholesky(a)
    is_fine = ~apply("isnan", factor) | tf.reduce_any(apply("isnan", a), (-2, -1), keepdims=True)
    require(is_fine, np.linalg.LinAlgError, str(cholesky.failure))
    return factor


@lowers("cofactors")
def _cofactors(a: Any, *directions: Any) -> Any:
    if not directions:
        s, u, v = tf.linalg.svd(a)
        others = tf.math.cumprod(s, -1, exclusive=True) * tf.math.cumprod(s, -1, exclusive=True, reverse=True)
        phase = (tf.linalg.det(u) * tf.math.conj(tf.linalg.det(v)))[..., None, None]
        return phase * tf.matmul(
            tf.math.conj(u) * tf.cast(others, a.dtype)[..., None, :], v, transpose_b=True
        )
    size = a.shape[-1]
    if size is None:
        raise NoLowering
    a, *stacked = _one_stack(a, *directions)
    if len(directions) >= size:
        return tf.zeros_like(a)
    # Along a line the cofactors are a polynomial, whose slope is exactly a mean over roots of unity.
    start, *rest, last = (tf.cast(x, tf.complex128) for x in (a, *stacked))
    reach, length = (tf.sqrt(tf.reduce_sum(tf.abs(x) ** 2, (-2, -1), keepdims=True)) for x in (start, last))
    radius = tf.cast(tf.where((reach > 0) & (length > 0), reach / (size * length), 1), tf.complex128)
    roots = np.exp(2j * np.pi * np.arange(size) / size).tolist()
    slope = sum(_cofactors(start + radius * last * root, *rest) / root for root in roots) / (size * radius)
    return slope if a.dtype.is_complex else tf.math.real(slope)


def _phases(anchors: Any) -> Any:
    """For each column, the factor that makes its anchor real."""
    return tf.where(tf.equal(anchors, 0), tf.ones_like(anchors), tf.math.conj(tf.sign(anchors)))


@lowers("eigh")
def _eigh(a: Any, *, lower: bool, vectors: bool) -> tuple[Any, ...]:
    a = a if lower else tf.linalg.adjoint(a)
    if not vectors:
        return (tf.math.real(tf.linalg.eigvalsh(a)),)
    w, v = tf.linalg.eigh(a)
    if a.dtype.is_complex:
        v *= _phases(v[..., :1, :] if lower else v[..., -1:, :])
    return tf.math.real(w), v


@lowers("eig")
def _eig(a: Any, *, vectors: bool) -> tuple[Any, ...]:
    w, v = tf.linalg.eig(a)
    if not vectors or 0 in a.shape:
        return (w, v)[: 1 + vectors]
    is_largest = tf.one_hot(tf.argmax(tf.abs(v), -2), tf.shape(v)[-2], True, False, a.shape.rank - 2)
    v *= _phases(tf.reduce_sum(tf.where(is_largest, v, 0), -2, keepdims=True))
    return w, tf.where(is_largest, tf.cast(tf.math.real(v), v.dtype), v)


@lowers("svd")
def _svd(a: Any, *, vectors: str | None) -> tuple[Any, ...]:
    if vectors is None:
        return (tf.linalg.svd(a, compute_uv=False),)
    s, u, v = tf.linalg.svd(a, full_matrices=vectors == "full")
    if a.dtype.is_complex and 0 not in a.shape:
        (rows, columns), count = dims(a)[-2:], dims(s)[-1]
        phases = _phases(tf.where(rows >= columns, v[..., :1, :count], u[..., :1, :count]))
        u, v = (tf.concat([x[..., :count] * phases, x[..., count:]], -1) for x in (u, v))
    return u, s, tf.linalg.adjoint(v)


@lowers("lstsq")
def _lstsq(a: Any, b: Any, rcond: Any) -> tuple[Any, ...]:
    a, b, rcond = _one_stack(a, b, rcond[..., None, None])
    s, u, v = tf.linalg.svd(a)
    is_kept = s > tf.where(rcond < 0, tf.constant(EPSILON / 2, tf.float64), rcond)[..., 0] * s[..., :1]
    inverse = tf.cast(tf.where(is_kept, 1 / s, 0), a.dtype)
    x = v @ (inverse[..., None] * tf.matmul(u, b, adjoint_a=True))
    rank = tf.reduce_sum(tf.cast(is_kept, tf.int32), -1)
    residuals = tf.reduce_sum(tf.abs(b - a @ x) ** 2, -2)
    return x, tf.where(tf.equal(rank, tf.shape(a)[-1])[..., None], residuals, math.nan), rank, s


@lowers("fourier")
def _fourier(x: Any, scale: Any, *, kind: str, size: Any) -> Any:
    length = tf.cast(shapes.vector([size]), tf.int32)
    transform = getattr(tf.signal, kind)
    result = transform(x) if kind in ("fft", "ifft") else transform(x, length)
    if kind in ("ifft", "irfft"):
        # TensorFlow's inverses divide by the size.
        scale *= tf.cast(length[0], scale.dtype)
    return result * tf.cast(scale, result.dtype)[..., None]


def _shorter_last(pair: Sequence[Any]) -> list[Any]:
    return sorted(pair, key=lambda x: -math.inf if x.shape[-1] is None else -x.shape[-1])


@lowers("convolve")
def _convolve(a: Any, v: Any, *, start: Any, stop: Any) -> Any:
    signal, kernel = map(widened, _shorter_last([a, v]))
    length = dims(signal)[-1]
    places = (lowered(start) + shapes.counting(stop - start))[:, None] - shapes.counting(dims(kernel)[-1])
    windows = tf.gather(signal, tf.maximum(tf.minimum(places, length - 1), 0), axis=-1)
    terms = shapes.pointwise(tf.multiply, windows, kernel[..., None, :])
    overlapping = shapes.select((places >= 0) & (places < length), terms, tf.zeros((), terms.dtype))
    return tf.cast(tf.reduce_sum(overlapping, -1), a.dtype)
