"""A random program under construction, which runs on NumPy as it grows and refuses fragile statements."""

import math
import re
from dataclasses import dataclass

import numpy as np

LARGEST_VALUE = 100
LARGEST_SIZE = 2000
TRIAL_SEEDS = (0, 1, 2)
# Over this step a kink leaves a second difference of about 1e-4, and fair curvature one of about 1e-8.
NUDGE = 1e-4
LARGEST_BEND = 2e-6
# A change of float32's last bit in the inputs must stay far inside a program's tolerance.
ROUNDING = 2.0**-23
LARGEST_DRIFT = 5e-5
DTYPES = ("float64", "float32", "int64", "int32", "bool")


class Unsuitable(Exception):
    """The draft holds nothing that this statement could work on."""


@dataclass(frozen=True)
class Statement:
    source: str
    target: str  # the variable that it defines or writes to
    exact: bool = False  # it only moves or selects values, so every implementation gives the same bits
    tie_free: bool = False  # it compares with a threshold that computed values do not land on


def draw_shape(rng, min_rank=0):
    rank = max(min_rank, rng.choice((0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4)))
    shape = [rng.choice((1, 2, 3, 3, 4, 4, 5, 6)) for _ in range(rank)]
    for axis in rng.sample(range(rank), rank):
        longer = rng.randint(17, 70)
        if rng.random() < 0.2 and math.prod(shape) // shape[axis] * longer <= LARGEST_SIZE:
            shape[axis] = longer
    return tuple(shape)


def draw_window(rng, extent, count):
    """The text of a slice that takes `count` of `extent` elements."""
    if count == 0:
        return rng.choice((":0", f"{extent}:", "1:1", "0:1:-1"))
    step = rng.choice(
        [step for step in (1, 1, 1, 1, -1, -1, 2, 2, -2, 3) if (count - 1) * abs(step) < extent]
    )
    span = (count - 1) * abs(step) + 1
    low = rng.randint(0, extent - span)
    high = low + span

    def bound(position, is_default):
        return "" if is_default else str(position - extent if rng.random() < 0.3 else position)

    if step > 0:
        text = f"{bound(low, low == 0)}:{bound(high, high == extent)}"
    else:
        text = f"{bound(high - 1, high == extent)}:{bound(low - 1, low == 0)}"
    return text if step == 1 else f"{text}:{step}"


def subscript(parts):
    return f"[{', '.join(parts) or '...'}]"


def _owner(value):
    while isinstance(value.base, np.ndarray):
        value = value.base
    return value


class Draft:
    """The statements so far, and their variables on several trial inputs.

    A float variable is *rounded* once it may differ in the last bits between correct implementations.
    Nothing discrete is ever derived from one, except by a comparison that cannot tie.
    """

    def __init__(self, rng, inputs, smooth):
        self.rng = rng
        self.inputs = inputs
        self.smooth = smooth
        self.parameters = [f"a{position}" for position in range(len(inputs.views))]
        self.locals = []
        self.statements = []
        self.read = set()
        self.rounded = set()
        self.has_float32 = any(dtype == "float32" for _, dtype, _ in inputs.layouts)
        self._code = []
        self._starts = [buffers for seed in TRIAL_SEEDS for buffers in self._trial_buffers(seed)]
        self._replay()

    @property
    def fresh(self):
        """The name of the next variable."""
        return f"v{len(self.locals)}"

    def value(self, expression):
        return eval(expression, self._trials[0])

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, kinds="fib", *, rank=0, writable=False, array=False, exact=False, empty=False):
        """The name of a variable of one of the dtype `kinds` and at least this rank."""

        def suits(name):
            value = self._trials[0][name]
            return (
                value.dtype.kind in kinds
                and value.ndim >= rank
                and (empty or value.size > 0)
                and (isinstance(value, np.ndarray) or not (array or writable))
                and (not writable or value.flags.writeable)
                and not (exact and name in self.rounded)
            )

        names = [name for name in self.parameters + self.locals if suits(name)]
        if not names:
            raise Unsuitable
        # Recent variables make chains, and large ones keep the program from dwindling to scalars.
        weights = [
            (1 + self._trials[0][name].size) ** 0.3 * (2 if name == names[-1] else 1) for name in names
        ]
        return self.rng.choices(names, weights)[0]

    def region(self, name):
        """A subscript that gives a view of the variable, now and then an empty one."""
        parts = []
        for extent in self.value(name).shape:
            if extent and self.chance(0.15):
                parts.append(str(self.rng.randrange(-extent, extent)))
            elif self.chance(0.3):
                parts.append(":")
            else:
                count = 0 if self.chance(0.04) else self.rng.randint((extent + 1) // 2, extent)
                parts.append(draw_window(self.rng, extent, count))
        if all(":" not in part for part in parts):
            parts.append("...")
        elif self.chance(0.2):
            parts = ["...", parts[-1]]
        return subscript(parts)

    def operand(self, shape, kinds="fib", *, exact=False, name=None):
        """An expression for a view of some variable that broadcasts to `shape`."""
        names = [name or self.pick(kinds, exact=exact) for _ in range(3)]
        return max((self._fit(name, shape) for name in names), key=lambda view: self.value(view).size)

    def shaped(self, shape, kinds="fib"):
        """An expression of just this shape."""
        view = self.operand(shape, kinds)
        return view if self.value(view).shape == tuple(shape) else f"np.broadcast_to({view}, {tuple(shape)})"

    def attempt(self, propose):
        """Add the statement that `propose(draft)` gives, if it behaves on every trial."""
        try:
            statement = propose(self)
        except Unsuitable:
            return False
        code = compile(statement.source, "<statement>", "exec")
        mentioned = set(re.findall(r"\b[av]\d+\b", statement.source))
        try:
            with np.errstate(all="raise", under="ignore"):
                for trial in self._trials:
                    exec(code, trial)
            accepted = self._behaves(statement, mentioned)
        except TypeError:  # NumPy has no loop or no cast for these dtypes.
            accepted = False
        if accepted:
            self._keep(statement, code, mentioned)
        elif statement.target != self.fresh:
            self._replay()
        return accepted

    def _fit(self, name, shape):
        if self.value(name).ndim > 1 and self.chance(0.2):
            name += ".T"
        extents = self.value(name).shape
        if not extents or (extents == tuple(shape) and self.chance(0.6)):
            return name
        surplus = max(len(extents) - len(shape), 0)
        parts = [str(self.rng.randrange(extent)) for extent in extents[:surplus]]
        kept = extents[surplus:]
        new_axes = self.rng.randint(0, len(shape) - len(kept))
        for extent, wanted in zip(kept, shape[len(shape) - len(kept) - new_axes :], strict=False):
            parts.append(draw_window(self.rng, extent, wanted if wanted <= extent else 1))
        return name + subscript(parts + ["None"] * new_axes)

    def _trial_buffers(self, seed):
        buffers = self.inputs.buffers(seed)
        if not self.smooth:
            return [
                buffers,
                [
                    np.array(buffer * (1 + ROUNDING)) if buffer.dtype.kind == "f" else buffer
                    for buffer in buffers
                ],
            ]
        rng = np.random.default_rng([seed, 1])
        steps = [
            NUDGE * rng.uniform(0.7, 1.3, buffer.shape) * rng.choice((-1, 1), buffer.shape)
            for buffer in buffers
        ]
        return [
            [
                np.add(buffer, sign * step, out=np.empty_like(buffer))
                for buffer, step in zip(buffers, steps, strict=True)
            ]
            for sign in (0, 1, -1)
        ]

    def _replay(self):
        self._trials = []
        for buffers in self._starts:
            arguments = self.inputs.arguments([buffer.copy(order="K") for buffer in buffers])
            trial = {"np": np, **dict(zip(self.parameters, arguments, strict=True))}
            for code in self._code:
                exec(code, trial)
            self._trials.append(trial)

    def _behaves(self, statement, mentioned):
        first = self._trials[0][statement.target]
        if (
            first.ndim > 4
            or first.size > LARGEST_SIZE
            or first.dtype not in DTYPES[: 1 if self.smooth else None]
        ):
            return False
        if first.dtype.kind != "f" and mentioned & self.rounded and not statement.tie_free:
            return False
        values = np.array([trial[statement.target] for trial in self._trials], np.float64)
        if not np.all(np.abs(values) <= LARGEST_VALUE):
            return False
        if self.smooth:
            return np.all(np.abs(values[1::3] + values[2::3] - 2 * values[::3]) <= LARGEST_BEND)
        return np.all(np.abs(values[1::2] - values[::2]) <= LARGEST_DRIFT)

    def _keep(self, statement, code, mentioned):
        if statement.target == self.fresh:
            self.locals.append(statement.target)
        self.statements.append(statement)
        self._code.append(code)
        self.read |= mentioned - {statement.target}
        variables = self._trials[0]
        target = variables[statement.target]
        self.has_float32 |= target.dtype == np.float32
        if target.dtype.kind == "f" and (not statement.exact or mentioned & self.rounded):
            names = self.parameters + self.locals
            self.rounded |= {name for name in names if _owner(variables[name]) is _owner(target)}
