"""Uses of the structural primitives, and of every pointwise row."""

import numpy as np

from ndflow.primitives import (
    checks,
    conversion,
    creation,
    host,
    joining,
    pointwise,
    products,
    reduction,
    views,
    writing,
)

rng = np.random.default_rng(0)
MATRIX, OTHER = rng.uniform(0.2, 0.8, (2, 3, 4))
ROW = rng.uniform(0.2, 0.8, 4)
STACK = rng.uniform(-1, 1, (2, 4, 5))
COMPLEX = MATRIX + 1j * OTHER
INTEGERS, COUNTS = np.array([12, -7, 0, 5]), np.array([3, 2, 1, 4])
PLACES = np.array([2, -1, 0, 2])
FLOAT64 = np.dtype(np.float64)


def after(write, **params):
    """The destination's copy once a write has changed it."""

    def function(destination, *operands):
        destination = creation.copy(destination)
        given(write, **params)(destination, *operands)
        return destination

    return function


def given(primitive, **params):
    # A compiled function sees ndflow's ufuncs where its state holds NumPy's, and a primitive needs NumPy's.
    return lambda *operands: primitive(
        *operands, **{key: getattr(each, "_numpy", each) for key, each in params.items()}
    )


def passing(check):
    def function(x):
        check(x)
        return x * 2

    return function


SAMPLES = {
    "fill": [(lambda x: x + creation.full((3, 4), FLOAT64, 2.5, (1, 0)), [MATRIX])],
    "iota": [(lambda x: x * creation.iota(size=4), [MATRIX])],
    "constant": [(lambda x: x * conversion.as_array([[1.0], [2.0], [3.0]]), [MATRIX])],
    "cast": [
        (given(creation.cast, dtype=np.dtype(complex), order=(1, 0)), [MATRIX]),
        (given(creation.cast, dtype=np.dtype(np.int8), order=None), [INTEGERS]),
    ],
    "element": [(lambda x: creation.element(x[1, 2, ...]), [MATRIX])],
    "stop_gradient": [(creation.stop_gradient, [MATRIX])],
    "index": [
        (given(views.index, key=(slice(None, None, -2), None, ..., 1)), [MATRIX]),
        (lambda x, i: views.index(x, i[1], key=(..., views.RUN_TIME)), [MATRIX, PLACES]),
    ],
    "transpose": [(given(views.transpose, axes=(2, 0, 1)), [STACK])],
    "reshape": [(given(views.reshape, shape=(2, 6)), [MATRIX])],
    "broadcast": [(lambda x: views.broadcast(x[:, None], shape=(2, 3, 5, 4))[:, 1:], [MATRIX])],
    "restride": [
        (given(views.restride, shape=(3,), moves=((1, 1),), writeable=False), [MATRIX]),
        (given(views.restride, shape=(3, 2), moves=((1,), (1,)), writeable=False), [ROW]),
    ],
    "part": [(given(views.part, imaginary=imaginary), [COMPLEX]) for imaginary in (False, True)],
    "reinterpret": [(given(views.reinterpret, dtype=FLOAT64), [COMPLEX])],
    "concatenate": [(given(joining.concatenate, axis=1), [MATRIX, OTHER[:, :2].copy()])],
    "where": [(lambda x, y: pointwise.where(x > 0.5, x, y), [MATRIX, ROW])],
    "write": [
        (after(writing.write, combine=combine), [MATRIX, ROW]) for combine in (None, np.add, np.subtract)
    ],
    "assign": [(after(writing.assign, combine=None), [MATRIX, ROW])],
    "gather": [
        (writing.gather, [MATRIX, PLACES]),
        (writing.gather, [MATRIX, PLACES[:, None].copy(), PLACES]),
    ],
    "scatter": [
        (after(writing.scatter, combine=combine), [MATRIX, source, *indices])
        for combine in (None, np.add, np.maximum)
        for source, indices in ((STACK[0, :, :4].copy(), [PLACES]), (ROW, [PLACES, PLACES]))
    ],
    "reduce": [
        (given(reduction.reduce, combine=combine, axes=axes, keepdims=keepdims), [STACK])
        for combine in (np.add, np.multiply, np.maximum, np.logaddexp)
        for axes, keepdims in (((0, 2), False), ((1,), True))
    ],
    "arg_reduce": [
        (given(reduction.arg_reduce, combine=combine, axis=1), [STACK])
        for combine in (np.maximum, np.minimum)
    ],
    "cumulative": [
        (given(reduction.cumulative, combine=combine, axis=axis), [STACK])
        for combine, axis in ((np.add, 1), (np.multiply, 2), (np.maximum, 2), (np.logaddexp, 1))
    ],
    "matmul": [(products.matmul, [MATRIX, STACK]), (products.matmul, [COMPLEX, COMPLEX.T.copy()])],
    "ensure": [(passing(lambda x: checks.ensure(x > 0, error=ValueError, message="negative")), [MATRIX])],
    "expect": [
        (passing(lambda x: checks.expect(creation.iota(size=3)[2], value=INTEGERS.dtype.type(2))), [MATRIX])
    ],
    "host_call": [
        (lambda x: host.host_call(x, call=host.HostFunction("double", lambda data: [2 * data])), [INTEGERS])
    ],
    "nonzero": [(lambda x: x[host.nonzero(creation.iota(size=4) > 1)], [ROW])],
}


def _pointwise_inputs(ufunc):
    if ufunc is np.ldexp:
        return [[MATRIX, COUNTS]]
    if not any(signature.startswith("d" * ufunc.nin) for signature in ufunc.types):
        return [[INTEGERS, COUNTS][: ufunc.nin]]
    real = [MATRIX + (ufunc is np.arccosh), ROW, -MATRIX][: ufunc.nin]
    is_smooth = pointwise.rows[ufunc].differentiable and ufunc not in (
        np.maximum,
        np.minimum,
        np.fmax,
        np.fmin,
    )
    if is_smooth and any(signature.startswith("D" * ufunc.nin) for signature in ufunc.types):
        return [real, [COMPLEX, ROW - 0.3j][: ufunc.nin]]
    return [real]


for _ufunc, _row in pointwise.rows.items():
    if _ufunc is getattr(np, _ufunc.__name__, None) or _row.name in ("zero_safe_multiply", "fma"):
        SAMPLES[_row.name] = [(_row, inputs) for inputs in _pointwise_inputs(_ufunc)]
