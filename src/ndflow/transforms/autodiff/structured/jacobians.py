"""Jacobians: a loop that takes one derivative for each unit vector, and the blocks that its results form."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.ir.builder import MAX_SIZE
from ndflow.ir.checked_builder import CheckedBuilder, Unsupported
from ndflow.ir.proxies.arrays import declare_array, emit_fill, emit_pack, emit_unpack, load_element, to_proxy
from ndflow.ir.proxies.numbers import make_integer
from ndflow.ir.structured import (
    ADDRESS,
    REFERENCE,
    Block,
    If,
    Jump,
    Loop,
    MutableVariable,
    Origin,
    Scalar,
    Statement,
    View,
    get_bodies,
    get_dtype,
    numpy_dtype,
    walk,
)
from ndflow.primitives import creation, writing
from ndflow.primitives.views import along, moved, reshaped
from ndflow.transforms.autodiff.structured.forward.activity import MemoryGroups
from ndflow.transforms.autodiff.structured.forward.rules import emit_inner_product
from ndflow.transforms.autodiff.structured.operations import OPAQUE
from ndflow.transforms.autodiff.structured.passes import (
    Derivative,
    Primal,
    differentiate_forward,
    differentiate_reverse,
)
from ndflow.transforms.autodiff.structured.reverse.analysis import estimate_size
from ndflow.transforms.autodiff.structured.reverse.normalization import falls_through

#: About how many passes in forward mode cost as much as one in reverse mode.
_REVERSE_COST = 2
#: Where reverse mode does not apply, the eager tape is faster than this many forward passes for each row.
_MAX_PASSES = 256


def differentiate_jacobian(
    primal: Primal, targets: Sequence[Any], *, allow_reverse: bool = True, allow_checkpoints: bool = True
) -> Derivative:
    """Loop over unit vectors in the cheaper mode. The terms are a block for each target and each source.

    Before:  y = f(x)
    After:   for k in range(x.size): y, jacobian[..., k] = jvp(f, x, unit(k))
    """
    builder, sources = primal.builder, primal.sources
    if not sources or not targets or any("complex" in get_dtype(x) for x in sources):
        raise Unsupported("a Jacobian has a complex argument, or no arrays")
    _check_repeatable([*primal.prologue, *primal.body])
    columns, rows = (sum(map(estimate_size, terms)) for terms in (sources, targets))
    is_real = not any("complex" in get_dtype(y) for y in targets)
    is_reverse = allow_reverse and is_real and columns > _REVERSE_COST * rows and primal.is_reversible()
    if not is_reverse and columns > _MAX_PASSES * rows:
        raise Unsupported("a gradient of many numbers goes through recursion, or through another gradient")

    def select_element(index: Scalar) -> Scalar:
        pairs = zip(
            _emit_unit_vectors(builder, targets, index), [to_proxy(builder, y) for y in targets], strict=True
        )
        return emit_inner_product(builder, [(weights, y) for weights, y in pairs if y.dtype.kind in "fc"])

    def differentiate_row(index: Scalar) -> Derivative:
        target = primal.extend_body(lambda: builder.speculate(lambda: select_element(index)))
        return differentiate_reverse(primal, target, allow_checkpoints=allow_checkpoints)

    def differentiate_column(index: Scalar) -> Derivative:
        tangents = primal.extend_prologue(
            lambda: list(map(builder.tracer.term_of, _emit_unit_vectors(builder, sources, index)))
        )
        return differentiate_forward(primal, tangents, targets)

    def emit_blocks() -> list[Any]:
        if is_reverse:
            stacks = _emit_row_loop(builder, targets, differentiate_row)
            return [
                _extract_block(builder, stack, span, 0, x, y)
                for y, span in zip(targets, _compute_spans(builder, targets), strict=True)
                for x, stack in zip(sources, stacks, strict=True)
            ]
        stacks = _emit_row_loop(builder, sources, differentiate_column)
        return [
            _extract_block(builder, stack, span, stack.ndim - 1, x, y)
            for y, stack in zip(targets, stacks, strict=True)
            for x, span in zip(sources, _compute_spans(builder, sources), strict=True)
        ]

    return primal.build_derivative(emit_blocks)


def _check_repeatable(body: list[Statement]) -> None:
    """Raise unless `body` can run many times in place of once. A path that fails runs at most once."""
    memory = MemoryGroups(body)
    arms = [arm for branch in memory.statements if type(branch) is If for arm in get_bodies(branch)]
    terminated = [list(walk(arm)) for arm in arms if not falls_through(arm)]
    failing = {statement for arm in terminated if Jump not in map(type, arm) for statement in arm}
    if any(op.name in OPAQUE and op not in failing for op in memory.ops):
        raise Unsupported("a function that is differentiated in many passes draws, prints or calls Python")
    if not memory.find_written_groups().isdisjoint(map(memory.find_group, memory.free_terms)):
        raise Unsupported("a function that is differentiated in many passes writes to what it did not make")


def _get_shape(term: Any) -> tuple[Scalar, ...]:
    return term.shape if type(term) is View else ()


def _compute_spans(builder: CheckedBuilder, terms: Sequence[Any]) -> Iterator[tuple[Scalar, Scalar]]:
    """The start and the stop of each term's elements, among those of all `terms`."""
    stop: Scalar = 0
    for term in terms:
        start, stop = stop, builder.add(stop, builder.product(_get_shape(term)))
        yield start, stop


def _emit_unit_vectors(builder: CheckedBuilder, terms: Sequence[Any], index: Scalar) -> list[Array]:
    """Arrays like `terms` that hold zeros, except for a one at the flat `index`."""

    def emit_part(term: Any, start: Scalar) -> Array:
        model, offset = to_proxy(builder, term), to_proxy(builder, builder.subtract(index, start))
        is_selected = (
            reshaped(creation.iota(size=model.size) == offset, model.shape) if model.ndim else offset == 0
        )
        return creation.convert(is_selected, model.dtype)

    spans = zip(terms, _compute_spans(builder, terms), strict=True)
    return [builder.speculate(functools.partial(emit_part, term, start)) for term, (start, _) in spans]


def _emit_row_loop(
    builder: CheckedBuilder, terms: Sequence[Any], differentiate: Callable[[Scalar], Derivative]
) -> list[Array]:
    """The terms of `differentiate(index)` for each element of `terms`, as the rows of arrays.

    The loop exits at the end of an iteration, so the definitions in its body dominate the code after it.
    """

    def emit_rows(index: Scalar) -> list[Any]:
        program, rows = differentiate(index)
        builder.block += program.body
        return rows

    if len(terms) == 1 and not _get_shape(terms[0]):
        return [to_proxy(builder, row)[None] for row in emit_rows(0)]
    counter, loop, exit_test = MutableVariable("int64"), Loop(builder.site), Block()
    end, pointers = Block([loop]), list[MutableVariable]()

    def emit_iteration() -> list[Array]:
        index = builder.get(counter)
        index.bounds = (0, MAX_SIZE)
        rows = emit_rows(index)
        *_, (_, count) = _compute_spans(builder, terms)
        if (is_empty := builder.compare("equal", count, 0)) is True:
            raise Unsupported("a Jacobian has no elements")
        builder.deoptimize_if(is_empty)
        stacks = [_store_row(builder, pointers, row, index, count) for row in rows]
        next_index = builder.add(index, 1)
        has_next = builder.pure("apply", "bool", next_index, count, function="less")
        exit_test.body.append(If(has_next, [Jump(exit_test)], [Jump(end)]))
        builder.block.append(exit_test)
        builder.assign([counter], [next_index])
        builder.block.append(Jump(loop))
        return stacks

    loop.body, stacks = builder.emit_detached(emit_iteration)
    # Checkpoints recognize a loop-carried variable by an assignment outside the loop.
    builder.assign([counter, *pointers], [0] * (1 + len(pointers)))
    builder.block.append(end)
    return stacks


def _store_row(
    builder: CheckedBuilder, pointers: list[MutableVariable], row: Any, index: Scalar, count: Scalar
) -> Array:
    """The first iteration allocates the array, since only then is the shape of a row known.

    The variables that point to the array are appended to `pointers`.
    """
    pointers += (variables := [MutableVariable(REFERENCE), MutableVariable(ADDRESS)])
    dtype, shape = get_dtype(row), (count, *_get_shape(row))

    def allocate() -> None:
        builder.assign(
            variables, emit_unpack(builder, emit_fill(builder, declare_array(builder, dtype, shape), None))
        )

    builder.emit_if(builder.compare("equal", index, 0), allocate)
    view = View(dtype, shape, builder.dense_strides(shape), Origin.UNKNOWN)
    stack = to_proxy(builder, emit_pack(builder, view, *map(builder.get, variables)))
    writing.write(along(stack, 0, make_integer(builder, index)), to_proxy(builder, row), combine=None)
    return stack


def _extract_block(
    builder: CheckedBuilder, stack: Array, span: tuple[Scalar, Scalar], axis: int, x: Any, y: Any
) -> Any:
    """Some rows of a stack, moved to an axis, as the derivative of `y` in `x`."""
    dtype = numpy_dtype(get_dtype(x))
    dtype = np.result_type(dtype, np.complex64) if "complex" in get_dtype(y) else dtype

    def arrange() -> Array:
        rows = moved(along(stack, 0, slice(*[make_integer(builder, end) for end in span])), 0, axis)
        return reshaped(
            creation.cast(rows, dtype=dtype, order=None),
            to_proxy(builder, y).shape + to_proxy(builder, x).shape,
        )

    block = builder.speculate(arrange)
    return (
        builder.tracer.term_of(block) if block.ndim else load_element(builder, builder.tracer.term_of(block))
    )
