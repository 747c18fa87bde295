"""The methods of ufuncs, each under the name of a ufunc that it is tried on."""

from tests.numpy.table import BOOL, FLOAT, INTEGER, REAL, Case, Indices, Operand

MATRIX, REALS = Operand("n m"), Operand("N m", REAL)
STARTS = Operand("k", ("int64", "int32"), low=0, high=6)


def at(name):
    return lambda xp, a, *rest: getattr(xp, name).at(a, *rest) or a


def folds(name, operand, gradient=False):
    def call(xp, a):
        ufunc = getattr(xp, name)
        return ufunc.reduce(a), ufunc.reduce(a, 1, keepdims=True, initial=1), ufunc.accumulate(a)

    return Case(name, call, operand, gradient=gradient)


CASES = [
    folds("subtract", MATRIX, gradient=True),
    folds("divide", Operand("n m", INTEGER + FLOAT)),
    folds("minimum", REALS, gradient=True),
    folds("logaddexp", Operand("n m", FLOAT), gradient=True),
    folds("hypot", Operand("n m", FLOAT)),
    folds("bitwise_and", REALS),
    folds("logical_xor", MATRIX),
    folds("gcd", Operand("n m", INTEGER)),
    Case("equal", lambda xp, a: xp.equal.reduce(a), Operand("N m", BOOL + FLOAT)),
    Case("subtract", lambda xp, a: xp.subtract.reduce(a, axis=None), Operand("N M", FLOAT), raises=True),
    Case("sin", lambda xp, a: xp.sin.reduce(a), MATRIX, raises=True),
    Case("add", lambda xp, a: xp.add.reduce(a, None, out=...), MATRIX),
    Case("add", lambda xp, a, i: xp.add.reduceat(a, i, axis=1), Operand("n 7"), STARTS, gradient=True),
    Case(
        "maximum", lambda xp, a, i: xp.maximum.reduceat(a, i), Operand("6", REAL), STARTS, skip=("compiled",)
    ),
    Case("multiply", lambda xp, a, b: xp.multiply.outer(a, b), Operand(), Operand("k"), gradient=True),
    Case("add", at("add"), Operand("N m"), Indices("k", "N"), Operand("m"), skip=("compiled",)),
    Case("add", at("add"), Operand("N m", FLOAT), Indices("k", "N"), Operand("k m", FLOAT), gradient=True),
    Case(
        "maximum", at("maximum"), Operand("N", FLOAT), Indices("k", "N"), Operand("k", FLOAT), gradient=True
    ),
    Case("negative", at("negative"), Operand("N", FLOAT), Indices("k", "N")),
]
