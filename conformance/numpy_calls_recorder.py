"""A pytest plugin that records the calls which a test module makes to a set of functions.

Only the test module's globals are replaced, so the library under test runs unaltered.
"""

from __future__ import annotations

import functools
import json
import os
import pickle
import pkgutil
import time
from collections import Counter
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

#: The environment variables for the JSON list of qualified function names, and for the output file.
NAMES_VARIABLE, OUTPUT_VARIABLE = "NDFLOW_RECORD_NAMES", "NDFLOW_RECORD_OUTPUT"
MAX_BYTES = 20_000
MAX_CALL_SECONDS = 0.05
#: For one function, so that a test's loop over many values does not fill the sample.
MAX_CALLS_PER_TEST = 8

_PLAIN_TYPES = (type(None), type(...), bool, int, float, complex, str, slice, range)
_calls: dict[tuple[str, bytes], None] = {}
_call_counts: Counter[str] = Counter()
_patched_modules: set[ModuleType] = set()


def is_plain_data(value: Any, depth: int = 0) -> bool:
    """Whether `value` can be unpickled without the test module."""
    if type(value) in (list, tuple):
        return depth < 8 and len(value) < MAX_BYTES and all(is_plain_data(item, depth + 1) for item in value)
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "biufcmMSU" and value.nbytes < MAX_BYTES
    if isinstance(value, type):
        return value.__module__ in ("builtins", "numpy")
    return type(value) in _PLAIN_TYPES or (isinstance(value, np.dtype) and value.kind in "biufc")


class RecordingFunction:
    def __init__(self, name: str, function: Any) -> None:
        self._name, self._function = name, function

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._function, name)
        is_ufunc_method = name in ("reduce", "accumulate", "reduceat", "outer", "at")
        return RecordingFunction(f"{self._name}.{name}", member) if is_ufunc_method else member

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _call_counts[self._name] >= MAX_CALLS_PER_TEST or not is_plain_data((*args, *kwargs.values())):
            return self._function(*args, **kwargs)
        pickled, start, result = pickle.dumps((args, kwargs)), time.process_time(), None
        try:
            result = self._function(*args, **kwargs)
            return result
        finally:
            is_small = max(len(pickled), getattr(result, "nbytes", 0)) < MAX_BYTES
            if is_small and time.process_time() - start < MAX_CALL_SECONDS:
                _call_counts[self._name] += (self._name, pickled) not in _calls
                _calls[self._name, pickled] = None


class RecordingModule:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return wrap_value(getattr(self._module, name))


@functools.cache
def load_functions() -> dict[int, RecordingFunction]:
    """The recorder for each function, by the identity of the function."""
    functions = {name: pkgutil.resolve_name(name) for name in json.loads(os.environ[NAMES_VARIABLE])}
    return {id(function): RecordingFunction(name, function) for name, function in functions.items()}


def wrap_value(value: Any) -> Any:
    if type(value) is ModuleType and value.__name__.partition(".")[0] in ("numpy", "scipy"):
        return RecordingModule(value)
    return load_functions().get(id(value), value)


def pytest_runtest_setup(item: Any) -> None:
    _call_counts.clear()
    if item.module not in _patched_modules:
        _patched_modules.add(item.module)
        namespace = vars(item.module)
        namespace.update({name: wrap_value(value) for name, value in namespace.items()})


def pytest_sessionfinish() -> None:
    if _patched_modules:
        Path(os.environ[OUTPUT_VARIABLE]).write_bytes(pickle.dumps(list(_calls)))
