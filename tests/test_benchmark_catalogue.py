"""What the suite says of each program holds on plain NumPy."""

import numpy as np
import pytest

from benchmarks.programs import PROGRAMS

NAMED = {program.name: program for program in PROGRAMS}


def each(programs):
    return pytest.mark.parametrize("program", programs, ids=lambda program: program.name)


def run(program, arguments):
    return program.outcome(program.function(*arguments), arguments)


def test_names_are_distinct():
    assert len(NAMED) == len(PROGRAMS)


@each(PROGRAMS)
def test_seeds_change_values_and_keep_shapes(program):
    first, second = (program.make_arguments("tiny", seed) for seed in (0, 1))
    assert list(map(np.shape, first)) == list(map(np.shape, second))
    assert not all(map(np.array_equal, run(program, first), run(program, second)))


@each(PROGRAMS)
def test_just_the_listed_arguments_are_written(program):
    before, after = (program.make_arguments("tiny", 0) for _ in range(2))
    assert all(np.all(np.isfinite(value)) for value in run(program, after))
    changed = [
        position for position, value in enumerate(after) if not np.array_equal(value, before[position])
    ]
    assert tuple(changed) == program.written


@each([program for program in PROGRAMS if program.differentiable])
@pytest.mark.parametrize("seed", [0, 1])
def test_listed_gradients_can_be_checked_by_central_differences(program, seed):
    def shifted(position, distance):
        arguments = program.make_arguments("tiny", seed)
        array = arguments[position]
        array += distance * np.random.default_rng(9).uniform(-1, 1, array.shape)
        return np.concatenate([np.ravel(value) for value in run(program, arguments)])

    for position in program.differentiable:
        coarse, fine = ((shifted(position, h) - shifted(position, -h)) / (2 * h) for h in (1e-5, 1e-6))
        assert np.abs(fine).max() > 1e-6
        np.testing.assert_allclose(coarse, fine, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("cholesky", np.linalg.cholesky),
        ("pivoted_solve", np.linalg.solve),
        ("forward_substitution", np.linalg.solve),
        ("householder", lambda a: np.linalg.qr(a, mode="r")),
        ("triangular_product", np.matmul),
        ("correlation", lambda data: np.corrcoef(data.T)),
    ],
)
def test_factorisations_agree_with_lapack(name, reference):
    program = NAMED[name]
    expected = reference(*program.make_arguments("tiny", 0))
    np.testing.assert_allclose(run(program, program.make_arguments("tiny", 0))[0], expected, atol=1e-10)
