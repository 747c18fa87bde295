from tests.numpy.table import BOOL, FLOAT, INTEGER, Case, Indices, Operand

ANY, VECTOR, MATRIX, FILLED = Operand(), Operand("n"), Operand("m n"), Operand("M N", special=False)
PAD_WIDTHS = (1, (2, 0), ((1, 6), (9, 2)))


def into(xp, function, a, shape):
    out = xp.zeros(shape, "complex128")
    return function([a, a], out=out) is out, out


def mark_ends(line, widths, axis, options):
    line[: widths[0]] = options["value"]
    line[len(line) - widths[1] :] = line[widths[0]]


def padded(mode, operand=FILLED, **options):
    return Case(
        "pad", lambda xp, a: [xp.pad(a, each, mode, **options) for each in PAD_WIDTHS], operand, gradient=True
    )


CASES = [
    Case(
        "concatenate", lambda xp, a, b: xp.concatenate((a, b, a), -1), MATRIX, Operand("m k"), gradient=True
    ),
    Case("concatenate", lambda xp, a, b: xp.concat([a, b, 2], axis=None), ANY, VECTOR, covers=["concat"]),
    Case("concatenate", lambda xp, a: xp.concatenate(a, dtype="float32"), ANY),
    Case(
        "concatenate", lambda xp, a: into(xp, xp.concatenate, a, 2 * len(a)), Operand("n"), skip=["batched"]
    ),
    Case("concatenate", lambda xp, a, b: xp.concatenate([a, b]), VECTOR, MATRIX, raises=True),
    Case("stack", lambda xp, a, b: (xp.stack([a, b]), xp.stack((a, b), -1)), ANY, ANY, gradient=True),
    Case(
        "vstack",
        lambda xp, a, b: [join([a, b]) for join in (xp.vstack, xp.hstack, xp.dstack, xp.column_stack)],
        ANY,
        ANY,
        gradient=True,
        covers=["hstack", "dstack", "column_stack"],
    ),
    Case(
        "block",
        lambda xp, a, b: (xp.block([[a, a], [b, b]]), xp.block([b, 1]), xp.block(a)),
        MATRIX,
        VECTOR,
        gradient=True,
    ),
    Case("block", lambda xp, a: xp.block([[a], a]), ANY, raises=True),
    Case(
        "append",
        lambda xp, a, b: (xp.append(a, b), xp.append(a, [b], 0), xp.append(a, 1)),
        MATRIX,
        VECTOR,
        gradient=True,
    ),
    Case("unstack", lambda xp, a: xp.unstack(a, axis=-1), ANY, gradient=True),
    Case(
        "split",
        lambda xp, a: (xp.split(a, 2), xp.split(a, [1, -1, 9], axis=-1)),
        Operand("4 ..."),
        gradient=True,
    ),
    Case("split", lambda xp, a: xp.split(a, 3), Operand("4"), raises=True),
    Case("array_split", lambda xp, a: xp.array_split(a, 3, -1), ANY, gradient=True),
    Case(
        "vsplit",
        lambda xp, a: (xp.vsplit(a, 2), xp.hsplit(a, [1]), xp.dsplit(a, 1), xp.hsplit(a[:, 0, 0], 2)),
        Operand("2 M N"),
        covers=["hsplit", "dsplit"],
    ),
    Case("tile", lambda xp, a: [xp.tile(a, each) for each in (1, 2, (2, 1, 3), (0, 2))], ANY, gradient=True),
    Case("repeat", lambda xp, a: (xp.repeat(a, 2), a.repeat([3], -1)), ANY, gradient=True),
    Case("repeat", lambda xp, a: xp.repeat(a, [2, 0, 1], 1), Operand("m 3"), gradient=True),
    Case(
        "repeat", lambda xp, a, b: xp.repeat(a, b, 1), MATRIX, Operand("n", ("int64",), low=0), batches=False
    ),
    Case(
        "roll",
        lambda xp, a: (xp.roll(a, 1), xp.roll(a, (-5, 2), (0, -1)), xp.roll(a, 1, (0, 0))),
        MATRIX,
        gradient=True,
    ),
    Case("roll", lambda xp, a, b: xp.roll(a, b), ANY, Operand("", ("int64",)), gradient=True),
    Case(
        "resize",
        lambda xp, a: (xp.resize(a, (3, 5)), xp.resize(a, 1), xp.resize(a, (0, 2))),
        ANY,
        gradient=True,
    ),
    Case(
        "delete",
        lambda xp, a: [xp.delete(a, each, 1) for each in (-1, [0, 0], slice(0, None, 2), [])],
        MATRIX,
        gradient=True,
    ),
    Case("delete", lambda xp, a, i: xp.delete(a, i), Operand("N"), Indices("", "N"), gradient=True),
    Case(
        "delete",
        lambda xp, a, i, b: (xp.delete(a, i), xp.delete(a, b)),
        Operand("N"),
        Indices("k", "N"),
        Operand("N", BOOL),
        batches=False,
    ),
    Case(
        "insert",
        lambda xp, a: [xp.insert(a, each, 7, 1) for each in (1, [0], [1, 0, -1], slice(2))],
        FILLED,
        gradient=True,
    ),
    Case(
        "insert",
        lambda xp, a, i, b: xp.insert(a, i, b),
        Operand("3", FLOAT),
        Operand("k", ("int64",), low=-3, high=3),
        Operand("k", FLOAT),
        gradient=True,
    ),
    Case(
        "insert", lambda xp, a, i: xp.insert(a, i, a[:, 0], axis=1), FILLED, Indices("", "N"), gradient=True
    ),
    Case(
        "trim_zeros",
        lambda xp, a: [xp.trim_zeros(a, each) for each in ("fb", "f", "b")],
        Operand("...", INTEGER, low=0, high=1),
        batches=False,
    ),
    *[padded(mode) for mode in ("edge", "wrap", "reflect", "symmetric", "maximum", "mean")],
    padded("constant", constant_values=((1, 2), (3, 4))),
    padded("reflect", reflect_type="odd"),
    padded("symmetric", reflect_type="odd"),
    padded("minimum", stat_length=2),
    padded("median", stat_length=(3, 1)),
    padded("linear_ramp", Operand("M N", (*INTEGER, *FLOAT), special=False), end_values=(5, 1)),
    padded(mark_ends, value=3),
    Case(
        "pad",
        lambda xp, a, b: xp.pad(a, 2, constant_values=b),
        Operand("n ...", FLOAT),
        Operand("", FLOAT),
        gradient=True,
    ),
    Case("pad", lambda xp, a: xp.pad(a, 1, "wrap"), ANY),
    Case("pad", lambda xp, a: xp.pad(a, -1), VECTOR, raises=True),
    Case("pad", lambda xp, a: xp.pad(a, 1, "edge", end_values=1), VECTOR, raises=True),
]
