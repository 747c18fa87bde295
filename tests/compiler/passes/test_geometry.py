"""The arithmetic on strides, against the bytes that NumPy's views really touch."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ndflow.compiler.geometry import compose_access, may_overlap
from ndflow.compiler.kernel_ir import Buffer, BufferKind, MemRef
from ndflow.runtime._native import address

BASE = np.arange(12 * 12).reshape(12, 12)
BUFFER, SOURCE = Buffer(BufferKind.INPUT), Buffer(BufferKind.INPUT)


@st.composite
def views(draw, shape):
    key = []
    for size in shape:
        step = draw(st.sampled_from([1, 2, 3, -1, -2]))
        start = draw(st.integers(0, 11 - abs(step) * (size - 1)))
        positions = range(start, start + abs(step) * size, abs(step))[:: 1 if step > 0 else -1]
        key.append(slice(positions[0], None if positions[-1] + step < 0 else positions[-1] + step, step))
    return (BASE.T if draw(st.booleans()) else BASE)[tuple(key)]


def ref(view, buffer=BUFFER):
    return MemRef(buffer, address(view) - address(BASE), view.strides, view.dtype)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(views((3, 4)), views((3, 4)))
def test_views_that_share_an_element_are_never_called_apart(first, second):
    assert may_overlap((3, 4), ref(first), ref(second)) or not np.shares_memory(first, second)


def test_interleaved_views_are_told_apart():
    assert not may_overlap((12, 6), ref(BASE[:, ::2]), ref(BASE[:, 1::2]))
    assert not may_overlap((12, 6), ref(BASE[:, :6]), ref(BASE[:, 6:]))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(views((4, 4)), views((2, 2)))
def test_reading_through_a_copy_finds_the_elements_that_were_copied(written, read):
    source = BASE[2:6, 3:7].T
    seen = compose_access((4, 4), [ref(written), ref(source, SOURCE)], (2, 2), ref(read))
    if seen is not None:
        found = np.ndarray((2, 2), BASE.dtype, BASE, seen[1].offset, seen[1].strides)
        origin = dict(zip(written.flat, source.flat, strict=True))
        assert found.ravel().tolist() == [origin[position] for position in read.flat]
