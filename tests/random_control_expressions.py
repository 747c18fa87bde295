"""Random expressions for `random_control`, as source text.

Values have kinds, which say where they may be used and leave their types open: an "int" may be Python's or
any of NumPy's. Every float here is a short binary fraction, so that no order of summing changes a branch.
"""

from dataclasses import dataclass, field, replace
from random import Random

#: Each program uses a random few of these, so that one that is broken does not hide the others.
FEATURES = (
    "while",
    "exits",
    "returns",
    "raises",
    "iterators",
    "slices",
    "views",
    "masks",
    "resizing",
    "matrices",
    "small",
    "lists",
    "comprehensions",
    "helpers",
    "recursion",
    "math",
    "dtypes",
    "retyping",
    "unbound",
    "overflow",
    "aliases",
    "nan",
    "sizes",
)


@dataclass
class Scope:
    """The names that are bound at a place in a function, and how to write expressions of them.

    `names` lists them by kind: "int", "float" and "bool"; "vector", of `n` floats; "free", a vector of any
    length; "small", of three floats; "list"; "index", an int in `range(n)`; and "counter", another int of a
    loop's own. Statements leave the last two alone. `k` holds `n` ints, and `m` is a matrix.
    """

    rng: Random
    features: frozenset[str]
    #: The chance of leaving out a precaution against an exception.
    risk: float
    #: About how long `n` is.
    length: int
    names: dict[str, list[str]]
    helpers: list[str] = field(default_factory=list)
    #: What an early `return` gives after its first value.
    results: str = ""
    depth: int = 0
    in_loop: bool = False
    #: About how often this place is reached.
    iterations: int = 1

    def inner(self, **changes):
        names = {kind: list(names) for kind, names in self.names.items()}
        return replace(self, **{"names": names, "depth": self.depth + 1} | changes)

    def bind(self, kind, name):
        self.names.setdefault(kind, []).append(name)
        return name

    def fresh(self, stem):
        taken = {name for names in self.names.values() for name in names}
        return next(name for number in range(99) if (name := f"{stem}{number}") not in taken)

    def has(self, *features):
        return self.features.issuperset(features)

    def any(self, kind):
        return bool(self.names.get(kind))

    def name(self, *kinds):
        return self.rng.choice([name for kind in kinds for name in self.names.get(kind, ())])

    def one(self, *options):
        return self.rng.choice(options)

    def chance(self, probability):
        return self.rng.random() < probability

    def risky(self):
        return self.chance(self.risk)

    def pick(self, *options):
        """Call one of the functions in `(weight, function)` pairs. A weight may be False."""
        return self.rng.choices([make for _, make in options], [weight for weight, _ in options])[0]()

    def index(self):
        """Into `n` elements."""
        if self.risky():
            return self.one(self.int(1), f"{self.int(0)} + 1", f"-{self.int(0)}")
        return self.pick(
            (8 * self.any("index"), lambda: self.name("index")),
            (
                3 * self.any("index"),
                lambda: self.one("{} - 1", "-1 - {}", "n - 1 - {}").format(self.name("index")),
            ),
            (1, lambda: self.one("0", "1", "-1", "-2", "n // 2")),
            (2, lambda: f"{self.wide_int()} % n"),
            (0.5, lambda: f"{self.wide_int()} % n - n"),
        )

    def wide_int(self):
        """One that can be combined with any length, which NumPy's narrow ints cannot."""
        value = self.int(self.one(0, 0, 1))
        return f"int({value})" if self.has("dtypes") and self.length > 100 else value

    def position(self, extent):
        return self.int(0) if self.risky() else self.one("0", "-1", *[f"{self.int(0)} % {extent}"] * 3)

    def window(self):
        """A slice, which may be empty, reversed or past the ends."""
        start, stop = (self.one("", "1", "-2", self.int(0), self.int(0), self.int(1)) for _ in range(2))
        if self.chance(0.6):
            return f"{start}:{stop}"
        step = self.int(0) if self.risky() else self.one("2", "-1", "-2", f"{self.int(0)} or 1")
        return f"{start}:{stop}:{step}"

    def divisor(self):
        return self.int(0) if self.risky() else self.one("2", "3", "5", "-3", f"({self.int(0)} or 2)")

    def int(self, depth=2):
        if depth == 0 or self.chance(0.25):
            return self.pick(
                (6, lambda: self.name("int", "index", "counter")),
                (1.5, lambda: str(self.rng.randint(0, 4))),
                (1.5, lambda: f"k[{self.name('index') if self.any('index') else self.one(0, 1, -1)}]"),
            )
        a, b = self.int(depth - 1), self.int(depth - 1)
        return self.pick(
            (5, lambda: f"({a} {self.one('+', '+', '-')} {b})"),
            (1, lambda: f"({self.int(0)} * {self.int(0)})"),
            (2, lambda: f"({a} {self.one('//', '%')} {self.divisor()})"),
            (1, lambda: self.one(f"({a} & {b})", f"({a} ^ {b})", f"({a} >> 1)", f"({a} << 1)")),
            (1, lambda: self.one(f"abs({a})", f"min({a}, {b})", f"max({a}, {b})", f"int({a})")),
            (1, lambda: f"k[{self.index()}]"),
            (1, lambda: f"({a} if {self.bool(depth - 1)} else {b})"),
            (0.5, lambda: self.one(f"({a} + {self.bool(0)})", f"({a} or {b})", f"({a} and {b})")),
            (1, lambda: f"{self.one('int', 'round')}({self.float(depth - 1)})"),
            (0.5 * self.has("math"), lambda: f"math.{self.one('floor', 'ceil')}({self.float(depth - 1)})"),
            (0.5, lambda: f"{self.one('np.argmax', 'np.argmin')}({self.name('vector')})"),
            (
                self.any("free"),
                lambda: self.one("len({})", "{}.size", "{}.shape[0]").format(self.name("free")),
            ),
            (self.any("list"), lambda: f"len({self.name('list')})"),
            (self.has("slices"), lambda: f"len({self.name('vector')}[{self.window()}])"),
            (self.has("masks"), lambda: self.one("np.count_nonzero({})", "{}.sum()").format(self.mask())),
            (0.5 * self.has("masks"), lambda: f"len(np.where({self.mask()})[0])"),
            (self.has("dtypes"), lambda: f"np.{self.one('int32', 'int64', 'int16')}({a})"),
            (self.has("comprehensions"), lambda: f"sum({self.comprehension(Scope.int)})"),
        )

    def constant(self):
        return str(self.rng.randint(-6, 10) / 2)

    def float(self, depth=2):
        if depth == 0 or self.chance(0.25):
            return self.pick(
                (4, lambda: self.name("float")),
                (1, self.constant),
                (4, lambda: f"{self.name('vector')}[{self.index()}]"),
                (self.has("matrices"), self.matrix_element),
                (self.any("small"), lambda: f"{self.name('small')}[{self.position(3)}]"),
                (self.has("retyping"), lambda: self.int(0)),
            )
        a, b = self.float(depth - 1), self.float(depth - 1)
        return self.pick(
            (5, lambda: f"({a} {self.one('+', '-')} {b})"),
            (1, lambda: f"({self.float(0)} * {self.one('2', '-1', '0.5', self.int(0), self.float(0))})"),
            (1, lambda: f"({a} {self.one('+', '-')} {self.int(depth - 1)})"),
            (1, lambda: f"({a} {self.one('//', '%')} {self.divisor()})"),
            (2, lambda: self.one(f"abs({a})", f"(-{a})", f"min({a}, {b})", f"max({a}, {b})", f"float({a})")),
            (0.3, lambda: f"{self.name('vector')}[{self.index()}].item()"),
            (1, lambda: f"({a} if {self.bool(depth - 1)} else {b})"),
            (1, lambda: self.one("{}.sum()", "np.max({})", "{}.min()").format(self.vector(1))),
            (2 * self.has("slices"), self.reduced_slice),
            (self.has("masks"), lambda: f"{self.name('vector')}[{self.mask()}].sum()"),
            (2 * self.any("free"), lambda: self.of_maybe_empty(self.name("free"))),
            (2 * self.any("list"), lambda: self.of_maybe_empty(self.name("list"))),
            (self.any("small"), lambda: f"({self.name('small')} @ {self.small(0)})"),
            (self.has("matrices"), lambda: f"{self.matrix_line()}.sum()"),
            (self.has("dtypes"), lambda: f"np.{self.one('float32', 'float64')}({a})"),
            (3 * bool(self.helpers), lambda: f"{self.call()}[0]"),
            (self.has("comprehensions"), self.reduced_comprehension),
        )

    def call(self):
        helper = self.rng.choice(self.helpers)
        arrays = f"{self.name('vector')}, {self.name('vector')}, k, m"
        return f"{helper}({arrays}, {self.int(0)}, {self.one('', 'x=')}{self.float(0)})"

    def reduced_slice(self):
        a, b, window = self.name("vector"), self.name("vector"), self.window()
        if self.risky():
            return f"{a}[{window}].{self.one('max', 'min')}()"
        return self.one(f"{a}[{window}].sum()", f"np.dot({a}[{window}], {b}[{window}])")

    def of_maybe_empty(self, name):
        element = f"{name}[{self.position(f'len({name})')}]"
        if self.chance(0.3):
            return (
                f"{'sum' if name in self.names.get('list', ()) else 'np.sum'}({name}{self.one('', '[1:]')})"
            )
        value = self.one(element, element, f"max({name})")
        return value if self.risky() else f"({value} if len({name}) else {self.constant()})"

    def comprehension(self, element, filters=True):
        inner = self.inner()
        variable, source = inner.fresh("e"), self.one("range", "range", "elements")
        if source == "range":
            inner.bind("counter", variable)
            source = f"range({self.one('3', f'{self.int(0)} % 4')})" if filters else "range(3)"
        else:
            inner.bind("float", variable)
            source = f"{self.name('vector')}[:{self.one(2, 5) if filters else 3}]"
        condition = f" if {inner.bool(0)}" if filters and self.chance(0.4) else ""
        return f"{element(inner, 1)} for {variable} in {source}{condition}"

    def reduced_comprehension(self):
        if self.chance(0.5):
            return f"sum([{self.comprehension(Scope.float)}], 0.0)"
        return f"{self.one('min', 'max')}({self.comprehension(Scope.float, filters=self.risky())})"

    def comparison(self):
        return self.one("<", "<", ">", ">", "<=", ">=", "==", "!=")

    def bool(self, depth=2):
        if depth == 0 or self.chance(0.35):
            return self.pick(
                (5, lambda: f"({self.float(min(depth, 1))} {self.comparison()} {self.float(0)})"),
                (3, lambda: f"({self.int(min(depth, 1))} {self.comparison()} {self.int(0)})"),
                (1, lambda: f"({self.int(0)} % {self.one(2, 3)} == 0)"),
                (1, lambda: self.name("bool")),
            )
        a, b, j = self.bool(depth - 1), self.bool(depth - 1), self.name("int", "counter")
        return self.pick(
            (4, lambda: f"({a} {self.one('and', 'or')} {b})"),
            (1, lambda: f"(not {self.one(a, a, self.int(0), self.float(0))})"),
            (2, lambda: f"({self.float(0)} {self.one('<', '<=')} {self.float(0)} < {self.float(1)})"),
            # The element is read only if it is there.
            (1, lambda: f"(0 <= {j} < n and {self.name('vector')}[{j}] > {self.float(0)})"),
            (0.5, lambda: f"({self.int(0)} {self.one('in', 'not in')} (1, 2, {self.int(0)}))"),
            (self.has("nan", "math"), lambda: f"{self.one('math', 'np')}.isnan({self.float(0)})"),
            (self.has("masks"), lambda: self.one("{}.any()", "np.all({})").format(self.mask())),
            (
                self.has("comprehensions"),
                lambda: f"{self.one('any', 'all')}({self.comprehension(Scope.bool)})",
            ),
        )

    def condition(self):
        """What an `if` tests, which need not be a bool."""
        return self.pick(
            (12, self.bool),
            (1, lambda: self.one(self.int(1), self.float(1))),
            (self.any("list"), lambda: self.name("list")),
        )

    def rough(self):
        """A float whose last bits may differ, and on which nothing may therefore depend."""
        x = self.float(1)
        positive = x if self.risky() else f"abs({x}) + 1"
        return self.pick(
            (2, lambda: f"{self.one(x, self.int(1))} / {self.divisor()}"),
            (1, lambda: f"{x} / abs({self.float(0) if self.risky() else 3.0})"),
            (3, lambda: f"math.{self.one('sqrt', 'log')}({positive})"),
            (1, lambda: f"math.{self.one('sin', 'tanh', 'atan')}({x})"),
            (1, lambda: f"math.exp({f'{x} * 200' if self.risky() else f'-abs({x})'})"),
            (0.5, lambda: f"math.acos({x if self.risky() else f'{x} % 1'})"),
            (0.5, lambda: f"np.sqrt({self.one(x, positive)})"),
            (0.5, lambda: f"{self.float(0)} ** {'-1' if self.risky() else '2'}"),
        )

    def elementwise(self, leaf, depth):
        """An expression of the arrays that `leaf` gives, which all have one shape."""
        if depth == 0:
            return leaf()
        a, b = self.elementwise(leaf, depth - 1), leaf()
        return self.pick(
            (4, lambda: f"({a} {self.one('+', '-')} {self.one(b, b, self.float(0))})"),
            (1, lambda: f"({a} * {self.one('2', '-1', '0.5', self.int(0))})"),
            (1, lambda: self.one(f"np.abs({a})", f"np.maximum({a}, {b})", f"({a} % 4)", f"np.floor({a})")),
            (1, lambda: f"np.where({b} > {self.float(0)}, {a}, {self.one(leaf(), self.constant())})"),
            (1, lambda: a),
        )

    def vector(self, depth=2):
        def leaf():
            name = self.name("vector")
            return self.pick(
                (8, lambda: name),
                (1, lambda: f"{name}[::-1]"),
                (0.5, lambda: self.one(f"np.roll({name}, 1)", f"np.sort({name})", f"{name}[k]")),
            )

        return self.elementwise(leaf, depth)

    def mask(self):
        masks = [f"({self.name('vector')} {self.one('<', '>', '>=')} {self.float(0)})" for _ in range(2)]
        return self.one(masks[0], masks[0], f"({masks[0]} {self.one('&', '|', '& ~')} {masks[1]})")

    def small(self, depth=1):
        def leaf():
            return self.pick(
                (4 * self.any("small"), lambda: self.name("small")),
                (2, lambda: f"np.array([{self.float(0)}, {self.float(0)}, {self.constant()}])"),
                (0.5, lambda: self.one("np.zeros(3)", "np.ones(3)", f"{self.name('vector')}[:3].copy()")),
                (self.has("comprehensions"), lambda: f"np.array([{self.comprehension(as_float, False)}])"),
            )

        def as_float(scope, depth):
            return f"{scope.float(depth)} + 0.5"

        return self.elementwise(leaf, depth)

    def matrix_element(self):
        i, j = self.position("len(m)"), self.position("m.shape[1]")
        return self.one(f"m[{i}, {j}]", f"m[{i}, {j}]", f"m[{i}][{j}]", f"m.T[{j}, {i}]")

    def matrix_line(self):
        part = self.window() if self.has("slices") and self.chance(0.5) else ":"
        return self.one(f"m[{self.position('len(m)')}, {part}]", f"m[{part}, {self.position('m.shape[1]')}]")
