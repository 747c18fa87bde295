"""Arguments at the edge of what NumPy takes get its answer, or its error, in every mode."""

import numpy as np
import pytest

from tests.modes import MODES
from tests.numpy.table import compare

BYTES = np.array([1, 2, 3], np.uint8)
WITH_AN_INTEGER = {
    "where": lambda xp, a, number: (xp.where(a > 1, a, number), xp.where(a > 1, number, a)),
    "select's default": lambda xp, a, number: xp.select([a > 1], [a], number),
    "select's choice": lambda xp, a, number: xp.select([a > 1], [number], a),
    "choose": lambda xp, a, number: xp.choose(a % 2, [a, number]),
    "concatenate": lambda xp, a, number: xp.concatenate([a, number], axis=None),
}
CALLS = {
    "a float joined to integers": lambda xp, a: xp.concatenate([a, 1.5], axis=None, dtype=a.dtype),
    "None for a shape": lambda xp, a: xp.reshape(a, None),
    "None for an axis to sort": lambda xp, a: a.sort(axis=None),
    "None to pad with": lambda xp, a: xp.pad(a / 2, 1, constant_values=None),
    "a triangle of negative size": lambda xp, a: xp.tri(-1, 2),
    "a scalar made finite in place": lambda xp, a: xp.nan_to_num(a[0] / 0, copy=False),
    "the place after the last": lambda xp, a: (list(walk := a[:, None].flat), walk.coords),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", WITH_AN_INTEGER)
def test_a_python_int_that_does_not_fit(name, mode):
    for dtype, number in [("uint8", 300), ("uint8", -1), ("int8", 300), ("int64", 2**63)]:
        compare(lambda xp, a, n=number: WITH_AN_INTEGER[name](xp, a, n), [BYTES.astype(dtype)], mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CALLS)
def test_call_ends_as_in_numpy(name, mode):
    compare(CALLS[name], [BYTES], mode)


def test_a_range_between_narrow_integers():
    assert compare(lambda xp, a: xp.arange(a[2], a[0], -1), [BYTES], "composed")
    assert compare(lambda xp, a: xp.arange(-a[0], a[0], 30), [np.array([120], np.int8)], "composed")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "float32", "complex128"])
def test_a_descending_sort_keeps_nan_last_and_ties_in_place(dtype, mode):
    def use(xp, a):
        results = xp.sort(a, descending=True), a.argsort(stable=True, descending=True)
        a.sort(descending=True)
        return results

    values = np.array([3, -128, 0, 3, 127, 0, 1]).astype(dtype)
    if values.dtype.kind in "fc":
        values[[2, 4]] = np.nan, np.inf
    assert compare(use, [values], mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("windows", [2, 20])
def test_strides_are_checked_on_request(windows, mode):
    def use(xp, a):
        return xp.lib.stride_tricks.as_strided(a.copy(), (windows, 2), (1, 1), check_bounds=True)

    assert compare(use, [BYTES], mode) == (windows == 2)
