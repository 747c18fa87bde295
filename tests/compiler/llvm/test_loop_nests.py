import numpy as np
import pytest

from ndflow.compiler.llvm import jit
from ndflow.compiler.llvm.kernel import LoopNest, Node, Operand
from tests.compiler.llvm.launching import OFFSET, before_a_forbidden_page, run

rng = np.random.default_rng(0)


def numbers(shape, dtype):
    values = rng.integers(0, 10, shape)
    return (values + 1j * rng.integers(0, 10, shape) if "complex" in dtype else values).astype(dtype)


def loads(*dtypes):
    return tuple(Node("load", dtype, operand=number) for number, dtype in enumerate(dtypes))


def nest_of(rank, operands, nodes, **options):
    return LoopNest(rank, tuple(Operand(*operand) for operand in operands), tuple(nodes), **options)


@pytest.mark.parametrize("stepping", ["unit", "strided"])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64", "complex64"])
def test_every_tail_length_touches_only_its_own_bytes(dtype, stepping, target):
    nodes = [*loads(dtype), Node("add", dtype, (0, 0)), Node("store", dtype, (1,), 1)]
    nest = nest_of(1, [(dtype, stepping)] * 2, nodes)
    step, size = 1 if stepping == "unit" else 3, np.dtype(dtype).itemsize
    source = before_a_forbidden_page(numbers(400, dtype))
    for length in range(1, 131):
        x = source[-1 - step * (length - 1) :: step]
        actual, expected = np.full((2, 500 * size + 1), 0xA5, np.uint8)
        # One byte in, so that nothing is aligned.
        out, expected_out = (raw[1:].view(dtype)[20::step][:length] for raw in (actual, expected))
        expected_out[...] = x + x
        assert run(nest, (length,), [x, out], target) == 0
        assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("repeats", [1, 50], ids=["small body", "large body"])
@pytest.mark.parametrize("outer", [(), (3,), (2, 1, 4)])
def test_all_steppings_together(outer, repeats, target):
    operands = [("float64", stepping) for stepping in ("uniform", "zero", "strided", "unit")]
    nodes = [
        *loads(*["float64"] * 4),
        Node("multiply", "float64", (0, 1)),
        Node("multiply", "float64", (4, 2)),
    ]
    nodes += [Node("add", "float64", (5 + repeat, 3)) for repeat in range(repeats)]
    nest = nest_of(len(outer) + 1, operands, [*nodes, Node("store", "float64", (len(nodes) - 1,), 3)])
    for length in (1, 2, 7, 8, 16, 17, 45):
        shape = (*outer, length)
        scale, column, backwards = (
            np.array(1.1),
            rng.normal(size=(*outer, 1)),
            rng.normal(size=shape[::-1]).T[..., ::-1],
        )
        padded = rng.normal(size=(*outer, length + 2))
        expected = padded.copy()
        total = scale * column * backwards
        for _ in range(repeats):
            total += padded[..., 1:-1]
        expected[..., 1:-1] = total
        for span in [(0, 1), (1, 1), (1, shape[0])]:
            assert run(nest, shape, [scale, column, backwards, padded[..., 1:-1]], target, span) == 0
        np.testing.assert_array_equal(padded, expected)


def test_a_nest_of_rank_0_sees_its_own_writes():
    nodes = [*loads("int32"), Node("square", "int32", (0,)), Node("store", "int32", (1,), 0), *loads("int32")]
    nodes.append(Node("accumulate", "int32", (3,), 1, "add"))
    x, total = np.array(7, np.int32), np.array(100, np.int32)
    assert run(nest_of(0, [("int32", "uniform"), ("int32", "zero")], nodes), (), [x, total]) == 0
    assert (x, total) == (49, 149)


def test_a_serial_nest_sees_earlier_iterations():
    nodes = [*loads("int64", "int64"), Node("add", "int64", (0, 1)), Node("store", "int64", (2,), 1)]
    x = np.arange(50)
    run(nest_of(1, [("int64", "unit")] * 2, nodes, serial=True), (49,), [x[:-1], x[1:]])
    np.testing.assert_array_equal(x, np.arange(50).cumsum())


def test_a_store_that_does_not_move_keeps_the_last_value(target):
    nest = nest_of(
        2, [("int32", "unit"), ("int32", "zero")], [*loads("int32"), Node("store", "int32", (0,), 1)]
    )
    x, out = np.arange(63, dtype=np.int32).reshape(3, 21), np.zeros((3, 1), np.int32)
    run(nest, x.shape, [x, out], target)
    np.testing.assert_array_equal(out, x[:, -1:])


@pytest.mark.parametrize("stepping", ["uniform", "zero", "unit", "strided"])
def test_position_counts_with_the_strides(stepping):
    nodes = [Node("position", "int64", operand=0), Node("store", "int64", (0,), 1)]
    strides = {"uniform": (0, 0), "zero": (5, 0), "unit": (5, 1), "strided": (5, -3)}[stepping]
    counter = np.lib.stride_tricks.as_strided(np.zeros(1, np.int8), (3, 37), strides)
    out = np.zeros((3, 37), np.int64)
    run(nest_of(2, [("int8", stepping), ("int64", "unit")], nodes), out.shape, [counter, out], span=(1, 3))
    rows, columns = np.indices(out.shape)
    np.testing.assert_array_equal(out[1:], (OFFSET + rows * strides[0] + columns * strides[1])[1:])
    assert not out[0].any()


def indexing_nest(dtype, index_stepping, table_stepping, access, serial=False):
    """Operands: index, extent, stride, table, values."""
    operands = [("int64", index_stepping), ("int64", "uniform"), ("int64", "uniform")]
    nodes = [
        *loads(*["int64"] * 3),
        Node("check", "int64", (0, 1)),
        Node("multiply", "int64", (3, 2)),
        *access,
    ]
    return nest_of(2, [*operands, (dtype, table_stepping), (dtype, "unit")], nodes, serial=serial)


def gathering(dtype):
    return [Node("gather", dtype, (4,), 3), Node("store", dtype, (5,), 4)]


def scattering(dtype):
    return [Node("load", dtype, operand=4), Node("scatter", dtype, (5, 4), 3)]


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
@pytest.mark.parametrize(
    "index_stepping, table_stepping", [("unit", "zero"), ("zero", "unit"), ("unit", "unit")]
)
def test_gather_and_scatter(index_stepping, table_stepping, dtype):
    shape = (5, 37)
    table = numbers((6, 37 if table_stepping == "unit" else 1), dtype)
    index = rng.integers(-6, 6, (5, 37 if index_stepping == "unit" else 1))
    key = (np.broadcast_to(index, shape), np.arange(table.shape[1]))
    values = np.zeros(shape, dtype)
    arrays = [index, np.array(6), np.array(table.strides[0]), table[0], values]
    assert run(indexing_nest(dtype, index_stepping, table_stepping, gathering(dtype)), shape, arrays) == 0
    np.testing.assert_array_equal(values, table[key])

    values[...] = numbers(shape, dtype)
    expected = table.copy()
    expected[key] = values
    assert run(indexing_nest(dtype, index_stepping, table_stepping, scattering(dtype)), shape, arrays) == 0
    np.testing.assert_array_equal(table, expected)


def test_a_serial_scatter_adds_repeated_indices():
    access = [
        Node("gather", "int64", (4,), 3),
        Node("load", "int64", operand=4),
        Node("add", "int64", (5, 6)),
    ]
    nest = indexing_nest("int64", "unit", "zero", [*access, Node("scatter", "int64", (7, 4), 3)], serial=True)
    index, counts = rng.integers(0, 4, (2, 50)), np.zeros(4, np.int64)
    run(nest, index.shape, [index, np.array(4), np.array(8), counts[:1], np.ones_like(index)])
    np.testing.assert_array_equal(counts, np.bincount(index.ravel()))


@pytest.mark.parametrize("bad", [6, -7, 2**62, -(2**63)])
def test_an_index_out_of_range_fails_before_it_is_used(bad, target):
    nest = indexing_nest("float64", "unit", "zero", scattering("float64"))
    for place in (0, 9, 18):
        index, table = np.zeros((1, 19), np.int64), before_a_forbidden_page(np.zeros(6))
        index[0, place] = bad
        arrays = [index, np.array(6), np.array(8), table[:1], np.ones((1, 19))]
        assert run(nest, index.shape, arrays, target) == 4
        assert not table[1:].any()


def test_inactive_lanes_do_not_fail(target):
    # Lanes past the end load 0, and so hold the exponent -1 and the divisor 0.
    nodes = [*loads("int64", "int64"), Node("subtract", "int64", (0, 1)), Node("power", "int64", (0, 2))]
    nodes += [
        Node("check", "int64", (2, 0)),
        Node("floor_divide", "int64", (3, 0)),
        Node("store", "int64", (5,), 2),
    ]
    nest = nest_of(1, [("int64", "unit"), ("int64", "uniform"), ("int64", "unit")], nodes)
    x, out = np.array([2, 3, 4]), np.zeros(3, np.int64)
    assert run(nest, (3,), [x, np.array(1), out], target) == 0
    assert out.tolist() == [1, 3, 16]
    assert run(nest, (3,), [x, np.array(3), out], target) == 4


@pytest.mark.parametrize(
    "node, message",
    [
        (Node("@system", "float32", (0,)), "no generated code"),
        (Node("add", "float64", (0, 0)), "no generated code"),
        (Node("add", "float32", (0, 1)), "not an earlier value"),
        (Node("store", "float32", (0,), 5), "does not have"),
        (Node("reduce", "float32", (0,), 0, "add"), "no generated code"),
    ],
)
def test_a_malformed_nest_is_refused(node, message):
    with pytest.raises(ValueError, match=message):
        jit.load([nest_of(1, [("float32", "unit")], [*loads("float32"), node])])
