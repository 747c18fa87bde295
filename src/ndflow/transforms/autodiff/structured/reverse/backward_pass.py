"""The control flow of the backward pass.

The forward pass pushes the number of the jump that it takes wherever several meet, and the iteration count of
each loop that it leaves. In the backward pass, one variable holds the number of the jump that is being
retraced. The statements after that jump were not executed, and are skipped.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ndflow.core.array import literal
from ndflow.ir.builder import MAX_SIZE
from ndflow.ir.checked_builder import CheckedBuilder
from ndflow.ir.proxies.arrays import emit_zero, to_proxy
from ndflow.ir.structured import (
    Block,
    If,
    Jump,
    Loop,
    MutableVariable,
    Origin,
    Scalar,
    Statement,
    View,
    numpy_dtype,
)
from ndflow.primitives import creation
from ndflow.transforms.autodiff.structured.reverse.adjoints import Adjoints
from ndflow.transforms.autodiff.structured.reverse.analysis import BasicBlock, ReverseAnalysis, find_jumps
from ndflow.transforms.autodiff.structured.reverse.checkpoints import LoopCheckpointer, ReversedLoop
from ndflow.transforms.autodiff.structured.reverse.rules import BackwardRules
from ndflow.transforms.autodiff.structured.reverse.saved_values import SavedValues, pop, push

#: Greater than the number of any jump.
_NO_JUMP = 1 << 40


class BackwardPass:
    def __init__(self, builder: CheckedBuilder, analysis: ReverseAnalysis) -> None:
        self.builder, self.analysis = builder, analysis
        self.saved = SavedValues(builder, analysis)
        self.adjoints = Adjoints(builder, analysis, self.saved)
        self.rules = BackwardRules(builder, analysis, self.saved, self.adjoints)
        self._jump = MutableVariable("int64")
        #: The loops around the statement that is being reversed, each with its iteration counter.
        self._loops: list[tuple[Loop, MutableVariable]] = []
        self._outermost: list[ReversedLoop] = []

    def emit_gradients(self, sources: Sequence[Any], allow_checkpoints: bool) -> list[Any]:
        """Emit the forward and the backward pass. Returns a scalar or a new array for each source."""
        builder, analysis, adjoints = self.builder, self.analysis, self.adjoints
        start: list[Statement] = []
        outer, builder.block = builder.block, []
        adjoints.prepare(start, list(sources))
        self.rules.prepare(start)
        self._set_jump(_NO_JUMP)
        if analysis.is_active(analysis.target):
            adjoints.add(analysis.target, literal(numpy_dtype(analysis.target.dtype).type(1)))
            adjoints.end_block()
        self._reverse_body(analysis.body)
        self.saved.begin_block()
        gradients = [self._get_gradient(source) for source in sources]
        self.saved.instrument(analysis.body)
        for reversed_loop in self._outermost if allow_checkpoints else ():
            LoopCheckpointer(self.saved, self.rules.list_adjoints, reversed_loop).rewrite()
        outer += *start, *analysis.body, *builder.block
        builder.block = outer
        return gradients

    def _get_gradient(self, source: Any) -> Any:
        builder = self.builder
        if not self.analysis.is_active(source):
            return emit_zero(builder, source)
        if type(source) is not View:
            g = self.adjoints.take_scalar(source)
            return emit_zero(builder, source) if g is None else g
        adjoint = self.adjoints.get_buffer(source)
        return adjoint if adjoint.origin is Origin.FRESH else creation.copy(to_proxy(builder, adjoint)).term

    def _set_jump(self, number: Scalar) -> None:
        self.builder.assign([self._jump], [number])

    def _is_past(self, jumps: Sequence[Jump]) -> Scalar:
        """Whether the forward pass took none of `jumps`."""
        last = max(self.analysis.jumps[jump] for jump in jumps)
        return self.builder.compare("greater", self.builder.get(self._jump), last)

    def _reverse_body(self, body: list[Statement] | None) -> None:
        parts = [] if body is None else self.analysis.parts[id(body)]
        for index in reversed(range(len(parts))):
            reverse_part = functools.partial(self._reverse_part, parts[index])
            if earlier := find_jumps(self.analysis, [x for x in parts[:index] if type(x) is not BasicBlock]):
                self.builder.emit_if(self._is_past(earlier), reverse_part)
            else:
                reverse_part()

    def _reverse_part(self, part: Any) -> None:
        if type(part) is BasicBlock:
            self.saved.begin_block()
            for statement in reversed(part.statements):
                self.rules.reverse(statement)
            self.adjoints.end_block()
            self.saved.end_block(part)
        elif type(part) is If:
            self._reverse_branch(part)
        elif type(part) is Jump:
            self._reverse_jump(part)
        else:
            self._reverse_loop(part) if type(part) is Loop else self._reverse_block(part)

    def _reverse_branch(self, statement: If) -> None:
        """An arm that no jump leaves ends in a failure, except the `otherwise` of a check."""
        then, otherwise = (find_jumps(self.analysis, body) for body in (statement.then, statement.otherwise))
        for jumps, arm in ((then, statement.then), (otherwise, statement.otherwise)):
            if not jumps:
                self.analysis.parts[id(arm)] = [BasicBlock((), False, list(arm))]
        if then and (otherwise or statement.is_check):
            reverse_otherwise = functools.partial(
                self._reverse_body, statement.otherwise if otherwise else None
            )
            self.builder.emit_if(
                self._is_past(then), reverse_otherwise, lambda: self._reverse_body(statement.then)
            )
        elif then or otherwise:
            self._reverse_body(statement.then if then else statement.otherwise)

    def _reverse_block(self, block: Block) -> None:
        builder, incoming = self.builder, self.analysis.incoming[block]

        def enter() -> None:
            if len(incoming) > 1:
                pop(builder, [self._jump])
            else:
                self._set_jump(self.analysis.jumps[incoming[0]])

        if self.analysis.find_exits(block):
            self.builder.emit_if(builder.compare("equal", builder.get(self._jump), _NO_JUMP), enter)
        else:
            enter()
        self._reverse_body(block.body)

    def _reverse_jump(self, jump: Jump) -> None:
        builder, analysis = self.builder, self.analysis
        self._set_jump(_NO_JUMP)
        with self.saved.in_forward_pass(self.saved.before[jump]):
            for loop, iterations in reversed(self._loops):
                if jump.target is loop:
                    builder.increment(iterations, 1)
                elif jump in analysis.find_exits(loop):
                    push(builder, [iterations])
            if type(jump.target) is Block and len(analysis.incoming[jump.target]) > 1:
                builder.emit("push", [analysis.jumps[jump]], slots=["int64"])

    def _reverse_loop(self, loop: Loop) -> None:
        builder, iterations, countdown = self.builder, MutableVariable("int64"), MutableVariable("int64")
        with self.saved.in_forward_pass(self.saved.before[loop]):
            builder.assign([iterations], [0])
        pop(builder, [countdown])
        count = builder.get(countdown)
        backward, end = Loop(loop.site, count, (0, MAX_SIZE)), Block()
        builder.block.append(end)
        end.body.append(backward)
        with builder.insert_into(backward.body, dict(builder.known)):
            self._loops.append((loop, iterations))
            self._reverse_body(loop.body)
            self._loops.pop()
            remaining = builder.get(countdown)
            if back_edges := self.analysis.incoming.get(loop):
                builder.jump_if(builder.compare("less_equal", remaining, 0), end)
                jump_number = self.analysis.jumps[back_edges[0]]
                builder.assign([countdown, self._jump], [builder.subtract(remaining, 1), jump_number])
            builder.block.append(Jump(backward if back_edges else end))
        if back_edges and not self._loops:
            self._outermost.append(ReversedLoop(loop, iterations, backward.body, remaining, end))
        counters = self.saved.get_counter_variables(loop)
        with self.saved.in_forward_pass(self.saved.before[loop]):
            push(builder, counters)
        pop(builder, counters)
