"""Prints `ndflow/compiler/llvm/coefficients.py`. Needs mpmath.

Each polynomial is a weighted least-squares fit at Chebyshev nodes, which is close to minimax, with the
fewest terms that meet the tolerance. The weight turns the polynomial's error into the relative error of
the function that uses it.
"""

import mpmath as mp

mp.mp.dps = 90
NODES = 80


def fit(function, weight, low, high, tolerance):
    low, high = mp.mpf(low), mp.mpf(high)
    points = [low + (high - low) * (1 + mp.cospi(mp.mpf(2 * i + 1) / (2 * NODES))) / 2 for i in range(NODES)]
    residual = [function(x) * weight(x) for x in points]
    column = [weight(x) for x in points]
    basis, coefficients = [], []
    while max(map(abs, residual)) > tolerance:
        vector, polynomial = column, [0] * len(basis) + [1]
        for earlier, terms in basis:
            share = mp.fdot(vector, earlier) / mp.fdot(earlier, earlier)
            vector, polynomial = minus(vector, share, earlier), minus(polynomial, share, terms)
        share = mp.fdot(residual, vector) / mp.fdot(vector, vector)
        residual, coefficients = minus(residual, share, vector), minus([*coefficients, 0], -share, polynomial)
        basis.append((vector, polynomial))
        column = [entry * x for entry, x in zip(column, points, strict=True)]
    return [float(coefficient) for coefficient in coefficients]


def minus(left, factor, right):
    return [entry - factor * (right[i] if i < len(right) else 0) for i, entry in enumerate(left)]


def of_square(function):
    return lambda z: function(mp.sqrt(z))


def exp_tail(r):
    return (mp.expm1(r) - r) / r**2


SINGLE, DOUBLE = 2.0**-24, 2.0**-53
BOTH = {"float32": 0.4 * SINGLE, "float64": 0.4 * DOUBLE}
HALF_LN2, QUARTER_TURN_SQUARED = 0.3468, 0.64

# name, meaning, function, weight, interval, tolerances
TABLES = [
    ("EXP", "exp(r) = 1 + r + r^2 P(r), |r| <= log(2) / 2", exp_tail, lambda r: r**2 / mp.exp(r),
     (-HALF_LN2, HALF_LN2), BOTH),
    ("EXPM1", "The same, with a small error relative to exp(r) - 1", exp_tail, lambda r: r**2 / mp.expm1(r),
     (-HALF_LN2, HALF_LN2), {"float32": 0.4 * SINGLE, "float64": 0.2 * DOUBLE}),
    ("EXP2", "2^r = 1 + r P(r), |r| <= 1/2", lambda r: (2**r - 1) / r, lambda r: r / 2**r, (-0.5, 0.5),
     {"float32": 0.1 * SINGLE, "float64": 0.4 * DOUBLE}),
    ("LOG", "log(1 + f) = f + f^2 P(f), -1/4 <= f <= 1/2", lambda f: (mp.log1p(f) - f) / f**2,
     lambda f: f**2 / mp.log1p(f), (-0.25, 0.5), {"float32": 0.7 * SINGLE}),
    ("ATANH", "2 atanh(s) = 2 s + s^3 P(s^2), |s| <= 1/5; the float32 form is evaluated in float64",
     of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3), lambda z: z / 2, (0, 0.04),
     {"float32": SINGLE / 1024, "float64": 0.4 * DOUBLE}),
    ("ATANH_TAIL", "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2), to 64 bits",
     of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5), lambda z: z**2 / 2, (0, 0.04),
     {"float64": DOUBLE / 4096}),
    ("SIN", "sin(r) = r + r^3 P(r^2), |r| <= 0.8", of_square(lambda r: (mp.sin(r) - r) / r**3), lambda z: z,
     (0, QUARTER_TURN_SQUARED), BOTH),
    ("COS", "cos(r) = 1 + r^2 P(r^2), |r| <= 0.8", of_square(lambda r: (mp.cos(r) - 1) / r**2), lambda z: z,
     (0, QUARTER_TURN_SQUARED), BOTH),
    ("ARCTAN", "arctan(t) = t + t^3 P(t^2), |t| <= 1", of_square(lambda t: (mp.atan(t) - t) / t**3),
     of_square(lambda t: t**3 / mp.atan(t)), (0, 1), {"float32": 0.5 * SINGLE, "float64": 0.4 * DOUBLE}),
    ("ERF", "erf(x) = x + x P(x^2), |x| <= 1", of_square(lambda x: mp.erf(x) / x - 1), lambda z: 1, (0, 1),
     BOTH),
    ("LOG_ERFC", "erfc(1 + t) = exp(P(t)), 0 <= t <= 3 in float32 and 5 in float64",
     lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t), {"float32": (0, 3), "float64": (0, 5)},
     {"float32": 0.2 * SINGLE, "float64": 0.2 * DOUBLE}),
]  # fmt: skip


def main():
    print('"""Polynomials, lowest power first, as printed by tests/compiler/llvm/fit_coefficients.py."""')
    print("\n# fmt: off")
    for name, meaning, function, weight, interval, tolerances in TABLES:
        print(f"\n# {meaning}\n{name}: dict[str, tuple[float, ...]] = {{")
        for dtype, tolerance in tolerances.items():
            low, high = interval[dtype] if isinstance(interval, dict) else interval
            terms = fit(function, weight, low, high, tolerance)
            print(f'    "{dtype}": (')
            for start in range(0, len(terms), 4):
                print("        " + " ".join(f"{term!r}," for term in terms[start : start + 4]))
            print("    ),")
        print("}")


if __name__ == "__main__":
    main()
