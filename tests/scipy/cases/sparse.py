import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tests.scipy.table import Case, normal, uniform

DENSE = np.array([[4.0, 0, 1], [-1, 5, 0], [0, 2, 6]])
CSR, CSC, COO, DIA = (getattr(sparse, f"{name}_array")(DENSE[:2]) for name in ("csr", "csc", "coo", "dia"))
OLD, FACTORS = sparse.csr_matrix(DENSE), linalg.splu(sparse.csc_array(DENSE))
ROWS, COLUMNS = np.array([2, 0, 1, 1, 0, 2, 2]), np.array([2, 0, 1, 0, 2, 1, 2])
TIGHT = {"rtol": 1e-13}


def complexes(*shape):
    return lambda rng: rng.normal(size=shape) + 1j * rng.normal(size=shape)


def assembled(values, cls=None):
    """The place (2, 2) is named twice."""
    return (cls or sparse.csc_array)((values + 4 * (ROWS == COLUMNS), (ROWS, COLUMNS)), shape=(3, 3))


def stiffness(k):
    return sparse.diags([-k[1:-1], k[:-1] + k[1:], -k[1:-1]], [-1, 0, 1], format="csr")


def described(*matrices):
    """The numbers, and a flag for each class that the result might have."""
    names = [f"{form}_{kind}" for form in ("csr", "csc", "coo", "dia") for kind in ("array", "matrix")]
    return [
        (a.toarray(), np.array([isinstance(a, getattr(sparse, name)) for name in names])) for a in matrices
    ]


def arithmetic(v, k):
    a = assembled(v)
    return described(
        a + OLD, OLD - a, k * OLD, a / k, -a.T, a @ OLD, OLD @ a, a * OLD, a * v[:3], abs(a), a**2
    )


def reductions(v):
    a, old = assembled(v), assembled(v, sparse.csr_matrix)
    return (
        a.sum(),
        a.sum(0),
        a.mean(1),
        a.diagonal(-1),
        a.trace(),
        old.sum(1).A1,
        (old * old).todense().A,
        a + DENSE,
    )


def stored(v):
    a = assembled(v, sparse.coo_array).tocsr()
    a.data[0] *= 3
    a *= 2
    return a.data, a.indices.astype(int), a.indptr.astype(int), a.toarray()


def selections(v):
    a = assembled(v, sparse.csr_matrix)
    return a[2, 2], described(
        a[1:, :2], a[np.array([2, 0, 2])], a[:, ROWS[:2]], a[np.ix_([1, 2], [0, 2])], a[1]
    )


def with_factors(v, b):
    factors = linalg.splu(assembled(v))
    return [factors.solve(b, trans) for trans in "NTH"]


CASES = [
    Case(
        "sparse.csr_array",
        lambda x, y: [(a @ x, y @ a, a.T @ y) for a in (CSR, CSC, COO, DIA)],
        complexes(3, 2),
        normal(2),
        edges=[(np.ones(2), np.ones(2)), ([1, 2, 3], np.float32([1, 2]))],
        order=1,
    ),
    Case("sparse.csr_matrix", lambda x: (OLD * x, x * OLD, OLD.dot(x**2)), normal(3)),
    Case(
        "sparse.csr_array",
        lambda v, x: sparse.csr_array((v, CSR.indices, CSR.indptr), shape=(2, 3)) @ x,
        complexes(4),
        complexes(3),
    ),
    Case(
        "sparse.coo_array",
        lambda v, x: x @ sparse.coo_array((v, (ROWS, COLUMNS)), shape=(3, 4)),
        normal(7),
        normal(2, 3),
        edges=[(np.ones(6), np.ones(3))],
    ),
    Case(
        "sparse.dia_array",
        lambda v, x: sparse.dia_array((v, [-1, 1]), shape=(2, 3)) @ x,
        normal(2, 4),
        normal(3),
    ),
    Case("sparse.csc_matrix", lambda a: described(sparse.csc_matrix(a)), normal(2, 2), order=1),
    Case("sparse.csc_array", arithmetic, normal(7), uniform(1, 2), order=1),
    Case("sparse.csc_array", reductions, normal(7), order=1),
    Case("sparse.coo_array", stored, normal(7), order=1),
    Case("sparse.csr_matrix", selections, normal(7), order=1),
    Case(
        "sparse.diags_array",
        lambda v: described(
            sparse.diags_array([v, 2.0], offsets=[1, -1], shape=(3, 4)),
            sparse.diags(v),
            sparse.spdiags(v, 1, 3, 3),
        ),
        normal(3),
        edges=[(np.ones(2),)],
        order=1,
    ),
    Case(
        "sparse.bmat",
        lambda k: described(
            sparse.kron(sparse.eye(2), stiffness(k), format="csr"),
            sparse.bmat([[stiffness(k), None], [OLD, sparse.identity(3)]]),
            sparse.hstack([stiffness(k), OLD]),
            sparse.vstack([stiffness(k), COO]),
            sparse.block_diag([stiffness(k), OLD]),
            sparse.tril(stiffness(k), -1),
            sparse.triu(stiffness(k)),
        ),
        normal(4),
        order=1,
    ),
    Case("sparse.linalg.spsolve", lambda k, b: linalg.spsolve(stiffness(k), b), uniform(1, 2, 4), normal(3)),
    Case(
        "sparse.linalg.spsolve",
        lambda v, b: linalg.spsolve(assembled(v), b),
        complexes(7),
        normal(3, 2),
        order=1,
    ),
    Case("sparse.linalg.spsolve", lambda b: linalg.spsolve(OLD, b), normal(3, 1), edges=[(np.ones(2),)]),
    Case("sparse.linalg.splu", with_factors, complexes(7), complexes(3), order=1),
    Case("sparse.linalg.splu", lambda b: FACTORS.solve(b**2, "T"), normal(3), edges=[(np.ones(2),)]),
    Case(
        "sparse.linalg.factorized",
        lambda k, b: linalg.factorized(stiffness(k).tocsc())(b),
        uniform(1, 2, 4),
        normal(3),
        edges=[(np.zeros(4), np.ones(3))],
    ),
    Case("sparse.linalg.cg", lambda k, b: linalg.cg(stiffness(k), b, **TIGHT), uniform(1, 2, 4), normal(3)),
    Case(
        "sparse.linalg.gmres",
        lambda v, b: linalg.gmres(assembled(v), b, b, M=sparse.diags(1 / (4 + v[:3] ** 2)), **TIGHT),
        normal(7),
        normal(3),
        order=1,
    ),
    Case("sparse.linalg.bicgstab", lambda b: linalg.bicgstab(DENSE, b, **TIGHT), normal(3), order=1),
]
