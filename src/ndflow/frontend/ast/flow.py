"""Branches and loops: the state of each path, and the mutable variables that merge differing values."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from ndflow.core.errors import Site
from ndflow.frontend.ast.types import (
    ConstantType,
    NeedsMemory,
    Type,
    erase_stale_sizes,
    infer_type,
    is_same_value,
    join_types,
    mark_sizes_stale,
)
from ndflow.frontend.ast.values import UNBOUND, ListLayout, MutableObject, StaticDict, StaticList, is_constant
from ndflow.ir.checked_builder import CheckedBuilder, PathTerminated, UndecidedCondition, Unsupported
from ndflow.ir.proxies.numbers import make_number, to_bool
from ndflow.ir.structured import Block, If, Jump, Loop, MutableVariable, Scalar, Statement, Value

_MAX_PASSES = 16
_MAX_FORK_DEPTH = 10

State = dict[tuple[MutableObject, Any], Any]


@dataclass
class InferenceState:
    """What capture has inferred about source locations. It survives restarts."""

    layouts: dict[Any, ListLayout] = field(default_factory=dict)
    unrolled: set[Any] = field(default_factory=set)
    recursive: set[Any] = field(default_factory=set)
    inlined: set[Any] = field(default_factory=set)
    #: The types of what is stored in the user's objects.
    stores: dict[Any, Type] = field(default_factory=dict)
    #: The user's lists that have to be copied into memory.
    copied_lists: set[Any] = field(default_factory=set)
    #: The allocation sites of dicts with run-time keys, and the names of the strings that are indexed.
    tables: set[Any] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)


class Edge(NamedTuple):
    #: Runs just before the jump, and is filled when all edges are known.
    tail: Block
    state: State
    known: dict[Any, Any]


@dataclass(eq=False)
class Label:
    block: Block = field(default_factory=Block)
    edges: list[Edge] = field(default_factory=list)


class Snapshot(NamedTuple):
    block: list[Statement]
    length: int
    state: State
    known: dict[Any, Any]
    jumps: int


_RESULT = (MutableObject(), "result")


def load_state(state: State, key: tuple[MutableObject, Any]) -> Any:
    return state[key] if key in state else key[0].initial(key[1])


class ControlFlowBuilder(CheckedBuilder):
    def __init__(self, site: Site, inference: InferenceState) -> None:
        super().__init__(site)
        self.inference = inference
        self.state: State = {}
        #: How many run-time branches and loops enclose the current statement.
        self.depth = self.loop_depth = 0
        self.open_loops: list[Loop] = []
        self._jumps: list[Label] = []
        self._loop_types: dict[Any, dict[Any, Type]] = {}

    def take_snapshot(self) -> Snapshot:
        return Snapshot(self.block, len(self.block), dict(self.state), dict(self.known), len(self._jumps))

    def roll_back(self, snapshot: Snapshot) -> None:
        self.block, self.state, self.known = snapshot.block, dict(snapshot.state), dict(snapshot.known)
        del self.block[snapshot.length :]
        while len(self._jumps) > snapshot.jumps:
            self._jumps.pop().edges.pop()

    def jump(self, label: Label, result: Any = None) -> NoReturn:
        tail = Block()
        self.block += tail, Jump(label.block)
        label.edges.append(Edge(tail, {**self.state, _RESULT: result}, self.known))
        self._jumps.append(label)
        raise PathTerminated

    def with_label(self, body: Callable[[Label], Any]) -> Any:
        """Emit `body(end)`, which may jump to `end`. Returns its result, merged with the jumps'."""
        outer, label = self.block, Label()
        self.block = inner = label.block.body
        try:
            result = body(label)
            if not label.edges and self.block is inner:
                outer += inner
                return result
            self.jump(label, result)
        except PathTerminated:
            pass
        except UndecidedCondition:
            raise Unsupported("an operation has cases that depend on data") from None
        finally:
            self.block = outer
        if len(label.edges) == 1 and len(inner) > 1 and inner[-2] is label.edges[0].tail:
            outer += inner[:-2]
        else:
            outer.append(label.block)
        if not label.edges:
            raise PathTerminated
        self._merge(label.edges)
        return self.state.pop(_RESULT)

    def compare_states(self, states: Sequence[State]) -> tuple[State, dict[Any, list[Any]]]:
        """The entries common to `states`, and the others' values. An object that a path lacks is dropped."""
        common, differing = {}, {}
        for key in {key: None for state in states for key in state}:
            first = states[0].get(key, UNBOUND)
            if all(key in state and state[key] is first for state in states):
                common[key] = first
            elif key is _RESULT or key[0].is_persistent or all((key[0], None) in state for state in states):
                values = [load_state(state, key) for state in states]
                if all(is_same_value(values[0], value) for value in values[1:]):
                    common[key] = values[0]
                    continue
                if type(key[0]) is StaticList and len(set(map(len, values))) > 1:
                    raise NeedsMemory([key[0]])
                if type(key[0]) is StaticDict and len({repr(list(dict(pairs))) for pairs in values}) > 1:
                    raise NeedsMemory([key[0]])
                differing[key] = values
        return common, differing

    def _merge(self, edges: Sequence[Edge]) -> None:
        if len(edges) == 1:
            self.state, self.known = dict(edges[0].state), dict(edges[0].known)
            return
        outer, (state, differing) = self.block, self.compare_states([edge.state for edge in edges])
        first, *others = [edge.known for edge in edges]
        known = {key: fact for key, fact in first.items() if all(item.get(key) is fact for item in others)}
        for key in [key for key in first.keys() - known if type(key) is tuple and key[0] == "bounds"]:
            if all(key in item for item in others):
                lows, highs = zip(*[edge.known[key] for edge in edges], strict=True)
                known[key] = min(lows), max(highs)
        types: dict[Any, Type] = {}
        for index, edge in enumerate(edges):
            self.block, self.known, self.state = edge.tail.body, edge.known, edge.state
            for key, values in differing.items():
                found = infer_type(self, values[index])
                types[key] = join_types(types[key], found) if index else found
        variables = [MutableVariable(slot) for item in types.values() for slot in item.slots()]
        for index, edge in enumerate(edges):
            self.block, self.known = edge.tail.body, edge.known
            self.assign(
                variables, [x for key in types for x in types[key].flatten(self, differing[key][index])]
            )
        self.block, self.known, self.state = outer, known, state
        self._load(types, variables)

    def _load(self, types: dict[Any, Type], variables: Sequence[MutableVariable]) -> None:
        scalars = iter([self.get(variable) for variable in variables])
        for key, type_ in types.items():
            self.state[key] = type_.rebuild(self, scalars)

    def emit_arms(
        self, condition: Scalar, then: Callable[[], Any], otherwise: Callable[[], Any], is_case: bool = False
    ) -> NoReturn:
        """Emit the two arms of a branch, both of which end in jumps."""
        if type(condition := self.settled(condition)) is not Value:
            then() if condition else otherwise()
        outer, state, known, statement = (
            self.block,
            self.state,
            self.known,
            If(condition, [], [], False, is_case),
        )
        outer.append(statement)
        self.depth += 1
        try:
            for truth, arm, block in ((True, then, statement.then), (False, otherwise, statement.otherwise)):
                self.block, self.state, self.known = block, dict(state), dict(known)
                self.assume(condition, truth)
                with contextlib.suppress(PathTerminated):
                    arm()
        finally:
            self.block = outer
            self.depth -= 1
        raise PathTerminated

    def branch(self, condition: Scalar, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Emit a branch on `condition`, and return the merged result of its arms."""
        if type(condition := self.settled(condition)) is not Value:
            return then() if condition else otherwise()
        return self.with_label(
            lambda end: self.emit_arms(
                condition, lambda: self.jump(end, then()), lambda: self.jump(end, otherwise())
            )
        )

    def branch_on_truth(
        self, condition: Scalar, then: Callable[[], Scalar], otherwise: Callable[[], Scalar]
    ) -> Scalar:
        """As `branch`, for functions that give a bool as a scalar."""
        found = self.branch(
            condition, lambda: make_number(self, then(), True), lambda: make_number(self, otherwise(), True)
        )
        return to_bool(self, found)

    def exit_if(self, condition: Scalar, jump: Callable[[], Any]) -> None:
        """Call `jump` if `condition` is true, and fall through otherwise."""
        if type(condition := self.settled(condition)) is Value:
            self.with_label(
                lambda continuation: self.emit_arms(condition, jump, lambda: self.jump(continuation))
            )
        elif condition:
            jump()

    def forget(self, owner: MutableObject, kept: frozenset[str] | None = None) -> None:
        """Drop the members of `owner` from the state, except for the names in `kept`."""
        for key in [key for key in self.state if key[0] is owner]:
            if kept is None or (key[1] is not None and key[1] not in kept):
                del self.state[key]

    def fork_cases(self, operation: Callable[[], Any], depth: int = 0) -> Any:
        """Run `operation`. If it raises `UndecidedCondition`, emit a branch and run it again in each arm."""
        effects = self.effects
        try:
            return operation()
        except UndecidedCondition as undecided:
            condition = undecided.condition
        if self.effects != effects or depth == _MAX_FORK_DEPTH:
            raise Unsupported("an operation has too many cases that depend on data")

        def arm(end: Label) -> Callable[[], Any]:
            return lambda: self.jump(end, self.fork_cases(operation, depth + 1))

        return self.with_label(
            lambda end: self.emit_arms(
                condition, arm(end), arm(end), is_case=self.is_integer_condition(condition)
            )
        )

    def _recall_loop_types(self, location: Any) -> dict[Any, Type]:
        """The types from the previous pass over this loop, so that nested loops converge in few passes."""
        previous_types, types = self._loop_types.get(location, {}), {}
        for key, value in self.state.items() if previous_types else ():
            if (previous := previous_types.get((key[0].location, key[1]))) is not None:
                types[key] = erase_stale_sizes(join_types(previous, infer_type(self, value), widen=True))
        return types

    def _record_loop_types(self, location: Any, types: dict[Any, Type]) -> None:
        def is_portable(type_: Type) -> bool:
            constants = [leaf.value for leaf in type_.find_leaves() if type(leaf) is ConstantType]
            return all(is_constant(value) or value is UNBOUND for value in constants)

        self._loop_types[location] = {
            (owner.location, name): mark_sizes_stale(type_)
            for (owner, name), type_ in types.items()
            if is_portable(type_) and not isinstance(owner, StaticList)
        }

    def emit_loop(
        self, location: Any, loop: Loop, iteration: Callable[[], None], counters: Sequence[Any] = ()
    ) -> NoReturn:
        """Interpret a loop repeatedly, until the types of its variables reach a fixed point.

        `iteration` returns to continue the loop, and jumps to exit it. The keys in `counters` are known to
        change.
        """
        snapshot = self.take_snapshot()
        types = self._recall_loop_types(location) | {
            key: infer_type(self, self.state[key]) for key in counters
        }
        self.depth += 1
        self.loop_depth += 1
        self.open_loops.append(loop)
        try:
            for _ in range(_MAX_PASSES):
                variables = [MutableVariable(slot) for type_ in types.values() for slot in type_.slots()]
                self.assign(variables, self._flatten_state(types))
                self.block.append(loop)
                self.block = loop.body = []
                self.effects += 1
                self._load(types, variables)
                header_state = dict(self.state)
                iteration()
                widened = dict(types)
                for key, (before, after) in self.compare_states([header_state, self.state])[1].items():
                    widened[key] = join_types(
                        types.get(key) or self._infer_entry_type(snapshot, before),
                        infer_type(self, after),
                        True,
                    )
                if widened == types:
                    self.assign(variables, self._flatten_state(types))
                    self.block.append(Jump(loop))
                    raise PathTerminated
                types = widened
                self._record_loop_types(location, types)
                self.roll_back(snapshot)
        finally:
            self.block = snapshot.block
            self.depth -= 1
            self.loop_depth -= 1
            self.open_loops.pop()
        raise Unsupported("the variables of a loop keep changing their types")

    def _infer_entry_type(self, snapshot: Snapshot, value: Any) -> Type:
        known, self.known = self.known, dict(snapshot.known)
        try:
            return infer_type(self, value)
        finally:
            self.known = known

    def _flatten_state(self, types: dict[Any, Type]) -> list[Scalar]:
        return [
            scalar
            for key, type_ in types.items()
            for scalar in type_.flatten(self, load_state(self.state, key))
        ]
