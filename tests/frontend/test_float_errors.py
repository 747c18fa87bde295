"""A warnings filter of "error" makes a compiled call raise where NumPy does."""

import subprocess
import sys
import warnings

import numpy as np
import pytest

import ndflow as nf
from ndflow._jit.policy import FrontEnd, force_front_end
from ndflow.frontend.float_errors import raises_float_errors


def take_log(x):
    return np.log(x)


def sum_reciprocals(x):
    total = 0.0
    for value in x:
        total += 1 / value
    return total


def average_positive(x):
    return np.nanmean(np.where(x > 0, x, np.nan))


def take_log_or_default(x):
    try:
        return np.log(x).sum()
    except RuntimeWarning:
        return -1.0


def take_log_with_local_filter(x):
    with warnings.catch_warnings(action="error"):
        return np.log(x)


@pytest.mark.parametrize("front_end", FrontEnd)
@pytest.mark.parametrize("function", [take_log, sum_reciprocals, average_positive])
@pytest.mark.parametrize("category", [Warning, RuntimeWarning])
def test_error_filter_raises_after_compiling(function, category, front_end):
    compiled = nf.jit(function, strict=True)
    with force_front_end(front_end):
        for _ in range(3):
            compiled(np.ones(3))
        with warnings.catch_warnings(action="error", category=category):
            np.testing.assert_equal(compiled(np.full(3, 2.0)), function(np.full(3, 2.0)))
            with pytest.raises(RuntimeWarning):
                compiled(np.zeros(3))
        assert compiled.explain(np.ones(3)).compiled


def test_filter_list_that_is_mutated_in_place_is_obeyed():
    compiled = nf.jit(take_log)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for _ in range(3):
            compiled(np.zeros(3))
        warnings.filters[0] = ("error", None, RuntimeWarning, None, 0)
        with pytest.raises(RuntimeWarning):
            compiled(np.zeros(3))


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
def test_handler_and_filter_inside_the_function_are_obeyed():
    with_handler, with_filter = nf.jit(take_log_or_default), nf.jit(take_log_with_local_filter)
    for _ in range(3):
        with_handler(np.ones(3)), with_filter(np.ones(3))
    with pytest.raises(RuntimeWarning):
        with_filter(np.zeros(3))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert with_handler(np.zeros(3)) == -1.0


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([{"action": "error", "category": DeprecationWarning}], False),
        ([{"action": "error", "category": nf.CompileWarning}], False),
        ([{"action": "error", "message": "coroutine .* was never awaited"}], False),
        ([{"action": "error"}, {"action": "ignore", "category": RuntimeWarning}], False),
        ([{"action": "error"}, {"action": "ignore", "message": "overflow"}], True),
        ([{"action": "error"}, {"action": "ignore", "module": "other"}], True),
        ([{"action": "error", "message": ".*in log"}], True),
        ([{"action": "error", "message": "mean of empty"}], True),
        ([{"action": "error", "category": np.exceptions.ComplexWarning}], True),
    ],
)
def test_only_filters_that_match_numpys_warnings_disable_compiling(filters, expected):
    with warnings.catch_warnings():
        for options in filters:
            warnings.filterwarnings(**options)
        assert raises_float_errors() is expected


@pytest.mark.skipif(sys.version_info < (3, 14), reason="context-aware warnings are new in Python 3.14")
def test_context_aware_filter_is_obeyed():
    script = """
import warnings, numpy as np, ndflow as nf
compiled = nf.jit(lambda x: np.log(x))
for _ in range(3):
    compiled(np.ones(3))
with warnings.catch_warnings(action="error"):
    try:
        compiled(np.zeros(3))
    except RuntimeWarning:
        print("raised")
"""
    command = [sys.executable, "-X", "context_aware_warnings=1", "-c", script]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "raised\n"
