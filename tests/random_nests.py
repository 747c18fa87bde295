"""Seeded random loops whose iterations are nearly independent, run with threads forced on.

    python -m tests.random_nests 0 500

About half may be shared. The rest differ from those by one index, one carried variable or one overlap of
the arguments, which is where a wrong proof would show.
"""

import collections
import functools
import sys
from dataclasses import dataclass
from random import Random

import numpy as np

import ndflow as nf
from ndflow.runtime._native import force_sharing, shared_iterations
from tests import random_control

RANGES = ["range(n)", "range(1, n)", "range(n - 1)", "range(p, n)", "range(n - 1, -1, -1)", "range(0, n, 2)"]
OWN = ["i", "i", "i", "i + 1", "2 * i", "n - 1 - i", "i + p", "2 * i + 1", "p * i"]
OTHER = ["i - 1", "i + 1", "0", "p", "n", "-1", "k[i]", "i // 2", "n - i", "2 * i + 1", "i + n", "-i"]
INNER = ["range(n)", "range(i)", "range(i + 1)", "range(i, n)", "range(i + 1, n)", "range(k[i])", "range(3)"]


class _Writer:
    def __init__(self, rng):
        self.rng, self.own, self.risk = rng, rng.choice(OWN), rng.choice((0, 0.1, 0.3))
        self.is_mirrored = rng.random() < 0.2

    def index(self):
        return self.rng.choice(OTHER + OWN) if self.rng.random() < self.risk else self.own

    def cell(self, j):
        pair = ["i" if self.is_mirrored else self.index(), j]
        return f"m[{', '.join(pair[:: -1 if self.rng.random() < self.risk + self.is_mirrored / 2 else 1])}]"

    def value(self, j="0"):
        rng, index = self.rng, self.index
        risky = ["total", "top", "last", "count", "scratch[0]"] if rng.random() < self.risk else []
        terms = risky or [f"a[{index()}]", f"b[{rng.choice(OTHER)}]", "b[i]", self.cell(j), "x", "i"]
        return f"{rng.choice(terms)} {rng.choice('+-')} {rng.choice([*terms, '1.5', '0.5'])}"

    def statement(self, j="0", depth=0):
        rng, index, value = self.rng, self.index(), self.value(j)
        choices = [
            [f"a[{index}] {rng.choice(('=', '+='))} {value}"],
            [f"{self.cell(j)} = {value}"],
            [f"m[{index}, {rng.choice((':', ':i', 'i:', '::2'))}] {rng.choice(('=', '-='))} {value}"],
            [f"m[{index}, :n] += m[{rng.choice((index, index, 'p', '0', 'i - 1'))}, :n]"],
            [f"a[{index}:{index} + {rng.choice('12')}] = {value}"],
            [f"total {rng.choice('+-')}= {value}"],
            [f"top = {rng.choice(('max', 'max', 'min', 'np.maximum'))}(top, {value})"],
            [f"last = {value}"],
            [f"history.append({value})"],
            [f"scratch[:] = {value}", f"scratch[1] += {self.value(j)}", f"a[{index}] = scratch.sum()"],
            ["for q in range(3):", f"    scratch[q] = q + {value}", f"a[{index}] = scratch[k[i] % 3]"],
            [f"row = np.zeros(k[i] + 1) + {value}", f"a[{index}] = row.sum()"],
            [f"if {value} > 0:", f"    {rng.choice(('found = True', 'count += 1', 'continue'))}"],
            [f"if {value} > top:", f"    top = {value}"],
            [f"if {value} == 3:", f"    {rng.choice(('raise ValueError(i)', 'break', 'a[99 * n] = 0'))}"],
        ]
        if depth < 2 and rng.random() < 0.3:
            head, j = (f"for j in {rng.choice(INNER)}:", "j") if j == "0" else (f"if {value} < 1:", j)
            inner = [line for _ in range(rng.randint(1, 2)) for line in self.statement(j, depth + 1)]
            return [head, *["    " + line for line in inner]]
        return rng.choice(choices)


def _source(rng):
    writer = _Writer(rng)
    body = [line for _ in range(rng.randint(1, 3)) for line in writer.statement()]
    results = "total, top, count, found, history" + ", last, scratch" * rng.randint(0, 1)
    lines = [
        f"n, total, top, last, count = len(k) - 1, {rng.choice(('0', '0.0'))}, np.float64(-2), x, 0",
        "found, history, scratch = False, [], np.zeros(3)",
        f"for i in {rng.choice(RANGES)}:",
        *["    " + line for line in body],
        f"return {results}, 0.0",
    ]
    return "import numpy as np\n\ndef program(a, b, k, m, p, x):\n" + "".join(f"    {x}\n" for x in lines)


@dataclass(frozen=True)
class Nest(random_control.Program):
    def arguments(self, call):
        fixed, rng = Random(self.seed), np.random.default_rng([self.seed, call])
        n = self.length + call * (self.seed % 2)
        buffer, b, m = (rng.integers(-8, 9, shape) / 2 for shape in (5 * n, 4 * n, (4 * n, 4 * n)))
        a = buffer[: 4 * n]
        if call == 3 and fixed.random() < 0.3:
            b = fixed.choice((a, buffer[1 : 4 * n + 1], m[1], m[:, 0]))
        m = np.asarray(m, order=fixed.choice("CCF"))
        return a, b, rng.integers(0, 6, n + 1), m, int(rng.integers(0, 4)), float(rng.integers(-6, 7) / 2)


def generate(seed):
    rng = Random(seed)
    while True:
        program = Nest(seed, _source(rng), frozenset(), rng.choice((7, 12, 20)))
        if random_control.tame_outcomes(program):
            return program


def failure(seed):
    """What first goes wrong, or None. Threads have to be forced."""
    return random_control.failure(generate(seed), functools.partial(nf.jit, strict=True))


if __name__ == "__main__":
    force_sharing(True)
    seeds, failed, shared = range(int(sys.argv[1]), int(sys.argv[2])), collections.defaultdict(list), 0
    for seed in seeds:
        before = shared_iterations()
        if problem := failure(seed):
            failed[problem[0]].append(seed)
            print(problem[1] if len(seeds) == 1 else "", end="")
        shared += shared_iterations() > before
    print(f"{len(seeds) - sum(map(len, failed.values()))} of {len(seeds)} agree, and {shared} used threads")
    for problem, own in failed.items():
        print(problem, own)
    sys.exit(bool(failed))
