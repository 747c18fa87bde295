"""ndflow's own exceptions and warnings, and the place in the user's code that they point to."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.util
import os
import warnings
from types import CodeType, FunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ndflow.runtime._native import configure_sites, user_depth
from ndflow.runtime._native import user_site as user_site


def _folder_of(package: str) -> str:
    """Where a package lies, found without the cost of importing it."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"ndflow needs {package}: pip install {package}", name=package)
    return os.path.dirname(spec.origin) + os.sep


_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    # These call back into ndflow on its own behalf.
    _folder_of("optree"),
    contextlib.__file__,
)


class NoGradientError(TypeError):
    """A gradient needs an operation that has no derivative rule."""

    __module__ = "ndflow"


class GradientLostWarning(UserWarning):
    """A differentiated value left ndflow, so no gradient flows through what is made from it."""

    __module__ = "ndflow"


class CompileError(RuntimeError):
    """A function with `strict=True` cannot be compiled."""

    __module__ = "ndflow"


class CompileWarning(UserWarning):
    """A function cannot be compiled, and runs as ordinary Python."""

    __module__ = "ndflow"


class NoValueError(TypeError):
    """Python asked for the numbers in an array that stands for many values, or for none yet."""


class RowsDiverge(NoValueError):
    """Python has to run for each row of a batch: a branch or a size differs, or it has an effect."""


class NotComposable(TypeError):
    """Primitives cannot express this call (it has strings, say), so NumPy has to run it."""


class Site(NamedTuple):
    """A line of the user's code."""

    code: CodeType
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.code.co_filename)}:{self.line}"


# `user_site()` is the innermost line outside ndflow and the libraries that it calls through.
configure_sites(Site, _LIBRARIES)


def no_rule(name: str, site: Site) -> NoGradientError:
    return NoGradientError(
        f"{name} has no derivative rule (called at {site}).\n"
        "Give it one with ndflow.custom_op(..., gradient=...), "
        "or pass its inputs through ndflow.stop_gradient."
    )


def raise_at(site: Site, error: BaseException) -> NoReturn:
    """Raise with a frame at the user's line in the traceback, though that line's code is not running."""
    code = compile("raise error", site.code.co_filename, "exec")
    exec(code.replace(co_name=site.code.co_name, co_firstlineno=site.line), {"error": error})
    raise error


@functools.lru_cache(maxsize=1024)
def _calling_code(file: str, name: str, line: int) -> CodeType:
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    return code.replace(co_filename=file, co_name=name, co_firstlineno=line)


def caller_at(site: Site, namespace: dict[str, Any]) -> Any:
    """`call_at` for one site. Its frame has these globals, by which `warnings` knows the user's module."""
    return FunctionType(_calling_code(site.code.co_filename, site.code.co_name, site.line), namespace)


def call_at(site: Site, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call from a frame at the user's line, which tracebacks and loggers then name."""
    return caller_at(site, {"__builtins__": builtins})(function, args, kwargs)


def warn_user(message: str, category: type[Warning]) -> None:
    """Warn from the user's line, however deep in ndflow the cause was found."""
    warnings.warn(message, category, stacklevel=user_depth() + 1)


def check_callable(f: object, transform: str) -> None:
    """Refuse `grad(f(x))` and its like where they are written, and not at the first call."""
    if not callable(f):
        raise TypeError(
            f"{transform} takes a function, not {type(f).__name__}: pass the function itself, "
            f"and give its arguments to the result, as in {transform}(f)(x)"
        )


class MissingExtra(ImportError):
    """An optional library is not installed."""


def import_extra(name: str, title: str) -> None:
    """Import the library of the extra with this name."""
    try:
        importlib.import_module(name)
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == name
        state = f"is not installed: pip install {name}" if is_absent else f"fails to import: {error}"
        raise MissingExtra(f"this needs {title}, which {state}") from error


class GuardFailed(Exception):
    """A recorded program met a value or a shape other than the one that it was recorded for."""
