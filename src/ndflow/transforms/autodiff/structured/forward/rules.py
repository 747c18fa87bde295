"""The tangent of each operation that computes. There is no second table of derivatives.

A linear operation is its own tangent. A pointwise one has the same slopes in both directions. For any other,
the `pullback` is linear in its cotangent, so the gradient of that is the tangent.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.ir.checked_builder import CheckedBuilder, Unsupported
from ndflow.ir.proxies import views
from ndflow.ir.proxies.arrays import declare_array, emit_fill, emit_zero, load_element, to_proxy
from ndflow.ir.proxies.numbers import zero_of
from ndflow.ir.structured import (
    Op,
    Origin,
    Scalar,
    Statement,
    View,
    are_same_sizes,
    get_dtype,
    numpy_dtype,
    walk,
)
from ndflow.primitives import creation, reduction
from ndflow.primitives.matrices import real
from ndflow.primitives.pointwise import Pointwise, conjugated
from ndflow.primitives.views import stretched
from ndflow.transforms.autodiff.structured.operations import (
    RULE_ERRORS,
    differentiate_math,
    get_params,
    get_primitive,
    is_inexact,
    stops_gradient,
)
from ndflow.transforms.autodiff.structured.reverse.analysis import ReverseAnalysis
from ndflow.transforms.autodiff.structured.reverse.backward_pass import BackwardPass

_LINEAR = ("cast", "where", "gather", "concatenate")
_LINEAR_ON_SCALARS = ("real", "imag", "complex", "cast")
_SUMS = (np.add, np.subtract)


def _declare_like(model: View) -> View:
    return View(model.dtype, model.shape, model.strides, Origin.FRESH)


def zeros_like(builder: CheckedBuilder, model: View) -> View:
    """New zeros with the strides of a storage, whatever they are."""
    if model.origin is Origin.FRESH or views.is_dense(builder, model):
        return emit_fill(builder, _declare_like(model), 0, creation.layout_of(to_proxy(builder, model)))
    below = above = 0
    for size, stride in zip(model.shape, model.strides, strict=True):
        extent = builder.multiply(builder.larger(builder.subtract(size, 1), 0), stride)
        below = builder.subtract(below, builder.smaller(extent, 0))
        above = builder.add(above, builder.larger(extent, 0))
    memory = emit_fill(
        builder, declare_array(builder, model.dtype, [builder.add(builder.add(below, above), 1)]), 0
    )
    return views.emit_view(builder, memory, model.shape, model.strides, below)


def copy_to_layout(
    builder: CheckedBuilder, model: Any, tangent: Array, recent: Sequence[Statement] = ()
) -> Any:
    """`tangent` as a scalar, or in new storage with the layout of `model`.

    No copy is made of a suitable array that the statements in `recent` allocated.
    """
    dtype = numpy_dtype(model.dtype)
    term = builder.tracer.term_of(tangent)
    if type(model) is not View:
        return builder.cast(load_element(builder, term), model.dtype)
    is_new = type(term) is View and term.root is term and term.origin is Origin.FRESH
    if (
        is_new
        and any(term in getattr(statement, "results", ()) for statement in recent)
        and term.dtype == model.dtype
        and are_same_sizes(term.shape + term.strides, model.shape + model.strides)
    ):
        return term
    proxy = to_proxy(builder, model)
    term = builder.tracer.term_of(builder.speculate(lambda: stretched(tangent, proxy.shape)))
    op = builder.emit("cast", [term], [_declare_like(model)], dtype=dtype, order=creation.layout_of(proxy))
    op.primitive = creation.cast
    return op.results[0]


def write(builder: CheckedBuilder, op: Op, destination: Any, source: Any) -> None:
    combine = op.params.get("combine", np.add)
    if combine not in (None, *_SUMS):
        raise Unsupported(f"{op.primitive.label(op.params)} has no compiled tangent")
    if getattr(op.primitive, "differentiable", True) and (source is not None or combine is None):
        operands = (destination, zero_of(destination.dtype) if source is None else source, *op.operands[2:])
        builder.emit(op.name, operands, **op.params).primitive = op.primitive
        builder.effects += 1


def emit_tangents(builder: CheckedBuilder, op: Op, tangents: list[Any], required: list[bool]) -> list[Any]:
    """A tangent for each result. None means zero, which for a `required` array is materialized."""
    primitive, outputs = get_primitive(op), [None] * len(required)
    if not stops_gradient(op) and any(tangent is not None for tangent in tangents):
        try:
            outputs = _apply_rule(builder, op, primitive, tangents, required)
        except RULE_ERRORS:
            name = (
                op.params.get("function", op.name) if primitive is None else primitive.label(get_params(op))
            )
            raise Unsupported(f"{name} has no compiled derivative") from None
    return [
        zeros_like(builder, result) if tangent is None and is_required and type(result) is View else tangent
        for result, tangent, is_required in zip(op.results, outputs, required, strict=True)
    ]


def _apply_rule(
    builder: CheckedBuilder, op: Op, primitive: Any, tangents: list[Any], required: list[bool]
) -> list[Any]:
    is_sum = op.name in ("reduce", "cumulative") and op.params["combine"] in _SUMS[:1]
    if is_sum or op.name in _LINEAR or op.params.get("function") in _LINEAR_ON_SCALARS:
        return [_apply_linear(builder, op, tangents)]
    is_complex = any("complex" in get_dtype(operand) for operand in op.operands)
    is_pointwise = isinstance(primitive, Pointwise) and (
        not is_complex or type(primitive).pullback is Pointwise.pullback
    )
    if not (is_pointwise or op.name == "matmul" or (op.name == "apply" and primitive is None)):
        return _transpose_pullback(builder, op, primitive, tangents, required)
    start = len(builder.block)

    def sum_contributions() -> Array | None:
        parts = [
            _emit_contribution(builder, op, primitive, index, t)
            for index, t in enumerate(tangents)
            if t is not None
        ]
        parts = [part for part in parts if part is not None]
        return functools.reduce(operator.add, parts) if parts else None

    tangent = builder.speculate(sum_contributions)
    return [
        None if tangent is None else copy_to_layout(builder, op.results[0], tangent, builder.block[start:])
    ]


def _apply_linear(builder: CheckedBuilder, op: Op, tangents: list[Any]) -> Any:
    """An operand with no tangent is a mask or an index, or else counts as zero."""
    operands = []
    for x, tangent in zip(op.operands, tangents, strict=True):
        if tangent is None and is_inexact(get_dtype(x)):
            tangent = emit_zero(builder, x) if op.name == "concatenate" else zero_of(get_dtype(x))
        operands.append(x if tangent is None else tangent)
    if op.name == "where" and not any(type(operand) is View for operand in operands):
        return copy_to_layout(builder, op.results[0], to_proxy(builder, builder.select(*operands)))
    (result,) = op.results
    output = _declare_like(result) if type(result) is View else type(result)(result.dtype)
    builder.emit(op.name, operands, [output], **op.params).primitive = op.primitive
    return output


def _emit_contribution(
    builder: CheckedBuilder, op: Op, primitive: Any, operand_index: int, tangent: Any
) -> Array | None:
    """The contribution of one operand's `tangent` to the tangent of the result."""
    t, operands = to_proxy(builder, tangent), [to_proxy(builder, operand) for operand in op.operands]
    if primitive is None:
        return t * differentiate_math(op.params["function"], operands[0])
    if op.name == "matmul":
        return primitive(
            *[t if index == operand_index else x for index, x in enumerate(operands)], **op.params
        )
    required = [index == operand_index for index in range(len(operands))]
    # A pullback multiplies by the conjugate of the slope.
    return conjugated(
        primitive.pullback(conjugated(t), to_proxy(builder, op.results[0]), operands, required)[operand_index]
    )


def emit_inner_product(builder: CheckedBuilder, pairs: Iterable[tuple[Array, Array]]) -> Scalar:
    """A float64 whose gradient with respect to the second array of each pair is the first."""
    totals = []
    for weights, x in pairs:
        products = real(conjugated(weights) * x)
        total = reduction.reduce(products, combine=np.add, axes=tuple(range(products.ndim)), keepdims=False)
        totals.append(creation.convert(total, np.dtype(np.float64)))
    return (
        load_element(builder, builder.tracer.term_of(functools.reduce(operator.add, totals)))
        if totals
        else 0.0
    )


def _transpose_pullback(
    builder: CheckedBuilder, op: Op, primitive: Any, tangents: list[Any], required: list[bool]
) -> list[Any]:
    def emit_placeholder(like: Any) -> Any:
        if type(like) is View:
            return zeros_like(builder, like)
        return builder.fresh("select", like.dtype, True, zero_of(like.dtype), zero_of(like.dtype))

    cotangents = list(map(emit_placeholder, op.results))
    gs, results, operands = (
        [to_proxy(builder, x) for x in terms] for terms in (cotangents, op.results, op.operands)
    )
    outputs = (tuple(gs), tuple(results)) if primitive.multiple else (gs[0], results[0])

    def emit_product() -> Any:
        gradients = primitive.pullback(
            *outputs, operands, [t is not None for t in tangents], **get_params(op)
        )
        pairs = [(to_proxy(builder, t), g) for t, g in zip(tangents, gradients, strict=True) if t is not None]
        return emit_inner_product(builder, [(t, g) for t, g in pairs if g is not None])

    sources = [cotangent for cotangent, is_required in zip(cotangents, required, strict=True) if is_required]
    body, target = builder.emit_detached(lambda: builder.speculate(emit_product))
    backward_pass = BackwardPass(builder, ReverseAnalysis(body, sources, target, []))
    statements, gradients = builder.emit_detached(lambda: iter(backward_pass.emit_gradients(sources, False)))
    # It may lie inside another gradient, whose tape and adjoint buffers it must not touch.
    if any(getattr(statement, "name", "") in ("enrol", "push") for statement in walk(statements)):
        raise NotImplementedError
    builder.block += [
        statement for statement in statements if getattr(statement, "name", "") != "begin_gradient"
    ]
    return [
        copy_to_layout(builder, result, to_proxy(builder, next(gradients)), statements)
        if is_required
        else None
        for result, is_required in zip(op.results, required, strict=True)
    ]
