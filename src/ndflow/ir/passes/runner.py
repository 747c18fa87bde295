"""Runs passes, and in the test suite verifies the program before and after each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Concatenate

from ndflow.ir.structured import StructuredProgram

type Pass[**P, R] = Callable[Concatenate[StructuredProgram, P], R]

#: None outside the test suite, so that the verifier is not even imported.
_verify: Callable[[StructuredProgram, str], None] | None = None


def _enable_verification() -> None:
    global _verify
    from ndflow.ir.verifier import verify_program

    _verify = verify_program


def structured_pass[**P, R](function: Pass[P, R]) -> Pass[P, R]:
    """Decorate a function that rewrites its first argument in place, or returns a new program."""

    @functools.wraps(function)
    def run_pass(program: StructuredProgram, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if _verify is None:
            return function(program, *args, **kwargs)
        _verify(program, f"before {function.__name__}")
        result = function(program, *args, **kwargs)
        _verify(result if isinstance(result, StructuredProgram) else program, f"after {function.__name__}")
        return result

    return run_pass


def run_passes(program: StructuredProgram, passes: Sequence[Callable[[StructuredProgram], object]]) -> None:
    """Apply in-place passes in order. Each is verified, whether or not it is a `structured_pass`."""
    for function in passes:
        structured_pass(getattr(function, "__wrapped__", function))(program)
