"""The table-driven comparison of `ndflow.numpy` with NumPy.

Each module in `cases/` holds `CASES`, a list such as

    Case("take", lambda xp, a, i: xp.take(a, i, axis=0), Operand("N ..."), Indices("k", "N"), gradient=True)

`test_table.py` draws seeded operands for each, and compares values, dtypes, shapes, scalars, aliasing, writes
to the operands and exception types in every mode. A compiled case is then called on further inputs of the
same shapes. NDFLOW_TEST_DRAWS=10 draws ten times as many.
"""

import contextlib
import copy
import functools
import importlib
import os
import pathlib
import warnings
import zlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np

import ndflow as nf
import ndflow.numpy as tnp
from ndflow._jit.policy import FrontEnd
from ndflow.core import trees
from ndflow.core.views import path_of, replay
from ndflow.primitives.conversion import PYTHON_SCALARS
from tests.modes import MODES, compiled_once

BOOL = ("bool",)
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGER = SIGNED + UNSIGNED
FLOAT = ("float16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
INEXACT = FLOAT + COMPLEX
REAL = BOOL + INTEGER + FLOAT
ALL = REAL + COMPLEX

DRAWS = {"eager": 4, "composed": 16, "batched": 4, "compiled": 1}
_MORE = int(os.environ.get("NDFLOW_TEST_DRAWS", "1"))
_TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-10, 16: 1e-10}


class Draw:
    """The random choices that the operands of one call share."""

    def __init__(self, rng, smooth):
        self.rng = rng
        #: For a gradient, and for the first draw: no empty axis, NaN, infinity or tie, and the widest floats.
        self.smooth = smooth
        self.special = not smooth and rng.random() < 0.3
        self.sizes = {}
        self.dtype = None
        #: If set, the source of other values for the same shapes, dtypes and strides.
        self.other_values = None

    def variant(self, seed, special):
        """A copy, made before any operand is drawn, that differs from this only in its values."""
        twin = copy.deepcopy(self)
        twin.other_values = np.random.default_rng(seed), special
        return twin

    def values(self, make):
        """Calls `make(rng, special)`. A variant draws the original's too, to stay in step with it."""
        values = make(self.rng, self.special)
        return make(*self.other_values) if self.other_values else values

    def size(self, name):
        if name not in self.sizes:
            may_be_empty = name[0].islower() and not self.smooth and self.rng.random() < 0.12
            self.sizes[name] = 0 if may_be_empty else int(self.rng.integers(1 + self.smooth, 5))
        return self.sizes[name]

    def shape(self, description):
        shape = []
        for word in description.split():
            if word in ("...", "~"):
                rank = self.sizes.setdefault("...", int(self.rng.integers(self.smooth, 3)))
                axes = [self.size(f"axis {number}") for number in range(rank)]
                if word == "~":
                    axes = [1 if self.rng.random() < 0.3 else size for size in axes]
                    axes = axes if shape else axes[self.rng.integers(rank + 1) :]
                shape += axes
            else:
                shape.append(int(word) if word.isdigit() else self.size(word))
        return tuple(shape)

    def dtype_from(self, dtypes):
        if self.smooth and "float64" in dtypes:
            dtypes = [name for name in dtypes if name in ("float64", "complex128")]
        elif self.smooth and "complex128" in dtypes:
            dtypes = ["complex128"]
        if self.dtype not in dtypes or self.rng.random() < 0.3:
            self.dtype = dtypes[self.rng.integers(len(dtypes))]
        return np.dtype(self.dtype)

    def laid_out(self, values):
        """The same values, maybe in another order of axes or with negative strides."""
        if values.ndim > 1 and self.rng.random() < 0.3:
            axes = self.rng.permutation(values.ndim)
            values = values.transpose(axes).copy().transpose(np.argsort(axes))
        if values.ndim and self.rng.random() < 0.3:
            axis = self.rng.integers(values.ndim)
            values = np.flip(np.flip(values, axis).copy(order="K"), axis)
        return values


@dataclass(frozen=True)
class Operand:
    """An array to draw.

    `shape` is words: a number; a name, for a size up to 4 that is the same in each operand and may be 0
    unless the name is a capital; "..." for up to two more such axes; "~" for axes that broadcast
    to "...". Values lie between `low` and `high`, with NaN, infinity and zeros at times if `special`.
    `prepare` turns the values into the operand (sorted, say, or positive definite).
    """

    shape: str = "..."
    dtypes: tuple[str, ...] = ALL
    _: KW_ONLY
    low: float = -4
    high: float = 4
    special: bool = True
    prepare: Callable | None = None

    def draw(self, draw):
        shape, dtype = draw.shape(self.shape), draw.dtype_from(self.dtypes)
        values = draw.values(lambda rng, special: self._values(shape, dtype, rng, special))
        return draw.laid_out(values if self.prepare is None else np.array(self.prepare(values)))

    def _values(self, shape, dtype, rng, special):
        if dtype.kind == "b":
            values = rng.random(shape) < 0.5
        elif dtype.kind in "iu":
            low = max(int(np.ceil(self.low)), 0) if dtype.kind == "u" else int(np.ceil(self.low))
            values = rng.integers(low, max(low, int(self.high)) + 1, shape)
        else:
            values = rng.uniform(self.low, self.high, shape)
            if dtype.kind == "c":
                values = values + 1j * rng.uniform(self.low, self.high, shape)
            if special and self.special:
                odd = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0], shape)
                values = np.where(rng.random(shape) < 0.4, odd, values)
        return np.array(values).astype(dtype)


@dataclass(frozen=True)
class Indices:
    """Integers, negative ones too, that index an axis of the size named `into`. A few are past its end."""

    shape: str
    into: str
    dtypes: tuple[str, ...] = ("int64", "int32")

    def draw(self, draw):
        size = max(1, draw.size(self.into)) + (not draw.smooth and draw.rng.random() < 0.1)
        dtype = self.dtypes[draw.rng.integers(len(self.dtypes))]
        shape = draw.shape(self.shape)
        return draw.laid_out(np.array(draw.values(lambda rng, _: rng.integers(-size, size, shape)), dtype))


class Case:
    """A call of the function `name` (as `ndflow.coverage()` spells it), written `function(xp, *operands)`.

    | Option | Meaning |
    |---|---|
    | `gradient` | also compare its gradient with finite differences |
    | `batches=False` | its shape depends on data, so it is not run under `vmap` |
    | `skip` | other modes to leave out |
    | `covers` | further names that it tests |
    | `tolerance` | a factor on the rounding error allowed; 0 asks for equal values |
    | `aliasing=False` | NumPy's own result shares memory with an operand only by accident |
    | `raises` | NumPy refuses every draw; without this, one draw at least has to succeed |
    """

    def __init__(
        self,
        name,
        function,
        *operands,
        gradient=False,
        batches=True,
        skip=(),
        covers=(),
        tolerance=1,
        aliasing=True,
        raises=False,
    ):
        self.name, self.function, self.operands = name, function, operands
        self.gradient, self.tolerance, self.aliasing, self.raises = gradient, tolerance, aliasing, raises
        self.covers = (name, *covers)
        self.modes = [
            mode for mode in MODES if mode not in skip and (mode != "batched" or (batches and operands))
        ]

    def draws(self, purpose, count, smooth=False):
        return (inputs[0] for inputs in self.draws_with_variants(purpose, count, smooth))

    def draws_with_variants(self, purpose, count, smooth=False, variants=()):
        """Each draw's operands, then the like for each of `variants`: whether it has special values."""
        seed = zlib.crc32(f"{self.name} {purpose}".encode())
        rng = np.random.default_rng(seed)
        for number in range(count * _MORE if self.operands else 1):
            draw = Draw(rng, smooth or number == 0)
            twins = [draw.variant([seed, number, k], special) for k, special in enumerate(variants)]
            yield [[operand.draw(each) for operand in self.operands] for each in (draw, *twins)]


def all_cases():
    """Each case, by an id such as "joining-stack-0"."""
    cases = {}
    for path in sorted((pathlib.Path(__file__).parent / "cases").glob("[a-z]*.py")):
        seen = []
        for case in importlib.import_module(f"tests.numpy.cases.{path.stem}").CASES:
            cases[f"{path.stem}-{case.name}-{seen.count(case.name)}"] = case
            seen.append(case.name)
    return cases


def _copies(arrays):
    flips = [(*[slice(None, None, -1 if stride < 0 else 1) for stride in a.strides], ...) for a in arrays]
    return [
        a[flip].copy(order="K")[flip] if a.ndim else a.copy() for a, flip in zip(arrays, flips, strict=True)
    ]


def public_type(error):
    """The class of an exception, or its nearest base that NumPy does not keep private."""
    return next(cls for cls in type(error).__mro__ if "._" not in cls.__module__)


def assert_same(actual, expected, tolerance=1, scalars=True):
    """One result against NumPy's. A scalar array may stand for a Python number."""
    if not isinstance(expected, (np.ndarray, np.generic)):
        if isinstance(expected, (float, complex)):
            np.testing.assert_allclose(actual, expected, rtol=1e-10 * tolerance)
        else:
            assert actual == expected
        return
    assert isinstance(actual, (np.ndarray, np.generic)), f"{actual!r} is no array"
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{actual.dtype}{actual.shape}, where NumPy has {expected.dtype}{expected.shape}"
    )
    if scalars:
        assert isinstance(actual, np.generic) == isinstance(expected, np.generic), (
            f"{type(actual).__name__}, where NumPy has {type(expected).__name__}"
        )
    if expected.dtype.kind == "V":
        actual, expected, tolerance = actual.astype("float32"), expected.astype("float32"), 400 * tolerance
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected)
        return
    error = _TOLERANCES[expected.real.dtype.itemsize] * tolerance
    scale = float(np.abs(expected[np.isfinite(expected)].astype("complex128")).max(initial=1))
    np.testing.assert_allclose(actual, expected, rtol=error, atol=error * min(scale, 1e300) / 10)


def _sharing(results, operands):
    return [
        [isinstance(result, np.ndarray) and np.shares_memory(result, operand) for operand in operands]
        for result in results
    ]


def compare(function, arrays, mode, tolerance=1, aliasing=True):
    """Run `function(xp, *arrays)` in NumPy and in one mode. Returns whether NumPy accepted the call."""
    if mode == "batched":
        arrays = [np.stack([a, a])[1] for a in arrays]
    run = functools.partial(MODES[mode], lambda *given: (function(tnp, *given), given))
    return _compare(function, run, arrays, tolerance, aliasing, rows=mode == "batched")


def _compare(function, run, arrays, tolerance, aliasing, rows=False):
    operands = _copies(arrays)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        for category in (RuntimeWarning, DeprecationWarning):
            warnings.simplefilter("ignore", category)
        try:
            expected = function(np, *operands)
        except Exception as refusal:
            try:
                run(*arrays)
            except public_type(refusal):
                return False
            raise AssertionError(f"NumPy raises {refusal!r}, and ndflow does not") from None
        actual, given = run(*arrays)
        (results, structure), (wanted, expected_structure) = trees.flatten(actual), trees.flatten(expected)
        assert structure == expected_structure
        for result, reference in zip([*results, *given], [*wanted, *operands], strict=True):
            assert_same(result, reference, tolerance, scalars=not rows)
            if type(reference) in PYTHON_SCALARS and not rows:
                assert type(result) is type(reference), f"{result!r}, where NumPy has {reference!r}"
    if aliasing and not rows:
        assert _sharing(results, given) == _sharing(wanted, operands), "other memory is shared than in NumPy"
    return True


@contextlib.contextmanager
def _showing(arrays):
    try:
        yield
    except Exception as error:
        error.add_note("operands:\n" + "\n".join(f"{a!r} strides {a.strides}" for a in arrays))
        raise


def _returns_python_number(function, arrays):
    """Only `nf.jit` promises NumPy's type for such a result."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        return any(type(leaf) in PYTHON_SCALARS for leaf in trees.flatten(function(np, *_copies(arrays)))[0])
    return False


def check_compiled(case, front_end):
    """One compiled function meets a draw, then other values, then values with NaN, infinity and ties."""

    def shapes(xp, *operands):
        return [np.shape(leaf) for leaf in trees.flatten(case.function(xp, *operands))[0]]

    functions, variants = [case.function], [False, True]
    if case.operands and "batched" not in case.modes and front_end is FrontEnd.TRACER:
        # Data may set a shape. That must hold too when nothing reads the array's elements.
        functions, variants = [*functions, shapes], [*variants, True, True]
    for inputs in case.draws_with_variants("compiled", DRAWS["compiled"], variants=variants):
        for function in functions:
            decorator = nf.jit if _returns_python_number(function, inputs[0]) else nf.function
            run = compiled_once(functools.partial(function, tnp), front_end, decorator)
            for arrays in inputs:
                with _showing(arrays):
                    _compare(function, run, arrays, case.tolerance, case.aliasing)


def check(case, mode):
    if mode == "compiled":
        check_compiled(case, FrontEnd.TRACER)
        return
    accepted = []
    for arrays in case.draws(mode, DRAWS[mode]):
        with _showing(arrays):
            accepted.append(compare(case.function, arrays, mode, case.tolerance, case.aliasing))
    if mode == "composed":
        assert any(accepted) != case.raises, f"NumPy accepted {sum(accepted)} of {len(accepted)} draws"


def noise(rng, like):
    real = rng.normal(size=like.shape)
    return real + 1j * rng.normal(size=like.shape) if like.dtype.kind == "c" else real


def inexact(result):
    return [leaf for leaf in trees.flatten(result)[0] if np.dtype(getattr(leaf, "dtype", int)).kind in "fc"]


def _check_gradient_at(function, arrays, tolerance, step=1e-6):
    rng = np.random.default_rng(0)
    weights = [noise(rng, leaf) for leaf in inexact(function(np, *_copies(arrays)))]

    def loss(xp, operands):
        leaves = inexact(function(xp, *[operand.copy() for operand in operands]))
        return sum((leaf * weight).real.sum() for leaf, weight in zip(leaves, weights, strict=True))

    sources = [tnp.array(a) for a in arrays]
    positions = [position for position, a in enumerate(arrays) if a.dtype.kind in "fc"]
    assert weights and positions, "the case has nothing to differentiate"
    with nf.GradientTape() as tape:
        tape.watch([sources[position] for position in positions])
        total = loss(tnp, sources)
    for position, gradient in zip(
        positions, tape.gradient(total, [sources[p] for p in positions]), strict=True
    ):
        direction = noise(rng, arrays[position])
        above, below = (
            loss(
                np, [np.asarray(a + shift * direction) if p == position else a for p, a in enumerate(arrays)]
            )
            for shift in (step, -step)
        )
        slope = np.sum(gradient.numpy().conj() * direction).real
        assert np.isfinite(slope), f"the gradient of operand {position} is {gradient}"
        error = 1e-5 * max(1, tolerance)
        np.testing.assert_allclose(slope, (above - below) / (2 * step), rtol=error, atol=error)


def check_gradient(case):
    """The slope in a random direction of each inexact operand, against NumPy's central difference."""
    checked = 0
    for arrays in case.draws("gradient", 3, smooth=True):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
            try:
                case.function(np, *_copies(arrays))
            except TypeError:
                continue
            _check_gradient_at(case.function, arrays, case.tolerance)
        checked += 1
    assert checked, "NumPy accepted no draw"


def check_replay(case):
    """A view that NumPy made while nothing was recording is the one that its composition describes."""
    for arrays in case.draws("replay", DRAWS["eager"]):
        with warnings.catch_warnings(action="ignore"):
            try:
                case.function(np, *_copies(arrays))
            except Exception:
                continue
            results = trees.flatten(case.function(tnp, *map(tnp.asarray, _copies(arrays))))[0]
        for view in results:
            if isinstance(view, nf.Array) and view.base is not None:
                twin = replay(view.base, [step for _, step in path_of(view)])
                assert_same(twin.numpy(), view.numpy(), tolerance=0)
