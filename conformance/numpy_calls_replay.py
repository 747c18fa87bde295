"""Runs one recorded call in plain Python and compiled, and compares the outcomes."""

from __future__ import annotations

import linecache
import pickle
import warnings
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import ndflow as nf
from ndflow._jit.policy import FrontEnd, force_front_end

#: The rounding error allowed, in machine epsilons of the largest finite element of a result.
MAX_EPSILONS = 256
#: Their error is relative to the magnitude and precision of their first argument, by these factors: they
#: subtract nearly equal numbers, widen their result, or use another approximation than SciPy does.
_ERROR_FACTORS = {
    "scipy.signal.detrend": 1,
    "scipy.signal.csd": 1e-9,
    "scipy.signal.welch": 1e-9,
    "scipy.linalg.det": 1,
    "scipy.spatial.distance.correlation": 0.01,
    "scipy.spatial.distance.cosine": 0.01,
    "scipy.linalg.expm_frechet": 1e4,
}
#: Their results hold uninitialized memory.
_UNINITIALIZED = ("numpy.empty", "numpy.empty_like")


class Call(NamedTuple):
    name: str
    pickled_arguments: bytes

    def describe(self) -> str:
        args, kwargs = pickle.loads(self.pickled_arguments)
        with np.printoptions(threshold=12, edgeitems=2):
            texts = [*map(repr, args), *[f"{name}={value!r}" for name, value in kwargs.items()]]
        return f"{self.name}({', '.join(' '.join(text.split())[:120] for text in texts)})"


class Outcome(NamedTuple):
    result: Any
    error: Exception | None
    #: The positional and keyword arguments after the call.
    arguments: list[Any]


def define_function(parameters: list[str], imports: list[str], body: list[str]) -> Callable[..., Any]:
    """A function of the statements `body`, whose source the AST front end can find."""
    lines = [*imports, f"def function({', '.join(parameters)}):", *[f"    {line}" for line in body]]
    source, namespace = "\n".join(lines) + "\n", dict[str, Any](__name__="generated")
    filename = f"<generated {zlib.crc32(source.encode()):x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    return namespace["function"]


def define_caller(call: Call) -> Callable[..., Any]:
    """A function that takes each argument of `call` as a parameter."""
    args, kwargs = pickle.loads(call.pickled_arguments)
    parameters = [f"argument_{index}" for index in range(len(args) + len(kwargs))]
    keywords = [
        f"{name}={parameter}" for name, parameter in zip(kwargs, parameters[len(args) :], strict=True)
    ]
    expression = f"{call.name}({', '.join([*parameters[: len(args)], *keywords])})"
    return define_function(parameters, [f"import {call.name.partition('.')[0]}"], [f"return {expression}"])


def clear_unspecified(result: Any, call: Call) -> Any:
    """`result`, with zeros in the triangle that `cho_factor` documents as holding arbitrary data."""
    if call.name != "scipy.linalg.cho_factor":
        return result
    factor, is_lower = result
    return (np.tril if np.all(is_lower) else np.triu)(factor), is_lower


def run_call(function: Callable[..., Any], call: Call) -> Outcome:
    args, kwargs = pickle.loads(call.pickled_arguments)
    arguments = [*args, *kwargs.values()]
    np.random.seed(0)
    try:
        return Outcome(clear_unspecified(function(*arguments), call), None, arguments)
    except Exception as error:
        return Outcome(None, error, arguments)


def are_close(actual: Any, expected: Any, min_tolerance: float) -> bool:
    if expected.dtype.kind not in "fc":
        return np.array_equal(actual, expected, equal_nan=expected.dtype.kind in "mM")
    magnitudes = np.abs(expected)
    scale = magnitudes[np.isfinite(magnitudes)].max(initial=0)
    # For float16, `MAX_EPSILONS` would be a quarter of the value.
    tolerance = min(MAX_EPSILONS * float(np.finfo(expected.dtype).eps), 0.01) * scale
    return all(
        np.allclose(part(actual), part(expected), rtol=0, atol=max(tolerance, min_tolerance), equal_nan=True)
        for part in (np.real, np.imag)
    )


def compare_values(actual: Any, expected: Any, path: str, min_tolerance: float | None = 0.0) -> str | None:
    """A description of the first difference, or None. `path` names the value in it.

    `min_tolerance` is an absolute error that is always allowed. With None, no elements are compared.
    """
    if type(actual) is not type(expected):
        return f"{path} has type {type(actual).__name__}, expected {type(expected).__name__}"
    if isinstance(expected, dict):
        return compare_values(list(actual.items()), list(expected.items()), path, min_tolerance)
    if isinstance(expected, (tuple, list)):
        if len(actual) != len(expected):
            return f"{path} has length {len(actual)}, expected {len(expected)}"
        differences = (
            compare_values(item, expected[index], f"{path}[{index}]", min_tolerance)
            for index, item in enumerate(actual)
        )
        return next(filter(None, differences), None)
    if isinstance(expected, (np.ndarray, np.generic, float, complex)):
        actual, expected = np.asarray(actual), np.asarray(expected)
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return f"{path} is {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
        is_equal = min_tolerance is None or are_close(actual, expected, min_tolerance)
    else:
        # SciPy's objects, such as frozen distributions, compare by identity.
        is_equal = actual == expected or type(expected).__module__.startswith("scipy")
    with np.printoptions(threshold=12, edgeitems=3, precision=17):
        return None if is_equal else " ".join(f"{path} is {actual!r}, expected {expected!r}".split())


def get_public_type(error: Exception | None) -> type:
    """The class of `error`, or its nearest base class that is not in a private module."""
    return next(cls for cls in type(error).__mro__ if "._" not in cls.__module__)


def describe_memory(outcome: Outcome) -> list[Any]:
    """For each array of the result: whether it is writeable, and which arguments it shares memory with."""
    results = outcome.result if isinstance(outcome.result, (tuple, list)) else [outcome.result]
    arrays = {index: value for index, value in enumerate(outcome.arguments) if isinstance(value, np.ndarray)}
    return [
        (
            "writeable" if result.flags.writeable else "read-only",
            [index for index, array in arrays.items() if np.shares_memory(result, array)],
        )
        for result in results
        if isinstance(result, np.ndarray)
    ]


def compute_min_tolerance(call: Call) -> float:
    args = pickle.loads(call.pickled_arguments)[0]
    if call.name not in _ERROR_FACTORS or not args or (x := np.asarray(args[0])).dtype.kind not in "iufc":
        return 0.0
    epsilon = np.finfo(np.result_type(x, 1.0)).eps
    return (
        _ERROR_FACTORS[call.name] * MAX_EPSILONS * float(epsilon * np.abs(x[np.isfinite(x)]).max(initial=0))
    )


def compare_outcomes(actual: Outcome, expected: Outcome, call: Call) -> str | None:
    if not isinstance(actual.error, get_public_type(expected.error)):
        return f"the exception is {actual.error!r:.200}, expected {expected.error!r:.200}"
    kwargs = pickle.loads(call.pickled_arguments)[1]
    is_initialized = call.name not in _UNINITIALIZED and (
        "where" not in kwargs or kwargs.get("out") is not None
    )
    is_initialized |= "where" in kwargs and call.name.endswith((".reduce", "sum", "mean", "var", "std"))
    min_tolerance = compute_min_tolerance(call) if is_initialized else None
    if difference := compare_values(actual.result, expected.result, "result", min_tolerance):
        return difference
    if any(name.startswith("overwrite") and value for name, value in kwargs.items()):
        return None  # whether the function then uses its argument's memory is unspecified
    if (actual_memory := describe_memory(actual)) != (expected_memory := describe_memory(expected)):
        return f"the result's memory is {actual_memory}, expected {expected_memory}"
    return compare_values(actual.arguments, expected.arguments, "arguments")


def replay_call(call: Call, front_end: FrontEnd) -> tuple[bool, str | None]:
    """Whether `call` ran compiled, and its first difference from plain Python, if it has one."""
    caller = define_caller(call)
    compiled = nf.jit(caller)
    with warnings.catch_warnings(record=True, action="always") as caught, force_front_end(front_end):
        expected = run_call(caller, call)
        # The first call of a trace runs the compositions, and only the second runs the plan.
        differences = [compare_outcomes(run_call(compiled, call), expected, call) for _ in range(2)]
    has_fallback = any(issubclass(warning.category, nf.CompileWarning) for warning in caught)
    is_compiled = not has_fallback and any(executable.has_run for executable in compiled._executables)
    return is_compiled, differences[0] or differences[1]
