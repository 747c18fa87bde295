"""Writes the function of a `LoopNest`.

read the words; compute what never changes
for each outer index:                 cursors advance by their strides
    start the accumulators            (outside the `held` loops)
    compute what is fixed in a row
    for each whole vector: body
    if lanes are left: body, under a mask
    fold the accumulators and write them

In a nest with a band, the body of a vector is itself a loop over the band's rows.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from ndflow.compiler.llvm import complexes, memory
from ndflow.compiler.llvm.casts import PARTS, cast, itemsize
from ndflow.compiler.llvm.elements import COMPARISONS, apply
from ndflow.compiler.llvm.ir import Element, Function, Value
from ndflow.compiler.llvm.kernel import LoopNest, Node
from ndflow.compiler.llvm.reductions import PLAIN_TERMS, CarefulSum
from ndflow.compiler.llvm.schedule import COMBINING, WRITES, Level, make_schedule
from ndflow.compiler.llvm.target import Target


class _Walk(NamedTuple):
    """An operand, followed either as an address or as a position."""

    operand: int
    as_position: bool


Cursors = dict[_Walk, Value]


def write_nest(nest: LoopNest, target: Target) -> str:
    return _NestWriter(nest, target).write()


def _walk_of(node: Node) -> _Walk:
    return _Walk(node.operand, node.op == "position")


class _NestWriter:
    def __init__(self, nest: LoopNest, target: Target) -> None:
        self.nest = nest
        self.function = Function(target)
        self.levels, self.accumulators, self.lanes, self.always_masked = make_schedule(nest, target)
        self.first_held_loop = max(nest.rank - max(nest.held, 1), 0)
        self.extents: list[Value] = []
        self.strides: dict[_Walk, list[Value]] = {}
        self.lane_offsets: dict[_Walk, Value] = {}
        self.scalars: dict[int, Element] = {}
        self.vectors: dict[int, Element] = {}
        self.tail_mask: Value | None = None
        self.used_in_lanes = {
            earlier
            for node, level in zip(nest.nodes, self.levels, strict=True)
            if level == Level.LANE
            for earlier in node.inputs
        }

    def write(self) -> str:
        function, rank = self.function, self.nest.rank
        if rank:
            length = (function.end - function.begin).at_least(0)
            self.extents = [length, *map(function.word, range(1, rank))]
            if self.lanes > 1 and not self.always_masked:
                self.tail_mask = memory.first_lanes(self.extents[-1] & (self.lanes - 1), self.lanes)
        cursors = self._read_operands()
        self._hoist(Level.KERNEL, cursors)
        self._loops(0, cursors, [])
        return function.finish()

    def _read_operands(self) -> Cursors:
        nest, function = self.nest, self.function
        combined = {node.operand for node in nest.nodes if node.op in COMBINING}
        walks = {_walk_of(node) for node in nest.nodes if node.operand >= 0}
        cursors: Cursors = {}
        word = nest.rank
        for number, operand in enumerate(nest.operands):
            loops = 0 if operand.stepping == "uniform" else nest.rank
            for walk in sorted(walks & {_Walk(number, False), _Walk(number, True)}):
                cursor = function.word(word + 1) if walk.as_position else function.address(word)
                if number in combined:
                    cursor = cursor + function.word(word + 2 + loops) * function.chunk
                if loops:
                    strides = [function.word(word + 2 + loop) for loop in range(loops)]
                    if operand.stepping == "zero":
                        strides[-1] = function.constant("int64", 0)
                    elif operand.stepping == "unit" and not walk.as_position:
                        strides[-1] = function.constant("int64", itemsize(operand.dtype))
                    elif self.lanes > 1:
                        steps = function.vector("int64", range(self.lanes))
                        self.lane_offsets[walk] = steps * strides[-1].splat(self.lanes)
                    self.strides[walk] = strides
                    cursor = cursor + strides[0] * function.begin
                cursors[walk] = cursor
            word += 2 + loops + (number in combined)
        return cursors

    def _loops(self, depth: int, cursors: Cursors, state: list[Value]) -> list[Value]:
        """Writes the loops from `depth` inwards. `state` is that of all the accumulators, in order."""
        if self.nest.band and depth == self.nest.rank - 2:
            return self._bands(cursors)
        if self.nest.band or depth != self.first_held_loop:
            return self._loop(depth, cursors, state)
        starts = [held.start(self.function, self.lanes) for held in self.accumulators.values()]
        results = iter(self._loop(depth, cursors, [value for start in starts for value in start]))
        for (number, held), start in zip(self.accumulators.items(), starts, strict=True):
            node = self.nest.nodes[number]
            address = cursors[_walk_of(node)]
            earlier = memory.read(address, held.dtype, 1, None) if node.op == "accumulate" else None
            memory.write(address, held.dtype, held.finish(list(islice(results, len(start))), earlier), None)
        return []

    def _loop(self, depth: int, cursors: Cursors, state: list[Value]) -> list[Value]:
        function = self.function
        if self.nest.rank == 0:
            return self._body(cursors, function.constant("int64", 0), state, None)
        if depth == self.nest.rank - 1:
            return self._row(cursors, state)
        moving = list(self.strides)

        def iteration(index: Value, carried: list[Value]) -> list[Value]:
            current = dict(zip(moving, carried, strict=False))
            results = self._loops(depth + 1, cursors | current, carried[len(moving) :])
            return [current[walk] + self.strides[walk][depth] for walk in moving] + results

        def loop() -> list[Value]:
            initial = [cursors[walk] for walk in moving] + state
            return function.count(self.extents[depth], 1, initial, iteration)[len(moving) :]

        return loop() if depth else function.when(self.extents[0] > 0, loop, state)

    def _row(self, cursors: Cursors, state: list[Value]) -> list[Value]:
        def vectors(firsts: list[Value]) -> list[Value]:
            return self._vectors(partial(self._body, cursors), state + firsts)[: len(state)]

        def carrying() -> list[Value]:
            loads, zero = [self.nest.nodes[load] for load, _ in self.nest.carried], self.extents[0].like(0)
            return vectors(
                [x for node in loads for x in self._read(node, self._locate(node, cursors, zero), 1)]
            )

        self._hoist(Level.ROW, cursors)
        return self.function.when(self.extents[0] > 0, carrying, state) if self.nest.carried else vectors([])

    def _bands(self, cursors: Cursors) -> list[Value]:
        function, height = self.function, self.extents[-2]

        def band(top: Value, state: list[Value]) -> list[Value]:
            rows, first = (height - top).at_most(self.nest.band), self._lower_by(cursors, top)
            return self._vectors(lambda index, _, mask: self._column(first, rows, index, mask), [])

        return function.when(height > 0, lambda: function.count(height, self.nest.band, [], band), [])

    def _lower_by(self, cursors: Cursors, rows: Value) -> Cursors:
        return cursors | {walk: cursors[walk] + strides[-2] * rows for walk, strides in self.strides.items()}

    def _column(self, cursors: Cursors, rows: Value, index: Value, mask: Value | None) -> list[Value]:
        """One vector of each row of a band."""

        def row(number: Value, state: list[Value]) -> list[Value]:
            current = self._lower_by(cursors, number)
            self._hoist(Level.ROW, current)
            return self._body(current, index, state, mask)

        function, accumulators = self.function, self.accumulators
        starts = [value for held in accumulators.values() for value in held.start(function, self.lanes)]
        results = iter(function.count(rows, 1, starts, row))
        function.active = mask
        for number, held in accumulators.items():
            node, total = self.nest.nodes[number], held.by_lane(list(islice(results, held.registers)))
            self._write(node, self._locate(node, cursors, index), total)
        function.active = None
        return []

    def _vectors(
        self, body: Callable[[Value, list[Value], Value | None], list[Value]], state: list[Value]
    ) -> list[Value]:
        """Threads a state through `body(index, state, mask)` for each vector of the innermost loop."""
        function, lanes, extent = self.function, self.lanes, self.extents[-1]
        if self.nest.row_lanes == lanes > 1 and not self.lane_offsets:
            return self._settled(body(extent.like(0), state, memory.first_lanes(extent, lanes)))
        stop = extent if self.always_masked else extent & -lanes

        def run(first: Value, count: Value, initial: list[Value]) -> list[Value]:
            def iteration(offset: Value, carried: list[Value]) -> list[Value]:
                index = first + offset
                mask = memory.first_lanes(extent - index, lanes) if self.always_masked else None
                return body(index, carried, mask)

            return self._settled(function.count(count, lanes, initial, iteration))

        def runs() -> list[Value]:
            if not any(isinstance(held, CarefulSum) for held in self.accumulators.values()):
                return run(stop.like(0), stop, state)
            length = PLAIN_TERMS * lanes
            return function.count(
                stop,
                length,
                state,
                lambda first, carried: run(first, (stop - first).at_most(length), carried),
            )

        results = function.when(stop > 0, runs, state)
        if self.tail_mask is None:
            return results
        return function.when(
            stop < extent, lambda: self._settled(body(stop, results, self.tail_mask)), results
        )

    def _settled(self, state: list[Value]) -> list[Value]:
        if self.nest.band:
            return state
        remaining = iter(state)
        settled = [
            held.settle(list(islice(remaining, held.registers))) for held in self.accumulators.values()
        ]
        return [*chain(*settled), *remaining]

    def _hoist(self, level: Level, cursors: Cursors) -> None:
        for number, node in enumerate(self.nest.nodes):
            if self.levels[number] != level:
                continue
            if node.op == "position":
                element: Element = (cursors[_walk_of(node)],)
            elif node.op in ("load", "gather"):
                address = cursors[_walk_of(node)]
                if node.op == "gather":
                    address = address + self.scalars[node.inputs[0]][0]
                element = self._read(node, address, 1)
            else:
                element = self._compute(number, self.scalars)
            self.scalars[number] = element
            if number in self.used_in_lanes:
                self.vectors[number] = tuple(part.splat(self.lanes) for part in element)

    def _body(self, cursors: Cursors, index: Value, state: list[Value], mask: Value | None) -> list[Value]:
        self.function.active = mask
        held_count = sum(held.registers for held in self.accumulators.values())
        remaining, carried = iter(state), iter(state[held_count:])
        for load, _ in self.nest.carried:
            self.vectors[load] = tuple(islice(carried, 1 + (self.nest.nodes[load].dtype in PARTS)))
        results: list[Value] = []
        for number, node in enumerate(self.nest.nodes):
            if self.levels[number] != Level.LANE or number in dict(self.nest.carried):
                continue
            if held := self.accumulators.get(number):
                own = list(islice(remaining, held.registers))
                results += held.update(own, self._value_to_write(node), mask)
            elif node.op in WRITES:
                self._write(node, self._locate(node, cursors, index), self._value_to_write(node))
            elif node.op == "position":
                self.vectors[number] = (self._position(node, cursors, index),)
            elif node.op in ("load", "gather"):
                self.vectors[number] = self._read(node, self._locate(node, cursors, index), self.lanes)
            else:
                self.vectors[number] = self._compute(number, self.vectors)
        self.function.active = None
        return results + [part for _, value in self.nest.carried for part in self.vectors[value]]

    def _compute(self, number: int, values: dict[int, Element]) -> Element:
        node = self.nest.nodes[number]
        self.function.failure = number + 1
        dtypes = tuple(self.nest.nodes[earlier].dtype for earlier in node.inputs)
        first = self.nest.nodes[node.inputs[0]]
        if (
            node.op in COMPARISONS
            and first.op == "absolute"
            and len(whole := values.get(first.inputs[0], ())) > 1
        ):
            return (complexes.compare_modulus(COMPARISONS[node.op], whole, *values[node.inputs[1]]),)
        return apply(node.op, [values[earlier] for earlier in node.inputs], dtypes, node.dtype)

    def _first_lane(self, walk: _Walk, cursors: Cursors, index: Value) -> Value:
        return cursors[walk] + index * self.strides[walk][-1] if walk in self.strides else cursors[walk]

    def _position(self, node: Node, cursors: Cursors, index: Value) -> Value:
        walk = _walk_of(node)
        start = self._first_lane(walk, cursors, index).splat(self.lanes)
        return start + self.lane_offsets[walk] if walk in self.lane_offsets else start

    def _locate(self, node: Node, cursors: Cursors, index: Value) -> memory.Address:
        walk, lanes = _walk_of(node), self.lanes
        dtype, stepping = self.nest.operands[node.operand]
        start, offsets = self._first_lane(walk, cursors, index), self.lane_offsets.get(walk)
        if node.op in ("gather", "scatter"):
            distance = node.inputs[-1]
            if distance in self.scalars or lanes == 1:
                start = start + (self.scalars.get(distance) or self.vectors[distance])[0]
            else:
                if stepping == "unit":
                    offsets = self.function.vector(
                        "int64", range(0, lanes * itemsize(dtype), itemsize(dtype))
                    )
                (distances,) = self.vectors[distance]
                offsets = distances if offsets is None else offsets + distances
        elif offsets is not None and self.function.active is None:
            return memory.Spaced(start, self.strides[walk][-1], lanes)
        if offsets is not None:
            return start + offsets
        return start if stepping == "unit" else start.splat(lanes)

    def _read(self, node: Node, address: memory.Address, lanes: int) -> Element:
        dtype = self.nest.operands[node.operand].dtype
        return cast(memory.read(address, dtype, lanes, self.function.active), dtype, node.dtype)

    def _value_to_write(self, node: Node) -> Element:
        source = node.inputs[0]
        return cast(
            self.vectors[source], self.nest.nodes[source].dtype, self.nest.operands[node.operand].dtype
        )

    def _write(self, node: Node, address: memory.Address, element: Element) -> None:
        dtype, mask = self.nest.operands[node.operand].dtype, self.function.active
        if node.op == "accumulate":
            earlier = memory.read(address, dtype, self.lanes, mask)
            element = apply(node.combine, (earlier, element), (dtype, dtype), dtype)
        memory.write(address, dtype, element, mask)
