"""`x.resize` refuses where NumPy's does, so that nothing is left looking at memory that `x` has left."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core.versions import HAS_NUMPY_2_6
from tests.numpy.table import compare

SHARERS = {
    "view": lambda x: x[1:],
    "view of a view": lambda x: x.T[::-1][0],
    "NumPy array": np.asarray,
    "view of a NumPy array": lambda x: np.asarray(x)[1:],
    "memoryview": lambda x: x.data,
    "DLPack": np.from_dlpack,
}


@pytest.mark.parametrize("xp", [np, tnp])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", SHARERS)
def test_shared_memory_stays_until_it_is_let_go(name, order, xp):
    x = xp.ones((2, 3), order=order)
    sharer = SHARERS[name](x)
    with pytest.raises(ValueError, match="resize"):
        x.resize(8)
    x[...] = 2
    assert np.all(np.array(sharer) == 2)
    del sharer
    x.resize(8)
    assert_array_equal(x, [2] * 6 + [0] * 2)


@pytest.mark.parametrize("xp", [np, tnp])
def test_borrowed_memory_is_not_left_behind(xp):
    plain = np.ones(4)
    for borrower in (xp.asarray(plain), xp.asarray(plain[1:]), xp.frombuffer(bytearray(16))):
        with pytest.raises(ValueError, match="resize"):
            borrower.resize(8)


def test_without_the_check_each_keeps_memory_of_its_own():
    plain = np.ones(2)
    x = tnp.asarray(plain)
    x.resize(3, refcheck=False)
    x += 1
    assert (x.tolist(), plain.tolist()) == ([2, 2, 1], [1, 1])


def test_a_tape_keeps_what_it_saved():
    x, factor = nf.Variable([1.0, 2.0]), tnp.array([3.0, 4.0])
    with nf.GradientTape() as tape:
        y = x * factor
    factor.resize(1)
    assert_array_equal(tape.gradient(y, x), [3, 4])


def test_what_needs_no_other_memory_is_allowed():
    def use(xp, a):
        rows, columns, scalar = a.copy(), a.copy("F"), a[0, 0]
        views = rows[0], columns[0]
        rows.resize(3, 2)
        columns.resize(2, 3)
        scalar.resize(2, refcheck=False)  # on Python 3.14, NumPy 2.5 miscounts its temporary copy
        rows += 1
        return rows, columns, views, scalar

    assert compare(use, [np.arange(6.0).reshape(2, 3)], "eager")


@pytest.mark.parametrize("size", [2, 6, 7])
def test_a_read_only_array_is_resized_only_if_numpy_allows_it(size):
    def resize_read_only(xp, a):
        frozen = a.copy()
        frozen.setflags(write=False)
        frozen.resize(size)
        return frozen, frozen.flags.writeable

    assert compare(resize_read_only, [np.arange(6.0).reshape(2, 3)], "eager") != HAS_NUMPY_2_6
