from collections import deque

import numpy as np

from tests.numpy.table import COMPLEX, FLOAT, INTEGER, REAL, Case, Operand

ANY, VECTOR, MATRIX = Operand(), Operand("n"), Operand("m n")
FINITE = Operand("", REAL, special=False)
POSITIVE = Operand("~", ("int32", "float32", "float64"), low=1, special=False)


def orders(results):
    """Each result, with its elements in the order of its memory."""
    return [(result, result.ravel("K")) for result in results]


CASES = [
    Case("array", lambda xp, a: orders(xp.array(a, order=order) for order in "CFAK"), ANY, gradient=True),
    Case("array", lambda xp, a: (xp.array(a, copy=None, ndmin=3), xp.array(a, "complex128")), ANY),
    Case(
        "array",
        lambda xp, a, b: xp.array([[a[0], 1], (b[0], a[0] - b[0])]),
        *[Operand("N")] * 2,
        gradient=True,
    ),
    Case("array", lambda xp, a: xp.array(deque([a, a])), ANY, gradient=True),
    Case("array", lambda xp, a: xp.array([a, a[1:]]), Operand("N"), raises=True),
    Case("array", lambda xp, a: xp.array(a, "float64", copy=False), Operand("n", FLOAT)),
    Case("array", lambda xp: [xp.array(value) for value in (1, 2.5, True, [1j], [[]], range(3), 2**63)]),
    Case("asarray", lambda xp, a: [xp.asarray(a, order=order) for order in (None, "C", "F", "A")], ANY),
    Case(
        "asarray",
        lambda xp, a: (xp.asarray(a, copy=True), xp.asarray(a.sum()), xp.asarray(a, device="cpu")),
        ANY,
    ),
    Case("asanyarray", lambda xp, a: xp.asanyarray(a, np.complex128), ANY, gradient=True),
    Case(
        "ascontiguousarray",
        lambda xp, a: orders([xp.ascontiguousarray(a), xp.asfortranarray(a)]),
        ANY,
        covers=["asfortranarray"],
    ),
    Case("asarray_chkfinite", lambda xp, a: xp.asarray_chkfinite(a), ANY),
    Case("require", lambda xp, a: [xp.require(a, None, each) for each in (None, "C", ["F", "w"])], MATRIX),
    Case(
        "copy", lambda xp, a: orders([xp.copy(a), a.copy(), a.copy("F"), a.sum().copy()]), ANY, gradient=True
    ),
    Case(
        "astype",
        lambda xp, a: [a.astype(each) for each in ("bool", "float32", "complex64")],
        Operand("...", REAL),
    ),
    Case("astype", lambda xp, a: (xp.astype(a, a.dtype, copy=False), xp.astype(a.sum(), "int16")), FINITE),
    Case("astype", lambda xp, a: a.astype("float32", casting="safe"), ANY),
    Case("astype", lambda xp, a: a.astype("uint8", casting="same_value"), Operand("n", INTEGER, low=-1)),
    Case("from_dlpack", lambda xp, a: xp.from_dlpack(a, copy=True), Operand("N")),
    Case("fromiter", lambda xp, a: xp.fromiter((x * x for x in a), a.dtype, 1), Operand("N"), gradient=True),
    Case(
        "zeros",
        lambda xp: orders([xp.zeros(2), xp.ones((2, 3), "int8", "F"), xp.zeros(()), xp.empty((0, 2), bool)]),
        covers=["ones", "empty"],
    ),
    Case("zeros", lambda xp: xp.zeros(-1), raises=True),
    Case("zeros", lambda xp: xp.zeros(2.0), raises=True),
    Case(
        "full",
        lambda xp, a: (xp.full((2, *a.shape), a), xp.full(2, 0.1), xp.full(1, 2.7, int)),
        ANY,
        gradient=True,
    ),
    Case("full", lambda xp: xp.full(2, 300, "uint8"), raises=True),
    Case(
        "zeros_like",
        lambda xp, a: (xp.zeros_like(a), xp.ones_like(a, "int8", shape=(2, 1)), xp.empty_like(a).shape),
        ANY,
        covers=["ones_like", "empty_like"],
    ),
    Case(
        "full_like",
        lambda xp, a, b: (xp.full_like(a, b), xp.full_like(a, 2.5)),
        Operand("...", COMPLEX),
        Operand("~"),
    ),
    Case(
        "eye",
        lambda xp: (xp.eye(3), xp.eye(2, 4, 1, int), xp.eye(3, k=-4), xp.identity(2)),
        covers=["identity"],
    ),
    Case(
        "arange",
        lambda xp: [
            xp.arange(*bounds)
            for bounds in [(4,), (1, 9, 3), (5, 0, -2), (0, 1, 0.1), (1.5, 4), (3, 1), (0.3, 9.1, 0.7)]
        ],
    ),
    Case(
        "arange", lambda xp: [xp.arange(0.5, 9, 1.6, dtype=each) for each in ("int8", "float16", "float32")]
    ),
    Case(
        "arange", lambda xp: (xp.arange(stop=3), xp.arange(9, 0, -2, dtype="uint8"), xp.arange(np.float32(3)))
    ),
    Case(
        "arange",
        lambda xp, a: xp.arange(a[()], 6.5),
        Operand("", FLOAT[1:], special=False),
        batches=False,
        gradient=True,
    ),
    Case("arange", lambda xp: xp.arange(0, 1, 0), raises=True),
    Case(
        "linspace",
        lambda xp, a, b: xp.linspace(a, b, 4, axis=-1),
        Operand("~", FLOAT),
        Operand("~"),
        gradient=True,
    ),
    Case("linspace", lambda xp, a: xp.linspace(a, 7, 5, endpoint=False, retstep=True), FINITE),
    Case("linspace", lambda xp: [xp.linspace(-3, 3, num, dtype=int) for num in (0, 1, 2, 5)]),
    Case(
        "logspace", lambda xp, a, b: xp.logspace(a, 2, 3, base=b, axis=-1), POSITIVE, POSITIVE, gradient=True
    ),
    Case("logspace", lambda xp: xp.logspace(0, 3, 4)),
    Case("geomspace", lambda xp, a, b: xp.geomspace(-a, -b, 4), POSITIVE, POSITIVE, gradient=True),
    Case("geomspace", lambda xp: (xp.geomspace(1j, 1000j, 4), xp.geomspace(1, 8, 3, False, "float32"))),
    Case("tri", lambda xp: (xp.tri(3), xp.tri(2, 4, -1, bool))),
    Case(
        "tril",
        lambda xp, a: (xp.tril(a), xp.triu(a, 1), xp.tril(a, -1)),
        Operand("... n"),
        gradient=True,
        covers=["triu"],
    ),
    Case("diag", lambda xp, a: (xp.diag(a), xp.diag(a, -1)), MATRIX, gradient=True),
    Case(
        "diag",
        lambda xp, a: (xp.diag(a, 2), xp.diagflat([a, a], -1)),
        VECTOR,
        gradient=True,
        covers=["diagflat"],
    ),
    Case(
        "vander",
        lambda xp, a: (xp.vander(a), xp.vander(a, 3, True), xp.vander(a, 0)),
        Operand("n", special=False),
        gradient=True,
    ),
    Case(
        "tril_indices",
        lambda xp, a: (
            xp.tril_indices(3, -1),
            xp.triu_indices(2, 1, 4),
            xp.tril_indices_from(a),
            xp.triu_indices_from(a, 1),
        ),
        MATRIX,
        covers=["triu_indices", "tril_indices_from", "triu_indices_from"],
    ),
    Case(
        "diag_indices",
        lambda xp, a: (xp.diag_indices(2, 3), xp.diag_indices_from(a)),
        Operand("n n"),
        covers=["diag_indices_from"],
    ),
    Case("mask_indices", lambda xp: xp.mask_indices(3, xp.triu, 1)),
    Case("meshgrid", lambda xp, a, b: xp.meshgrid(a, b, [1, 2]), VECTOR, Operand("m"), gradient=True),
    Case(
        "meshgrid",
        lambda xp, a, b: xp.meshgrid(a, b, sparse=True, indexing="ij", copy=False),
        VECTOR,
        Operand("m"),
    ),
    Case("indices", lambda xp: (xp.indices((2, 3)), xp.indices((2, 0), float, sparse=True), xp.indices(()))),
    Case(
        "fromfunction",
        lambda xp, a: xp.fromfunction(lambda i, j, k: i * a + j * k, (2, 3), k=2),
        Operand(""),
        gradient=True,
    ),
    Case("ix_", lambda xp, a: a[xp.ix_([0, -1], [True, False, True])], Operand("N 3"), gradient=True),
    Case(
        "mgrid",
        lambda xp: (xp.mgrid[0:3, 1:2:0.25], xp.mgrid[-1:1:5j], xp.ogrid[:2, 0:1:3j], xp.mgrid[:2, :3]),
    ),
    Case(
        "r_",
        lambda xp, a: (xp.r_[a, 0, 1:3, a], xp.c_[a, a], xp.r_["0,2", a, a], xp.r_["1,2,0", a, a]),
        VECTOR,
        gradient=True,
    ),
    Case("r_", lambda xp, a: (xp.r_[a[0], 1.5], xp.r_[0:1:3j, [2]], xp.c_[a[0], 1]), Operand("N")),
]
