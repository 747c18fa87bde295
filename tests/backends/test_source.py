"""What the back ends are given for Python's own control flow, run on the host, where that is quick."""

import numpy as np
import pytest

import ndflow as nf
from ndflow.backends.functional.source.capture import CapturedCall
from ndflow.ir.checked_builder import Unsupported
from ndflow.primitives import control
from tests.backends import control_programs, random_source
from tests.backends.comparing import assert_same
from tests.backends.random_source import run_from_source


@pytest.fixture(autouse=True)
def interpreted_loops(monkeypatch):
    monkeypatch.setattr(control.loop, "_runner", None)


@pytest.mark.parametrize("function", control_programs.PROGRAMS)
def test_it_gives_pythons_values(function):
    for x in control_programs.inputs(6, 6, 6):
        assert_same(run_from_source(function, [x]), function(x.copy()))


def test_random_programs_give_pythons_values_and_errors():
    assert [random_source.check(seed) for seed in (0, 1, 2, 3, 16, 102, 119)] == [None] * 7


def written_under_two_names(x):
    y = x if x[0] > 0 else x + 1
    y[1] = 5
    return x, y


def kept_while_the_next_iteration_writes(x):
    last = x
    while x[0] < 5:
        last = x
        x = x if x[1] > 0 else x + 1
        x[0] += 1
    return last


def appended_and_written(x):
    seen = []
    for _ in range(50):
        x += 1
        seen.append(x)
    return np.array(seen)


def appended_at_times(x):
    return np.array([each for each in x if each > 0])


def growing(x):
    while x.sum() < 50:
        x = np.concatenate([x, x])
    return x.sum()


def of_two_dtypes(x):
    return x if x[0] > 0 else x.astype(np.float32)


@pytest.mark.parametrize(
    "function",
    [
        written_under_two_names,
        kept_while_the_next_iteration_writes,
        growing,
        of_two_dtypes,
        appended_and_written,
        appended_at_times,
    ],
)
def test_what_value_semantics_cannot_express_is_unsupported(function):
    with pytest.raises(Unsupported):
        run_from_source(function, [np.ones(3)])


@pytest.mark.parametrize(
    ("function", "serial"),
    [
        (control_programs.independent_elements, [False, False]),
        (control_programs.rows_with_loops_of_their_own, [False, True]),
        (control_programs.comprehension, [False]),
        (control_programs.blocks, [False]),
        (control_programs.recurrence, [True, True]),
        (control_programs.return_from_a_nest, [True, True]),
    ],
)
def test_only_independent_iterations_are_vectorized(function, serial):
    source = CapturedCall(function, [x := nf.ones((50, 5))], None)
    source.trace({id(x)})
    assert [reason is not None for _, reason in source.verdicts] == serial


def with_negative_inner_indices(x):
    for i in range(len(x)):
        for j in range(5):
            x[i, j - 1] += x[i, j]
    return x


def with_many_accesses(x):
    y = np.zeros((len(x), 45))
    for i in range(len(x)):
        for j in tuple(range(45)):
            y[i, j] = x[i, j % 5] * j
    return y


def through_windows_of_a_row(x):
    for i in range(len(x)):
        x[i, :4] = np.lib.stride_tricks.sliding_window_view(x[i], 2).sum(axis=1)
    return x


def through_a_strided_view(x):
    y = np.zeros((len(x), 2, 5))
    even = y[:, :, ::2]
    for i in range(len(x)):
        even[i] = x[i, :3]
    return y


def through_overlapping_windows(x):
    y = x[:, 0].copy()
    windows = np.lib.stride_tricks.sliding_window_view(y, 2, writeable=True)
    for i in range(len(windows)):
        windows[i] += 1
    return y


@pytest.mark.parametrize(
    ("function", "is_vectorized"),
    [
        (with_negative_inner_indices, True),
        (with_many_accesses, True),
        (through_windows_of_a_row, True),
        (through_a_strided_view, True),
        (through_overlapping_windows, False),
    ],
)
def test_a_loop_is_vectorized_if_its_rows_are_disjoint(function, is_vectorized):
    (x,) = control_programs.inputs(50)
    assert_same(run_from_source(function, [x]), function(x.copy()))
    source = CapturedCall(function, [argument := nf.constant(x)], None)
    source.trace({id(argument)})
    assert (source.verdicts[0][1] is None) == is_vectorized
