"""Reverse mode: a log of the operations on tracked storages, and the walk back through it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ndflow.core import dispatch, scopes
from ndflow.core.array import Array, shared
from ndflow.core.devices import device_of, may_mix
from ndflow.core.dispatch import (
    EVALUATOR,
    Interpreter,
    Operands,
    Params,
    Use,
    active_interpreters,
    with_shortcut,
)
from ndflow.core.dtypes import FLOAT32, FLOAT64, is_inexact
from ndflow.core.errors import GradientLostWarning, GuardFailed, NoGradientError, user_site, warn_user
from ndflow.core.primitive import Primitive
from ndflow.core.promotion import numpy_policy
from ndflow.core.saving import Keeper, Saved
from ndflow.primitives.checks import expect
from ndflow.primitives.creation import cast, copy, layout_of
from ndflow.primitives.host import host_call
from ndflow.runtime._native import next_serial, pin
from ndflow.transforms.autodiff.accumulation import Gradients, Place
from ndflow.transforms.autodiff.aliases import Aliases, owner_of
from ndflow.transforms.autodiff.escapes import Escape, report_reads
from ndflow.transforms.autodiff.nodes import LazyNode, Node
from ndflow.transforms.conversion.scope import current

#: For a primitive with a body: `rule(log, primitive, operands, params, tracked)` applies and logs it.
control_rules: dict[Primitive, Callable[[Tape, Primitive, Operands, Params, list[bool]], Any]] = {}

#: Lazy nodes hold arrays that their rules may not need. Each spends the bytes of its largest out of these.
_LAZY_BYTES = 2 << 20
#: An array smaller than this costs less than the records that would stand for it.
_FREE_BYTES = 512


class Observer(Interpreter):
    """An interpreter that only watches: each operation runs at once, on real values."""

    takes_any_shape = True


def only_tapes_are_active() -> bool:
    return all(isinstance(interpreter, Observer) for interpreter in active_interpreters())


def is_tape_recording() -> bool:
    return any(isinstance(tape, Tape) and tape.recording for tape in active_interpreters())


def tracked_form(value: Any) -> Array | None:
    """An ndflow or NumPy array as the tapes that are recording know it. None if none of them tracks it."""
    found = None
    for log in active_interpreters():
        if not (isinstance(log, Tape) and log.recording):
            continue
        if not isinstance(value, Array):
            if not log._aliases or id(owner_of(value)) not in log._aliases:
                continue
            value = shared(np.asarray(value))
        value = log.resolved(value)
        found = value if log.tracks(value) else found
    return found


class Tape(Observer):
    """Logs each operation that reads or writes a tracked storage.

    One that `sees_itself` may log its own backward pass, and be asked for the derivative of that.
    """

    def __init__(self, watch_variables: bool, sees_itself: bool = False, copies_exposed: bool = True) -> None:
        self.recording = False
        self.sees_itself = sees_itself
        #: Whether it logs a backward pass in order to transpose it, so that no part may be left out.
        self.transposes = False
        #: Whether it records a `with` block of the user's, whose code is not converted.
        self.is_bare = False
        self._copies_exposed = copies_exposed
        self.watch_variables = watch_variables
        self.keeper = Keeper(copy)
        self.nodes: list[Node] = []
        #: For each tracked storage, and each view of one: how long the log was when it was first tracked.
        self.since: dict[int, int] = {}
        self.variables: list[Array] = []
        self._aliases = Aliases()
        self._escapes: list[Escape] = []
        self._allowance = _LAZY_BYTES

    def __setstate__(self, state: dict[str, Any]) -> None:
        """It opens empty, since it knows arrays by serials that mean nothing to their copies."""
        Tape.__init__(self, state["watch_variables"], state["sees_itself"])

    def clear(self) -> None:
        self.nodes, self.since, self.variables, self._escapes = [], {}, [], []
        self._allowance = _LAZY_BYTES
        self._aliases.clear()
        self.keeper.release()

    @contextmanager
    def recorded(self) -> Iterator[None]:
        self.push()
        self.recording = True
        try:
            yield
        finally:
            self.pop()
            self.recording = False

    def watch(self, array: Array) -> None:
        root = array._root
        if root.trainable and root._serial not in self.since:
            self.variables.append(root)
        self.since.setdefault(root._serial, len(self.nodes))
        if array is not root:
            self.since.setdefault(array._serial, len(self.nodes))

    def tracks(self, array: Array) -> bool:
        root = array._root
        if root._serial in self.since:
            return array is root or is_inexact(array.dtype)
        if root.trainable and self.watch_variables and is_inexact(root.dtype):
            self.watch(root)
            return True
        return False

    def resolved(self, array: Array) -> Array:
        if not self._aliases:
            return array
        return self._aliases.resolved(array, self.tracks(array), only_tapes_are_active())

    def follows(self, array: Array) -> bool:
        return self.recording and self.tracks(self.resolved(array))

    differentiates = follows

    def snapshot(self, array: Array) -> Array:
        interpreter = self if self.sees_itself else self.below
        return interpreter.process(cast, (array,), {"dtype": array.dtype, "order": layout_of(array)})

    def save(self, array: Array) -> Saved:
        if array._root._exposed and self._copies_exposed and not array._is_scalar:
            return Saved(self.snapshot(array))
        return self.keeper.save(array)

    def append(self, node: Node, carrying: Sequence[int]) -> None:
        """Add a node, after which the storages in `carrying` are tracked."""
        node.storages = [None if place is None else place.storage for place in node.places]
        self._append(node, carrying)

    def _append(self, node: Node, carrying: Sequence[int]) -> None:
        self.nodes.append(node)
        for storage in carrying:
            self.since.setdefault(storage, len(self.nodes))

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        if not (self.recording and primitive.differentiable):
            if primitive is expect and self.follows(operands[0]):
                # Its Python code may have made constants of the number, through text or a cache.
                raise GuardFailed("a trace holds for one value of a differentiated array")
            return self.below.process(primitive, operands, params)
        if self._aliases:
            operands = tuple(map(self.resolved, operands))
        since, is_tracked = self.since, False
        storages: list[int | None] = []
        for x in operands:
            root = x._root
            storage = root._serial
            if (root is x and storage in since) or ((root is not x or x.trainable) and self.tracks(x)):
                storages.append(storage)
                is_tracked = True
            else:
                storages.append(None)
        if not is_tracked:
            return self.below.process(primitive, operands, params)
        if primitive in control_rules:
            tracked = [storage is not None for storage in storages]
            return control_rules[primitive](self, primitive, operands, params, tracked)
        result = self.below.process(primitive, operands, params)
        if primitive.is_view:
            since[result._serial] = len(self.nodes)
            return result
        # A copy is often made between settling the lazy nodes and changing its operand, so it cannot be one.
        if self.below is EVALUATOR and not (primitive.multiple or primitive.writes or primitive is cast):
            dtype, arrays = result.dtype, (*operands, result)
            if (dtype is FLOAT32 or dtype is FLOAT64) and (size := pin(arrays, self._allowance)) >= 0:
                lazy = LazyNode()
                lazy.arrays = arrays
                lazy.primitive, lazy.params, lazy.storages = primitive, params, storages
                lazy.site, lazy.made = user_site(), [made := result._serial]
                self.keeper.unsettled.append(lazy)
                self.nodes.append(lazy)
                since[made] = len(self.nodes)
                if size > _FREE_BYTES:
                    self._allowance -= size
                return result
        self._log_in_full(primitive, operands, params, storages, result)
        if primitive is host_call:
            self._record_python_results(params["call"], operands, storages)
        return result

    def _record_python_results(self, call: Any, operands: Operands, storages: list[int | None]) -> None:
        """`call` may have put differentiated numbers in a file, or in an object such as a masked array."""
        tracked = [x for x, storage in zip(operands, storages, strict=True) if storage is not None]
        objects = call.objects()
        if (scope := current.get()) is None:
            for x in tracked if objects or (self.is_bare and call.name.startswith("numpy.save")) else ():
                self.read(x, Use.MEMORY)
        elif objects:
            source = sum(x.sum() for x in tracked)
            for item in objects:
                scope.taint(item, source)

    def _log_in_full(
        self,
        primitive: Primitive,
        operands: Operands,
        params: Params,
        storages: list[int | None],
        result: Any,
    ) -> None:
        results = result if primitive.multiple else (result,)
        made, carrying = [], []
        for array in (operands[0]._root,) if primitive.writes else results:
            made.append(array._serial)
            if is_inexact(array.dtype):
                carrying.append(array._serial)
        if not carrying:
            return
        if primitive.writes:
            storages[0] = made[0]
            # In a program that writes, lazy nodes would only have to be settled.
            self._allowance = 0
            root = operands[0]._root
            is_new = root._serial > self.entered_at and root._serial not in self.since
            if self._aliases.note(root) and is_new and self.is_bare and current.get() is None:
                self._record_escape(root, "a write to a NumPy array", is_write=True)
        node = Node()
        node.primitive, node.params, node.site = primitive, params, user_site()
        node.made, node.storages = made, storages
        node.keep(operands, results, self.save)
        self._append(node, carrying)

    def read(self, array: Array, use: Use) -> Any:
        data = self.below.read(array, use)
        if self.recording and use in (Use.NUMBER, Use.MEMORY) and self.tracks(array := self.resolved(array)):
            if self.transposes:
                raise NoGradientError(
                    "forward mode needs gradient functions that keep to ndflow's arrays, and one has a "
                    f"{use.value} (at {user_site()}).\nWrap that code in ndflow.custom_op."
                )
            if report_reads([array], self.entered_at):
                return data
            self._record_escape(array._root, use.value)
            warn_user(
                f"{use.value} takes a differentiated value out of ndflow, so no gradient flows through it. "
                "Keep to NumPy's functions on the array itself, wrap the code in ndflow.custom_op, "
                "or say that you mean it with ndflow.stop_gradient.",
                GradientLostWarning,
            )
        return data

    def _record_escape(self, root: Array, description: str, is_write: bool = False) -> None:
        time = len(self.nodes), next_serial(), dispatch.writes_made
        self._escapes.append(Escape(root._serial, description, user_site(), is_write, *time))

    def _check_escapes(self, targets: list[Array], storages: set[int], first: int) -> None:
        """Raise if the gradient for `storages`, from the node `first` on, may pass through an escape."""
        for escape in self._escapes:
            if escape.storage not in storages or escape.node_count < first:
                continue
            if escape.is_write and escape.is_followed(targets, self.nodes):
                continue
            if any(escape.precedes(y, self.nodes, y._root._serial in self.since) for y in targets):
                raise escape.make_error()

    def backward(self, seeds: Sequence[tuple[Array, Array]], sources: Sequence[Array]) -> list[Array | None]:
        """The gradient of each source, given (target, its gradient) pairs. None where nothing arrives."""
        since = self.since
        due: dict[int, list[int]] = {}
        storages = set()
        for position, source in enumerate(sources):
            storages.add(storage := source._root._serial)
            if (start := since.get(source._serial, since.get(storage))) is not None:
                due.setdefault(start, []).append(position)
        if not due:
            return [None] * len(sources)
        policy = numpy_policy()
        promoting = None if scopes.policy.get() is policy else scopes.policy.set(policy)
        mixing = may_mix.set(True)
        try:
            return self._walk(seeds, sources, due, storages)
        finally:
            may_mix.reset(mixing)
            if promoting is not None:
                scopes.policy.reset(promoting)

    @np.errstate(all="ignore")
    def _walk(
        self,
        seeds: Sequence[tuple[Array, Array]],
        sources: Sequence[Array],
        due: dict[int, list[int]],
        storages: set[int],
    ) -> list[Array | None]:
        """`due` has the sources whose gradient is taken at each point, and `storages` has their storages."""
        found: list[Array | None] = [None] * len(sources)
        gradients, nodes, first = Gradients(), self.nodes, min(due)
        wanted = self.reached_from(storages, first)
        if self._escapes:
            self._check_escapes([self.resolved(target) for target, _ in seeds], storages, first)
        values, point = gradients.values, first + len(wanted)
        # While only ndflow's own rules have run, on real arrays, nobody else holds what they made.
        is_private = scopes.interpreter.get() is None and scopes.device.get() is None
        oldest = next_serial()
        for target, seed in seeds:
            target = self.resolved(target)
            if target._root._serial in self.since and is_inexact(target.dtype):
                gradients.add(Place.of(target), seed)
        while point > first:
            if point in due:
                for position in due[point]:
                    found[position] = _copy_of_gradient(gradients, sources[position])
            point -= 1
            node = nodes[point]
            made = node.made
            if (made and made[0] in values) or any(map(gradients.__contains__, made)):
                is_private = is_private and (type(node) is LazyNode or node.runs_own_rule)
                node.pull_back(gradients, wanted[point - first])
        given = set()
        for position in due[first]:
            source = sources[position]
            g = values.get(source._serial) if is_private else None
            if (
                g is not None
                and (serial := g._serial) >= oldest
                and serial not in given
                and _is_fresh(g, source)
            ):
                given.add(serial)
                found[position] = g
            else:
                found[position] = _copy_of_gradient(gradients, source)
        return found

    def reached_from(self, storages: set[int], first: int) -> list[list[bool]]:
        """For each node from `first` on, which operands depend on the storages, which gain those reached."""
        wanted = []
        for node in self.nodes[first:]:
            reached = []
            for storage in node.storages:
                reached.append(storage in storages)
            if True in reached:
                storages.update(node.made)
            wanted.append(reached)
        return wanted


def _is_fresh(g: Array, source: Array) -> bool:
    """Whether a gradient that nobody else holds is as good as a copy of it."""
    is_whole = g._parent is source._parent is None and g._backing is source._backing is None
    return is_whole and not g._is_scalar and not g._exposed and g._data.base is None


_copy = with_shortcut(np.array, copy, 1)


def _copy_of_gradient(gradients: Gradients, source: Array) -> Array | None:
    """A source's gradient as it is now, on the source's device."""
    g = gradients.peek(Place.of(source))
    if g is None:
        return None
    if g._backing is None and source._backing is None and scopes.device.get() is None:
        return _copy(g)
    wanted = device_of(source)
    stays = device_of(g) == wanted and scopes.device.get() is None
    with scopes.setting(scopes.device, None if stays else wanted):
        return copy(g)
