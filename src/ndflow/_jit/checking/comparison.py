"""Finds the differences between a compiled run and a run in Python."""

from __future__ import annotations

import collections
import itertools
import re
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ndflow._jit.checking.runs import Run
from ndflow._jit.checking.snapshots import ATOMIC_TYPES, UNBOUND, ObjectState, get_numpy_array, is_same_data
from ndflow.core.array import Array
from ndflow.core.dtypes import is_inexact
from ndflow.frontend.tracing.output_specs import as_numpy
from ndflow.transforms.ownership import owns_class

#: By the item size of a real dtype: the tolerance, in units of the last bit of an array's largest element.
_MAX_ULPS = {2: 4, 4: 64, 8: 256}
#: A larger error is rounding if perturbing the inputs' last bits moves the result by this fraction of it.
_MIN_SENSITIVITY = 1 / 32
_PERTURBATION_COUNT = 3
#: Each array is tested for shared memory against so many others.
_MAX_ALIAS_CANDIDATES = 64
_DECIMAL = re.compile(r"(\d+\.\d{6,})")
_IMMUTABLE_TYPES = (tuple, frozenset, np.generic, np.dtype, range, slice, MethodType, type(abs))


@dataclass
class Difference:
    path: str
    actual: str
    expected: str
    #: Of floats that may differ by amplified rounding: the largest absolute error.
    error: float | None = field(default=None, kw_only=True)

    def __str__(self) -> str:
        return f"{self.path} is {self.actual} compiled, and {self.expected} in Python"


def _format_value(value: Any) -> str:
    return reprlib.Repr(maxstring=200, maxother=200).repr(value)


def _format_type(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")


def _get_epsilon(dtype: np.dtype[Any]) -> tuple[float, int]:
    """The spacing of `dtype` at 1, and how many of those are tolerated."""
    if dtype.kind not in "fc":  # bfloat16
        return 2.0**-7, _MAX_ULPS[2]
    info = np.finfo(dtype)
    return float(info.eps), _MAX_ULPS.get(info.dtype.itemsize, _MAX_ULPS[8])


def _get_magnitude(array: Any) -> float:
    sizes = np.abs(array)
    return float(np.max(sizes, where=np.isfinite(sizes), initial=0))


def _is_same_text(actual: str, expected: str) -> bool:
    """Whether they are equal but for the last digits of long decimals."""
    parts, expected_parts = _DECIMAL.split(actual), _DECIMAL.split(expected)
    if parts[::2] != expected_parts[::2]:
        return False
    for first, second in zip(parts[1::2], expected_parts[1::2], strict=True):
        epsilon, ulps = _get_epsilon(np.dtype("f4" if max(len(first), len(second)) <= 11 else "f8"))
        if abs(float(first) - float(second)) > ulps * epsilon * float(second):
            return False
    return True


class _Comparison:
    """Walks the final states of two runs together. If not `is_exact`, ndflow's arrays count as NumPy's."""

    def __init__(self, actual: Run, expected: Run, is_exact: bool, is_tolerant: bool = True) -> None:
        self._runs, self._is_tolerant = (actual, expected), is_tolerant
        self._is_exact = is_exact and not any(
            issubclass(type(state.value), Array) for state in expected.before.states.values()
        )
        #: For each run, by `id`: the path at which the walk first met an object.
        self._paths: tuple[dict[int, str], ...] = ({}, {})
        self._visited: set[tuple[int, int]] = set()
        self._arrays: list[tuple[str, Any, Any]] = []

    def iterate_differences(self) -> Iterator[Difference]:
        actual, expected = self._runs
        errors = [
            "none" if run.error is None else f"{_format_type(type(run.error))}: {run.error}"
            for run in self._runs
        ]
        if not _is_same_text(*errors):
            yield Difference("the exception", *errors)
            return
        roots = [
            (path, value, expected_value)
            for (path, value), (_, expected_value) in zip(
                actual.after.roots, expected.after.roots, strict=True
            )
        ]
        variables = expected.after.variables
        roots += [
            (path, x, variables[path]) for path, x in actual.after.variables.items() if path in variables
        ]
        for root in roots:
            pending = collections.deque([root])
            while pending:
                yield from self._compare_values(*pending.popleft(), pending)
        for name, text in actual.output.items():
            lines = itertools.zip_longest(text.splitlines(True), expected.output[name].splitlines(True))
            for number, (line, expected_line) in enumerate(lines, 1):
                if not _is_same_text(line or "", expected_line or ""):
                    texts = ["absent" if x is None else repr(x) for x in (line, expected_line)]
                    yield Difference(f"line {number} of the output to {name}", *texts)

    def _compare_values(self, path: str, actual: Any, expected: Any, pending: Any) -> Iterator[Difference]:
        if actual is expected and (type(actual) in ATOMIC_TYPES or actual is UNBOUND):
            return
        pair = (actual, expected)
        # `jit` converts the arrays that `grad` or `ndflow.numpy` return to NumPy's.
        is_exact = self._is_exact and not issubclass(type(expected), Array)
        values = [x if is_exact else _unwrap(x) for x in pair]
        if _format_type(cls := type(values[0])) != _format_type(type(values[1])):
            yield Difference(f"the type of {path}", *[_format_type(type(x)) for x in values])
        elif issubclass(cls, (float, complex, np.generic)):
            yield from self._compare_elements(path, *map(np.asarray, values))
        elif cls in ATOMIC_TYPES:
            if not (_is_same_text(*values) if cls is str else values[0] == values[1]):
                yield Difference(path, *map(_format_value, values))
        elif (id(actual), id(expected)) not in self._visited:
            self._visited.add((id(actual), id(expected)))
            states = [run.after.states[id(x)] for run, x in zip(self._runs, pair, strict=True)]
            if not issubclass(cls, _IMMUTABLE_TYPES) and (is_exact or cls is not np.ndarray):
                yield from self._compare_identities(path, states)
            yield from self._compare_data(path, *states)
            labels = [[label for label, _ in state.children] for state in states]
            if labels[0] == labels[1]:
                for (label, x), (_, y) in zip(states[0].children, states[1].children, strict=True):
                    pending.append((path + label, x, y))
            elif cls in (list, tuple, collections.deque):
                yield Difference(f"the length of {path}", *[str(len(x)) for x in labels])
            else:
                yield Difference(f"the list of entries of {path}", *[", ".join(x) or "empty" for x in labels])

    def _compare_identities(self, path: str, states: list[ObjectState]) -> Iterator[Difference]:
        if states[0].data is None and not states[0].children and _is_value_object(states[0].value):
            return
        origins = []
        for run, paths, state in zip(self._runs, self._paths, states, strict=True):
            if (initial := run.before.states.get(id(state.value))) is not None:
                origins.append(f"the same object as {initial.path}")
            elif (first := paths.setdefault(id(state.value), path)) != path:
                origins.append(f"the same object as {first}")
            else:
                origins.append("a new object")
        if origins[0] != origins[1] and states[0].value is not states[1].value:
            yield Difference(path, *origins)

    def _compare_data(self, path: str, actual: ObjectState, expected: ObjectState) -> Iterator[Difference]:
        if isinstance(actual.data, (np.ndarray, np.generic)):
            yield from self._compare_elements(path, np.asarray(actual.data), np.asarray(expected.data))
            yield from self._compare_memory(
                path, get_numpy_array(actual.value), get_numpy_array(expected.value)
            )
        elif isinstance(actual.data, frozenset):
            if actual.data != expected.data:
                yield Difference(path, _format_value(set(actual.data)), _format_value(set(expected.data)))
        elif actual.data is not None:
            if not is_same_data(actual.data, expected.data):
                yield Difference(f"the state of the generator {path}", "one value", "another")
        elif not actual.children and actual.value is not expected.value and _is_value_object(actual.value):
            texts = _format_value(actual.value), _format_value(expected.value)
            if not _is_same_text(*texts) and (actual.value == expected.value) is False:
                yield Difference(path, *texts)

    def _compare_memory(self, path: str, actual: Any, expected: Any) -> Iterator[Difference]:
        if actual is None or expected is None:
            return
        for other_path, *others in self._arrays:
            shares = [np.may_share_memory(x, y) for x, y in zip((actual, expected), others, strict=True)]
            if shares[0] != shares[1]:
                texts = ["shared" if x else "separate" for x in shares]
                yield Difference(f"the memory of {other_path} and {path}", *texts)
        if len(self._arrays) < _MAX_ALIAS_CANDIDATES:
            self._arrays.append((path, actual, expected))

    def _compare_elements(self, path: str, actual: Any, expected: Any) -> Iterator[Difference]:
        for name in ("dtype", "shape"):
            if getattr(actual, name) != getattr(expected, name):
                yield Difference(
                    f"the {name} of {path}", *[str(getattr(x, name)) for x in (actual, expected)]
                )
                return
        if actual.dtype.names is not None:
            for name in actual.dtype.names:
                yield from self._compare_elements(f"{path}[{name!r}]", actual[name], expected[name])
            return
        if actual.dtype == object or actual.tobytes() == expected.tobytes():
            return
        error = None
        with np.errstate(all="ignore"):
            differs = (actual != expected) & ((actual == actual) | (expected == expected))
            if is_inexact(actual.dtype):
                (epsilon, ulps), magnitude = _get_epsilon(actual.dtype), _get_magnitude(expected)
                errors = np.where(differs, np.abs(actual - expected), 0)
                differs &= ~(errors <= ulps * epsilon * magnitude * self._is_tolerant)
                error = float(errors.max())
                if self._is_tolerant and not error <= epsilon**0.5 * max(
                    magnitude, self._get_input_magnitude()
                ):
                    error = None
        if differs.any():
            index = tuple(np.argwhere(differs)[0].tolist())
            subscript = f"[{', '.join(map(str, index))}]" if index else ""
            yield Difference(path + subscript, str(actual[index]), str(expected[index]), error=error)

    def _get_input_magnitude(self) -> float:
        return max([_get_magnitude(array) for array in _list_float_inputs(self._runs[1])], default=0.0)


def _unwrap(value: Any) -> Any:
    """Unlike `as_numpy`, it does not mark the memory of `value` as exposed."""
    if not issubclass(type(value), Array):
        return value
    return as_numpy(value) if value._is_scalar and not value.trainable else np.asarray(value._data)


def _is_value_object(value: Any) -> bool:
    """Whether it is a library's immutable value, such as a `Decimal`, a `range` or a dtype."""
    cls: Any = type(value)
    has_equality = cls.__eq__ is not object.__eq__ and cls.__hash__ is not None
    return has_equality and cls is not FunctionType and not owns_class(cls)


def _list_float_inputs(run: Run) -> list[np.ndarray[Any, Any]]:
    arrays = [get_numpy_array(state.value) for state in run.before.states.values()]
    return [array for array in arrays if array is not None and array.dtype.kind in "fc"]


def _measure_sensitivity(expected: Run, rerun: Callable[[], Run], is_exact: bool) -> dict[str, float]:
    """By path: how far Python's own floats move when the last bits of its input arrays change."""
    generator, sensitivity = np.random.default_rng(0), collections.defaultdict[str, float](float)
    for _ in range(_PERTURBATION_COUNT):
        expected.before.restore()
        for array in _list_float_inputs(expected):
            if array.flags.writeable:
                with np.errstate(all="ignore"):
                    array *= 1 + _get_epsilon(array.dtype)[0] * generator.integers(-1, 2, array.shape)
        for difference in _Comparison(rerun(), expected, is_exact, is_tolerant=False).iterate_differences():
            path = _remove_subscript(difference.path)
            sensitivity[path] = max(sensitivity[path], difference.error or 0.0)
    return sensitivity


def _remove_subscript(path: str) -> str:
    return re.sub(r"\[[\d, ]+\]$", "", path)


def iterate_differences(
    actual: Run, expected: Run, is_exact: bool, rerun: Callable[[], Run] | None
) -> Iterator[Difference]:
    """Cancellation amplifies rounding. `rerun` repeats the `expected` run, to tell that from a wrong value.

    Without `rerun`, an error that is small enough to be amplified rounding is accepted.
    """
    sensitivity: dict[str, float] | None = None
    for difference in _Comparison(actual, expected, is_exact).iterate_differences():
        if difference.error is None:
            yield difference
        elif rerun is not None:
            if sensitivity is None:
                sensitivity = _measure_sensitivity(expected, rerun, is_exact)
            if sensitivity[_remove_subscript(difference.path)] < _MIN_SENSITIVITY * difference.error:
                yield difference


def assert_same_runs(
    name: str, actual: Run, expected: Run, is_exact: bool, rerun: Callable[[], Run] | None
) -> None:
    if (difference := next(iterate_differences(actual, expected, is_exact, rerun), None)) is not None:
        raise AssertionError(f"{name} differs when compiled: {difference}") from actual.error
