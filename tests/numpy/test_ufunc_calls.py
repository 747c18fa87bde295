"""Every ufunc and operator, with every keyword, gives NumPy's result when it is composed from primitives."""

import itertools
import operator

import numpy as np
import pytest

import ndflow as nf
from ndflow.core.dtypes import bfloat16
from tests.numpy import table

UFUNCS = sorted(
    {each.__name__ for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature}
    - {"isnat"}
)
DTYPES = [*map(np.dtype, ("bool", "uint8", "int16", "int64", "uint64", *table.INEXACT)), bfloat16()]
OF_EACH_KIND = [*map(np.dtype, ("bool", "uint8", "int64", "float32", "complex64")), bfloat16()]
OPERATORS = [
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"),
    *("lt", "le", "eq", "ne", "gt", "ge"),
]
SCALARS = [True, 0, 2, -1, 300, 2**63, -(2**70), 0.5, -1.0, 2.0, 1e300, 1j, np.float32(2), np.int8(3)]


def sample(dtype, shift=0):
    values = [0, 1, 2, 3, 5, 1] if dtype.kind in "biu" else [-0.0, 0.75, -2.5, -np.inf, np.nan, 3]
    return np.roll(np.array(values).astype(dtype), shift).reshape(2, 3)


def agree(function, *arrays):
    try:
        return table.compare(function, list(arrays), "composed")
    except Exception as error:
        error.add_note(f"dtypes {[str(each.dtype) for each in arrays]}, defaults {function.__defaults__}")
        raise


@pytest.mark.parametrize("name", UFUNCS)
def test_each_pair_of_dtypes_finds_numpys_loop(name):
    accepted = [
        agree(lambda xp, *inputs: getattr(xp, name)(*inputs), *map(sample, dtypes, (0, 1)))
        for dtypes in itertools.product(*[DTYPES, OF_EACH_KIND][: getattr(np, name).nin])
    ]
    assert any(accepted)


@pytest.mark.parametrize("name", UFUNCS)
def test_keywords_mean_what_they_do_in_numpy(name):
    nin, nout = getattr(np, name).nin, getattr(np, name).nout
    mask = np.array([True, False, True])
    keywords = [
        *({"dtype": dtype} for dtype in ("float32", "int32", "bool", "complex128")),
        *({"casting": rule} for rule in ("no", "safe", "bogus")),
        {"dtype": "int16", "casting": "unsafe"},
        {"order": "F"},
        {"out": ...},
        {"axis": 0},
    ]
    for dtype in map(np.dtype, ("int16", "float64")):
        inputs = [np.abs(np.nan_to_num(sample(dtype, shift), neginf=4)) for shift in range(nin)]
        for options in keywords:
            agree(lambda xp, *given, options=options: getattr(xp, name)(*given, **options), *inputs)
            agree(lambda xp, a, options=options: getattr(xp, name)(a, *[2] * (nin - 1), **options), inputs[0])
        for stored, shape in (("float32", (2, 3)), ("int32", (2, 2, 3)), ("complex128", (3,))):
            outs = [np.ones(shape, stored) for _ in range(nout)]
            agree(lambda xp, *given: getattr(xp, name)(*given), *inputs, *outs)
            agree(
                lambda xp, m, *given: getattr(xp, name)(
                    *given[:nin], out=given[nin:], where=m, casting="unsafe"
                ),
                mask,
                *inputs,
                *outs,
            )


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_treat_scalars_as_numpy_does(name):
    plain = getattr(operator, f"__{name}__")
    augmented = getattr(operator, f"__i{name}__", plain)
    for dtype, scalar in itertools.product(OF_EACH_KIND, SCALARS):
        agree(lambda xp, a, scalar=scalar: plain(a, scalar), sample(dtype))
        agree(lambda xp, a, scalar=scalar: plain(scalar, a), sample(dtype))
        # This one is wrong in two ways, and either error will do.
        if (name, dtype.kind, scalar) != ("pow", "b", -1):
            agree(lambda xp, a, scalar=scalar: augmented(a, scalar), sample(dtype))


def test_a_negative_exponent_that_where_leaves_out_is_no_error():
    exponents = np.array([2, -1, 3])
    assert agree(lambda xp, e, out: xp.power(2, e, out=out, where=e > 0), exponents, np.zeros(3, int))


@pytest.mark.parametrize("name", ["matmul", "matvec", "vecmat", "vecdot"])
def test_a_product_stretches_only_its_loop_axes_to_fit_out(name):
    shapes = [(1,), (1, 1), (2, 1, 1)]
    accepted = [
        agree(lambda xp, a, b, out: getattr(xp, name)(a, b, out=out), *map(np.ones, (first, second, stored)))
        for first, second in itertools.product(shapes, shapes)
        for stored in [(2, 2, 2), (2, 2, 1), (2, 1, 2), (2, 1, 1)]
    ]
    assert any(accepted)


@pytest.mark.parametrize("name", ["multiply", "divide"])
def test_an_at_with_no_derivative_is_named(name):
    with pytest.raises(nf.NoGradientError, match=rf"{name}\.at has no derivative rule"):
        nf.grad(lambda x: getattr(np, name).at(x, [0, 0], 2.0) or x.sum())(np.ones(2))
