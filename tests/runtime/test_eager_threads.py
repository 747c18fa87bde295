"""Large pointwise operations share NumPy's inner loops among threads, and still act as NumPy's."""

import numpy as np
import pytest

import ndflow.numpy as tnp
from ndflow.primitives.threaded import on_threads
from ndflow.runtime import _native

SIZE = _native.THREADED_ELEMENTS + 77


@pytest.fixture(autouse=True)
def _two_threads():
    before = _native.get_threads()
    _native.set_threads(2)
    yield
    _native.set_threads(before)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "expression",
    ["x + y", "2 / x", "-x", "x**2", "x**y", "xp.exp(x)", "xp.maximum(x, 0.5)", "xp.isnan(x)", "x * y[:1]"],
)
def test_results_are_numpys_to_the_bit(expression, dtype):
    x, y = np.random.default_rng(0).uniform(0.1, 2, (2, SIZE)).astype(dtype)
    found = eval(expression, {"xp": tnp, "x": tnp.asarray(x), "y": tnp.asarray(y)})
    np.testing.assert_array_equal(found.numpy(), eval(expression, {"xp": np, "x": x, "y": y}), strict=True)


def test_threads_are_used_only_where_numpy_has_nothing_to_report():
    x = np.ones(SIZE)
    assert on_threads(np.log, (x,)) is not None
    x[-1] = 0
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert tnp.log(tnp.asarray(x))[-1] == -np.inf
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        1 / tnp.asarray(x)
