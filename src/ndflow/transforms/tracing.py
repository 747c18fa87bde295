"""Records the body of a branch or loop without data, and emits it as one primitive."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ndflow.core import saving, scopes
from ndflow.core.array import Array, Spec
from ndflow.core.dispatch import EVALUATOR, Interpreter, Operands, Params, Use, bind, settle_deferred
from ndflow.core.dtypes import INDEX
from ndflow.core.errors import NoValueError, user_site
from ndflow.core.layout import Order, allocate, order_of
from ndflow.core.placeholders import NO_DATA
from ndflow.core.primitive import Primitive
from ndflow.core.program import Program, ProgramBuilder, Var
from ndflow.core.promotion import NUMPY
from ndflow.core.sizes import UnknownSize, is_known
from ndflow.core.views import path_of, previewed, replay
from ndflow.primitives.control import Body, loop, when
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import copy, element, full, layout_of
from ndflow.primitives.pointwise import Pointwise, where
from ndflow.primitives.writing import write
from ndflow.runtime._native import wrap


class Below:
    """A scope for a transform's own work, which only the transforms around it see."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._below = interpreter.below

    def __enter__(self) -> None:
        self._stack = scopes.interpreter.set(None if self._below is EVALUATOR else self._below)
        self._policy = scopes.policy.set(NUMPY)

    def __exit__(self, *exception: object) -> None:
        scopes.policy.reset(self._policy)
        scopes.interpreter.reset(self._stack)


def serial_boundary() -> int:
    """A serial above that of every array and every tape so far, and of none to come."""
    return wrap(np.False_)._serial + 1


class _Description(str):
    """What printing shows in place of numbers."""

    ndim = 0

    def __repr__(self) -> str:
        return str(self)

    def __format__(self, specification: str) -> str:
        return str(self)


def _result_order(primitive: Primitive, operands: Operands, params: Params, spec: Spec) -> Order:
    """The order of axes that NumPy would choose, since it decides whether a later reshape copies."""
    if "order" in params:
        return params["order"]
    if isinstance(params.get("value"), np.ndarray):
        return order_of(spec.shape, params["value"].strides)
    if spec.ndim > 1 and (isinstance(primitive, Pointwise) or primitive is where):
        orders = {layout_of(operand) for operand in operands if operand.shape == spec.shape}
        return orders.pop() if len(orders) == 1 else None
    return None


def placeholder(spec: Spec, is_scalar: bool, order: Order = None) -> Array:
    if is_known(spec.shape):
        array = wrap(spec.dtype.type(0) if is_scalar else allocate(spec.shape, spec.dtype, order))
    else:
        array = UnknownSize.empty(spec.shape, spec.dtype, order)
    array._backing = NO_DATA
    return array


class Tracer(Interpreter):
    """Turns operations into instructions and runs none. An array that it did not make is captured."""

    has_data = False
    #: The speculative call of the user's body that is in progress directly above it.
    speculation: Any = None

    def __init__(self) -> None:
        self.below = scopes.interpreter.get() or EVALUATOR
        self._builder = ProgramBuilder()
        self.program = self._builder.program
        self._first_serial = serial_boundary()
        self._variables: dict[int, Var] = {}
        #: The array behind each input.
        self.captured: dict[Var, Array] = {}
        self._storages_read: set[int] = set()

    @contextmanager
    def active(self) -> Iterator[None]:
        settle_deferred()
        with scopes.setting(scopes.interpreter, self):
            yield
            settle_deferred()

    def variable(self, array: Array) -> Var:
        if array._literal:
            return Var(array)
        var = self._variables.get(array._serial)
        if var is None:
            var = self._variables[array._serial] = self._builder.add_input(array)
            self.captured[var] = array
        return var

    def argument(self, spec: Spec, order: Order) -> Array:
        """A new input that captures nothing."""
        array = placeholder(spec, False, order)
        self._variables[array._serial] = self._builder.add_input(array)
        return array

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        variables = [self.variable(operand) for operand in operands]
        if primitive.is_view:
            results = [previewed(primitive, operands, params)]
        else:
            specs = primitive.infer(*operands, **params)
            results = [
                placeholder(
                    spec,
                    primitive.makes_scalars and not spec.shape,
                    _result_order(primitive, operands, params, spec),
                )
                for spec in (specs if primitive.multiple else (specs,))
            ]
        result = tuple(results) if primitive.multiple else results[0]
        self._builder.append(primitive, variables, operands, params, result)
        for array in results:
            self._variables[array._serial] = array._note
        return result

    def preserves(self, root: Array) -> bool:
        # Tapes outside the body get their turn when the whole body is emitted.
        saving.preserve(root, lambda keeper: keeper.first_serial >= self._first_serial)
        return False

    def read(self, array: Array, use: Use) -> Any:
        if array._literal:
            return array._data
        if use is Use.DISPLAY:
            return _Description(f"<traced {array.dtype}{list(array.shape)}>")
        var = self._variables.get(array._serial)
        if use is Use.MEMORY or (var is not None and var not in self.captured):
            raise NoValueError(
                f"{use.value} needs a value that the body of a batched cond or loop does not have "
                f"(at {user_site()}). Use where or ndflow.cond for a branch, and ndflow.custom_op "
                "for opaque code. A NumPy array that it indexes or writes must become an ndflow one first."
            )
        self._storages_read.add(array._root._serial)
        with Below(self):
            return self.below.read(array, use)

    def finish(self, iterations: int | None = None, recompute: bool = False) -> tuple[list[Array], Body]:
        """The captured arrays, and the body that takes them."""
        program = self.program
        written = {self.captured[program.inputs[at]]._root._serial for at in program.written_inputs()}
        if not written.isdisjoint(self._storages_read):
            raise NoValueError(
                f"the body of a batched cond or loop (at {user_site()}) takes a Python value "
                "from an array that it also writes."
            )
        for storage in written:
            self._merge([var for var in program.inputs if self.captured[var]._root._serial == storage])
        body = Body(program.inputs, program.instructions, [], iterations, recompute)
        return [self.captured[var] for var in program.inputs], body

    def _merge(self, aliases: list[Var]) -> None:
        """Capture views of one storage through their common ancestor, so that the body shows the aliasing."""
        if len(aliases) < 2:
            return
        arrays = [self.captured[var] for var in aliases]
        paths = [path_of(array) for array in arrays]
        lineages = [[parent for parent, _ in path] + [x] for path, x in zip(paths, arrays, strict=True)]
        depth = sum(all(each is level[0] for each in level) for level in zip(*lineages, strict=False)) - 1
        program, renamed = self.program, {}
        rest, program.instructions = program.instructions, []
        with self.active():
            for var, path in zip(aliases, paths, strict=True):
                if path[depth:]:
                    renamed[var] = self.variable(
                        replay(lineages[0][depth], [step for _, step in path[depth:]])
                    )
        program.inputs = [var for var in program.inputs if var not in renamed]
        program.instructions += [
            each._replace(operands=tuple([renamed.get(var, var) for var in each.operands])) for each in rest
        ]

    def emit(
        self, primitive: Primitive, head: Array, iterations: int | None = None, recompute: bool = False
    ) -> None:
        captured, body = self.finish(iterations, recompute)
        bind(primitive, (head, *captured), {"body": body})


@contextmanager
def conditional(pred: Array, recompute: bool = False) -> Iterator[Tracer]:
    """Trace a block, and run it if `pred` is true."""
    tracer = Tracer()
    with tracer.active():
        yield tracer
    tracer.emit(when, pred, recompute=recompute)


@contextmanager
def counted(count: int | Array, iterations: int | None = None) -> Iterator[tuple[Tracer, Array]]:
    """Trace a block, and run it `count` times, at most `iterations`. Also yields the iteration index."""
    counter, flag = full((), INDEX, 0), copy(as_array(count) > 0)
    tracer = Tracer()
    with tracer.active():
        iteration = element(counter)
        yield tracer, iteration
        following = iteration + 1
        write(counter, following, combine=None)
        write(flag, following < count, combine=None)
    tracer.emit(loop, flag, iterations)


def spread(
    body: Program, marks: Sequence[bool], passes: Callable[[Any, bool], bool], keeps: Callable[[Var], bool]
) -> list[bool]:
    """Which inputs bear a mark after any number of runs of a body, given those that bear it at first.

    `passes(instruction, reads_a_mark)` says whether an instruction marks what it makes and writes, and
    `keeps` whether a variable can bear the mark at all.
    """
    roots = body.roots()
    marked = {var for var, mark in zip(body.inputs, marks, strict=True) if mark}
    count = -1
    while count != len(marked):
        count = len(marked)
        for instruction in body.instructions:
            primitive, operands, params, results, _ = instruction
            given = [var in marked or roots.get(var) in marked for var in operands]
            reached = [*results, *[operands[at] for at in primitive.written(params)]]
            # A marked predicate marks all that its body writes, and a loop's flag may gain its mark inside.
            if "body" in params and not given[0]:
                after = spread(params["body"], given[1:], passes, keeps)
                inner = [var for var, mark in zip(operands[1:], after, strict=True) if mark]
                reached = reached if operands[0] in inner else [var for var in reached if var in inner]
            elif not passes(instruction, True in given):
                continue
            marked.update(var if results else roots.get(var, var) for var in reached if keeps(var))
    return [var in marked for var in body.inputs]
