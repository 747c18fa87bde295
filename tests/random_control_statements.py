"""Random statements and functions for `random_control`. Each maker takes a `Scope` and gives lines."""

import ast

from tests.random_control_expressions import Scope

DEEPEST = 3
MAX_ITERATIONS = 700
MAKERS = []


def statement(weight, *features, when=lambda scope: True):
    def register(make):
        MAKERS.append((make, lambda scope: weight * (scope.has(*features) and when(scope))))
        return make

    return register


def block(scope, count):
    lines = []
    for _ in range(count):
        (make,) = scope.rng.choices([make for make, _ in MAKERS], [weight(scope) for _, weight in MAKERS])
        lines += make(scope)
    return lines


def indented(lines):
    return [f"    {line}" for line in lines]


def body(scope):
    return indented(block(scope, scope.one(1, 1, 2, 2, 3) if scope.depth > 1 else scope.one(1, 2, 3, 4)))


def can_nest(scope):
    return scope.depth < DEEPEST


def leak(scope, inner):
    """Let later statements read a name that only some paths have bound."""
    for kind in ("float", "counter"):
        if scope.has("unbound") and scope.chance(0.5):
            scope.names[kind] = inner.names[kind]


# Scalars and elements


@statement(6)
def assign_float(s):
    name, operator = s.name("float"), s.one("=", "+=", "+=", "-=")
    return [f"{name} {operator} {s.float()}"]


@statement(4)
def assign_int(s):
    name = s.name("int")
    return [s.one(f"{name} += 1", f"{name} {s.one('=', '=', '+=', '-=')} {s.int()}")]


@statement(1)
def assign_bool(s):
    return [f"{s.name('bool')} = {s.bool()}"]


@statement(2)
def bind_temporary(s):
    value = s.float()
    return [f"{s.bind('float', s.fresh('y'))} = {value}"]


@statement(1)
def assign_together(s):
    x, y, i, j = s.name("float"), s.name("float"), s.name("int"), s.name("int")
    return [s.one(f"{x}, {y} = {y}, {x} + {s.float(0)}", f"{i}, {j} = divmod({s.int(1)}, {s.divisor()})")]


@statement(5, "math")
def add_rough(s):
    return [f"rough += {s.rough()}"]


@statement(2, "retyping")
def change_type(s):
    return [f"{s.name('float')} = {s.one('0', '1', s.int(1), f'1 * {s.bool(0)}', s.float(0))}"]


@statement(2, "retyping")
def keep_best(s):
    value = s.float(1)
    return [f"if best is None or {value} {s.one('<', '>')} best:", f"    best = {value}"]


@statement(2, "overflow")
def pass_through_big_int(s):
    name, factor = s.name("int"), s.one(6364136223846793005, 2**62 + 1, 2**40 + 3)
    return [f"{name} = (int({s.int(1)}) * {factor} + 2**62) % {s.one(7, 11)}"]


@statement(7)
def write_element(s):
    return [f"{s.name('vector')}[{s.index()}] {s.one('=', '=', '+=', '-=')} {s.float()}"]


@statement(1.5)
def write_int_element(s):
    return [f"k[{s.index()}] = {s.int(1)}{'' if s.risky() else ' % 3'}"]


@statement(2)
def swap_elements(s):
    x, y = (f"{s.name('vector')}[{s.index()}]" for _ in range(2))
    return [f"{x}, {y} = {y}, {x}"]


# Arrays


@statement(3)
def write_vector(s):
    name = s.name("vector")
    return [s.one(f"{name}[:] = {s.vector()}", f"{name} {s.one('+=', '-=')} {s.vector(1)}")]


@statement(2)
def compute_vector(s):
    value = f"{s.vector(1)} + {s.constant()}"
    return [f"{s.name('vector') if s.chance(0.6) else s.bind('vector', s.fresh('v'))} = {value}"]


@statement(6, "slices")
def write_slice(s):
    window, shifts = s.window(), s.one([""], ["[1:]", "[:-1]"], ["", "[::-1]"])
    target = s.name("vector")

    def part(name=None):
        name = name or s.one(target, s.name("vector"))
        return f"{name}{s.rng.choice(shifts)}[{s.window() if s.risky() else window}]"

    value = s.float(1) if s.chance(0.2) else s.elementwise(part, s.one(0, 1, 2))
    return [f"{part(target)} {s.one('=', '=', '+=', '-=')} {value}"]


@statement(3, "slices", when=lambda s: s.any("index"))
def shift_in_place(s):
    v, i = s.name("vector"), s.name("index")
    sides = [f"{v}[{i} + 1:]", f"{v}[{i}:-1]"] if s.chance(0.5) else [f"{v}[:{i}]", f"{v}[1:{i} + 1]"]
    s.rng.shuffle(sides)
    return [s.one(" = ", " = ", " -= ").join(sides)]


@statement(4, "views")
def choose_vector(s):
    u, v, w = (s.name("vector") for _ in range(3))
    return [
        s.one(f"{u}, {v} = {v}, {u}", f"{u} = {v} if {s.bool(1)} else {w}", f"{u} = {v}[::-1]", f"{u} = {v}")
    ]


@statement(4, "views")
def choose_view(s):
    def view():
        return s.pick(
            (3, lambda: f"{s.name('vector', 'free')}[{s.window()}]"),
            (1, lambda: s.name("vector")),
            (2 * s.has("matrices"), s.matrix_line),
        )

    if s.chance(0.5):
        return [f"w = {view()}"]
    return [f"if {s.condition()}:", f"    w = {view()}", "else:", f"    w = {view()}"]


@statement(4, when=lambda s: s.any("free"))
def write_free(s):
    if s.chance(0.5):
        return [s.one(f"w += {s.float(0)}", f"w[:] = {s.elementwise(lambda: s.one('w', 'w[::-1]'), 1)}")]
    write = f"w[{s.position('len(w)')}] = {s.float(1)}"
    return [write] if s.risky() else [s.one("if len(w) > 0:", "if w.size:"), f"    {write}"]


@statement(5, "masks")
def write_masked(s):
    v, mask, keep = s.name("vector"), s.mask(), s.fresh("keep")
    return s.one(
        [f"{v}[{mask}] {s.one('=', '+=')} {s.float(0)}"],
        [f"{keep} = {mask}", f"{v}[{keep}] = {s.name('vector')}[{s.mask() if s.risky() else keep}] - 1"],
        [f"{v}[np.flatnonzero({mask})[:{s.int(0)}]] = {s.float(0)}"],
    )


@statement(7, "resizing")
def resize(s):
    value = s.pick(
        (3, lambda: f"w[w {s.one('<', '>', '!=')} {s.float(0)}]"),
        (3, lambda: f"np.append(w, {s.float(1)})"),
        (1, lambda: f"np.concatenate([w[:4], {s.name('vector')}[{s.window()}]])"),
        (1, lambda: f"{s.name('vector')}[{s.mask()}]"),
        (1, lambda: f"np.{s.one('zeros', 'ones')}({s.int(0) if s.risky() else f'{s.int(0)} % 5'})"),
        (1, lambda: s.one("w[1:]", "w[:-1] - w[1:]", "np.unique(w)")),
    )
    return [f"w = {value}"]


@statement(6, "matrices")
def write_matrix(s):
    i, j, columns = s.position("len(m)"), s.position("len(m)"), s.window() if s.has("slices") else ":"
    return [
        s.one(
            f"{s.matrix_element()} {s.one('=', '+=')} {s.float(1)}",
            f"{s.matrix_line()} {s.one('=', '+=')} {s.float(0)}",
            f"m[{i}, {columns}] -= {s.one('', '2 * ')}m[{j}, {columns}]",
            s.one(f"m[[{i}, {j}]] = m[[{j}, {i}]]", f"m[{i}], m[{j}] = m[{j}], m[{i}]{s.one('', '.copy()')}"),
            s.one("m[1:] = m[:-1]", "m[:3, :3] = m[:3, :3].T", f"m[:, {columns}] += m[{i}, {columns}]"),
        )
    ]


@statement(7, "small")
def use_small(s):
    return [
        s.pick(
            (3, lambda: f"q {s.one('=', '=', '+=')} {s.small()}"),
            (2, lambda: f"q[{s.position(3)}] = {s.float(1)}"),
            (1, lambda: f"{s.name('float')}, _, {s.name('float')} = {s.small()}"),
            (1, lambda: f"{s.name('vector')}[-3:] = q"),
            (s.has("matrices"), lambda: "q = np.floor(m[:3, :3] @ q) % 4"),
        )
    ]


@statement(8, "lists")
def use_list(s):
    if s.chance(0.55):
        return [f"stack.append({s.float(1)})"]
    use = s.one(*[f"{s.name('float')} {s.one('=', '+=')} stack.pop()"] * 2, f"stack[-1] = {s.float(1)}")
    return [use] if s.risky() else [s.one("if stack:", "if len(stack) > 0:"), f"    {use}"]


@statement(3, "lists", when=lambda s: s.in_loop)
def keep_history(s):
    return [f"history.append({'q.copy()' if s.has('small') else f'({s.int(0)}, {s.float(0)})'})"]


@statement(5, when=lambda s: bool(s.helpers))
def call_helper(s):
    return [s.one("", *[f"{s.name('float')}, {s.name('int')} = "] * 2) + s.call()]


# Control


@statement(11, when=can_nest)
def branch(s):
    lines = [f"if {s.condition()}:", *body(inner := s.inner())]
    while s.chance(0.2):
        lines += [f"elif {s.condition()}:", *body(s.inner())]
    if s.chance(0.45):
        lines += ["else:", *body(s.inner())]
    if s.chance(0.3):
        leak(s, inner)
    return lines


def leave(s, how):
    inner = s.inner(depth=DEEPEST)
    return [f"if {s.condition()}:", *indented([*block(inner, s.one(0, 0, 1)), how])]


@statement(9, "exits", when=lambda s: s.in_loop)
def break_or_continue(s):
    return leave(s, s.one("break", "continue"))


@statement(3, "returns", when=lambda s: s.depth > 0)
def return_early(s):
    return leave(s, f"return {s.float(1)}, {s.results}")


@statement(5, "raises")
def check_or_raise(s):
    rare = f"{s.float(0)} > {s.one(1, 2, 3, 6)} and {s.bool(0)}"
    error = s.one("ValueError('too large')", "RuntimeError", "ArithmeticError('no convergence')")
    message = s.one("", ", 'out of range'")
    return s.one([f"assert not ({rare}){message}"], [f"if {rare}:", f"    raise {error}"])


def finish_loop(s, inner, head, first=(), last=()):
    lines = [*head, *indented(first), *body(inner), *indented(last)]
    if s.has("exits") and s.chance(0.3):
        lines += ["else:", *body(s.inner(depth=DEEPEST))]
    leak(s, inner)
    return lines


def can_sweep(s):
    return can_nest(s) and s.iterations * s.length <= MAX_ITERATIONS


@statement(8, when=can_sweep)
def sweep(s):
    inner = s.inner(in_loop=True, iterations=s.iterations * s.length)
    ranges = ["n", "n", "len(a)", "1, n", "n - 1", "n - 1, -1, -1", "0, n, 2", f"{s.wide_int()} % n, n"]
    if s.any("index"):
        ranges += [s.name("index"), f"{s.name('index')} + 1, n", f"{s.name('index')}, 0, -1"] * 2
    return finish_loop(s, inner, [f"for {inner.bind('index', inner.fresh('i'))} in range({s.one(*ranges)}):"])


@statement(5, when=can_nest)
def count(s):
    inner = s.inner(in_loop=True, iterations=s.iterations * 3)
    step = s.int(0) if s.risky() else s.one("-1", "2", f"{s.int(0)} or 1")
    bounds = s.one("2", "3", "p", f"{s.int(1)} % 5", f"{s.int(0)} % 4, {s.int(0)} % 6, {step}")
    return finish_loop(s, inner, [f"for {inner.bind('counter', inner.fresh('t'))} in range({bounds}):"])


@statement(7, "iterators", when=can_sweep)
def iterate(s):
    inner = s.inner(in_loop=True, iterations=s.iterations * s.length)
    v, x = s.name("vector"), inner.bind("float", inner.fresh("y"))
    head = s.pick(
        (2, lambda: f"{x} in {s.one(v, f'reversed({v})', f'{v}[{s.window()}]')}"),
        (2, lambda: f"{inner.bind('index', inner.fresh('i'))}, {x} in enumerate({v})"),
        (2, lambda: f"{x}, {inner.bind('counter', inner.fresh('t'))} in zip({v}, k{s.one('', '[1:]')})"),
        (1, lambda: f"{x} in ({s.float(0)}, {s.float(0)}, {s.constant()})"),
        (2 * s.any("free"), lambda: f"{x} in w"),
        (s.any("list"), lambda: f"{x} in stack[-3:]"),
    )
    return finish_loop(s, inner, [f"for {head}:"])


@statement(2, "iterators", "matrices", "views", when=can_nest)
def iterate_rows(s):
    return finish_loop(
        s, s.inner(in_loop=True, iterations=s.iterations * 5), [f"for w in {s.one('m', 'm.T', 'm[1:]')}:"]
    )


@statement(7, "while", when=can_nest)
def repeat(s):
    """The count moves first, so that `continue` cannot skip it."""
    inner = s.inner(in_loop=True, iterations=s.iterations * 4)
    t, limit = inner.bind("counter", inner.fresh("t")), s.one(3, 5, 8)
    if s.has("exits") and s.chance(0.3):
        first = [f"{t} += 1", f"if {t} > {limit}:", "    break"]
        return finish_loop(s, inner, [f"{t} = 0", "while True:"], first)
    if s.chance(0.3):
        return finish_loop(s, inner, [f"{t} = {s.int(1)}", f"while {t} > 0:"], [f"{t} //= 2"])
    tests = [f"{t} < {limit}", s.condition()]
    s.rng.shuffle(tests)
    return finish_loop(s, inner, [f"{t} = 0", f"while {' and '.join(tests)}:"], [f"{t} += 1"])


@statement(2, "while")
def search(s):
    j, v = s.name("int"), s.name("vector")
    inside = "" if s.risky() else f"{j} < n and "
    return [
        f"{j} = {s.one(0, 1)}",
        f"while {inside}{v}[{j}] {s.one('<', '>')} {s.constant()}:",
        f"    {j} += 1",
    ]


@statement(2, "while", "lists", when=can_nest)
def drain(s):
    inner = s.inner(in_loop=True, iterations=s.iterations * 4)
    t, x = inner.bind("counter", inner.fresh("t")), inner.bind("float", inner.fresh("y"))
    return finish_loop(
        s, inner, [f"{t} = 0", f"while stack and {t} < 9:"], [f"{t} += 1", f"{x} = stack.pop()"]
    )


def function(name, rng, features, risk, length, helpers, statements):
    """A function of `a, b, k, m, p, x`. Any but `program` returns a float and an int."""
    names = {"vector": ["a", "b"], "int": ["j", "c"], "counter": ["p"], "float": ["x", "s"], "bool": ["flag"]}
    s = Scope(rng, features, risk, length, names, list(helpers))
    start = {"n": "len(a)", "j": s.one("0", "1", "p", "k[0]"), "c": "0", "flag": s.one("False", "x > 0")}
    start["s"] = "0" if s.has("retyping") else s.one("0.0", "a[0]")
    results = ["c", "j", "x", "flag", *[name for name in "ab" if s.chance(0.3)]]
    if s.has("retyping"):
        start["best"] = "None"
        results.append("best")
    if s.has("views") or s.has("resizing"):
        start[s.bind("free", "w")] = s.one("a[1:]", "b.copy()", "a[::2]")
        results.append("w")
    if s.has("small"):
        start[s.bind("small", "q")] = s.one("np.zeros(3)", "np.array([x, 1.0, 2.0])")
        results.append("q")
    if s.has("lists"):
        start[s.bind("list", "stack")], start["history"] = s.one("[]", "[x]", "[a[0], a[1]]"), "[]"
        results += [s.one("np.array(stack)", "np.array(stack)", "stack"), "np.array(history)"]
    start["rough"] = "0.0"
    if name == "program":
        s.results = ", ".join([*[each for each in results if s.chance(0.8)], "rough"])
    else:
        s.results, s.depth, s.iterations = "c", 1, 50
    lines = []
    if name != "program" and s.has("recursion"):
        lines += [
            "if 0 < p < 4:",
            f"    s, c = {name}({s.one('a, b', 'b, a', 'a[::-1], b')}, k, m, p - 1, x + 1)",
        ]
    before = block(s, rng.randint(0, statements - 1))
    # Every program has a loop.
    loop = s.one(sweep, sweep, count, repeat if s.has("while") else sweep)(s) if name == "program" else []
    lines += [*before, *loop, *block(s, s.one(0, 1) if loop else 1), f"return s, {s.results}"]
    used = {node.id for node in ast.walk(ast.parse("\n".join(lines))) if isinstance(node, ast.Name)}
    lines = [*[f"{variable} = {value}" for variable, value in start.items() if variable in used], *lines]
    return [f"def {name}(a, b, k, m, p, x):", *indented(lines)]


def module(rng, features, risk, length, statements=3):
    lines, helpers = ["import math", "import numpy as np"], []
    for number in range(rng.choice((1, 1, 2)) if features & {"helpers", "recursion"} else 0):
        lines += function(f"helper{number}", rng, features, risk, length, helpers, min(statements, 2))
        helpers.append(f"helper{number}")
    lines += function("program", rng, features, risk, length, helpers, statements)
    # This drops the brackets that are not needed.
    return ast.unparse(ast.parse("\n".join(lines))) + "\n"
