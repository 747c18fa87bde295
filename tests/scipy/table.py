"""The table-driven comparison of ndflow's rules with SciPy.

Each module in `cases/` imports SciPy as a user's module would, and holds `CASES`, a list such as

    Case("special.softmax", lambda x: special.softmax(x, axis=1), normal(2, 3), edges=[([[inf, 0.0]],)])

`test_table.py` holds each to SciPy's values, dtypes and errors, compiled and batched too, and to finite
differences up to the second order.
"""

import importlib
import os
import pathlib
import warnings
import zlib

import numpy as np

import ndflow as nf
from ndflow.core import trees
from ndflow.core.array import shared
from ndflow.core.dispatch import Interpreter
from ndflow.primitives.host import host_call
from ndflow.transforms.conversion.entry import call_converted
from tests.modes import plain


def sampled(items):
    """For the slow modes: every fourth item, or all of them with `NDFLOW_SCIPY_TABLE=full`."""
    return list(items)[:: 1 if os.environ.get("NDFLOW_SCIPY_TABLE") == "full" else 4]


def normal(*shape):
    return lambda rng: rng.normal(size=shape)


def complexes(*shape):
    return lambda rng: rng.normal(size=shape) + 1j * rng.normal(size=shape)


def uniform(low, high, *shape):
    return lambda rng: rng.uniform(low, high, shape)


def integers(low, high, *shape):
    return lambda rng: rng.integers(low, high, shape)


class Case:
    """A call of the function `name`, as `ndflow.coverage("scipy")` spells it.

    An operand is a function from a random generator to an array. Derivatives are checked in those that are
    float or complex, up to `order`. Each of `edges` holds operands at the edge of the domain or beyond it,
    for which SciPy may also raise. A case with `opaque=True` has an option that has no rule.
    """

    def __init__(self, name, function, *operands, edges=(), order=2, tolerance=1e-10, opaque=False):
        self.name, self.function, self.operands, self.edges = name, function, operands, edges
        self.order, self.tolerance, self.opaque = order, tolerance, opaque

    def draw(self, seed):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        return [np.asarray(operand(rng)) for operand in self.operands]

    def expected(self, arrays):
        return self.function(*[array.copy() for array in arrays])

    def compare(self, found, expected):
        found, expected = trees.flatten(plain(found))[0], trees.flatten(expected)[0]
        assert len(found) == len(expected)
        for ours, theirs in zip(map(np.asarray, found), map(np.asarray, expected), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            narrow = theirs.dtype in (np.float32, np.complex64)
            tolerance = max(self.tolerance, 1e-4) if narrow else self.tolerance
            scale = min(1.0, np.abs(theirs[np.isfinite(theirs)]).max(initial=0)) or 1.0
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale)


class _Watcher(Interpreter):
    """Makes functions run as their rules, and notes the opaque calls."""

    def __init__(self):
        self.host_calls = []

    def process(self, primitive, operands, params):
        if primitive is host_call:
            self.host_calls.append(params["call"].name)
        return self.below.process(primitive, operands, params)


def by_rules(function, *arrays):
    """The result, and the names of the host calls that were made for it."""
    watcher = _Watcher()
    with watcher.active():
        result = call_converted(function, *[shared(array.copy()) for array in arrays])
    return result, watcher.host_calls


def check_values(case):
    for seed in range(2):
        arrays = case.draw(seed)
        found, host_calls = by_rules(case.function, *arrays)
        case.compare(found, case.expected(arrays))
        # A rule with no derivative to check must show in this way that it ran.
        assert case.order or bool(host_calls) == case.opaque


def check_edges(case):
    for edge in case.edges:
        arrays = [np.asarray(each) for each in edge]
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", RuntimeWarning)
            try:
                expected = case.expected(arrays)
            except Exception as error:
                expected = error
            try:
                found = by_rules(case.function, *arrays)[0]
            except Exception as error:
                if type(error) is not type(expected):
                    raise
            else:
                assert not isinstance(expected, Exception), f"SciPy raises {expected!r} for {edge}"
                case.compare(found, expected)


def check_derivatives(case, order):
    if not case.opaque:
        return nf.check_gradients(case.function, *case.draw(0), order=order)
    try:
        nf.check_gradients(case.function, *case.draw(0))
    except nf.NoGradientError as error:
        assert "scipy" in str(error)
    else:
        raise AssertionError("the option has a derivative after all")


def check_compiled(case):
    compiled = nf.function(case.function, strict=True)
    for seed in range(3):
        arrays = case.draw(seed)
        case.compare(compiled(*[array.copy() for array in arrays]), case.expected(arrays))
    assert compiled.experimental_get_tracing_count() == 1


def check_batched(case):
    rows = [case.draw(seed) for seed in range(3)]
    found = plain(nf.vmap(case.function)(*map(np.stack, zip(*rows, strict=True))))
    for number, arrays in enumerate(rows):
        case.compare(trees.map_leaves(lambda leaf, at=number: leaf[at], found), case.expected(arrays))


def all_cases():
    files = sorted((pathlib.Path(__file__).parent / "cases").glob("[!_]*.py"))
    return [
        case for file in files for case in importlib.import_module(f"tests.scipy.cases.{file.stem}").CASES
    ]
