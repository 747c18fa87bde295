import math

import numpy as np
import pytest

from ndflow.compiler.llvm.casts import DTYPES
from ndflow.compiler.llvm.elements import supports
from ndflow.compiler.llvm.kernel import LoopNest, Node, Operand
from tests.compiler.llvm.launching import run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAMES = ["add", "multiply", "maximum", "minimum", "fmax", "fmin"]
NAMES += [f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")]


def reducing(dtype, names, op="reduce", rank=2, held=1, stepping="zero"):
    operands = (Operand(dtype, "unit"), *[Operand(dtype, stepping)] * len(names))
    nodes = [Node(op, dtype, (0,), number, name) for number, name in enumerate(names, 1)]
    return LoopNest(rank, operands, (Node("load", dtype, operand=0), *nodes), held)


def reduce_rows(x, names, target=None):
    outputs = [np.ones((len(x), 1), x.dtype) for _ in names]
    assert run(reducing(x.dtype.name, names), x.shape, [x, *outputs], target) == 0
    return [output[:, 0] for output in outputs]


def check_every_reduction(dtype, target):
    rng = np.random.default_rng(0)
    names = [name for name in NAMES if supports(f"reduce:{name}", (dtype,), dtype)]
    assert names
    for length in (1, 3, 16, 31, 64, 77):
        signs = rng.choice([-1, 1], length)
        x = np.array([signs, -np.ones(length), np.ones(length), np.zeros(length), signs > 0])
        x[:, rng.integers(length)] *= 3
        x = (x * (1j if "complex" in dtype else 1) if "int" not in dtype else x.astype(int)).astype(dtype)
        # A product of floats makes its kernel scalar, so it gets one of its own.
        for group in (["multiply"], [name for name in names if name != "multiply"]):
            for name, actual in zip(group, reduce_rows(x, group, target), strict=True):
                np.testing.assert_array_equal(actual, getattr(np, name).reduce(x, 1, x.dtype), name)


@pytest.mark.parametrize("dtype", sorted(DTYPES))
def test_every_reduction_matches_numpy(dtype):
    check_every_reduction(dtype, None)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float32"])
def test_reductions_on_other_processors(dtype, target):
    check_every_reduction(dtype, target)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nans_and_infinities_in_any_lane(dtype):
    names = ["add", "maximum", "minimum", "fmax", "fmin"]
    diagonals = [np.where(np.eye(75), special, 2) for special in (np.nan, np.inf, -np.inf)]
    x = np.concatenate([*diagonals, np.full((1, 75), np.nan), np.full((1, 75), -np.inf)]).astype(dtype)
    for name, actual in zip(names, reduce_rows(x, names), strict=True):
        np.testing.assert_array_equal(actual, getattr(np, name).reduce(x, 1), name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_sums_are_as_accurate_as_pairwise_sums(dtype):
    rng = np.random.default_rng(1)
    x = np.array([np.full(300_001, 0.1), rng.random(300_001), rng.normal(size=300_001)], dtype)
    for row, actual in zip(x, reduce_rows(x, ["add"])[0], strict=True):
        exact = math.fsum(row.tolist())
        assert abs(float(actual) - exact) <= max(abs(float(row.sum()) - exact), 2 * np.spacing(abs(actual)))


def test_a_product_is_taken_in_order():
    x = np.tile([1e200, 1e-200], (1, 100))
    assert reduce_rows(x, ["multiply"])[0] == np.prod(x)


@pytest.mark.parametrize("op", ["reduce", "accumulate"])
@pytest.mark.parametrize("held", [1, 2, 3])
def test_a_sum_is_held_over_several_loops(op, held):
    x = np.arange(4 * 3 * 21.0).reshape(4, 3, 21)
    expected = x.sum(tuple(range(3 - held, 3)), keepdims=True)
    out = np.full_like(expected, 1000)
    run(reducing("float64", ["add"], op, 3, held), x.shape, [x, out])
    np.testing.assert_array_equal(out, expected + 1000 * (op == "accumulate"))


def test_each_chunk_has_a_partial_result_of_its_own():
    x, partials = np.arange(100, dtype=np.float32), np.full(4, -1, np.float32)
    for chunk, span in enumerate([(0, 41), (41, 41), (41, 100)]):
        run(reducing("float32", ["add"], rank=1), x.shape, [x, partials[:1]], None, span, chunk, 4)
    assert partials.tolist() == [x[:41].sum(), 0, x[41:].sum(), -1]


@pytest.mark.parametrize("stepping, step", [("unit", 1), ("strided", 2)])
def test_columns_accumulate_in_memory(stepping, step, target):
    x = np.random.default_rng(2).normal(size=(9, 43)).astype(np.float32)
    total, largest = np.zeros((2, 43 * step), np.float32)[:, ::step]
    run(
        reducing("float32", ["add", "maximum"], "accumulate", stepping=stepping),
        x.shape,
        [x, total, largest],
        target,
    )
    np.testing.assert_array_equal([total, largest], [x.sum(0), x.max(0, initial=0)])


@pytest.mark.parametrize("functions", [["exp"], ["cos", "exp", "tanh"]], ids=["with a tail", "always masked"])
def test_lanes_past_the_end_stay_out_of_a_fused_sum(functions, target):
    nodes = [Node("load", "float32", operand=0)]
    nodes += [Node(name, "float32", (number,)) for number, name in enumerate(functions)]
    nodes += [Node("cast", "float64", (len(functions),)), Node("reduce", "float64", (len(nodes),), 1, "add")]
    nest = LoopNest(2, (Operand("float32", "unit"), Operand("float64", "zero")), tuple(nodes))
    for length in range(1, 40):
        x, out = np.random.default_rng(length).random((2, length), np.float32), np.zeros((2, 1))
        run(nest, x.shape, [x, out], target)
        for name in functions:
            x = getattr(np, name)(x.astype(float))
        np.testing.assert_allclose(out[:, 0], x.sum(1), 1e-6)


@pytest.mark.parametrize(("dtype", "name"), [("float32", "add"), ("complex128", "add"), ("int8", "maximum")])
@pytest.mark.parametrize(("columns", "row_lanes"), [(3, 4), (1, 1), (70, 0)])
def test_columns_are_combined_a_band_at_a_time(dtype, name, columns, row_lanes, target):
    x = np.random.default_rng(0).integers(-99, 99, (2, 11, columns)).astype(dtype)
    totals = np.ones((2, 1, columns), dtype)
    nest = reducing(dtype, [name], "accumulate", 3, stepping="unit")._replace(band=4, row_lanes=row_lanes)
    assert run(nest, x.shape, [x, totals], target) == 0
    np.testing.assert_array_equal(totals, getattr(np, name).reduce(x, 1, keepdims=True, initial=1))
