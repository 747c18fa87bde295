"""A builder with run-time checks and failures, and the exceptions that interrupt building."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from ndflow.core.errors import Site
from ndflow.ir.builder import MAX_SIZE, Builder
from ndflow.ir.structured import (
    OBJECT,
    REFERENCE,
    Block,
    BoxingSpec,
    Exit,
    If,
    Jump,
    MutableVariable,
    Op,
    Scalar,
    Statement,
    Value,
    View,
    make_call_spec,
)

_MAX_CASES = 8


class Unsupported(Exception):
    """Something has no compiled form. The argument says what."""

    site: Site | None = None


class NeedsConstant(Unsupported):
    """Capture could continue if the enclosing loop were unrolled."""


class PathTerminated(BaseException):
    """The path has ended, in a jump or a failure."""


class UndecidedCondition(BaseException):
    """An operation needs a bool that is only known at run time. It is emitted again for each value."""

    def __init__(self, condition: Value) -> None:
        self.condition = condition


class RestartCapture(BaseException):
    """An inferred fact invalidates what has been captured, so capture starts again."""


class CheckedBuilder(Builder):
    #: The `ArrayEmitter` through which primitives emit into this builder.
    tracer: Any

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        #: Grows with each operation that cannot be repeated or left out.
        self.effects = 0
        #: Inside `try`: for each handler the classes that it catches, and what jumps to it.
        self.handlers: list[tuple[Any, Callable[[], NoReturn]]] = []
        self.view_definitions: dict[View, Op] = {}

    def emit(self, name: str, operands: Sequence[Any], results: Sequence[Any] = (), **params: Any) -> Op:
        op = super().emit(name, operands, results, **params)
        if name == "view":
            self.view_definitions[results[0]] = op
        return op

    @contextlib.contextmanager
    def insert_into(self, block: list[Statement], known: dict[Any, Any]) -> Iterator[None]:
        """Emit at the end of `block`, where the facts in `known` hold."""
        outer = self.block, self.known
        self.block, self.known = block, known
        try:
            yield
        finally:
            self.block, self.known = outer

    def emit_if(
        self, condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any] = lambda: None
    ) -> None:
        """Emit a branch whose arms fall through. Their results reach later code only through variables."""
        self.block.append(statement := If(condition, [], []))
        for emit_arm, block in ((then, statement.then), (otherwise, statement.otherwise)):
            with self.insert_into(block, dict(self.known)):
                emit_arm()

    def jump_if(self, condition: Value, target: Block) -> None:
        self.block.append(If(condition, [Jump(target)], []))

    def increment(self, variable: MutableVariable, step: int) -> None:
        self.assign([variable], [self.add(self.get(variable), step)])

    def emit_callback(
        self, function: Callable[..., Any], objects: Sequence[Value | int], result_type: type | None = None
    ) -> Sequence[Value]:
        """Call `function` at run time on Python objects, each a reference or the index of a guard register.

        With a `result_type`, the one result is a reference to the object that it returns.
        """
        references = [operand for operand in objects if type(operand) is Value]
        specs = [
            (int(BoxingSpec.OBJECT),) if type(operand) is Value else (int(BoxingSpec.REGISTER), operand)
            for operand in objects
        ]
        expected = ((result_type, OBJECT),) if result_type else ()
        self.effects += 1
        return self.emit(
            "host",
            references,
            [Value(REFERENCE) for _ in expected],
            host=self.program.add_callback(make_call_spec(function, specs), expected),
            slots=[REFERENCE] * len(references),
            may_deoptimize=bool(expected),
        ).results

    def decide(self, condition: Scalar) -> bool:
        if type(condition := self.settled(condition)) is Value:
            raise UndecidedCondition(condition)
        return bool(condition)

    def speculate(self, rule: Callable[[], Any]) -> Any:
        """Call `rule`. Each size test that it makes is assumed to have its likely result, or deoptimizes."""
        for _ in range(_MAX_CASES):
            effects = self.effects
            try:
                return rule()
            except UndecidedCondition as question:
                condition = question.condition
            if self.effects != effects:
                break
            self.deoptimize_if(condition if self.is_unlikely(condition) else self.negate(condition))
        raise Unsupported("a derivative has too many cases that depend on sizes")

    def emit_detached(self, emit: Callable[[], Any]) -> tuple[list[Statement], Any]:
        """The statements that `emit` emits, which are left out of the current block, and its result."""
        outer, self.block = self.block, []
        try:
            return self.block, emit()
        except PathTerminated:
            raise Unsupported("a transformed function always raises") from None
        finally:
            self.block = outer

    def mark_fallible(self) -> None:
        """Call before an op whose errors no handler would see. Inside `try`, they deoptimize."""
        if self.handlers:
            self.emit("trying", (True,), may_deoptimize=True)

    def handle(self, error: type[BaseException]) -> None:
        """Go to the handler for an error, if there is one."""
        for caught, jump in reversed(self.handlers):
            if issubclass(error, caught):
                jump()

    def leave(self, exit_kind: Exit) -> NoReturn:
        self.block.append(exit_kind)
        raise PathTerminated

    def fail(self, error: type[BaseException], message: str, *numbers: Scalar) -> NoReturn:
        self.handle(error)
        self.emit("fail", (*numbers, 0, 0)[:2], host=self.program.failure(self.site, error, message))
        raise PathTerminated

    def fail_as(self, error: BaseException) -> NoReturn:
        """Raise at run time the `error` that was raised at compile time."""
        self.fail(type(error), str(error).replace("{", "{{").replace("}", "}}"))

    def check(self, condition: Scalar, failure: Callable[[], NoReturn]) -> None:
        """Emit `failure`, which never returns, for the case that `condition` is true."""
        if type(condition := self.settled(condition)) is not Value:
            if condition:
                failure()
            return
        outer, statement = self.block, If(condition, [], [], is_check=True)
        outer.append(statement)
        known, self.block = self.known, statement.then
        self.known = dict(known) if self.handlers else known
        try:
            failure()
        except PathTerminated:
            pass
        finally:
            self.block, self.known = outer, known
        self.assume(condition, False)

    def fail_if(self, condition: Scalar, error: type[BaseException], message: str, *numbers: Scalar) -> None:
        self.check(condition, lambda: self.fail(error, message, *numbers))

    def deoptimize_if(self, condition: Scalar) -> None:
        self.check(condition, lambda: self.leave(Exit.DEOPTIMIZED))

    def position(self, index: Scalar, size: Scalar, message: str) -> Scalar:
        """An index with negatives wrapped, once it is checked. The message may show it and the size."""
        low, high = self.bounds(index)
        wrapped = (
            index
            if low >= 0
            else self.add(index, size)
            if high < 0
            else self.pure("wrap", "int64", index, size)
        )
        if self.bounds(wrapped)[0] < 0 or self.compare("less", wrapped, size) is not True:
            is_known = Value not in (type(wrapped), type(size))
            outside = True if is_known else self.pure("outside", "bool", wrapped, size)
            self.fail_if(outside, IndexError, message, index, size)
        return self.narrow(wrapped, 0, self.bounds(size)[1] - 1)

    def check_sizes(self, shape: Sequence[Scalar]) -> None:
        """Reject the `shape` of a new array as NumPy does, before any arithmetic on it can overflow."""
        max_size = 1
        for size in shape:
            self.fail_if(self.compare("less", size, 0), ValueError, "negative dimensions are not allowed")
            max_size *= max(self.bounds(size)[1], 1)
        if max_size > MAX_SIZE:
            total: Scalar = 1.0
            for size in shape:
                total = self.apply("multiply", "float64", total, self.cast(self.larger(size, 1), "float64"))
            too_large = self.compare("greater", total, float(MAX_SIZE))
            self.fail_if(too_large, MemoryError, "an array of this shape is too large to allocate")
            for size in shape:
                self.narrow(size, 0, MAX_SIZE)
