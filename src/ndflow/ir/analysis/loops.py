"""The parts of a counted loop, and the jumps that leave a sequence of statements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndflow.ir.structured import Block, Jump, Loop, Statement, walk


def find_exit_targets(body: Sequence[Statement]) -> list[Block | Loop]:
    """The blocks and loops around `body` that it jumps to."""
    inside = dict.fromkeys(walk(body))
    return list({jump.target: None for jump in inside if type(jump) is Jump and jump.target not in inside})


def split_at_exit_test(loop: Loop) -> tuple[list[Any], list[Any]]:
    """The statements before a counted loop's exit test, and the test, the latch and the back edge.

    The second list is empty for a loop that is not counted, or that never repeats.
    """
    tests = [index for index, statement in enumerate(loop.body) if type(statement) is Block]
    repeats = type(loop.body[-1]) is Jump and loop.body[-1].target is loop
    split = tests[-1] if tests and repeats and loop.count is not None else len(loop.body)
    return loop.body[:split], loop.body[split:]
