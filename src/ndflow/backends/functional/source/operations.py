"""Converts each op of a structured program to primitives on padded arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.backends.functional.source.padding import (
    AxisLayout,
    MaskedStart,
    Window,
    WindowAxis,
    compute_valid_mask,
    find_common_layout,
    is_dynamic,
    is_same,
)
from ndflow.backends.functional.user_code import call_isolated
from ndflow.core import scopes
from ndflow.core.array import Array, literal
from ndflow.core.dtypes import FLOAT64, INDEX, DType
from ndflow.core.sizes import UnknownSize, holds_unknown, larger, same_shape, size_of, smaller
from ndflow.ir.analysis.use_def import StorageUseDef
from ndflow.ir.builder import MAX_SIZE
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.structured import Op, Origin, Scalar, Value, View, get_dtype, make_constant, numpy_dtype
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import cast, convert, copy, element, fill, full, iota
from ndflow.primitives.joining import concatenate
from ndflow.primitives.pointwise import pointwise_for, where
from ndflow.primitives.reduction import reduce
from ndflow.primitives.views import along, reshaped
from ndflow.primitives.writing import gather, scatter

_SIZE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    **{"maximum": larger, "minimum": smaller},
}
_FALLBACK_REASONS = {
    "host": "it prints, stores a value outside itself, or makes a call that only Python can",
    "draw": "it draws from the random module",
    "text": "it formats a string",
    "call": "a function calls itself",
}


def _get_ufunc(op: Op) -> np.ufunc:
    ufunc = op.params.get("ufunc") or getattr(np, op.params["function"], None)
    if not isinstance(ufunc, np.ufunc):
        raise Unsupported(f"it calls math.{op.params['function']}")
    return ufunc


def _apply_function(op: Op, *operands: Array) -> Array:
    if op.params["function"] == "cast":
        return convert(operands[0], numpy_dtype(op.results[0].dtype))
    if op.params["function"] in ("real", "imag"):
        return getattr(operands[0], op.params["function"])
    if op.params["function"] == "complex":
        number = full((), np.dtype(complex), 0)
        number.real, number.imag = operands
        return number
    return pointwise_for(_get_ufunc(op))(*operands)


def _detect_overflow(op: Op, a: Array, b: Array) -> Array:
    """A result that has wrapped is far from what floats give."""
    primitive = pointwise_for(_get_ufunc(op))
    return abs(primitive(convert(a, FLOAT64), convert(b, FLOAT64)) - primitive(a, b)) > 2.0**62


_SCALAR_RULES: dict[str, Any] = {
    **dict.fromkeys(("apply", "exact", "natural"), _apply_function),
    "overflows": _detect_overflow,
    "select": lambda op, *operands: where(*operands),
    "wrap": lambda op, index, size: where(index < 0, index + size, index),
    "outside": lambda op, index, size: (index < 0) | (index >= size),
    "truncate": lambda op, x: convert(x, INDEX),
}


def to_scalar(x: Array) -> Array:
    return x if x._is_scalar else element(x)


def _get_identity(combine: np.ufunc, dtype: DType) -> Array:
    """A value that leaves a reduction as it is."""
    if combine.identity is not None:
        return literal(np.array([combine.identity]).astype(dtype)[0])
    is_least = combine in (np.maximum, np.fmax)
    if not (is_least or combine in (np.minimum, np.fmin)) or dtype.kind == "c":
        raise Unsupported(f"{combine.__name__} reduces an axis whose size varies")
    if combine in (np.fmax, np.fmin) and dtype.kind == "f":
        return literal(dtype.type(np.nan))
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return literal(dtype.type(not is_least if dtype.kind == "b" else ends[not is_least]))


def _mask_padding(x: Array, mask: Array | None, padding: Array | None = None) -> Array:
    return x if mask is None else where(mask, x, literal(x.dtype.type(0)) if padding is None else padding)


class OpConverter:
    def __init__(self, use_def: StorageUseDef, values: dict[Any, Any]) -> None:
        self.use_def = use_def
        #: A scalar's number, a reference's array, and a storage's array with the start of each axis.
        self.values = values
        #: The scalars that follow from unknown sizes alone. They are computed once, outside every body.
        self._size_invariants = {name for name, value in values.items() if isinstance(value, UnknownSize)}
        #: Bounds that hold for some sizes on this path.
        self.size_limits: dict[Any, int] = {}
        self._outer_interpreter = scopes.interpreter.get()
        #: For each of the read-only arrays that `nonzero` gave: all of them, and the mask's shape.
        self._mask_indices: dict[View, tuple[Sequence[View], Any]] = {}

    def get_value(self, term: Any) -> Any:
        return self.values[term] if type(term) is Value else term

    def get_scalar(self, term: Scalar) -> Array:
        value, dtype = self.get_value(term), numpy_dtype(get_dtype(term))
        if not isinstance(value, UnknownSize):
            return value if is_dynamic(value) else literal(dtype.type(value))
        with scopes.setting(scopes.interpreter, self._outer_interpreter):
            return as_array(value, dtype)

    def get_sizes(self, view: View) -> list[tuple[Any, int]]:
        sizes = []
        for size in view.shape:
            bound = (size.bounds or (0, MAX_SIZE))[1] if type(size) is Value else size
            sizes.append((self.get_value(size), min(bound, self.size_limits.get(size, bound))))
        return sizes

    def get_window(self, term: Any) -> Window:
        if type(term) is not View:
            return Window(self.get_scalar(term), (), ())
        sizes, op = self.get_sizes(term), self.use_def.view_ops.get(term)
        if op is None:
            base, starts = self.values[term]
            return Window.from_storage(base, sizes, starts)
        parent, name = self.get_window(op.operands[0]), getattr(op.primitive, "name", "")
        if "key" in op.params:
            return parent.apply_key(self._evaluate_key(op), sizes)
        if name == "transpose":
            return parent._replace(axes=[parent.axes[axis] for axis in op.params["params"]["axes"]])
        if name == "broadcast":
            return parent.broadcast(sizes)
        kept = [axis for axis in parent.axes if not is_same(axis.count, 1)]
        expected = [count for count, _ in sizes if not is_same(count, 1)]
        are_alike = len(kept) < 2 or all(map(is_same, expected, [axis.count for axis in kept]))
        if name == "reshape" and len(kept) == len(expected) and are_alike:
            axes = [WindowAxis(None, 0, 1, 1) if is_same(count, 1) else kept.pop(0) for count, _ in sizes]
            return parent._replace(axes=axes)
        return self._apply_view_primitive(parent, op, sizes)

    def _evaluate_key(self, op: Op) -> list[Any]:
        key = op.params.get("key", ())
        return [tuple(map(self.get_value, x)) if type(x) is tuple else self.get_value(x) for x in key]

    def _apply_view_primitive(self, parent: Window, op: Op, sizes: list[tuple[Any, int]]) -> Window:
        """A view that is not a strided slice of its parent."""
        primitive: Any = op.primitive
        source, params = self._read_unpadded(parent, primitive.name), dict(op.params["params"])
        if "shape" in params:
            params["shape"] = self._require_static_shape([count for count, _ in sizes], primitive.name)
        if holds_unknown(params.get("moves")):
            raise Unsupported("the steps of a view depend on data")
        if primitive.name == "reshape":
            view = reshaped(source, params["shape"])
            source = source if view._root is source._root else reshaped(view, source.shape)
        else:
            view = primitive(source, **params)
        is_copy = source._root is not parent.base._root
        write_back = (lambda: parent.write(parent.get_layouts(), source, None, True)) if is_copy else None
        return Window.from_storage(view, sizes)._replace(write_back=write_back or parent.write_back)

    def _require_static_shape(self, counts: Sequence[Any], name: str) -> tuple[Any, ...]:
        if any(map(is_dynamic, counts)):
            raise Unsupported(
                f"{name} is given an array whose size changes from run to run, or iteration to iteration"
            )
        return tuple([larger(count, 0) for count in counts])

    def _read_unpadded(self, window: Window, name: str) -> Array:
        self._require_static_shape([axis.count for axis in window.axes], name)
        return window.read(window.get_layouts())

    def read_padded(self, view: View) -> Array:
        """The elements of `view`, with any padding after them."""
        window = self.get_window(view)
        return window.read(window.get_layouts(may_shift=False))

    def _define(self, result: Value | View, array: Array, layouts: Sequence[AxisLayout] = ()) -> None:
        if type(result) is Value:
            self.values[result] = to_scalar(array)
        else:
            self.values[result] = copy(array) if array._is_scalar else array, [x.start for x in layouts]

    def convert_op(self, op: Op, predicate: Any) -> None:
        """The writes of `op` take effect only if `predicate` is true."""
        if op.name in _SCALAR_RULES:
            self.values[op.results[0]] = self._compute_scalar(op)
        elif op.name in ("store", "write"):
            self._write(op, predicate)
        elif (rule := getattr(self, f"_convert_{op.name}", None)) is not None:
            rule(op)
        else:
            raise Unsupported(_FALLBACK_REASONS.get(op.name, "it needs a list whose length varies"))

    def _compute_scalar(self, op: Op) -> Any:
        numbers, rule = list(map(self.get_value, op.operands)), _SCALAR_RULES[op.name]
        if op.name == "select" and not is_dynamic(numbers[0]):
            return numbers[1] if numbers[0] else numbers[2]
        is_invariant = [term in self._size_invariants for term in op.operands if type(term) is Value]
        is_known = [not is_dynamic(x) and not isinstance(x, UnknownSize) for x in numbers]
        if all(is_known):
            return make_constant(call_isolated(rule, op, *map(self.get_scalar, op.operands))._data[()])
        if sum(is_invariant) < is_known.count(False):
            return to_scalar(rule(op, *map(self.get_scalar, op.operands)))
        self._size_invariants.add(op.results[0])
        if (
            op.name != "overflows"
            and op.params.get("function") in _SIZE_FUNCTIONS
            and not any(map(is_dynamic, numbers))
        ):
            return _SIZE_FUNCTIONS[op.params["function"]](*numbers)
        with scopes.setting(scopes.interpreter, self._outer_interpreter):
            result = to_scalar(rule(op, *map(self.get_scalar, op.operands)))
            return size_of(result) if op.results[0].dtype == "int64" else result

    def _write(self, op: Op, predicate: Any) -> None:
        window = self.get_window(op.operands[0])
        window = window.apply_key(self._evaluate_key(op)) if op.name == "store" else window
        layouts = window.get_layouts()
        values = self.get_window(op.operands[-1]).read(layouts, broadcasts=False)
        window.write(layouts, values, op.params.get("combine"), predicate)

    def _get_result_layouts(self, result: Any, windows: Sequence[Window]) -> list[AxisLayout]:
        """For a result whose last axes the operands broadcast to."""
        sizes = self.get_sizes(result) if type(result) is View else []
        return [
            find_common_layout(
                *size,
                [(x, x.axes[position - len(sizes)]) for x in windows if len(x.axes) >= len(sizes) - position],
            )
            for position, size in enumerate(sizes)
        ]

    # `convert_op` finds each of these rules by the name of its op.

    def _convert_view(self, op: Op) -> None:
        """`get_window` evaluates a view at each use."""

    def _convert_get(self, op: Op) -> None:
        value = self.values.get(op.params["cell"])
        is_unset = value is None and op.results[0].dtype not in ("reference", "address")
        self.values[op.results[0]] = (
            make_constant(numpy_dtype(op.results[0].dtype).type(0)) if is_unset else value
        )

    def _convert_unpack(self, op: Op) -> None:
        self.values.update(zip(op.results, (self.read_padded(op.operands[0]), None), strict=True))

    def _convert_pack(self, op: Op) -> None:
        (view,), array = op.results, self.get_value(op.operands[0])
        self.values[view] = array if is_dynamic(array) else self.make_placeholder(view), ()

    def make_placeholder(self, view: View) -> Array:
        """Zeros for a variable that holds no array yet."""
        shape = [self.values.get(size) if type(size) is Value else size for size in view.shape]
        if any(size is None for size in shape):
            raise Unsupported("a variable gets its first array inside a loop, and its size varies")
        dtype = numpy_dtype(view.dtype)
        static_shape = self._require_static_shape(shape, "a variable")
        return fill(shape=static_shape, dtype=dtype, value=dtype.type(0), order=None)

    def _convert_load(self, op: Op) -> None:
        window = self.get_window(op.operands[0]).apply_key(self._evaluate_key(op))
        self._define(op.results[0], window.read(()))

    def _convert_pointwise(self, op: Op) -> None:
        primitive: Any = op.primitive
        windows = list(map(self.get_window, op.operands))
        layouts = self._get_result_layouts(op.results[0], windows)
        needs_broadcast = any(
            axis.source is None and not is_same(axis.count, 1) for x in windows for axis in x.axes
        )
        operands = [window.read(layouts, broadcasts=needs_broadcast) for window in windows]
        if primitive.name == "power" and operands[1].dtype.kind == "i":
            operands[1] = _mask_padding(operands[1], compute_valid_mask(layouts))
        self._define(op.results[0], primitive(*operands, **op.params), layouts)

    _convert_where = _convert_pointwise

    def _convert_cast(self, op: Op) -> None:
        layouts = (window := self.get_window(op.operands[0])).get_layouts()
        self._define(op.results[0], cast(window.read(layouts), **op.params), layouts)

    def _convert_fill(self, op: Op) -> None:
        shape = tuple([layout.size for layout in self._get_result_layouts(op.results[0], ())])
        value = op.params["dtype"].type(0) if op.params["value"] is None else op.params["value"]
        self._define(op.results[0], fill(**op.params | {"shape": shape, "value": value}))

    def _convert_iota(self, op: Op) -> None:
        self._define(op.results[0], iota(size=self._get_result_layouts(op.results[0], ())[0].size))

    def _convert_reduce(self, op: Op) -> None:
        primitive: Any = op.primitive
        window, params = self.get_window(op.operands[0]), op.params
        axes = params["axes"] if "axes" in params else (params["axis"],)
        layouts = [
            window.get_layout(x, op.name == "reduce" or position not in axes)
            for position, x in enumerate(window.axes)
        ]
        x, mask = window.read(layouts), compute_valid_mask(layouts, axes)
        if mask is not None:
            x = _mask_padding(
                x, mask, None if op.name == "cumulative" else _get_identity(params["combine"], x.dtype)
            )
        if op.name != "cumulative":
            layouts = [
                AxisLayout(0, 1, 1) if position in axes else layout for position, layout in enumerate(layouts)
            ]
            layouts = [
                layout
                for position, layout in enumerate(layouts)
                if position not in axes or params.get("keepdims")
            ]
        self._define(op.results[0], primitive(x, **params), layouts)

    _convert_arg_reduce = _convert_cumulative = _convert_reduce

    def _convert_matmul(self, op: Op) -> None:
        a, b = map(self.get_window, op.operands)
        inner = (a, a.axes[-1]), (b, b.axes[-2])
        count = min([axis.count for _, axis in inner], key=is_dynamic)
        shared, unit = find_common_layout(count, a.axes[-1].max_count, inner), WindowAxis(None, 0, 1, 1)
        rows, columns = (
            a._replace(axes=[*a.axes[:-1], unit]),
            b._replace(axes=[*b.axes[:-2], unit, b.axes[-1]]),
        )
        *stack, first, second = layouts = self._get_result_layouts(op.results[0], (rows, columns))
        operands = []
        for window, own_layouts in ((a, [*stack, first, shared]), (b, [*stack, shared, second])):
            is_whole = any(axis.source is None and not is_same(axis.count, 1) for axis in window.axes)
            own_layouts = own_layouts[len(own_layouts) - len(window.axes) :]
            operands.append(
                _mask_padding(window.read(own_layouts, is_whole), compute_valid_mask(own_layouts))
            )
        self._define(op.results[0], op.primitive(*operands, **op.params), layouts)

    def _convert_evaluate(self, op: Op) -> None:
        """Any other primitive. Its operands have fixed shapes."""
        primitive: Any = op.primitive
        params = op.params["params"] if op.name == "evaluate" else op.params
        operands = [
            self._read_unpadded(self.get_window(term), primitive.label(params)) for term in op.operands
        ]
        results = primitive(*operands, **params)
        for result, array in zip(op.results, results if primitive.multiple else (results,), strict=True):
            self._define(result, array)

    _convert_constant = _convert_concatenate = _convert_search = _convert_evaluate

    def _convert_nonzero(self, op: Op) -> None:
        (count, *indices), mask = op.results, self._read_unpadded(self.get_window(op.operands[0]), "a mask")
        flat = copy(reshaped(mask, (math.prod(mask.shape),)))
        self._define(count, reduce(convert(flat, INDEX), combine=np.add, axes=(0,), keepdims=False))
        start = MaskedStart(flat, self.values[count])
        for axis, view in enumerate(indices):
            coordinates = iota(size=flat.size) // math.prod(mask.shape[axis + 1 :]) % mask.shape[axis]
            self.values[view] = coordinates, [start]
            self._mask_indices[view] = indices, mask.shape

    def _flatten_masked_axes(
        self, x: Array, indices: Sequence[Any], layouts: Sequence[AxisLayout]
    ) -> Array | None:
        """If the indices are just those of a mask over its leading axes: the array with those made one."""
        views, shape = self._mask_indices.get(indices[0], ((), ())) if type(indices[0]) is View else ((), ())
        if list(views) != list(indices) or type(layouts[0].start) is not MaskedStart:
            return None
        is_whole = same_shape(x.shape[: len(shape)], shape)
        return reshaped(x, (math.prod(shape), *x.shape[len(shape) :])) if is_whole else None

    def _read_indices(
        self, x: Window, terms: Sequence[Any], shape: Any
    ) -> tuple[list[AxisLayout], list[Array]]:
        """The layouts of the indices, which have the leading sizes of the shape, and their values there."""
        self._require_static_shape([axis.count for axis in x.axes[: len(terms)]], "an index array")
        indices = list(map(self.get_window, terms))
        rank = max([len(term.axes) for term in indices], default=0)
        layouts = self._get_result_layouts(View("int64", shape[:rank], (), Origin.FRESH), indices)
        return layouts, [_mask_padding(term.read(layouts), compute_valid_mask(layouts)) for term in indices]

    def _convert_gather(self, op: Op) -> None:
        window, (result,), terms = self.get_window(op.operands[0]), op.results, op.operands[1:]
        layouts, indices = self._read_indices(window, terms, getattr(result, "shape", ()))
        x = window.read(own_layouts := window.get_layouts())
        rows = self._flatten_masked_axes(x, terms, layouts) if terms else None
        self._define(
            result, gather(x, *indices) if rows is None else copy(rows), layouts + own_layouts[len(terms) :]
        )

    def _convert_scatter(self, op: Op) -> None:
        (window, source), terms = map(self.get_window, op.operands[:2]), op.operands[2:]
        layouts, indices = self._read_indices(window, terms, op.params["shape"])
        x, combine = window.read(own_layouts := window.get_layouts()), op.params["combine"]
        mask, values = (
            compute_valid_mask(layouts),
            source.read(whole := layouts + own_layouts[len(terms) :], broadcasts=False),
        )
        rows = self._flatten_masked_axes(x, terms, layouts) if terms else None
        if rows is not None:
            new = values if combine is None else pointwise_for(combine)(rows, values)
            x = reshaped(where(compute_valid_mask(whole, [0]), new, rows), x.shape)
        elif mask is not None:
            # The padding writes to a spare row.
            indices[0] = where(mask, where(indices[0] < 0, indices[0] + x.shape[0], indices[0]), as_array(-1))
            ensure(indices[0] < x.shape[0], error=IndexError, message="an index is out of bounds")
            ensure((indices[0] >= 0) | ~mask, error=IndexError, message="an index is out of bounds")
            longer = concatenate(x, full((1, *x.shape[1:]), x.dtype, 0), axis=0)
            scatter(longer, values, *indices, combine=combine)
            x = along(longer, 0, slice(-1))
        else:
            is_in_place = (
                x._root is window.base._root
                and not window.write_back
                and compute_valid_mask(own_layouts) is None
            )
            scatter(x := x if is_in_place else copy(x), values, *indices, combine=combine)
            if is_in_place:
                return
        window.write(own_layouts, x, None, True)
