import sys

import numpy as np
import pytest

from ndflow.compiler.llvm.casts import DTYPES, FLOATS, HALVES, INTEGERS, PARTS
from ndflow.compiler.llvm.elements import supports
from ndflow.compiler.llvm.target import host_target
from ndflow.ir.analysis.cost import estimate_ufunc_cost
from tests.compiler.llvm.launching import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")

UFUNCS = {ufunc.__name__: ufunc for ufunc in vars(np).values() if isinstance(ufunc, np.ufunc)}
UFUNCS["clip"] = np._core.umath.clip
# NumPy's own choice between 0.0 and -0.0 depends on the processor and the position in the array.
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin", "clip"}
DIVISIONS = {"floor_divide", "remainder", "fmod"}


def edge_values(dtype):
    rng = np.random.default_rng(0)
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        edges = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 65, 100, -1, -2, -7, -64, 2**24 + 1, 2**52 - 1]
        edges += [2**53 + 1, -(2**53) - 1, info.min, info.min + 1, info.max, info.max - 1, info.max // 2 + 1]
        edges += [2**30 + 2**22 + 1, 2**60 + 2**52 + 1, -(2**60) - 2**52 - 1, 2**60 + 2**52]
        edges = np.array([edge for edge in edges if info.min <= edge <= info.max], dtype)
        return np.concatenate([edges, rng.integers(info.min, info.max, 8, dtype)])
    if dtype in PARTS:
        parts = np.array([0, -0.0, 1, -2.5, 0.3, 89, 1e-20, np.inf, -np.inf, np.nan], PARTS[dtype])
        return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 100.25, 65504, 2**23 + 1, 2**31, 1e15, 3e38, 1.7e308, np.inf]
    sizes += [6e-8, 1e-40, 5e-324, *rng.uniform(0, 10, 4)]
    return np.array([*sizes, *np.negative(sizes), np.nan]).astype(dtype)


def assert_same(actual, expected, name, zero_signs=True):
    assert actual.dtype == expected.dtype, name
    if actual.dtype.name in PARTS:
        actual, expected = (array.view(array.real.dtype) for array in (actual, expected))
    if actual.dtype.name in FLOATS:
        actual, expected = actual.astype(float), expected.astype(float)
        zeros = (expected == 0) & zero_signs
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), name)
    np.testing.assert_array_equal(actual, expected, name)


def assert_close(actual, expected, name):
    tolerance = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-6, "complex64": 1e-6}
    rtol = tolerance.get(actual.dtype.name, 2e-15)
    if actual.dtype.name in PARTS:
        # One part may be what is left of a cancellation, so errors count against the modulus.
        finite = np.isfinite(expected)
        np.testing.assert_allclose(actual[finite], expected[finite], rtol, 1e-37, err_msg=name)
        actual, expected = (array[~finite].view(array.real.dtype) for array in (actual, expected))
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, 1e-37, err_msg=name)


def supported_loops(dtype):
    for name, ufunc in sorted(UFUNCS.items()):
        for result in sorted(DTYPES):
            if supports(name, (dtype,) * ufunc.nin, result):
                yield name, ufunc, result


def check_every_ufunc(dtype, target, wanted, serial=False):
    x, y = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    inputs = [x, y, np.random.default_rng(1).permutation(x)]
    loops = [loop for loop in supported_loops(dtype) if wanted(loop[0])]
    if dtype in INTEGERS:
        inputs.append(y & np.iinfo(dtype).max)
    numbers = [
        (0, 3) if name == "power" and dtype in INTEGERS else tuple(range(ufunc.nin))
        for name, ufunc, _ in loops
    ]
    operations = [(name, chosen, result) for (name, _, result), chosen in zip(loops, numbers, strict=True)]
    assert operations
    for (name, chosen, result), actual in zip(
        operations, evaluate(operations, inputs, target, serial), strict=True
    ):
        expected = UFUNCS[name](*(inputs[number] for number in chosen)).astype(result)
        if dtype in FLOATS:
            approximate = estimate_ufunc_cost(name) > 1 and name not in DIVISIONS
        else:
            approximate = dtype in PARTS and name in ("multiply", "square", "absolute", "exp")
        if name == "exp" and dtype == "complex64" and sys.platform == "win32":
            # There NumPy's own gives NaN parts once the modulus overflows.
            actual, expected = actual[np.isfinite(expected)], expected[np.isfinite(expected)]
        if approximate:
            assert_close(actual, expected, name)
        else:
            assert_same(actual, expected, name, zero_signs=name not in EITHER_ZERO)


@pytest.mark.parametrize("dtype", sorted(DTYPES))
def test_every_supported_ufunc_in_vectors(dtype):
    check_every_ufunc(dtype, None, lambda name: True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float16", "float64", "complex64"])
def test_algebraic_ufuncs_on_other_processors(dtype, target):
    check_every_ufunc(
        dtype, target, lambda name: target is None or estimate_ufunc_cost(name) == 1 or name in DIVISIONS
    )


@pytest.mark.parametrize("dtype", ["bool", "int16", "int64", "uint64", "float16", "float32", "complex128"])
def test_every_supported_ufunc_in_scalars(dtype):
    check_every_ufunc(dtype, None, lambda name: True, serial=True)


def check_casts(source, target):
    x = edge_values(source)
    dtypes = sorted(DTYPES)
    for dtype, actual in zip(
        dtypes, evaluate([("cast", (0,), dtype) for dtype in dtypes], [x], target), strict=True
    ):
        defined = np.ones(len(x), bool)
        if dtype in INTEGERS and source not in INTEGERS:
            real = x.astype(float)
            defined = (real > np.iinfo(dtype).min - 1) & (real < np.iinfo(dtype).max)
        assert_same(actual[defined], x.astype(dtype)[defined], f"{source} to {dtype}")


@pytest.mark.parametrize("source", sorted(DTYPES))
def test_casts(source):
    check_casts(source, None)


@pytest.mark.parametrize("source", ["uint64", "float16", "float64"])
def test_casts_on_other_processors(source, target):
    check_casts(source, target)


@pytest.mark.parametrize("serial", [False, True])
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_float_out_of_range_casts_as_numpy_does_on_this_processor(source, serial, target):
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9, -70000], source)
    dtypes = ["int8", "int16", "int32", "int64"]
    for result in evaluate([("cast", (0,), dtype) for dtype in dtypes], [x], target, serial):
        # One at a time, since on Arm NumPy's vector loops disagree with its scalar ones.
        assert result.tolist() == [each.astype(result.dtype) for each in x]


@pytest.mark.parametrize("features", ["", "+crc", "+neon,+crc"])
def test_arm_has_vectors_even_if_llvm_lists_no_features(features):
    found = host_target("arm64-apple-darwin24.0.0", "apple-m1", features)
    assert found.has_fma and found.vector_registers == 32 and found.features.count("neon") == 1
    assert not host_target("x86_64-pc-windows-msvc", "x86-64", "").is_arm


@pytest.mark.parametrize("dtype", HALVES)
def test_every_16_bit_float_and_every_tie_converts_exactly(dtype, target):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    (wide,) = evaluate([("cast", (0,), "float64")], [every], target)
    assert_same(wide, every.astype(float), "widening")
    ties = (wide[1:] + wide[:-1]) / 2
    near = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [65520.0]])
    assert_same(evaluate([("cast", (0,), dtype)], [near], target)[0], near.astype(dtype), "narrowing")


def test_signed_and_unsigned_64_bit_integers_compare_by_value():
    inputs = [grid.ravel() for grid in np.meshgrid(edge_values("int64"), edge_values("uint64"))]
    names = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    operations = [(name, order, "bool") for name in names for order in [(0, 1), (1, 0)]]
    for (name, (left, right), _), actual in zip(operations, evaluate(operations, inputs), strict=True):
        assert_same(actual, UFUNCS[name](inputs[left], inputs[right]), name)


@pytest.mark.parametrize("dtype", ["int16", "uint32", "int32", "int64", "float32", "float64"])
def test_division_of_numbers_of_every_size(dtype):
    rng = np.random.default_rng(2)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        x, y = rng.integers(info.min, info.max, (2, 50_000), dtype) >> rng.integers(
            0, info.bits, (2, 50_000), dtype
        )
    else:
        x, y = (rng.normal(size=(2, 50_000)) * 2.0 ** rng.integers(-30, 30, (2, 50_000))).astype(dtype)
        x[::2] = y[::2] * rng.integers(-1000, 1000, 25_000)
    names = sorted(DIVISIONS)
    for name, actual in zip(names, evaluate([(name, (0, 1), dtype) for name in names], [x, y]), strict=True):
        assert_same(actual, UFUNCS[name](x, y), name)


def test_any_nonzero_byte_is_true():
    mask = np.array([0, 1, 2, 128, 255], np.uint8).view(bool)
    operations = [("cast", (0,), "int32"), ("equal", (0, 1), "bool"), ("invert", (0,), "bool")]
    number, equal, inverse = evaluate(operations, [mask, np.ones(5, bool)])
    assert number.tolist() == equal.view(np.uint8).tolist() == [0, 1, 1, 1, 1]
    assert inverse.view(np.uint8).tolist() == [1, 0, 0, 0, 0]


def test_operations_that_are_not_ufuncs():
    x, y = np.array([0, np.inf, np.nan, 2, np.nan]), np.array([np.inf, 0, 0, 3, 1])
    z, mask = np.arange(5) * (1 + 2j), np.array([True, False, True, True, False])
    operations = [
        ("zero_safe_multiply", (0, 1), "float64"),
        ("where", (3, 0, 1), "float64"),
        ("complex", (0, 1), "complex128"),
        ("real", (2,), "float64"),
        ("imag", (2,), "float64"),
    ]
    product, chosen, joined, real, imaginary = evaluate(operations, [x, y, z, mask])
    np.testing.assert_array_equal(product, [0, 0, 0, 6, np.nan])
    np.testing.assert_array_equal(chosen, np.where(mask, x, y))
    np.testing.assert_array_equal([joined.real, joined.imag, real, imaginary], [x, y, z.real, z.imag])


def test_supports_names_the_loops_exactly():
    for dtype in DTYPES - {"bfloat16"}:
        for name, ufunc, result in supported_loops(dtype):
            resolved = ufunc.resolve_dtypes((*[np.dtype(dtype)] * ufunc.nin, None))
            assert resolved[-1] == result or name == "float_power", (name, dtype)
    assert supports("reduce:add", ("complex64",), "complex64")
    assert not supports("reduce:subtract", ("int64",), "int64")
    assert not supports("reduce:logical_and", ("int64",), "int64")
    assert not supports("add", ("float32", "float64"), "float64")
    assert not supports("add", ("float32",), "float32")
    assert not supports("cast", ("float128",), "float64")
    assert not supports("less", ("complex64", "complex64"), "bool")
