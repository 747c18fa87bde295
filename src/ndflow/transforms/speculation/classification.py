"""Which library calls change an argument, and which opaque calls change nothing."""

from __future__ import annotations

import bisect
import heapq
import logging
import operator
from types import BuiltinFunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

from ndflow.semantics.operators import BINARY_OPERATORS
from ndflow.transforms.conversion.libraries import FRAMEWORKS, get_full_name, get_public_name, is_convertible

_IN_PLACE_METHODS = frozenset(op.in_place for op in BINARY_OPERATORS.values() if op.in_place)
#: The methods of containers and NumPy's arrays that change their owner and return None.
PROCEDURES = frozenset(
    """
    append appendleft extend extendleft insert remove clear sort reverse rotate add discard update subtract
    move_to_end difference_update intersection_update symmetric_difference_update fill put resize partition
    setflags close __setitem__ __delitem__ __init__
    """.split()  # noqa: SIM905
)
_MUTATING_METHODS = frozenset(
    {*PROCEDURES, *_IN_PLACE_METHODS, "pop", "popleft", "popitem", "setdefault", "send", "throw", "__next__"}
)
#: By identity, the functions that change their first argument.
_MUTATING_FUNCTIONS = frozenset(
    map(
        id,
        (
            *(next, setattr, delattr, operator.setitem, operator.delitem, operator.iconcat),
            *(bisect.insort_left, bisect.insort_right),
            *[getattr(operator, name) for name in _IN_PLACE_METHODS],
            *[function for name, function in vars(heapq).items() if name.startswith("heap")],
        ),
    )
)
_READ_ONLY_PREFIXES = (
    *(*FRAMEWORKS, "jax.", "scipy.", "numpy.testing.", "numpy.random.bit_generator.", "numpy.errstate."),
    *("numpy.matlib.ones", "numpy.matlib.zeros", "numpy.matlib.eye"),
    *("os.getenv", "posix.cpu_count", "logging.Logger.isEnabledFor", "logging.getLogger"),
    *("warnings.catch_warnings", "warnings.simplefilter", "warnings.filterwarnings"),
)
_READ_ONLY_SUFFIXES = (".__getitem__", ".__len__", ".__array__", ".to_numpy", ".values", ".shape")
#: Parts of the names of the callables, under the prefixes above, that use a generator or a file.
_STATEFUL_PARTS = ("rvs", "rand", "sample", "qmc", "scipy.io.")


def is_mutating_function(function: Any) -> bool:
    return id(function) in _MUTATING_FUNCTIONS or type(function) is operator.methodcaller


def is_mutating_method(function: Any) -> bool:
    """Whether this is a library's bound method that changes its `__self__`."""
    return (
        type(function) in (MethodType, BuiltinFunctionType, MethodWrapperType)
        and getattr(function, "__name__", None) in _MUTATING_METHODS
        and not issubclass(type(function.__self__), (ModuleType, type, str, bytes))
        and not is_convertible(getattr(function, "__func__", None))
    )


def is_read_only(name: str) -> bool:
    """Whether the opaque callable with this qualified name leaves all state as it is."""
    name = get_public_name(name).replace("py_warnings.", "warnings.")
    if name.startswith("scipy.") and any(part in name for part in _STATEFUL_PARTS):
        return False
    return name.startswith(_READ_ONLY_PREFIXES) or name.endswith(_READ_ONLY_SUFFIXES)


def get_logging_target(function: Any, args: tuple[Any, ...]) -> tuple[logging.Logger, int] | None:
    """The logger and the level of a call such as `Logger.debug(*args)`. None for any other call."""
    owner, _, method = get_full_name(function).rpartition(".")
    level = logging.getLevelNamesMapping().get(method.upper())
    if level is None or owner not in ("logging", "logging.Logger"):
        return None
    return logging.getLogger() if owner == "logging" else args[0], level
