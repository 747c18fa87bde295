"""Read-only, unaligned, byte-swapped, repeated, empty, mapped and huge arrays give NumPy's results."""

import tempfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
import ndflow.numpy as xp
from tests.modes import plain

VALUES = np.random.default_rng(0).uniform(0.1, 0.9, (6, 6)) + np.eye(6)


def _filled(array):
    array[...] = VALUES
    return array


def _mapped(mode):
    with tempfile.TemporaryFile() as file:
        VALUES.tofile(file)
        return np.memmap(file, VALUES.dtype, mode, shape=VALUES.shape)


WRITEABLE = {
    "unaligned": lambda: _filled(np.zeros(VALUES.nbytes + 1, np.uint8)[1:].view(float).reshape(6, 6)),
    "packed field": lambda: _filled(np.zeros((6, 6), "u1,f8")["f1"]),
    "byte-swapped": lambda: VALUES.astype(VALUES.dtype.newbyteorder()),
    "repeated rows": lambda: np.lib.stride_tricks.as_strided(VALUES.copy(), strides=(0, 8)),
    "overlapping rows": lambda: np.lib.stride_tricks.as_strided(VALUES.copy(), strides=(8, 8)),
    "mapped": lambda: _mapped("r+"),
}
READ_ONLY = {
    "bytes": lambda: np.frombuffer(VALUES.tobytes()).reshape(6, 6),
    "broadcast": lambda: np.broadcast_to(VALUES[0], (6, 6)),
    "mapped for reading": lambda: _mapped("r"),
}
KINDS = WRITEABLE | READ_ONLY | {"empty": lambda: np.zeros((0, 6))}


def reads(x):
    """A kernel, a reduction, a gather, a product, an inner loop of NumPy's, LAPACK and a callback."""
    square = x.T @ x + np.eye(6)
    return (
        x * x + 1,
        np.sum(x, axis=0),
        x[:, np.array([4, 0, 4])],
        np.arcsinh(x),
        np.linalg.solve(square, x.T),
        np.sort(x, axis=1),
        np.cumsum(x, axis=0),
        np.fft.rfft(x).real,
    )


def loss(x):
    return sum(np.sum(each * each) for each in reads(x))


def _replayed(f, make):
    fast = nf.function(f, strict=True)
    fast(make())

    def replay(x):
        result = fast(x)
        assert fast.experimental_get_tracing_count() == 1
        return result

    return replay


def _taped(f):
    def run(x):
        x = xp.asarray(x)
        with nf.GradientTape() as tape:
            tape.watch(x)
            return f(x)

    return run


MODES = {
    "eager": lambda f, make: lambda x: f(xp.asarray(x)),
    "taped": lambda f, make: _taped(f),
    "compiled": _replayed,
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS)
def test_reads(kind, mode):
    make = KINDS[kind]
    for result, expected in zip(plain(MODES[mode](reads, make)(make())), reads(make()), strict=True):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert_allclose(result, expected, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients(kind):
    make = KINDS[kind]
    expected = nf.grad(loss)(np.array(make(), float))
    assert_allclose(nf.grad(loss)(make()), expected, atol=1e-10)
    assert_allclose(_replayed(nf.grad(loss), make)(make()), expected, atol=1e-10)


def _update(x):
    x += 1
    return x * 2


def _write_parts(x):
    before = x[1] * 1
    x[0] = 5
    x[2, 1:] *= 3
    x[np.array([3]), np.array([0])] = 7
    return before + x[1] + x[4]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("write", [_update, _write_parts])
@pytest.mark.parametrize("kind", WRITEABLE)
def test_writes(kind, write, mode):
    make = WRITEABLE[kind]
    ours, numpys = make(), make()
    assert_array_equal(MODES[mode](write, make)(ours), write(numpys))
    assert_array_equal(ours, numpys)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("write", [_update, _write_parts])
@pytest.mark.parametrize("kind", READ_ONLY)
def test_read_only_memory_is_never_written(kind, write, mode):
    x = READ_ONLY[kind]()
    run = nf.function(write) if mode == "compiled" else MODES[mode](write, None)
    run(VALUES.copy())
    with pytest.raises(ValueError, match="read-only"):
        run(x)
    assert_array_equal(x, READ_ONLY[kind]())


@pytest.mark.parametrize("name", ["bfloat16", "float16", "longdouble", "clongdouble"])
def test_a_scalar_of_a_rare_dtype_is_an_input(name):
    scalar = np.dtype(getattr(xp, name)).type
    assert _replayed(lambda x: x + x, lambda: scalar(1))(scalar(3)) == 6


@pytest.mark.parametrize("index", [6, -7, 1 << 62, -(1 << 63)])
def test_an_index_out_of_range_writes_nothing_outside(index):
    def put(x, at):
        x[at] = 1

    for good in (np.int64(0), np.zeros(3, np.int64)):
        memory, fast = np.zeros(30), nf.function(put, strict=True)
        fast(np.zeros(6), good)
        with pytest.raises(IndexError):
            fast(memory[12:18], good + index)
        assert not memory.any()


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_more_elements_than_32_bits_count(mode):
    size = 2**31 + 64

    def f(x, at):
        x[-1] = 3
        x[at] += 4
        return x[2**31 :] * 2, x[:: 2**30] + 1, x[at], np.max(x)

    # Pages that are only read are all the system's one page of zeros.
    make, at = lambda: np.zeros(size, np.int8), np.array([size - 2, 2**31])
    run = MODES[mode](lambda x: f(x, at), make)
    tail, sparse, picked, largest = run(make())
    assert_array_equal(tail, [8, *[0] * 61, 8, 6])
    assert_array_equal(sparse, [1, 1, 5])
    assert_array_equal([*picked, largest], [4, 4, 4])
