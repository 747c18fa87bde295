"""The generator's programs are reproducible, varied, and stable enough to compare implementations on."""

import functools
import itertools
import warnings

import numpy as np
import pytest

from tests.random_programs import generate
from tests.random_statements import KINDS

COUNT = 150
both_modes = pytest.mark.parametrize("smooth", [False, True])


@functools.cache
def programs(smooth):
    return [generate(seed, smooth=smooth) for seed in range(COUNT)]


def outcome(program, buffers):
    return (*program.function(np)(*program.arguments(buffers)), *buffers)


@both_modes
def test_a_seed_fixes_the_program(smooth):
    for seed in range(10):
        assert generate(seed, smooth=smooth) == programs(smooth)[seed]
    assert len({program.source for program in programs(smooth)}) == COUNT


def test_length_counts_statements():
    assert [len(generate(0, length=length).kinds) for length in (1, 40)] == [1, 40]


@both_modes
def test_programs_run_cleanly_on_inputs_they_were_not_tried_on(smooth):
    for program in programs(smooth):
        with warnings.catch_warnings(action="error"):
            outcomes = [outcome(program, program.buffers(seed)) for seed in (0, 10, 11, 12)]
        for values in zip(*outcomes, strict=True):
            assert len({(value.shape, value.dtype, value.strides) for value in values}) == 1, program.source
            assert all(np.all(np.abs(value) < 1e5) for value in values), program.source
            assert not smooth or values[0].dtype == np.float64, program.source


@both_modes
def test_every_kind_of_statement_occurs(smooth):
    seen = {name for program in programs(smooth) for name in program.kinds}
    assert seen == {name for name, kind in KINDS.items() if kind.smooth or not smooth}


def test_arguments_vary_in_rank_dtype_layout_and_overlap():
    calls = [program.arguments(program.buffers(0)) for program in programs(False)]
    arrays = [array for call in calls for array in call]
    pairs = [pair for call in calls for pair in itertools.combinations(call, 2)]
    assert {array.ndim for array in arrays} == {0, 1, 2, 3, 4}
    assert {array.dtype.name for array in arrays} == {"float64", "float32", "int64", "int32", "bool"}
    assert any(min(array.strides, default=0) < 0 for array in arrays)
    assert any(max(array.shape, default=0) > 16 for array in arrays)
    assert any(first is second for first, second in pairs)
    assert any(first is not second and np.shares_memory(first, second) for first, second in pairs)


def test_most_programs_write_to_their_arguments():
    def writes(program):
        buffers = program.buffers(0)
        outcome(program, buffers)
        return not all(map(np.array_equal, buffers, program.buffers(0)))

    assert sum(map(writes, programs(False))) > 0.8 * COUNT


def test_last_bit_changes_stay_within_the_tolerance():
    for program in programs(False):
        nudged = program.buffers(5)
        for buffer in nudged:
            if buffer.dtype.kind == "f":
                np.nextafter(buffer, 0, out=buffer)
        for actual, expected in zip(
            outcome(program, nudged), outcome(program, program.buffers(5)), strict=True
        ):
            np.testing.assert_allclose(
                actual, expected, program.tolerance, program.tolerance, err_msg=program.source
            )


def central_difference(program, seed, step):
    def shifted(distance):
        rng = np.random.default_rng(99)
        buffers = program.buffers(seed)
        for buffer in buffers:
            buffer += distance * rng.uniform(-1, 1, buffer.shape)
        return np.concatenate([np.ravel(value) for value in outcome(program, buffers)])

    return (shifted(step) - shifted(-step)) / (2 * step)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_smooth_programs_have_stable_finite_differences(seed):
    for program in programs(True):
        coarse, fine = (central_difference(program, seed, step) for step in (1e-5, 1e-6))
        np.testing.assert_allclose(coarse, fine, rtol=1e-5, atol=1e-6, err_msg=program.source)
