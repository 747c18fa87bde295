"""The built-in min and max of scalars need no branch under a transform."""

import numpy as np
import pytest

import ndflow as nf


def clamp(x, limit):
    return min(max(x[0], 0), x[1], limit), max([x[0], x[1]])


INPUTS = [[1.0, 2.0], [-1.0, 2.0], [9.0, 7.0], [np.nan, 1.0], [1.0, np.nan]]


def test_one_recording_serves_every_order_of_the_values():
    compiled = nf.function(clamp, strict=True)
    for x in map(np.array, INPUTS):
        np.testing.assert_array_equal(compiled(x, 5.0), clamp(x, 5.0))
    assert compiled.experimental_get_tracing_count() == 1
    assert "min" not in globals()


@pytest.mark.parametrize("function", [lambda x: max(x), lambda x: min(abs(each - 3) for each in x)])
def test_so_does_one_for_a_vector_or_a_generator(function):
    compiled = nf.function(function, strict=True)
    for x in map(np.array, INPUTS):
        np.testing.assert_array_equal(compiled(x), function(x))
    assert compiled.experimental_get_tracing_count() == 1
    with pytest.raises(ValueError, match="empty"):
        compiled(np.ones(0))


def test_they_batch_and_differentiate():
    rows = np.array(INPUTS[:3])
    np.testing.assert_array_equal(nf.vmap(clamp, (0, None))(rows, 5.0)[0], [1, 0, 5])
    np.testing.assert_array_equal(
        nf.vmap(nf.grad(lambda x: sum(clamp(x, 8.0))))(rows), [[1, 1], [0, 1], [1, 1]]
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda k: max(k[0], 2.5),
        lambda k: min(k[0], -300),
        lambda k: max(k[:0], default=3),
        lambda k: min(k[0], k[1], key=abs),
    ],
)
def test_other_uses_are_pythons_own(function):
    k = np.array([1, -4], np.int8)
    assert nf.function(function)(k) == function(k)
