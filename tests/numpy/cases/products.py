"""Products, einsum, convolution and polynomials."""

import numpy as np

from tests.numpy.table import ALL, BOOL, COMPLEX, FLOAT, INTEGER, REAL, Case, Operand

WIDE = ("int64", "float32", "float64", *COMPLEX)
NUMBERS = INTEGER + FLOAT + COMPLEX


def factor(shape, dtypes=REAL):
    """With NaN and infinity only if real: what they make in a complex product depends on the BLAS."""
    return Operand(shape, dtypes, special=dtypes is REAL)


def finite(shape, dtypes=ALL, **limits):
    return Operand(shape, dtypes, special=False, **limits)


def smooth(name, function, *shapes, dtypes=ALL, **options):
    return Case(name, function, *[finite(shape, dtypes) for shape in shapes], gradient=True, **options)


def einsum(subscripts, *shapes, **options):
    return smooth("einsum", lambda xp, *arrays: xp.einsum(subscripts, *arrays, **options), *shapes)


def refused(name, function, *shapes):
    return Case(
        name, function, *[finite(shape, ("float64",)) for shape in shapes], raises=True, skip=["compiled"]
    )


def into(xp, function, shape, *arrays):
    out = xp.zeros(shape, xp.result_type(*arrays))
    return function(*arrays, out=out), out


def by_given_path(xp, *arrays):
    return xp.einsum("ab,bc,cd", *arrays, optimize=["einsum_path", (1, 2), (0, 1)])


def in_place(xp, a, b):
    a @= b
    return a


def every_mode(name):
    return lambda xp, a, v: [getattr(xp, name)(a, v, mode) for mode in ("full", "same", "valid")]


def spread(x):
    return x + 3 * np.arange(len(x))


POINTS = finite("7", ("float64",), low=-1, high=1, prepare=spread)
LEADING = finite("4", WIDE, low=1)

CASES = [
    smooth("matmul", lambda xp, a, b: a @ b, "... m k", "~ k n"),
    smooth("matmul", lambda xp, a, v: (a @ v, v @ xp.swapaxes(a, -1, -2), v @ v), "... m k", "k"),
    Case("matmul", lambda xp, a, b: xp.matmul(a, b), factor("m k"), factor("k n")),
    smooth("matmul", lambda xp, a, b: xp.matmul(a, b, axes=[(2, 0), (0, 1), (0, 2)]), "k s m", "k n"),
    smooth("matmul", in_place, "m N", "N N", dtypes=("float64",)),
    refused("matmul", in_place, "3 3", "3"),
    refused("matmul", lambda xp, a, b: a @ b, "3", "1"),
    refused("matmul", lambda xp, a, b: a @ b, "2 3", "2 3"),
    refused("matmul", lambda xp, a: a @ 2.0, "3"),
    refused("matmul", lambda xp, a: xp.matmul(a, a, out=xp.zeros((3, 3))), "3 3 3"),
    smooth("vecdot", lambda xp, a, b: xp.vecdot(a, b), "... k", "~ k"),
    smooth("vecdot", lambda xp, a, b: xp.vecdot(a, b, axis=0, keepdims=True), "k n", "k n"),
    smooth("dot", lambda xp, a, b, v: (xp.dot(a, b), xp.dot(a, v), xp.dot(v, v)), "... k", "s k n", "k"),
    smooth("dot", lambda xp, a, b: (xp.dot(a, b), xp.dot(b, 2.0)), "", "..."),
    smooth("dot", lambda xp, a, b: into(xp, xp.dot, (len(a), b.shape[1]), a, b), "m k", "k n"),
    refused("dot", lambda xp, a: xp.dot(a, a, out=xp.zeros((2, 2), "float32")), "2 2"),
    smooth("vdot", lambda xp, a, b: xp.vdot(a, b), "m n", "n m"),
    smooth("inner", lambda xp, a, b: (xp.inner(a, b), xp.inner(b, a)), "... k", "n k"),
    Case("outer", lambda xp, a, b: xp.outer(a, b), factor("..."), factor("n"), gradient=True),
    smooth("tensordot", lambda xp, a, b: (xp.tensordot(a, b), xp.tensordot(a, b, 0)), "... j k", "j k"),
    smooth("tensordot", lambda xp, a, b: xp.tensordot(a, b, ([0, -1], [2, 0])), "j m k", "k n j"),
    refused("tensordot", lambda xp, a, b: xp.tensordot(a, b), "2 3", "3 2"),
    smooth("kron", lambda xp, a, b: (xp.kron(a, b), xp.kron(b, a)), "...", "m n"),
    smooth("cross", lambda xp, a, b: xp.cross(a, b), "... 3", "~ 3", dtypes=NUMBERS),
    smooth("cross", lambda xp, a, b: xp.cross(a, b, 0, 1, 0), "3 n", "n 3", dtypes=WIDE),
    refused("cross", lambda xp, a: xp.cross(a, a), "4"),
    Case("trace", lambda xp, a: (xp.trace(a), xp.trace(a, -1, -1, 0)), factor("m n ..."), gradient=True),
    Case("trace", lambda xp, a: xp.trace(a, 2, dtype="float32"), finite("m n", BOOL + INTEGER)),
    einsum("ij,jk", "m k", "k n"),
    einsum("...ij,...kj->k...i", "... m k", "~ n k"),
    einsum("ii->i", "n n"),
    einsum("iji", "n m n"),
    einsum("ba", "m n"),
    einsum("i,i", "n", "n"),
    einsum("i, Z", "m", "n", order="F"),
    einsum("ij,ij->j", "m n", "1 n"),
    einsum("iij,kl,jl->ik", "m m j", "k l", "j l"),
    einsum("ab,bc,cd,da", "a b", "b c", "c d", "d a"),
    smooth("einsum", by_given_path, "A B", "B C", "C D", dtypes=("float64",)),
    einsum(",i->i", "", "n", dtype="complex128"),
    smooth("einsum", lambda xp, a, b: xp.einsum(a, [..., 0, 30], b, [30], [0, ...]), "... m k", "k"),
    smooth(
        "einsum",
        lambda xp, a, b: into(xp, lambda *x, out: xp.einsum("ij,j", *x, out=out), len(a), a, b),
        "m k",
        "k",
    ),
    *[
        refused("einsum", lambda xp, a, text=text: xp.einsum(text, a), "2 3")
        for text in ("i", "ii", "ij->k", "ij->ii", "i1", "ij,j", "...i->i", "i..j")
    ],
    refused("einsum", lambda xp, a: xp.einsum("ij,ji", a, a), "2 3"),
    refused("einsum", lambda xp, a: xp.einsum("ij,ij", a, a, dtype="float32"), "2 3"),
    *[
        case
        for name in ("convolve", "correlate")
        for case in (
            smooth(name, every_mode(name), "m", "n"),
            smooth(name, every_mode(name), "10", "13"),
            smooth(name, every_mode(name), "15", "8", skip=["compiled"]),
            Case(name, every_mode(name), factor("M"), factor("N"), skip=["compiled"]),
        )
    ],
    Case("polyval", lambda xp, p, x: xp.polyval(p, x), factor("n"), factor("...")),
    smooth("polyval", lambda xp, p, x: xp.polyval(p, x), "N", "..."),
    smooth("polyadd", lambda xp, a, b: (xp.polyadd(a, b), xp.polysub(a, b)), "m", "n", covers=["polysub"]),
    Case("polymul", lambda xp, a, b: xp.polymul(a, b), finite("m"), finite("n"), batches=False),
    Case("polymul", lambda xp, a, b: xp.polymul(a, b), LEADING, LEADING, gradient=True),
    smooth("polyder", lambda xp, p: [xp.polyder(p, m) for m in range(3)], "n"),
    smooth("polyint", lambda xp, p, k: (xp.polyint(p), xp.polyint(p, 2, k), xp.polyint(p, 3, 1)), "n", "2"),
    Case(
        "polydiv",
        lambda xp, u, v: xp.polydiv(u, v),
        finite("7", COMPLEX[1:]),
        finite("4", ("float64",), low=1),
        gradient=True,
    ),
    Case(
        "polydiv",
        lambda xp, u, v: xp.polydiv(u, v),
        finite("M", INTEGER),
        finite("N", INTEGER, low=1),
        batches=False,
    ),
    smooth("poly", lambda xp, zeros: xp.poly(zeros), "n", dtypes=(*WIDE, "int8")),
    smooth("poly", lambda xp, a: xp.poly(a), "N N", dtypes=WIDE, tolerance=10),
    Case("poly", lambda xp, z: xp.poly(xp.concatenate([z, z.conj()])), finite("N", COMPLEX), batches=False),
    Case("roots", lambda xp, p: xp.roots(p), finite("n", INTEGER, low=-1, high=2), batches=False),
    Case("roots", lambda xp, p: xp.roots(p), finite("4", COMPLEX), gradient=True),
    Case(
        "polyfit", lambda xp, x, y: xp.polyfit(x, y, 2, full=True), POINTS, finite("7", WIDE), gradient=True
    ),
    Case(
        "polyfit",
        lambda xp, x, y, w: xp.polyfit(x, y, 1, w=w, cov=True),
        *(POINTS, finite("7 N", WIDE), finite("7", FLOAT, low=1)),
        gradient=True,
    ),
    refused("polyfit", lambda xp, x, y: xp.polyfit(x, y, 1), "3", "4"),
    smooth("matvec", lambda xp, a, v: xp.matvec(a, v), "... m k", "~ k"),
    smooth("vecmat", lambda xp, v, a: xp.vecmat(v, a), "... k", "~ k n"),
]
