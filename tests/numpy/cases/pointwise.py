"""Each of NumPy's ufuncs with one result, and the operators."""

import operator

import numpy as np

from tests.numpy.table import ALL, FLOAT, INTEGER, REAL, Case, Operand

#: Where a function is smooth and real, if that is not everywhere.
DOMAINS = {
    **dict.fromkeys(("arccos", "arcsin", "arctanh"), (-0.9, 0.9)),
    **dict.fromkeys(("arccosh", "log", "log2", "log10", "log1p", "sqrt", "power", "float_power"), (1.1, 4)),
}
FLAT = ("spacing", "nextafter")


def aliases():
    names = {}
    for name in sorted(np.__all__):
        ufunc = getattr(np, name)
        if isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and not ufunc.signature and name != "isnat":
            names.setdefault(ufunc, []).append(name)
    return names


def ufunc_case(ufunc, names):
    name = ufunc.__name__
    low, high = DOMAINS.get(name, (-4, 4))
    operands = [Operand(shape, low=low, high=high) for shape in ("...", "~")[: ufunc.nin]]
    if not any("d" in loop for loop in ufunc.types):
        operands = [Operand(each.shape, ("bool", *INTEGER)) for each in operands]
    elif not any("D" in loop for loop in ufunc.types):
        operands = [Operand(each.shape, REAL, low=low, high=high) for each in operands]
    if name == "ldexp":
        operands[1] = Operand("~", INTEGER[:4])
    is_smooth = any(loop.endswith("->d") for loop in ufunc.types) and name not in FLAT
    return Case(name, lambda xp, *a: getattr(xp, name)(*a), *operands, gradient=is_smooth, covers=names)


def operator_cases(name, dtypes):
    plain, augmented = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__", None)
    first, second = Operand("...", dtypes), Operand("~", dtypes)
    yield Case(f"operator.{name}", lambda xp, a, b: (plain(a, b), plain(a, 2), plain(3, b)), first, second)
    if augmented:
        # Compiled, they all differ from the plain operators by the same write.
        skip = () if name in ("add", "pow", "xor") else ("compiled",)
        yield Case(
            f"operator.i{name}",
            lambda xp, a, b: augmented(a, b) is a,
            Operand("n ...", dtypes),
            second,
            skip=skip,
        )


CASES = [
    *[ufunc_case(ufunc, names) for ufunc, names in aliases().items()],
    *[
        case
        for names, dtypes in [
            ("add sub mul truediv pow eq ne", ALL),
            ("floordiv mod lt le gt ge", REAL),
            ("lshift rshift and or xor", INTEGER),
        ]
        for name in names.split()
        for case in operator_cases(name, dtypes)
    ],
    Case("operator.neg", lambda xp, a: (-a, +a, abs(a)), Operand(), gradient=True),
    Case("operator.invert", lambda xp, a: ~a, Operand("...", ("bool", *INTEGER))),
    Case("operator.divmod", lambda xp, a, b: divmod(a, b), Operand("...", REAL), Operand("~", REAL)),
    Case("operator.pow", lambda xp, a: [a**power for power in (0.5, -1, 2.0, 0, 3)], Operand("N", FLOAT)),
    Case("operator.eq", lambda xp, a: (a == 2**70, a < -(2**70), a != 300), Operand("n", INTEGER)),
    Case("operator.add", lambda xp, a: (a + [1, 2], np.float32(2) * a, [[1], [2]] - a), Operand("2")),  # noqa: RUF005
]
