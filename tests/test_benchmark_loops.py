"""The programs whose control depends on data compute what they say, by SciPy's and NumPy's answers."""

import numpy as np
import pytest
from scipy import integrate, optimize, sparse, spatial, stats
from scipy.ndimage import label
from scipy.sparse import csgraph

from benchmarks.checking import assert_close, outcome_of
from benchmarks.loop_suite import report
from benchmarks.loops import PROGRAMS
from benchmarks.loops.integrators import spectral_line

BY_NAME = {program.name: program for program in PROGRAMS}


def run(program, arguments):
    return program.outcome(program.function(*arguments), arguments)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_seeds_change_the_outcome_and_just_the_listed_arguments_are_written(program):
    before, after, other = (program.make_arguments("tiny", seed) for seed in (0, 0, 1))
    assert list(map(np.shape, before)) == list(map(np.shape, other))
    outcome = run(program, after)
    assert all(np.all(np.isfinite(value)) for value in outcome)
    assert not all(map(np.array_equal, outcome, run(program, other)))
    arrays = [position for position, value in enumerate(after) if isinstance(value, np.ndarray)]
    changed = [at for at in arrays if not np.array_equal(before[at], after[at], equal_nan=True)]
    assert tuple(changed) == program.written


def rows(start, column, value):
    return sparse.csr_array((value, column, start), shape=(len(start) - 1,) * 2)


def shortest_paths(start, neighbour, length, source):
    return np.nan_to_num(csgraph.dijkstra(rows(start, neighbour, length), indices=source), posinf=-1)


REFERENCES = {
    "kepler": lambda mean, e: 1 - e * np.cos(optimize.newton(lambda x: x - e * np.sin(x) - mean, mean)),
    "nelder_mead": np.ones_like,
    "adaptive_simpson": lambda widths, _: [integrate.quad(spectral_line, 0, 5, (w,))[0] for w in widths],
    "chi_square_tails": stats.chi2.sf,
    "gaussian_elimination": np.linalg.solve,
    "jacobi_eigenvalues": lambda matrix, _: np.linalg.eigvalsh(matrix),
    "simplex_method": lambda profit, usage, supply: optimize.linprog(-profit, usage, supply).x,
    "sparse_gauss_seidel": lambda *x: np.linalg.solve(rows(*x[:3]).toarray() + np.diag(x[3]), x[4]),
    "quicksort": np.sort,
    "kendall_tau": lambda x, y: stats.kendalltau(x, y).statistic,
    "table_lookup": lambda grid, values, queries: np.interp(queries, grid, values),
    "convex_hull": lambda points: points[spatial.ConvexHull(points).vertices],
    "sigma_clipping": lambda exposures, n: [stats.sigmaclip(x, n, n).clipped.mean() for x in exposures],
    "dijkstra": shortest_paths,
    "percolation_clusters": lambda occupied: label(occupied)[0],
}


@pytest.mark.parametrize("name", REFERENCES)
def test_answer_is_the_librarys(name):
    program = BY_NAME[name]
    found = run(program, program.make_arguments("tiny", 0))[0]
    expected = REFERENCES[name](*program.make_arguments("tiny", 0))
    if name == "convex_hull":
        expected = np.roll(expected, -np.argmin(expected[:, 0]), axis=0)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_check_notices_one_draw_too_many():
    program = BY_NAME["photon_transport"]

    def outcome(function):
        return outcome_of(program, function, program.make_arguments("tiny", 0))

    assert_close(outcome(program.function), outcome(program.function), program.rtol)
    with pytest.raises(AssertionError):
        greedy = outcome(lambda *x: (program.function(*x), x[-1].random())[0])
        assert_close(greedy, outcome(program.function), program.rtol)


def test_a_failure_is_a_row_and_stays_out_of_the_mean():
    results = {
        "fast": {"Python": 1, "Numba": 0.08, "ndflow": 0.01, "first": 0.25, "MB": 3},
        "slow": {"Python": 1, "Numba": 0.01, "ndflow": 0.02, "first": 0.25, "MB": 3},
        "broken": {"Python": 1, "Numba": 0.01, "ndflow failed": "ended with status -11"},
    }
    text = report({"full": results, "large": {}})
    assert "| Programs that ndflow compiles and gets right | 2 of 3 |" in text
    assert "on the same source, geometric mean | **2.00x** over 2; least 0.50x, `slow` |" in text
    assert "- `broken`: ndflow failed (ended with status -11)" in text
