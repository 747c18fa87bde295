"""`numpy.linalg`."""

import numpy as np

from tests.numpy.table import ALL, COMPLEX, Case, Operand

LAPACK = ("int32", "float32", "float64", *COMPLEX)
INEXACT = LAPACK[1:]


def finite(shape, dtypes=LAPACK, **options):
    return Operand(shape, dtypes, special=False, **options)


def dominant(a):
    """Far from singular, and positive definite by either triangle."""
    return (a + 30 * np.eye(a.shape[-1])).astype(a.dtype)


def case(name, function, *operands, **options):
    operands = [finite(each) if isinstance(each, str) else each for each in operands]
    options.setdefault("gradient", not options.get("raises"))
    return Case(
        f"linalg.{name}",
        lambda xp, *arrays: function(getattr(xp.linalg, name), *arrays),
        *operands,
        **options,
    )


def plain(name, *operands, **options):
    return case(name, lambda f, *arrays: f(*arrays), *operands, **options)


def refused(name, *operands):
    return plain(name, *operands, raises=True, skip=["compiled"])


REGULAR = finite("... n n", prepare=dominant)
SINGULAR = finite("3 3", prepare=np.ones_like)
GENERIC = finite("... m n", INEXACT)
SQUARE = finite("... n n", INEXACT)
VECTOR_ORDERS = (None, 0, 1, 2, 3, -1, 0.5, np.inf, -np.inf)
MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)

CASES = [
    plain("solve", REGULAR, "~ n k"),
    plain("solve", REGULAR, "n"),
    plain("solve", SINGULAR, "3", raises=True),
    refused("solve", "2 2", "3"),
    plain("inv", REGULAR),
    plain("inv", SINGULAR, raises=True),
    refused("inv", "2 3"),
    refused("inv", "3"),
    refused("inv", finite("2 2", ("float16",))),
    plain("det", "... n n"),
    plain("det", Operand("... n n", ("float64",))),
    plain("slogdet", "... n n"),
    case(
        "tensorsolve", lambda f, a, b: f(a.reshape(2, 2, 4), b, (0, 1)), finite("4 4", prepare=dominant), "4"
    ),
    case("tensorinv", lambda f, a: f(a.reshape(2, 2, 4)), finite("4 4", prepare=dominant)),
    case("matrix_power", lambda f, a: [f(a, n) for n in (0, 1, 2, 3, 6)], "... n n", tolerance=10),
    case("matrix_power", lambda f, a: f(a / 30, -3), REGULAR),
    case("cholesky", lambda f, a: (f(a), f(a, upper=True)), REGULAR),
    case("cholesky", lambda f, a: f(-a), finite("N N", prepare=dominant), raises=True),
    case("qr", lambda f, a: (f(a), f(a, "r"), f(a, "complete")), GENERIC),
    case("qr", lambda f, a: f(a, "raw"), "M N", gradient=False),
    case("eigh", lambda f, a: (f(a), f(a, "u")), SQUARE),
    case("eigvalsh", lambda f, a: (f(a), f(a, "U")), "... n n"),
    plain("eig", SQUARE, batches=False),
    plain("eig", finite("... n n", COMPLEX)),
    plain("eigvals", SQUARE, batches=False),
    plain("eigvals", finite("2 2", ("float64",), prepare=lambda a: a * np.nan), raises=True),
    case("svd", lambda f, a: (f(a, False), f(a, compute_uv=False)), GENERIC),
    plain("svd", "... m n", gradient=False),
    case("svd", lambda f, a: (f(a, hermitian=True), f(a, compute_uv=False, hermitian=True)), SQUARE),
    plain("svdvals", "... m n"),
    plain("lstsq", finite("m n", INEXACT), "m k"),
    case("lstsq", lambda f, a, b: f(a, b, 0.6), finite("5 3", INEXACT), "5", batches=False),
    plain("lstsq", SINGULAR, "3", gradient=False),
    plain("pinv", GENERIC, tolerance=10),
    case("pinv", lambda f, a: (f(a, 0.6), f(a, rtol=None), f(a, 2.0)), GENERIC, tolerance=10),
    case("pinv", lambda f, a: f(a, hermitian=True), REGULAR),
    case("norm", lambda f, x: (f(x), f(x, keepdims=True)), finite("...", ALL)),
    case("norm", lambda f, x: [f(x, order, -1) for order in VECTOR_ORDERS], Operand("... N", LAPACK[:3])),
    case("norm", lambda f, x: [f(x, order) for order in (*VECTOR_ORDERS[:4], np.inf)], "n"),
    case("norm", lambda f, x: [f(x, order, (2, 0), True) for order in MATRIX_ORDERS], "M k N"),
    case("norm", lambda f, x: f(x, 2), "2 2 2", raises=True, skip=["compiled"]),
    case("vector_norm", lambda f, x: (f(x), f(x, axis=(2, 0), ord=3, keepdims=True)), "m k n"),
    case("matrix_norm", lambda f, x: (f(x), f(x, ord=1, keepdims=True)), "... M N"),
    case("cond", lambda f, a: [f(a, order) for order in (None, -2, 1, "fro")], REGULAR),
    case("cond", lambda f, a: (f(a, 1), f(a * 0)), SINGULAR, gradient=False),
    case("matrix_rank", lambda f, a: (f(a), f(a, 2.5), f(a, rtol=0.45)), "... M N", gradient=False),
    plain("matrix_rank", "n", gradient=False),
    case(
        "multi_dot",
        lambda f, *chain: (f(chain), f(chain[1:]), f(chain[1:3])),
        *[finite(shape, ("int32", "float64", "complex128")) for shape in ("a", "a b", "b c", "c")],
    ),
    case("diagonal", lambda f, x: (f(x), f(x, offset=-1)), "... m n"),
    case("trace", lambda f, x: f(x, offset=1), "... m n"),
    plain("matrix_transpose", "... m n"),
    plain("outer", "m", "n"),
    plain("cross", "... 3", "~ 3"),
    plain("matmul", "... m k", "k"),
    case("tensordot", lambda f, a, b: f(a, b, axes=1), "... k", "k n"),
    case("vecdot", lambda f, a, b: f(a, b, axis=0), "k n", "k 1"),
]
