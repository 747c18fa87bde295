"""`cond`, `while_loop`, `scan` and `map_fn`.

Each has two forms with one meaning. Plain Python serves while values are at hand and only tapes are
watching. Otherwise the body is traced, and becomes one primitive. A body that cannot be traced, or has a
Python effect, gets the plain form too, which a recording guards and batching may run row by row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from ndflow.core import parameters as trees
from ndflow.core import scopes
from ndflow.core.array import Array, Spec
from ndflow.core.dispatch import bind
from ndflow.core.dtypes import BOOL, INDEX, is_inexact
from ndflow.core.errors import NotComposable, NoValueError, user_site
from ndflow.core.promotion import common_dtype
from ndflow.core.specs import TensorSpec
from ndflow.core.trees import flatten as flatten_containers
from ndflow.core.trees import map_leaves as map_containers
from ndflow.primitives.control import loop, when
from ndflow.primitives.conversion import as_array, holds_arrays, is_weak, typed
from ndflow.primitives.creation import convert, element, empty, full, layout_of
from ndflow.primitives.views import RUN_TIME, along, index, reshaped
from ndflow.primitives.writing import write
from ndflow.runtime._native import next_serial
from ndflow.transforms.autodiff.reverse import only_tapes_are_active
from ndflow.transforms.control_flow import batching, gradients  # noqa: F401 (they register their rules)
from ndflow.transforms.control_flow.loop_variables import Carry, settled
from ndflow.transforms.conversion.entry import call_converted, call_speculatively
from ndflow.transforms.replay import all_instructions
from ndflow.transforms.speculation.state import can_run_with_data
from ndflow.transforms.tracing import Below, Tracer, counted, placeholder

#: Calls a function of the user's with positional arguments.
Caller = Callable[..., Any]


class _SpeculativeCaller:
    """Calls the bodies of one branch or loop while they are traced."""

    def __init__(self) -> None:
        self._first_serial = next_serial()
        self._tracers: list[Any] = []

    def __call__(self, function: Callable[..., Any], *args: Any) -> Any:
        self._tracers.append(scopes.interpreter.get())
        try:
            return call_speculatively(function, args, {})
        except (NoValueError, NotComposable):
            raise
        except Exception as error:
            # With data the body may never run, or earlier iterations may raise another exception.
            raise NoValueError(f"the body raises {error!r} while it is traced") from error

    def can_repeat(self) -> bool:
        """Whether the traced program may have run in part without changing anything older."""
        return bool(self._tracers) and all(map(self._is_repeatable, self._tracers))

    def _is_repeatable(self, tracer: Tracer) -> bool:
        program = tracer.program
        written = [tracer.captured[program.inputs[index]] for index in program.written_inputs()]
        calls = filter(None, [instruction.params.get("call") for instruction in all_instructions(program)])
        return all(array._root._serial >= self._first_serial for array in written) and all(
            call.is_pure or call.is_repeatable for call in calls
        )


def _call_discarding_effects(function: Callable[..., Any], *args: Any) -> Any:
    return call_speculatively(function, args, {}, discards_effects=True)


def _select_caller() -> Caller:
    """How to call a body that is traced. In a graph its effects happen while the graph is built."""
    return _SpeculativeCaller() if can_run_with_data() else call_converted


def _either[T](arrays: Iterable[Array], traced: Callable[[Caller], T], plain: Callable[[], T]) -> T:
    if only_tapes_are_active() and all(array._backing is None for array in arrays):
        return plain()
    caller = _select_caller()
    try:
        return traced(caller)
    except (NoValueError, NotComposable) as error:
        trace_error: Exception = error
    except Exception as error:
        # The program has no handlers, and the body may have one.
        if not (isinstance(caller, _SpeculativeCaller) and caller.can_repeat()):
            raise
        trace_error = NoValueError(f"the traced body raises {error!r}")
    try:
        return plain()
    except NoValueError:
        raise trace_error from None


def _truth(value: Any, name: str) -> Array:
    array = as_array(value)
    if array.size != 1:
        raise ValueError(
            f"{name} needs one truth value, not an array of shape {array.shape}: "
            "reduce it with any() or all(), or choose element by element with where"
        )
    return convert(reshaped(array, ()) if array.ndim else array, BOOL)


def _arrays(tree: Any) -> Any:
    return trees.map_leaves(as_array, tree)


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """The result of `true_fn()` if `pred` is true, or else of `false_fn()`. Only that one has any effect."""
    if not callable(true_fn) or not callable(false_fn):
        raise TypeError("cond takes its branches as functions of no arguments: cond(p, lambda: x, lambda: y)")
    truth = _truth(pred, "cond")

    is_undecided = True

    def plain() -> Any:
        nonlocal is_undecided
        chosen = true_fn if truth else false_fn
        is_undecided = False
        result = call_converted(chosen)
        try:
            return map_containers(as_array, result)
        except NotComposable:
            return result

    if truth._literal:
        return plain()
    try:
        return _either(
            [truth], lambda call: _branch(call, truth, flatten_containers, true_fn, false_fn), plain
        )
    except NotComposable:
        # A dataclass keeps its identity wherever one branch can be chosen. Here none can.
        if not is_undecided:
            raise
    return _branch(_select_caller(), truth, trees.flatten, true_fn, false_fn)


def _branch(call: Caller, truth: Array, flatten: Callable[[Any], Any], *branches: Callable[[], Any]) -> Any:
    heads = [element(truth), ~truth]
    tracers, results = [], []
    for branch in branches:
        tracers.append(Tracer())
        with tracers[-1].active():
            leaves, structure = flatten(call(branch))
            results.append(([leaf if is_weak(leaf) else as_array(leaf) for leaf in leaves], structure))
    (yes, structure), (no, other) = results
    if structure != other:
        raise NoValueError(
            f"the branches of cond (at {user_site()}) return {trees.sketch(structure)} and "
            f"{trees.sketch(other)}, but must have one structure"
        )
    buffers, are_scalars = [], []
    for pair in zip(yes, no, strict=True):
        shapes = [() if is_weak(leaf) else leaf.shape for leaf in pair]
        dtypes = [leaf.dtype for leaf in pair if not is_weak(leaf)]
        if shapes[0] != shapes[1] or (dtypes and dtypes[0] != dtypes[-1]):
            found = " and ".join(
                f"{as_array(leaf).dtype}{list(at)}" for leaf, at in zip(pair, shapes, strict=True)
            )
            raise NoValueError(f"the branches of cond (at {user_site()}) must agree, but return {found}")
        dtype = common_dtype(*[typed(leaf)[1] for leaf in pair])
        buffers.append(empty(shapes[0], dtype, layout_of(pair[0]) if shapes[0] else None))
        are_scalars.append(all(is_weak(leaf) or leaf._is_scalar for leaf in pair))
    for tracer, leaves in zip(tracers, (yes, no), strict=True):
        with tracer.active():
            for buffer, leaf in zip(buffers, leaves, strict=True):
                write(buffer, as_array(leaf, buffer.dtype), combine=None)
    # Both are finished first, so that nothing has run if either is refused.
    first, second = [tracer.finish() for tracer in tracers]
    bind(when, (heads[0], *first[0]), {"body": first[1]})
    try:
        bind(when, (heads[1], *second[0]), {"body": second[1]})
    except NoValueError as error:
        # The plain form would repeat what the first branch has done.
        raise TypeError(str(error)) from None
    return structure.unflatten(
        [
            element(buffer) if is_scalar else buffer
            for buffer, is_scalar in zip(buffers, are_scalars, strict=True)
        ]
    )


def while_loop(
    cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, *, maximum_iterations: Any = None
) -> Any:
    """Repeat `loop_vars = body(*loop_vars)` while `cond(*loop_vars)` is true, and return the last ones.

    The variables start as copies, so the body may write to them and return them.
    """
    if not callable(cond) or not callable(body):
        raise TypeError("while_loop takes its condition and its body as functions of the loop variables")
    is_bare = not isinstance(loop_vars, (tuple, list))
    initial = _arrays((loop_vars,) if is_bare else loop_vars)
    limit = None if maximum_iterations is None else as_array(maximum_iterations)
    if limit is not None and (limit.ndim or limit.dtype.kind not in "iu"):
        raise TypeError(f"maximum_iterations is one integer, not {maximum_iterations!r}")

    def goes_on(carry: Carry, call: Caller = call_converted) -> Array:
        return _truth(call(cond, *carry.get()), "while_loop")

    def advance(carry: Carry, call: Caller = call_converted) -> None:
        result = call(body, *carry.get())
        is_packed = isinstance(result, (tuple, list)) and len(result) == 1
        carry.set((result,) if len(initial) == 1 and not is_packed else result)

    def traced(call: Caller, carry: Carry) -> Any:
        counter = full((), INDEX, 0)

        def going(call: Caller) -> Array:
            truth = goes_on(carry, call)
            return truth if limit is None else truth & (counter < convert(limit, INDEX))

        flag, tracer = empty((), BOOL), Tracer()
        with tracer.active():
            advance(carry, call)
            if limit is not None:
                write(counter, counter + 1, combine=None)
            write(flag, going(call), combine=None)
        captured, program = tracer.finish()
        # Only a loop that cannot be run again is worth tables as long as its limit.
        if limit is not None and limit._literal and program.draws():
            program.iterations = max(1, int(limit._data))
        # Only now, so that the condition has had no effect if the trace is refused or made again.
        write(flag, going(call_converted), combine=None)
        bind(loop, (flag, *captured), {"body": program})
        return carry.get()

    def plain() -> Any:
        carry, iterations = Carry(initial, "while_loop"), 0
        while (limit is None or iterations < limit) and goes_on(carry):
            advance(carry)
            iterations += 1
        return carry.get()

    result = _either(
        trees.flatten(initial)[0], lambda call: settled(initial, "while_loop", partial(traced, call)), plain
    )
    return result[0] if is_bare else result


class _Rows:
    """The rows of the arrays in a nested structure."""

    def __init__(self, elems: Any, name: str) -> None:
        # TensorFlow's own examples pass a list of numbers for one array.
        is_one = isinstance(elems, list) and not holds_arrays(elems)
        self.arrays, self._structure = trees.flatten(as_array(elems) if is_one else _arrays(elems))
        sizes = [array.shape[0] if array.ndim else None for array in self.arrays]
        if not sizes or sizes[0] is None or any(size != sizes[0] for size in sizes):
            shapes = [array.shape for array in self.arrays]
            raise ValueError(
                f"{name} needs arrays that have one leading size, but their shapes are {shapes}: "
                "its second argument, elems, holds the rows"
            )
        self.count: int = sizes[0]

    def __getitem__(self, row: int | Array) -> Any:
        views = [_row(array, row) for array in self.arrays]
        return self._structure.unflatten([view if view.ndim else element(view) for view in views])

    def results_for_none(self, function: Callable[[Any], Any]) -> Any:
        """Arrays with no rows, in the shapes that a trace of the function gives."""
        with Tracer().active():
            row = [placeholder(Spec(x.shape[1:], x.dtype), x.ndim == 1) for x in self.arrays]
            result = _arrays(function(self._structure.unflatten(row)))
        return trees.map_leaves(lambda leaf: empty((0, *leaf.shape), leaf.dtype), result)


def _row(array: Array, row: int | Array) -> Array:
    return index(array, row, key=(RUN_TIME, ...)) if isinstance(row, Array) else along(array, 0, row)


class _Stack:
    """The results of all rows. Its arrays are made when the first result shows their shapes."""

    def __init__(self, count: int, name: str) -> None:
        self._count, self._name = count, name
        self._arrays: list[Array] = []
        self._structure: Any = None

    def make(self, result: Any) -> None:
        leaves, self._structure = trees.flatten(result)
        self._arrays = [empty((self._count, *leaf.shape), leaf.dtype) for leaf in leaves]

    def put(self, row: int | Array, result: Any) -> None:
        if self._structure is None:
            self.make(result)
        leaves, structure = trees.flatten(result)
        if structure != self._structure:
            raise ValueError(
                f"{self._name} got {trees.sketch(self._structure)} for one row "
                f"and {trees.sketch(structure)} for another"
            )
        for position, (array, leaf) in enumerate(zip(self._arrays, leaves, strict=True)):
            if leaf.shape != array.shape[1:]:
                raise ValueError(
                    f"{self._name} got shape {array.shape[1:]} for one row and {leaf.shape} for another: "
                    "the results are stacked, so the function must return one value of a constant shape"
                )
            if leaf.dtype != array.dtype:
                array = self._arrays[position] = convert(array, np.result_type(array.dtype, leaf.dtype))
            write(_row(array, row), convert(leaf, array.dtype), combine=None)

    def get(self) -> Any:
        return self._structure.unflatten(self._arrays)


def _stacked(
    name: str,
    rows: _Rows,
    step: Callable[[Caller, Carry, Any], Any],
    initial: Any,
    reverse: bool,
    is_seeded: bool = False,
) -> Any:
    """Stack `step(call, carry, row)` over the rows. If `is_seeded`, the first result is `initial` itself."""
    first = -1 if reverse else 0
    count = rows.count - is_seeded

    def traced(call: Caller, carry: Carry) -> Any:
        stack = _Stack(rows.count, name)
        if is_seeded:
            stack.put(first, carry.get())
        with counted(count, count) as (tracer, iteration):
            row = count - 1 - iteration if reverse else iteration + 1 if is_seeded else iteration
            result = step(call, carry, rows[row])
            if not is_seeded:
                with Below(tracer):
                    stack.make(result)
            stack.put(row, result)
        return stack.get()

    def plain() -> Any:
        carry, stack = Carry(initial, name), _Stack(rows.count, name)
        if is_seeded:
            stack.put(first, initial)
        for row in range(rows.count)[:: -1 if reverse else 1][is_seeded:]:
            stack.put(row, step(call_converted, carry, rows[row]))
        return stack.get()

    if not count:
        return plain()
    return _either(
        [*rows.arrays, *trees.flatten(initial)[0]],
        lambda call: settled(initial, name, partial(traced, call)),
        plain,
    )


def scan(fn: Callable[[Any, Any], Any], elems: Any, initializer: Any = None, *, reverse: bool = False) -> Any:
    """Every value that `state = fn(state, row)` takes over the rows of `elems`, stacked in the rows' order.

    With no `initializer` the first row, or the last if `reverse`, is the first state and the first result.
    """
    rows = _Rows(elems, "scan")
    dtypes = {array.dtype for array in rows.arrays}
    if is_weak(initializer) and len(dtypes) == 1 and is_inexact(dtype := dtypes.pop()):
        # A lone Python number promotes as it would on meeting the first row.
        typing = typed(initializer)[1]
        initial = as_array(initializer, None if typing in (bool, int) else common_dtype(dtype, typing))
    elif initializer is not None:
        initial = _arrays(initializer)
    elif rows.count:
        initial = rows[rows.count - 1 if reverse else 0]
    else:
        raise ValueError("scan needs an initializer when there are no rows")
    if not rows.count:
        return trees.map_leaves(lambda leaf: empty((0, *leaf.shape), leaf.dtype), initial)

    def step(call: Caller, carry: Carry, row: Any) -> Any:
        return carry.structure.unflatten(carry.set(call(fn, carry.get(), row)))

    return _stacked("scan", rows, step, initial, reverse, is_seeded=initializer is None)


def _as_specified(leaf: Any, wanted: Any) -> Array:
    spec = (
        TensorSpec(wanted.shape, wanted.dtype)
        if hasattr(wanted, "is_compatible_with") and hasattr(wanted, "shape")
        else TensorSpec(None, wanted)
    )
    array = as_array(leaf, spec.dtype)
    if not spec.is_compatible_with(array):
        raise ValueError(
            f"map_fn got shape {array.shape} for a row, but fn_output_signature has {spec.shape}"
        )
    return array


def map_fn(fn: Callable[[Any], Any], elems: Any, *, fn_output_signature: Any = None) -> Any:
    """The results of `fn` on each row of `elems`, in order, stacked.

    `fn_output_signature` holds a dtype or a `TensorSpec` for each result, which is converted to that dtype.
    """
    rows = _Rows(elems, "map_fn")

    def apply(call: Caller, row: Any) -> Any:
        result = call(fn, row)
        if fn_output_signature is None:
            return _arrays(result)
        leaves, structure = trees.flatten(result)
        wanted = trees.flatten(fn_output_signature)[0]
        if len(wanted) != len(leaves):
            raise ValueError(
                f"map_fn got {len(leaves)} results for a row, but fn_output_signature has {len(wanted)}"
            )
        return structure.unflatten(list(map(_as_specified, leaves, wanted)))

    if not rows.count:
        return rows.results_for_none(partial(apply, _call_discarding_effects))
    return _stacked("map_fn", rows, lambda call, carry, row: apply(call, row), (), reverse=False)
