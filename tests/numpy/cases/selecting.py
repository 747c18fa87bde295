from tests.numpy.table import BOOL, FLOAT, INTEGER, Case, Indices, Operand

ANY, MASK, FLOATS, MATRIX = Operand(), Operand("...", BOOL), Operand("...", FLOAT), Operand("M N", FLOAT)
LINE = Operand("N", FLOAT)


def writing(name, function, *operands, **options):
    """A case for a function that returns nothing, but writes to its first operand."""
    return Case(
        name, lambda xp, a, *others: (function(xp, a, *others), a), *operands, gradient=True, **options
    )


def assign_flat(xp, a, b):
    a.flat[::2] = b
    a.flat[-1] *= 2
    a.flat[:: len(a) + 1] += 1


def assign_parts(xp, a, b):
    a.real, a.imag = b, a.real * 2


def stride_tricks(xp):
    return xp.lib.stride_tricks


CASES = [
    Case(
        "broadcast",
        lambda xp, a, b: (list(xp.broadcast(a, b)), list(xp.ndenumerate(b))),
        Operand("2 1"),
        LINE,
        skip=["batched"],
    ),
    Case(
        "take",
        lambda xp, a, i: (xp.take(a, i, 1), a.take(i, -2)),
        Operand("M N 2"),
        Indices("...", "N"),
        gradient=True,
    ),
    Case(
        "take",
        lambda xp, a, i: [xp.take(a, 3 * i, mode=mode) for mode in ("wrap", "clip")],
        MATRIX,
        Indices("...", "N"),
    ),
    Case("take", lambda xp, a, i: xp.take(a, i), LINE, Operand("K", FLOAT), raises=True),
    Case(
        "take_along_axis",
        lambda xp, a, i: xp.take_along_axis(a, i, 0),
        Operand("N m"),
        Indices("k m", "N"),
        gradient=True,
    ),
    Case("take_along_axis", lambda xp, a, i: xp.take_along_axis(a, i, None), MATRIX, Indices("k", "N")),
    Case("where", lambda xp, c, a, b: xp.where(c, a, b), MASK, Operand("~"), Operand("~"), gradient=True),
    Case("where", lambda xp, a: (xp.where(a, a, 0), xp.where(a, 1.5, 2)), ANY),
    Case(
        "nonzero",
        lambda xp, a: (xp.flatnonzero(a), xp.argwhere(a), xp.where(a), a.nonzero()),
        ANY,
        batches=False,
        covers=["flatnonzero", "argwhere"],
    ),
    Case("argwhere", lambda xp, a: xp.argwhere(a), Operand(""), batches=False),
    Case(
        "compress",
        lambda xp, c, a: (xp.compress(c, a, 1), a.compress(c)),
        Operand("N", BOOL),
        MATRIX,
        batches=False,
        gradient=True,
    ),
    Case("extract", lambda xp, c, a: xp.extract(c, a), MASK, ANY, batches=False),
    Case(
        "choose",
        lambda xp, i, a, b: xp.choose(i, [a, b, 3]),
        Operand("...", INTEGER[:4], low=0, high=2),
        Operand("~"),
        Operand("~"),
        gradient=True,
    ),
    Case(
        "choose",
        lambda xp, i, a: (i.choose(a, mode="wrap"), xp.choose(i, a, mode="clip")),
        Operand("...", INTEGER[:4]),
        Operand("N ..."),
    ),
    Case("choose", lambda xp, i, a: xp.choose(i + 9, a), Operand("K", INTEGER[:4]), LINE, raises=True),
    Case(
        "select",
        lambda xp, c, a, b: xp.select([c, a.real > 1], [a, b], 7),
        MASK,
        ANY,
        Operand("~"),
        gradient=True,
    ),
    Case(
        "piecewise",
        lambda xp, a: xp.piecewise(a, [a < -1, a > 1], [xp.sin, 3, lambda x: x * x]),
        FLOATS,
        gradient=True,
    ),
    Case(
        "unravel_index",
        lambda xp, i: (xp.unravel_index(i, (2, 3, 4)), xp.unravel_index(i, (5, 4), "F")),
        Operand("...", INTEGER, low=0, high=20),
    ),
    Case(
        "ravel_multi_index",
        lambda xp, i, j: (
            xp.ravel_multi_index((i, j), (4, 5)),
            xp.ravel_multi_index((i, j), (2, 3), ("clip", "wrap"), "F"),
        ),
        *[Operand("~", INTEGER, low=0)] * 2,
    ),
    writing("put", lambda xp, a, i, b: xp.put(a, i, b), MATRIX, Indices("k", "N"), Operand("j", FLOAT)),
    writing("put", lambda xp, a, i: a.put(5 * i, 2, mode="wrap"), MATRIX, Indices("...", "N")),
    writing(
        "put_along_axis",
        lambda xp, a, i, b: xp.put_along_axis(a, i, b, 1),
        MATRIX,
        Indices("M 1", "N"),
        Operand("M 1", FLOAT),
    ),
    writing("putmask", lambda xp, a, b: xp.putmask(a, a > 0, b), MATRIX, Operand("k", FLOAT)),
    writing("place", lambda xp, a, b: xp.place(a, a > 0, b), MATRIX, Operand("k", FLOAT)),
    writing(
        "copyto",
        lambda xp, a, b, c: xp.copyto(a, b, where=c),
        Operand("n ..."),
        Operand("~"),
        Operand("~", BOOL),
    ),
    Case("copyto", lambda xp, a: (xp.copyto(a, 2), xp.copyto(a, 2.5)), Operand("n")),
    writing("fill_diagonal", lambda xp, a, b: xp.fill_diagonal(a, b), MATRIX, Operand("...", FLOAT)),
    writing("fill_diagonal", lambda xp, a: xp.fill_diagonal(a, [1, 2], wrap=True), Operand("7 N")),
    writing("ndarray.fill", lambda xp, a, b: a.fill(b), MATRIX, Operand("", FLOAT)),
    writing("ndarray.sort", lambda xp, a: a.sort(0), MATRIX),
    writing("ndarray.flat", assign_flat, MATRIX, Operand("K", FLOAT)),
    writing(
        "ndarray.real",
        assign_parts,
        Operand("N", ("complex128",), special=False),
        Operand("N", FLOAT, special=False),
    ),
    Case(
        "ndarray.flat",
        lambda xp, a: (a.flat[0], a.flat[1:], a.flat[[-1, 0]], list(a.flat), xp.sum(a.flat)),
        MATRIX,
        gradient=True,
    ),
    Case(
        "packbits",
        lambda xp, a: (xp.packbits(a), xp.packbits(a, 0, "little")),
        Operand("11 ...", BOOL + INTEGER, low=0, high=1),
    ),
    Case(
        "unpackbits",
        lambda xp, a: [
            xp.unpackbits(a, -1, count, order)
            for count, order in [(None, "big"), (-3, "little"), (40, "big")]
        ],
        Operand("... N", ("uint8",), high=255),
    ),
    Case(
        "apply_along_axis",
        lambda xp, a: [xp.apply_along_axis(f, 0, a) for f in (xp.sum, xp.diag)],
        Operand("N ...", FLOAT),
        gradient=True,
    ),
    Case(
        "apply_over_axes",
        lambda xp, a: xp.apply_over_axes(xp.sum, a, (0, -1)),
        Operand("2 M N"),
        gradient=True,
    ),
    Case(
        "vectorize",
        lambda xp, a, b: xp.vectorize(lambda x, y: (x * y, x > y))(a, y=b),
        FLOATS,
        Operand("~", FLOAT),
        gradient=True,
    ),
    Case(
        "vectorize",
        lambda xp, a, b: xp.vectorize(xp.dot, signature="(n),(n)->()")(a, b),
        MATRIX,
        LINE,
        gradient=True,
    ),
    Case(
        "lib.stride_tricks.sliding_window_view",
        lambda xp, a: [
            stride_tricks(xp).sliding_window_view(a, *each) for each in [((2, 2),), ((2, 2), (1, 1)), (3, -1)]
        ],
        Operand("n 5"),
        gradient=True,
    ),
    Case(
        "lib.stride_tricks.as_strided",
        lambda xp, a: stride_tricks(xp).as_strided(a, (2, 2, 4), (a.strides[0], *a.strides)),
        Operand("3 4"),
        gradient=True,
    ),
    Case(
        "lib.stride_tricks.as_strided",
        lambda xp, a: stride_tricks(xp).as_strided(a.copy()[1, 2:], (3, 4), (-a.itemsize, a.itemsize)),
        Operand("3 4"),
        gradient=True,
    ),
    Case(
        "shape",
        lambda xp, a, b: [
            *[
                f(a)
                for f in (
                    xp.shape,
                    xp.ndim,
                    xp.size,
                    xp.isscalar,
                    xp.iterable,
                    xp.iscomplexobj,
                    xp.isrealobj,
                    xp.isfortran,
                )
            ],
            *[
                xp.shares_memory(b, b[::-1]),
                xp.may_share_memory(b, b + b),
                xp.isscalar(b[0]),
                xp.shape([b, b]),
            ],
            *[
                xp.result_type(a, b, 1.0),
                xp.can_cast(b, "float32"),
                xp.common_type(b),
                xp.broadcast_shapes(a.shape, 1),
            ],
        ],
        ANY,
        LINE,
        skip=["batched", "compiled"],
        covers=[
            *(
                "ndim",
                "size",
                "isscalar",
                "iterable",
                "iscomplexobj",
                "isrealobj",
                "isfortran",
                "shares_memory",
            ),
            *("may_share_memory", "result_type", "can_cast", "common_type", "broadcast_shapes"),
        ],
    ),
]
