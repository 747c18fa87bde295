"""Seeded random NumPy programs, full of views, overlapping writes and overlapping arguments.

    program = generate(seed)
    buffers = program.buffers(0)
    results = program.function(numpy)(*program.arguments(buffers))   # compare results, then buffers

`random_reads` and `random_writes` propose statements, and `random_drafts` keeps those that behave on NumPy.
"""

from dataclasses import dataclass
from random import Random

import numpy as np

from tests import random_reads, random_writes  # noqa: F401 (they fill KINDS)
from tests.random_drafts import Draft, Statement, draw_shape, draw_window, subscript
from tests.random_statements import KINDS

MIXED_DTYPES = ("float64",) * 5 + ("float32", "float32", "int64", "int32", "bool")


@dataclass(frozen=True)
class Inputs:
    """The buffers that a program works on, and the views of them that it is given."""

    layouts: tuple[tuple[tuple[int, ...], str, str], ...]  # shape, dtype and order of each buffer
    views: tuple[str, ...]  # for each argument, an expression in `buffers`

    def buffers(self, seed):
        rng = np.random.default_rng(seed)
        return tuple(
            np.array(_values(rng, shape, dtype), dtype, order=order) for shape, dtype, order in self.layouts
        )

    def arguments(self, buffers):
        return self.viewer()(buffers)

    def viewer(self):
        """`arguments` as a function with no `eval` in it, which can be compiled."""
        # Equal expressions give one object, so that `a0 is a1` occurs as well as mere overlap.
        names = {view: f"v{number}" for number, view in enumerate(dict.fromkeys(self.views))}
        picked = "".join(f"{names[view]}, " for view in self.views)
        return eval(
            f"lambda buffers: (lambda {', '.join(names.values())}: ({picked}))({', '.join(names)})", {}
        )


@dataclass(frozen=True)
class RandomProgram:
    """A function that writes to its arguments and returns a tuple of arrays and NumPy scalars."""

    source: str
    inputs: Inputs
    kinds: tuple[str, ...]  # of each statement
    tolerance: float  # relative and absolute; wide if any value passes through float32

    def function(self, xp):
        """The function, with `np` bound to the module `xp`."""
        namespace = {"__name__": "random_program", "np": xp}
        exec(compile(self.source, "<random program>", "exec"), namespace)
        return namespace["program"]

    def buffers(self, seed):
        """Fresh arrays that own their memory. Only their values depend on the seed."""
        return self.inputs.buffers(seed)

    def arguments(self, buffers):
        """The function's arguments, as views of `buffers`, which may be of any array type."""
        return self.inputs.arguments(buffers)


def generate(seed, *, smooth=False, length=12):
    """A program of `length` statements.

    A smooth one is all float64 and differentiable almost everywhere. On the buffers of seeds 0, 1 and 2
    it is also known to be far enough from every kink for central differences with steps up to 1e-5.
    """
    rng = Random(seed)
    inputs = _draw_inputs(rng, smooth)
    draft = Draft(rng, inputs, smooth)
    names = [name for name in sorted(KINDS) if KINDS[name].smooth or not smooth]
    weights = [KINDS[name].weight for name in names]
    kinds = []
    while len(kinds) < length:
        (name,) = rng.choices(names, weights)
        if any(draft.attempt(KINDS[name].propose) for _ in range(3)):
            kinds.append(name)
    if not draft.locals:
        draft.attempt(lambda draft: Statement(f"{draft.fresh} = a0.copy()", draft.fresh, exact=True))
    return RandomProgram(_source(draft, inputs), inputs, tuple(kinds), 1e-3 if draft.has_float32 else 1e-9)


def _values(rng, shape, dtype):
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if dtype.startswith("int"):
        return rng.integers(-4, 5, shape)
    return rng.uniform(-2, 2, shape)


def _draw_inputs(rng, smooth):
    layouts, views = [], []
    for position in range(rng.randint(1, 3)):
        # The first buffer is a float array, so that every kind of statement has something to start from.
        shape = draw_shape(rng, min_rank=0 if position else 1)
        dtype = "float64" if smooth else rng.choice(MIXED_DTYPES if position else MIXED_DTYPES[:7])
        layouts.append((shape, dtype, rng.choice("CCCF")))
        views.append(_draw_view(rng, position, shape))
    for _ in range(rng.choice((0, 1, 1, 2))):
        position = rng.randrange(len(layouts))
        repeat = rng.random() < 0.25
        views.append(views[position] if repeat else _draw_view(rng, position, layouts[position][0]))
    return Inputs(tuple(layouts), tuple(views))


def _draw_view(rng, position, shape):
    view = f"buffers[{position}]"
    if shape and rng.random() < 0.55:
        parts = [draw_window(rng, extent, rng.randint((extent + 1) // 2, extent)) for extent in shape]
        if position and rng.random() < 0.2:
            parts = [str(rng.randrange(shape[0])), *parts[1:], "..."]
        view += subscript(parts)
    return view + ".T" if len(shape) > 1 and rng.random() < 0.25 else view


def _source(draft, inputs):
    # Most values that were used stay inside, which leaves a compiler something to fuse or drop.
    results = [name for name in draft.locals if draft.rng.random() < (0.25 if name in draft.read else 0.9)]
    results = results or draft.locals[-1:]
    if draft.rng.random() < 0.2:
        results.append(draft.rng.choice(draft.parameters))
    lines = [
        f"# buffers[{position}]: {dtype}, shape {shape}, order {order}"
        for position, (shape, dtype, order) in enumerate(inputs.layouts)
    ]
    lines += [f"# {name} is {view}" for name, view in zip(draft.parameters, inputs.views, strict=True)]
    lines += [line for statement in draft.statements for line in statement.source.splitlines()]
    lines.append(f"return ({', '.join(results)},)")
    return f"def program({', '.join(draft.parameters)}):\n" + "".join(f"    {line}\n" for line in lines)
