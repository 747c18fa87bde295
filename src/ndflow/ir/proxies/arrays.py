"""Arrays at run time. NumPy's functions are the same compositions as everywhere, and emit primitives here."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Shape, Spec, ViewStep, literal
from ndflow.core.dispatch import EVALUATOR, Interpreter, Operands, Params, Use
from ndflow.core.dtypes import kernel_dtype
from ndflow.core.layout import Order, order_of
from ndflow.core.placeholders import NO_DATA
from ndflow.core.primitive import Primitive
from ndflow.core.sizes import holds_unknown, is_known
from ndflow.ir.builder import MAX_SIZE
from ndflow.ir.checked_builder import CheckedBuilder, Unsupported
from ndflow.ir.ops import ALLOCATING
from ndflow.ir.proxies import views
from ndflow.ir.proxies.numbers import apply_scalar_ufunc, is_out_of_range, make_integer, to_index, zero_of
from ndflow.ir.structured import (
    ADDRESS,
    REFERENCE,
    BoxingSpec,
    Exit,
    If,
    Origin,
    Scalar,
    Value,
    View,
    dtype_name,
    get_dtype,
    is_same,
    make_call_spec,
    make_constant,
    numpy_dtype,
)
from ndflow.primitives import creation, reduction
from ndflow.primitives.pointwise import Pointwise, broadcast_shape
from ndflow.primitives.views import reshape
from ndflow.primitives.writing import indexed_shape
from ndflow.runtime._native import ArrayBase


class ArrayProxy(Array):
    """An array of the program, or inside a composition a scalar. It has no data for C to find."""

    __slots__ = ("_layout", "builder", "is_weak", "term")
    _backing = NO_DATA
    #: Its `View`, or its scalar.
    term: Any
    builder: CheckedBuilder
    is_weak: bool

    @property
    def _is_scalar(self) -> bool:  # type: ignore[override]
        return type(self.term) is not View

    @property
    def _data(self) -> Any:
        if self._layout is None:
            self._layout: Any = (
                self.dtype.type(0) if self._is_scalar else views.make_layout_array(self.builder, self.term)
            )
        return self._layout

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        return numpy_dtype(get_dtype(self.term))

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return 0 if self._is_scalar else len(self.term.shape)

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return (
            () if self._is_scalar else tuple([make_integer(self.builder, size) for size in self.term.shape])
        )

    @property
    def size(self) -> int:  # type: ignore[override]
        return 1 if self._is_scalar else make_integer(self.builder, self.builder.product(self.term.shape))

    def __len__(self) -> int:
        return self.shape[0] if self.ndim else len(self._data)

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"

    def _reshaped(self, shape: Shape, is_seen: bool, must_be_dense: bool = False) -> Array | None:
        """None where the sizes are fixed. Else it copies unless it is surely a view in NumPy."""
        builder, x = self.builder, self.term
        if type(x) is not View or (x.is_static and is_known(shape)):
            return None
        may_be_view = views.compute_view_condition(
            builder, x, [to_index(builder, size) for size in shape], must_be_dense
        )
        if may_be_view is None:
            return reshape(self, shape=shape)
        if is_seen and may_be_view is True:
            raise Unsupported("whether a reshape copies depends on data")
        copied = creation.cast(self, dtype=self.dtype, order=None)
        if is_seen:
            guard_copy(builder, may_be_view, x, copied.term)
        return reshape(copied, shape=shape)

    def _as_size(self) -> Any:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only an integer array with no axes can serve as an index or a size")
        return make_integer(self.builder, self.builder.cast(load_element(self.builder, self.term), "int64"))


def guard_copy(builder: CheckedBuilder, may_be_view: Scalar, source: View, copy: View) -> None:
    """Deoptimize where NumPy may return a view of `source` instead of `copy`, if the program could tell."""
    if may_be_view is True:
        raise Unsupported("whether a conversion copies depends on data")
    if may_be_view is not False:
        builder.block.append(guard := If(may_be_view, [Exit.DEOPTIMIZED], [], is_check=True))
        builder.program.reshape_copies.append((guard, source, copy))


def to_proxy(builder: CheckedBuilder, term: Scalar | View) -> Any:
    if not isinstance(term, (Value, View)):
        return literal(numpy_dtype(get_dtype(term)).type(term))
    array = ArrayBase.__new__(ArrayProxy)
    array.builder, array.term, array._layout, array.is_weak = builder, term, None, False
    # No two count as the same view.
    array._step = ViewStep(array, (), {})  # type: ignore[arg-type]
    return array


def load_element(builder: CheckedBuilder, term: Scalar | View, indices: Sequence[Scalar] = ()) -> Scalar:
    """Load the element of an array at `indices`, or its first. A scalar is returned unchanged."""
    if type(term) is not View:
        return term
    content = builder.known.get(("content", term, builder.effects))
    if content is not None:
        return content
    indices = indices or (0,) * len(term.shape)
    return builder.fresh("load", term.dtype, term, builder.dot(indices, term.strides), key=indices)


def declare_array(builder: CheckedBuilder, dtype: str, shape: Sequence[Scalar], order: Order = None) -> View:
    if not kernel_dtype(numpy_dtype(dtype)):
        raise Unsupported(f"an array has dtype {dtype}")
    builder.check_sizes(shape)
    return View(dtype, shape, builder.dense_strides(shape, order), Origin.FRESH)


def emit_fill(builder: CheckedBuilder, view: View, value: int | None, order: Order = None) -> View:
    """Allocate the storage of `view`. With None for `value` its elements are uninitialized."""
    dtype = numpy_dtype(view.dtype)
    element = None if value is None else dtype.type(value)
    op = builder.emit("fill", [], [view], shape=view.shape, dtype=dtype, value=element, order=order)
    op.primitive = creation.fill
    return view


def emit_zero(builder: CheckedBuilder, model: Value | View) -> Scalar | View:
    """A zero scalar or a new array of zeros, with the dtype and the shape of `model`."""
    if type(model) is not View:
        return zero_of(get_dtype(model))
    return emit_fill(builder, declare_array(builder, model.dtype, model.shape), 0)


def stop_scalar_gradient(builder: CheckedBuilder, value: Scalar) -> Value:
    op = builder.emit("stop_gradient", [value], [Value(get_dtype(value))])
    op.primitive = creation.stop_gradient
    return op.results[0]


def emit_unpack(builder: CheckedBuilder, view: View, **params: Any) -> list[Value]:
    """The reference to an array's storage, and the address of its first element."""
    view.root.escapes = True
    return list(builder.emit("unpack", (view,), (Value(REFERENCE), Value(ADDRESS)), **params).results)


def emit_pack(builder: CheckedBuilder, view: View, reference: Scalar, address: Scalar) -> View:
    builder.emit("pack", (reference, address), (view,))
    return view


def make_array_spec(
    dtype: str, sizes: Sequence[int | None], strides: Any, writeable: bool
) -> tuple[Any, ...]:
    """A word follows the address for each None. With None for `strides`, the array is in C order."""
    return int(BoxingSpec.ARRAY), numpy_dtype(dtype), tuple(sizes), strides, writeable


def add_array_parameters(ndim: int, words: list[Value]) -> list[Value]:
    """Add the words in which `boxing.c` gives an array: a reference, an address, and its sizes."""
    added = [Value(REFERENCE), Value(ADDRESS), *[Value("int64", (0, MAX_SIZE)) for _ in range(ndim)]]
    words += added
    return added


def _evaluate_primitive(primitive: Primitive, params: Params, *data: Any) -> Any:
    with np.errstate(all="ignore"):
        result = primitive.evaluate(*data, **params)
    return result if primitive.multiple else (result,)


class ArrayEmitter(Interpreter):
    takes_any_shape = True

    def __init__(self, builder: CheckedBuilder) -> None:
        self.below, self.builder = EVALUATOR, builder

    def weak_scalar(self, value: Scalar) -> Array:
        array = to_proxy(self.builder, value)
        if type(array) is ArrayProxy:
            array.is_weak = True
        return array

    def preserves(self, root: Array) -> bool:
        return False

    def read(self, array: Array, use: Use) -> Any:
        if type(array) is not ArrayProxy:
            return array._data
        raise Unsupported(f"{use.value} needs the data of an array")

    def term_of(self, array: Array) -> Scalar | View:
        if type(array) is ArrayProxy:
            return array.term
        if not kernel_dtype(array.dtype):
            raise Unsupported(f"a value has dtype {array.dtype}")
        # A table that a composition worked out from constants.
        return (
            make_constant(array._data)
            if array._is_scalar
            else creation.constant(value=np.array(array._data)).term
        )

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        builder, terms = self.builder, list(map(self.term_of, operands))
        if primitive.is_view:
            indices = [load_element(builder, term) for term in terms[1:]]
            view = views.RULES[primitive.name](builder, terms[0], *indices, **params)
            op: Any = builder.block[-1]
            op.primitive, op.params["params"] = primitive, params
            return to_proxy(builder, view)
        special = getattr(self, f"_{primitive.name}", None)
        if special is not None and (result := special(primitive, operands, terms, params)) is not None:
            return result
        if primitive.has_effect or primitive.writes:
            raise Unsupported(f"{primitive.label(params)} has no compiled form")
        specs = primitive.infer(*operands, **params)
        if isinstance(primitive, Pointwise) and not specs.shape:
            values = [load_element(builder, term) for term in terms]
            return to_proxy(
                builder, apply_scalar_ufunc(builder, primitive.ufunc, dtype_name(specs.dtype), *values)
            )
        if not isinstance(primitive, Pointwise) and primitive.name not in ALLOCATING:
            return self._in_python(primitive, terms, params, specs)
        if primitive.name == "gather" or getattr(primitive, "ufunc", None) is np.power:
            builder.mark_fallible()
        result = self._declare_result(
            primitive, specs, self._choose_order(primitive, operands, params, specs)
        )
        self._emit(primitive, terms, [result], params)
        return to_proxy(builder, result)

    def _choose_order(self, primitive: Primitive, operands: Operands, params: Params, spec: Spec) -> Order:
        """The order of axes that NumPy would choose, since it decides whether a later reshape copies."""
        if "order" in params or spec.ndim < 2:
            return params.get("order")
        if primitive.name == "constant":
            return order_of(spec.shape, params["value"].strides)
        if isinstance(primitive, Pointwise) or primitive.name in ("where", "concatenate", "cumulative"):
            full_rank = [
                x for x in operands if x.ndim == spec.ndim and sum(size != 1 for size in x._data.shape) > 1
            ]
            orders = set(map(creation.layout_of, full_rank))
            return orders.pop() if len(orders) == 1 else None
        return None

    def _declare_result(self, primitive: Primitive, spec: Spec, order: Order = None) -> Value | View:
        if primitive.makes_scalars and not spec.shape:
            return Value(dtype_name(spec.dtype))
        if not spec.dtype.isnative:
            raise Unsupported("an array has another byte order")
        shape = [to_index(self.builder, size) for size in spec.shape]
        return declare_array(self.builder, dtype_name(spec.dtype), shape, order)

    def _emit(self, primitive: Primitive, terms: Any, results: Any, params: Params, name: str = "") -> Any:
        name = name or ("pointwise" if isinstance(primitive, Pointwise) else primitive.name)
        op = self.builder.emit(name, terms, results, **params)
        op.primitive = primitive
        return op

    def _in_python(self, primitive: Primitive, terms: list[Any], params: Params, specs: Any) -> Any:
        """A primitive that is one of NumPy's own loops where its shapes are fixed, and else a callback."""
        builder = self.builder
        builder.mark_fallible()
        if any(map(holds_unknown, params.values())):
            raise Unsupported(f"{primitive.label(params)} has an option that is only known at run time")
        results = [
            self._declare_result(primitive, spec) for spec in (specs if primitive.multiple else (specs,))
        ]
        recipes = [
            make_array_spec(term.dtype, [None] * len(term.shape), (None,) * len(term.shape), True)
            if type(term) is View
            else (int(BoxingSpec.SCALAR), numpy_dtype(get_dtype(term)), 0)
            for term in terms
        ]
        for term in terms:
            if type(term) is View:
                term.root.escapes = True
        expected = tuple(
            (numpy_dtype(result.dtype), len(result.shape) if type(result) is View else -1)
            for result in results
        )
        callback = builder.program.add_callback(
            make_call_spec(functools.partial(_evaluate_primitive, primitive, params), recipes), expected
        )
        self._emit(primitive, terms, results, {"params": params, "host": callback}, "evaluate")
        arrays = tuple(to_proxy(builder, result) for result in results)
        return arrays if primitive.multiple else arrays[0]

    # Each of these takes over for the primitive of its name, unless it returns None.

    def _element(self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params) -> Any:
        return to_proxy(self.builder, load_element(self.builder, terms[0]))

    def _box_scalar(self, value: Scalar) -> Any:
        """A new array with no axes, which costs nothing if only its element is used."""
        builder, view = self.builder, declare_array(self.builder, get_dtype(value), ())
        self._emit(creation.cast, [value], [view], {"dtype": numpy_dtype(view.dtype), "order": None})
        builder.known["content", view, builder.effects] = value
        return to_proxy(builder, view)

    def _cast(self, primitive: Primitive, operands: Any, terms: list[Any], params: Params) -> Any:
        if operands[0].ndim or not kernel_dtype(params["dtype"]):
            return None
        builder, value, dtype = (
            self.builder,
            load_element(self.builder, terms[0]),
            dtype_name(params["dtype"]),
        )
        if getattr(operands[0], "is_weak", False) and "int" in dtype and get_dtype(value) == "int64":
            # NumPy raises, wraps or compares, by the function.
            builder.deoptimize_if(is_out_of_range(builder, value, dtype))
        return self._box_scalar(builder.cast(value, dtype))

    def _where(self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params) -> Any:
        if any(operand.ndim for operand in operands):
            return None
        return self._box_scalar(self.builder.select(*[load_element(self.builder, term) for term in terms]))

    def _stop_gradient(
        self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params
    ) -> Any:
        if type(terms[0]) is not View:
            return to_proxy(self.builder, stop_scalar_gradient(self.builder, terms[0]))
        if not operands[0].ndim:
            return self._box_scalar(stop_scalar_gradient(self.builder, load_element(self.builder, terms[0])))
        copy = declare_array(self.builder, terms[0].dtype, terms[0].shape, creation.layout_of(operands[0]))
        self._emit(primitive, terms, [copy], params, "stop_array_gradient")
        return to_proxy(self.builder, copy)

    def _ensure(self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params) -> Any:
        (holds,), builder = operands, self.builder
        if holds.ndim:
            holds = reduction.reduce(
                holds, combine=np.logical_and, axes=tuple(range(holds.ndim)), keepdims=False
            )
        fails = builder.negate(load_element(builder, self.term_of(holds)))
        builder.check(fails, lambda: builder.fail_as(params["error"](params["message"])))
        return ()

    def _reduce(self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params) -> Any:
        builder, (x,), combine = self.builder, terms, params["combine"]
        if not operands[0].ndim:
            return to_proxy(builder, load_element(builder, x))
        axes = params["axes"] if "axes" in params else (params["axis"],)
        for axis in axes if combine.identity is None else ():
            message = f"zero-size array to reduction operation {combine.__name__} which has no identity"
            builder.fail_if(builder.compare("equal", x.shape[axis], 0), ValueError, message)
        return None

    def _arg_reduce(self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params) -> Any:
        self._reduce(primitive, operands, terms, params)
        if operands[0].ndim > 1:
            return None
        index = Value("int64", (0, self.builder.bounds(terms[0].shape[0])[1] - 1))
        self._emit(primitive, terms, [index], params)
        return to_proxy(self.builder, index)

    def _check_destination(self, destination: View, source: Scalar | View, shape: Sequence[Scalar]) -> None:
        if not destination.writeable:
            raise Unsupported("it writes to an array that may be read-only")
        views.check_broadcast(self.builder, source.shape if type(source) is View else (), shape)

    def _write(self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params) -> Any:
        self._check_destination(terms[0], terms[1], terms[0].shape)
        self.builder.effects += 1
        self._emit(primitive, terms, [], params, "write")
        return ()

    _assign = _write

    def _scatter(self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params) -> Any:
        builder = self.builder
        builder.mark_fallible()
        shape = [to_index(builder, size) for size in indexed_shape(operands[0], operands[2:])]
        self._check_destination(terms[0], terms[1], shape)
        builder.effects += 1
        # Its result is no array, and only gives the shape of its loops.
        self._emit(primitive, terms, [], {**params, "shape": shape})
        return ()

    def _nonzero(self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params) -> Any:
        builder, (mask,) = self.builder, terms
        capacity = builder.product(mask.shape)
        count = Value("int64", (0, builder.bounds(capacity)[1]))
        buffers = [declare_array(builder, "int64", (builder.add(capacity, 1),)) for _ in mask.shape]
        builder.emit("nonzero", terms, (count, *buffers))
        return tuple(
            to_proxy(builder, views.emit_view(builder, buffer, (count,), (1,))) for buffer in buffers
        )

    def _matmul(self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params) -> Any:
        a, b = operands
        message = "matmul: the inner sizes {} and {} differ"
        sizes = terms[0].shape[-1], terms[1].shape[-2]
        self.builder.fail_if(self.builder.compare("not_equal", *sizes), ValueError, message, *sizes)
        if is_same(sizes[0], 1) and a.dtype.kind == "f":
            # As a pointwise product it fuses with its reader. The sum of one term turns -0.0 into 0.0.
            return a * b + 0.0
        shape = (*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        result = self._declare_result(primitive, Spec(shape, a.dtype))
        self._emit(primitive, terms, [result], params)
        return to_proxy(self.builder, result)
