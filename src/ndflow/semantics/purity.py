"""Which library callables are pure, and which are effects that compiled code repeats. Others are opaque."""

from __future__ import annotations

import builtins
import functools
import math
import warnings
from typing import Any

import numpy as np

from ndflow.semantics import pure_callables

#: For each public module of the allow-lists: the other modules in which its callables are defined.
_DEFINING_MODULES = {
    "os": ("posix", "nt"),
    "os.path": ("posixpath", "ntpath", "genericpath"),
    "numpy.random": ("numpy.random.bit_generator",),
    "numpy.testing": ("numpy.testing.utils",),
    "scipy.signal": ("scipy.signal.windows",),
}
#: The pure functions that map immutable arguments to an immutable result, so that a call can be folded.
FOLDABLE_FUNCTIONS = frozenset(
    {
        *(bool, int, float, complex, str, tuple, range, abs, divmod, pow, round, len, issubclass),
        *(all, any, max, min, sum, bin, hex, chr, ord, format, repr),
        *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.can_cast),
        *[value for value in vars(math).values() if callable(value) and not isinstance(value, type)],
    }
)
#: The functions of `logging`, and the methods of a `Logger`, that emit a record.
LOGGING_METHODS = ("debug", "info", "warning", "error", "critical", "log")
_LOGGING_NAMES = frozenset(f"logging.{owner}{name}" for owner in ("", "Logger.") for name in LOGGING_METHODS)


def normalize_name(name: str) -> str:
    """Remove the private modules from a qualified name, since they differ between versions of a library."""
    package, *parts = name.split(".")
    public_parts = [part for part in parts[:-1] if not part.startswith("_")]
    return ".".join([package if package == "__main__" else package.lstrip("_"), *public_parts, *parts[-1:]])


def _qualify_names(allow_list: dict[str, str]) -> frozenset[str]:
    return frozenset(
        f"{defining_module}.{name}"
        for module, names in allow_list.items()
        for defining_module in (module, *_DEFINING_MODULES.get(module, ()))
        for name in names.split()
    )


_PURE_CLASSES = _qualify_names(pure_callables.PURE_CLASSES)
_PURE_FUNCTIONS = frozenset(
    {
        *_qualify_names(pure_callables.PURE_FUNCTIONS),
        *pure_callables.PURE_QUALIFIED_NAMES,
        *_PURE_CLASSES,
        *[
            f"{cls.__module__}.{cls.__name__}"
            for module in (builtins, np.exceptions, np.dtypes)
            for cls in vars(module).values()
            if isinstance(cls, type) and issubclass(cls, (BaseException, np.dtype))
        ],
    }
)
_TABLE_FUNCTIONS = _qualify_names(pure_callables.TABLE_FUNCTIONS)


@functools.lru_cache(maxsize=4096)
def is_pure(name: str) -> bool:
    """Whether the callable with the qualified name `name` is on the allow-list."""
    name = normalize_name(name)
    return name in _PURE_FUNCTIONS or name.rpartition(".")[0] in _PURE_CLASSES


def is_table_function(name: str) -> bool:
    """Whether a call with constant arguments may be folded, by the callable's qualified name."""
    return normalize_name(name) in _TABLE_FUNCTIONS


def is_effect(function: Any, name: str) -> bool:
    """Whether `function`, whose qualified name is `name`, only displays its arguments."""
    return function is print or function is warnings.warn or name in _LOGGING_NAMES
