import numpy as np
import pytest

import ndflow.numpy as tnp
from ndflow.runtime import _native


def test_large_results_are_aligned_and_their_memory_is_reused():
    x = tnp.ones(100_000)
    first = _native.address((x * 2)._data)
    assert first % 64 == 0
    assert _native.address((x * 3)._data) == first


def test_many_buffers_of_many_sizes_are_each_reused_once():
    sizes = np.random.default_rng(0).integers(5000, 20_000, 300).tolist()
    x = tnp.ones(20_000)
    first = [_native.address(each._data) for each in [x[:size] * 2 for size in sizes]]
    again = [x[:size] * size for size in sizes]
    assert {_native.address(each._data) for each in again} == set(first)
    assert all((each == len(each)).all() for each in again)


def test_reused_memory_is_cleared_for_zeros():
    tnp.ones(100_000)
    assert not tnp.zeros(100_000).any()


def test_the_pool_is_bounded():
    arrays = [tnp.empty(1 << 23) for _ in range(8)]
    del arrays
    assert 0 < _native.pooled_bytes() <= 256 << 20


def test_numpy_keeps_its_own_allocator():
    tnp.ones(100_000)
    assert np._core.multiarray.get_handler_name(np.ones(100_000)) == "default_allocator"


def test_an_impossible_allocation_is_a_memory_error():
    with pytest.raises(MemoryError):
        tnp.empty(1 << 57)
