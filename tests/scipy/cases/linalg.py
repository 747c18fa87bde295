import numpy as np
from numpy import inf, nan
from scipy import linalg

from ndflow.scipy.linalg.operands import SMALL
from tests.scipy.table import Case, complexes, normal, uniform

LARGE = SMALL + 1
SINGULAR, INDEFINITE = [[1.0, 2.0], [2.0, 4.0]], [[1.0, 2.0], [2.0, 1.0]]
RANK_DEFICIENT = [[1.0, 0.0], [2.0, 0.0], [3.0, 0.0]]
NOT_SQUARE, NOT_FINITE = np.ones((2, 3)), [[1.0, nan], [inf, 1.0]]
BAD = [(SINGULAR,), (NOT_SQUARE,), (NOT_FINITE,), ([1.0, 2.0],), (np.ones((0, 0)),)]
DTYPES = [([[4, 1], [1, 3]],), (np.float32([[4, 1], [1, 3]]),)]
SYSTEMS = [(*each, [1.0, 2.0]) for each in BAD + DTYPES] + [(np.eye(2), np.ones(3)), (np.eye(2), [nan, 1])]


def dominant(size, draw=normal, *stack):
    """Either triangle gives a positive definite matrix, and the two differ."""
    return lambda rng: draw(*stack, size, size)(rng) + 3 * size * np.eye(size)


def large(x, shift=3.0):
    """A matrix past the size at which SciPy's own routines take over, from a few numbers."""
    waves = np.sin(np.arange(2 * LARGE**2).reshape(LARGE, LARGE, 2) ** 2.0)
    return (waves @ x) / 8 + shift * np.eye(LARGE)


def right_sides(x):
    return np.cos(np.arange(LARGE))[:, None] * x


def both_sizes(name, function, **options):
    """`function(a, b)` on small real matrices, and on large complex ones."""
    return [
        Case(name, function, dominant(2), normal(2), **options),
        Case(name, lambda x: function(large(x), right_sides(x)), complexes(2)),
    ]


def pivoted(a):
    return np.roll(a, 1, 0)


CASES = [
    *both_sizes("linalg.solve", lambda a, b: linalg.solve(a, b), edges=SYSTEMS),
    Case("linalg.solve", lambda a, b: linalg.solve(a, b, transposed=True), dominant(2, normal, 2), normal(2)),
    Case(
        "linalg.solve",
        lambda a, b: [
            linalg.solve(a, b, lower=lower, assume_a=kind)
            for kind in ("pos", "sym", "her", "diagonal", "tridiagonal", "lower triangular", "banded")
            for lower in (False, True)
        ],
        dominant(3, lambda *shape: lambda rng: complexes(*shape)(rng).real * np.exp(1j - 1j * np.eye(3))),
        normal(3),
        order=1,
    ),
    Case("linalg.inv", lambda a: linalg.inv(a), dominant(2), edges=BAD + DTYPES),
    Case("linalg.inv", lambda x: (linalg.inv(large(x)), linalg.inv(large(x), assume_a="pos")), normal(2)),
    Case("linalg.det", lambda a: linalg.det(a), normal(2, 2, 2), edges=BAD + DTYPES),
    Case("linalg.cholesky", lambda a: linalg.cholesky(a), dominant(2), edges=[*BAD, *DTYPES, (INDEFINITE,)]),
    Case(
        "linalg.cholesky", lambda x: [linalg.cholesky(large(x), low) for low in (False, True)], complexes(2)
    ),
    Case("linalg.cholesky", lambda x: linalg.cholesky(large(x).T), normal(2), edges=[([90.0, 0.0],)]),
    Case("linalg.cho_factor", lambda a: linalg.cho_factor(a, lower=True)[0], dominant(2)),
    Case("linalg.cho_factor", lambda x: linalg.cho_factor(large(x))[0], normal(2)),
    Case(
        "linalg.cho_factor",
        lambda a: (linalg.cho_factor(a), linalg.cho_factor(a[0], lower=True)),
        dominant(2, normal, 3),
        order=0,
    ),
    Case(
        "linalg.cho_solve",
        lambda a, b: linalg.cho_solve(linalg.cho_factor(a, lower=True), b),
        dominant(2, normal, 3),
        normal(2),
    ),
    Case("linalg.inv", lambda a: linalg.inv(a, assume_a="diagonal"), dominant(2)),
    *both_sizes("linalg.cho_solve", lambda a, b: linalg.cho_solve(linalg.cho_factor(a), b), edges=SYSTEMS),
    *both_sizes(
        "linalg.solve_triangular",
        lambda a, b: [
            linalg.solve_triangular(a, b),
            linalg.solve_triangular(a, b, "T", lower=True),
            linalg.solve_triangular(a.T, b, 2, unit_diagonal=True),
        ],
        edges=[*SYSTEMS, ([[1.0, 1.0], [1.0, 0.0]], [1.0, 1.0])],
    ),
    Case("linalg.lu_factor", lambda a: linalg.lu_factor(a), normal(3, 3), edges=BAD[1:] + DTYPES),
    Case(
        "linalg.lu", lambda a: (linalg.lu(a), linalg.lu(a, True), linalg.lu(a, p_indices=True)), normal(3, 3)
    ),
    *both_sizes(
        "linalg.lu_solve",
        lambda a, b: [linalg.lu_solve(linalg.lu_factor(pivoted(a)), b, trans) for trans in range(3)],
    ),
    Case(
        "linalg.solve_banded",
        lambda ab, b: linalg.solve_banded((2, 1), ab + np.array([[0], [6], [0], [0]]), b),
        complexes(4, 3),
        normal(3, 2),
        edges=[(np.ones((4, 3)), np.ones(2)), (np.zeros((4, 2)) - [[0], [6], [0], [0]], np.ones(2))],
    ),
    Case(
        "linalg.solveh_banded",
        lambda ab, b: (
            linalg.solveh_banded(ab + np.array([[0], [0], [9]]), b),
            linalg.solveh_banded(ab + np.array([[9], [0], [0]]), b, lower=True),
        ),
        normal(3, 3),
        normal(3),
        edges=[(-20 * np.ones((3, 3)), np.ones(3))],
    ),
    Case("linalg.lstsq", lambda a, b: linalg.lstsq(a, b), normal(3, 2), normal(3), edges=SYSTEMS[1:]),
    Case(
        "linalg.lstsq",
        lambda a, b: linalg.lstsq(a, b, cond=1e-6),
        complexes(3, 2),
        normal(3, 2),
        edges=[
            (RANK_DEFICIENT, np.eye(3)),
            (RANK_DEFICIENT, [1.0, 2.0, 4.0]),
            (np.eye(3, 2, dtype="f"),) * 2,
        ],
    ),
    Case("linalg.pinv", lambda a: linalg.pinv(a), normal(2, 3), edges=BAD),
    Case("linalg.norm", lambda a: (linalg.norm(a), linalg.norm(a, 1, 0)), normal(3), edges=[([1e200, 1.0],)]),
    Case(
        "linalg.qr",
        lambda a: [linalg.qr(a, mode=mode) for mode in ("full", "economic", "r")],
        normal(3, 2),
        edges=BAD[1:] + DTYPES,
    ),
    Case("linalg.qr", lambda a: linalg.qr(a, pivoting=True), normal(3, 2), opaque=True),
    Case("linalg.svd", lambda a: linalg.svd(a, full_matrices=False), normal(3, 2), edges=BAD[1:] + DTYPES),
    Case("linalg.svdvals", lambda a: linalg.svdvals(a), normal(2, 3)),
    # The default driver's signs jump when the matrix moves, so only the edges compare them.
    Case("linalg.eigh", lambda a: [x * x for x in linalg.eigh(a)], normal(3, 3), edges=BAD + DTYPES),
    Case("linalg.eigh", lambda a: linalg.eigh(a), dominant(2), edges=[(large([1.0, 2.0]),)], order=1),
    Case("linalg.eigh", lambda a: linalg.eigh(a, lower=False), complexes(2, 2)),
    Case(
        "linalg.eigh",
        lambda a, b: linalg.eigh(a, b),
        normal(2, 2),
        dominant(2),
        edges=[(SINGULAR, INDEFINITE)],
    ),
    Case("linalg.eigh", lambda a: linalg.eigh(a, subset_by_index=(1, 2)), normal(3, 3)),
    Case(
        "linalg.eigvalsh", lambda a, b: (linalg.eigvalsh(a), linalg.eigvalsh(a, b)), normal(2, 2), dominant(2)
    ),
    Case(
        "linalg.eigh_tridiagonal",
        lambda d, e: (linalg.eigh_tridiagonal(d, e), linalg.eigh_tridiagonal(d, e, eigvals_only=True)),
        normal(3),
        normal(2),
    ),
    Case("linalg.eig", lambda a: linalg.eig(a), complexes(2, 2), edges=BAD + DTYPES),
    Case("linalg.eigvals", lambda a: linalg.eigvals(a), normal(3, 3)),
    Case("linalg.expm", lambda a: linalg.expm(a), complexes(2, 2), edges=BAD + DTYPES),
    Case("linalg.expm_frechet", lambda a, e: linalg.expm_frechet(a, e), normal(2, 2), normal(2, 2)),
    Case("linalg.sqrtm", lambda a: linalg.sqrtm(a), dominant(3), edges=[*BAD[1:2], *DTYPES, (INDEFINITE,)]),
    Case("linalg.logm", lambda a: linalg.logm(a), dominant(2), edges=[(INDEFINITE,)], order=1),
    Case("linalg.polar", lambda a: (linalg.polar(a), linalg.polar(a.T, "left")), normal(3, 2)),
    Case(
        "linalg.solve_sylvester",
        lambda a, b, q: linalg.solve_sylvester(a, b, q),
        dominant(2),
        dominant(1),
        normal(2, 1),
    ),
    Case("linalg.solve_continuous_lyapunov", lambda a: linalg.solve_continuous_lyapunov(a, a), dominant(2)),
    Case("linalg.block_diag", lambda a, b: linalg.block_diag(a, 2, b), normal(2, 2), normal(3)),
    Case(
        "linalg.toeplitz", lambda c, r: (linalg.toeplitz(c), linalg.toeplitz(c, r)), complexes(3), normal(2)
    ),
    Case("linalg.circulant", lambda c: linalg.circulant(c), normal(3)),
    Case("linalg.hankel", lambda c, r: (linalg.hankel(c), linalg.hankel(c, r)), normal(3), normal(2)),
    Case(
        "linalg.convolution_matrix",
        lambda a: [
            linalg.convolution_matrix(a, n, mode) for n in (2, 5) for mode in ("full", "same", "valid")
        ],
        normal(4),
        order=1,
    ),
    Case("linalg.companion", lambda a: linalg.companion(a), uniform(1, 2, 4), edges=[([0, 1],), ([1, 2],)]),
    Case("linalg.fiedler", lambda a: linalg.fiedler(a), normal(3)),
    Case("linalg.leslie", lambda f, s: linalg.leslie(f, s), normal(3), normal(2)),
    Case("linalg.khatri_rao", lambda a, b: linalg.khatri_rao(a, b), normal(2, 2), normal(3, 2)),
    Case("linalg.hilbert", lambda x: linalg.hilbert(2) @ linalg.hadamard(2) @ linalg.dft(2) @ x, normal(2)),
]
CASES += [
    Case(
        "linalg.fiedler_companion",
        lambda a: linalg.fiedler_companion(a),
        uniform(1, 2, 6),
        edges=[([1, 2, 3],), ([0.0, 1, 2],), ([1.0, 2, 3, 4, 5],)],
    ),
    Case(
        "linalg.qr_multiply",
        lambda a, c: (*linalg.qr_multiply(a, c), linalg.qr_multiply(a, c[:2], "left")[0]),
        normal(3, 2),
        normal(3),
    ),
    Case(
        "linalg.schur",
        lambda a: (*linalg.rsf2csf(*linalg.schur(a)), linalg.hessenberg(a)),
        normal(3, 3),
        opaque=True,
    ),
]
