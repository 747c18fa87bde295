"""The user's state. Each read adds the guards that hold it for later calls. Stores are made at the end."""

from __future__ import annotations

import functools
import itertools
import operator
import random
import sys
from collections import deque
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ndflow.core.array import Array, shared
from ndflow.core.dtypes import kernel_dtype
from ndflow.frontend.ast import callbacks
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.strings import encode_code_points
from ndflow.frontend.ast.types import infer_type, join_types, make_tuple, widen_for_storage
from ndflow.frontend.ast.values import (
    UNBOUND,
    BoundMethod,
    CodePointArray,
    External,
    LegacyRandomStream,
    RandomStream,
    is_constant,
)
from ndflow.frontend.guard_builder import GuardBuilder, ValueKind, classify_value, get_stored_attribute
from ndflow.frontend.plan_verifier import verify_plan
from ndflow.ir.builder import MAX_COUNTER
from ndflow.ir.checked_builder import RestartCapture, Unsupported
from ndflow.ir.guards import ABSENT, NAMED_SIZES, GuardOpcode, GuardProgram
from ndflow.ir.proxies.arrays import add_array_parameters, emit_pack, to_proxy
from ndflow.ir.proxies.numbers import make_number
from ndflow.ir.structured import (
    CAPSULE,
    NUMPY_SCALAR,
    PYTHON_DTYPES,
    PYTHON_SCALAR,
    If,
    MutableVariable,
    Origin,
    Value,
    View,
    dtype_name,
    numpy_dtype,
)
from ndflow.runtime._native import wrap
from ndflow.semantics.language import FrozenDict, resolve_lazy_import
from ndflow.transforms.pickling import Portable

_MAX_READS = 4096


def is_library_function(value: Any) -> bool:
    """Whether it belongs to NumPy, SciPy, ndflow or Python, and so is known by its identity."""
    module = getattr(value, "__module__", None) if callable(value) else type(value).__module__
    package = module.partition(".")[0] if isinstance(module, str) else ""
    if package == "ndflow" and (isinstance(value, Portable) or str(module).startswith("ndflow.frontend.ast")):
        return False
    return package in ("numpy", "scipy", "ndflow") or (callable(value) and package in sys.stdlib_module_names)


class ShapeHistory:
    """The ints and shapes that earlier calls had. One that has had two values may become a run-time value."""

    def __init__(self) -> None:
        self._histories: dict[Any, dict[int, Any]] = {}
        self._call = 0
        self.varying: set[Any] = set()
        #: The axes that may have any size from the start, by the id of an argument.
        self.open_axes: dict[int, set[int]] = {}

    def begin_call(self, open_axes: dict[int, set[int]]) -> None:
        self._call += 1
        self.open_axes = open_axes

    def varies(self, key: Any, value: Any) -> bool:
        history = self._histories.setdefault(key, {})
        history[self._call] = value
        if len(set(history.values())) > 1:
            self.varying.add(key)
        return key in self.varying

    def history(self, key: Any) -> Any:
        """Equal for sizes that have always been equal, in more than one call."""
        history = self._histories[key]
        return tuple(history.items()) if key in self.varying else key


def _is_sliced(data: Any) -> bool:
    """Whether it lies as a slice of an array in C order does."""
    steps = [abs(stride) for stride in data.strides]
    return all(outer > inner for outer, inner in itertools.pairwise([*steps, 0]))


def _stride_in_elements(array: Any, axis: int) -> int | None:
    data = array._data if isinstance(array, Array) else array
    count, rest = divmod(data.strides[axis], data.itemsize)
    return count if not rest and abs(count) <= MAX_COUNTER and _is_sliced(data) else None


def _store_keeping_array_type(store: Any, fetch: Any, container: Any, key: Any, value: Any) -> None:
    """An ndflow array is replaced by another."""
    if isinstance(value, (np.ndarray, np.generic)) and isinstance(fetch(container, key, None), Array):
        value = shared(value) if isinstance(value, np.ndarray) else wrap(value)
    store(container, key, value)


_STORE_ITEM = functools.partial(_store_keeping_array_type, operator.setitem, dict.get)
_STORE_LIST_ITEM = functools.partial(
    _store_keeping_array_type, operator.setitem, lambda items, location, _: items[location]
)
_STORE_ATTRIBUTE = functools.partial(_store_keeping_array_type, object.__setattr__, get_stored_attribute)


class Externals(GuardBuilder):
    """The proxies by which the AST front end represents guarded values, and its deferred stores."""

    def __init__(
        self, ctx: Context, guards: GuardProgram, shape_history: ShapeHistory, generalises: bool
    ) -> None:
        super().__init__(guards, _MAX_READS)
        self.reader = ctx
        self._shape_history, self._generalises = shape_history, generalises
        #: For each input: its register, and its dtype and rank as `boxing.c` knows them.
        self.inputs: list[tuple[int, Any, int]] = []
        #: The storage of each array among them.
        self.arrays: dict[View, int] = {}
        #: The registers of the random generators that it may draw from.
        self.generators: list[int] = []
        #: The registers of the lists that it only appends to.
        self.logs: dict[int, None] = {}
        #: Whether an int or a size became a run-time value.
        self.is_general = False
        self._class_attributes: dict[tuple[type, str], Any] = {}
        self._stores: dict[tuple[External, Any], tuple[Any, list[MutableVariable]]] = {}
        #: The name of each string that it has taken as a constant, by its id.
        self.strings: dict[int, str] = {}
        self._data: dict[int, Any] = {}
        self._sizes: dict[Any, Value] = {}
        self._size_count = self.store_count = 0

    def varies(self, register: int, value: Any) -> bool:
        varies = (
            self._shape_history.varies((self.guards.name_of(register), None), value) and self._generalises
        )
        self.is_general |= varies
        return varies

    def _add_scalar_input(self, register: int, dtype: str, kind: int) -> Value:
        value = Value(
            dtype, (-MAX_COUNTER, MAX_COUNTER) if (dtype, kind) == ("int64", PYTHON_SCALAR) else None
        )
        self.inputs.append((register, numpy_dtype(dtype), kind))
        self.reader.program.inputs.append(value)
        return value

    def constant(self, value: Any, name: str = "") -> Any:
        return self.take(value, self.guards.constant(value, name))

    def exceed_limit(self, cause: str, remedy: str) -> None:
        raise Unsupported(cause)

    def take(self, value: Any, register: int) -> Any:
        """Guard what `register` holds, and return its proxy."""
        kind, cls = classify_value(value), type(value)
        if cls is str:
            self.strings[id(value)] = self.guards.name_of(register)
        if self._is_dynamic(value, register):
            kind = ValueKind.DYNAMIC
        elif kind is ValueKind.STATIC and not is_constant(value):
            kind = ValueKind.OBJECT
        elif kind is ValueKind.OBJECT and cls not in (functools.partial, np.vectorize):
            kind = ValueKind.OPAQUE if is_constant(value) or is_library_function(value) else kind
        return self.guard_value(kind, value, register)

    def _is_dynamic(self, value: Any, register: int) -> bool:
        cls = type(value)
        if cls is str:
            return self.strings[id(value)] in self.reader.inference.texts
        return cls in (float, complex) or (
            cls is int and abs(value) <= MAX_COUNTER and self.varies(register, value)
        )

    def make_proxy(self, kind: ValueKind, value: Any, register: int) -> Any:
        cls, guards = type(value), self.guards
        match kind:
            case ValueKind.DYNAMIC if cls is str:
                self.reader.requires_capture = True
                return CodePointArray(
                    (self._array(encode_code_points(value), guards.compute(encode_code_points, register)),)
                )
            case ValueKind.DYNAMIC:
                return make_number(
                    self.reader, self._add_scalar_input(register, PYTHON_DTYPES[cls], PYTHON_SCALAR), True
                )
            case ValueKind.ARRAY | ValueKind.NUMPY_SCALAR:
                return self._array(value, register)
            case ValueKind.TUPLE:
                if hasattr(value, "__dict__"):
                    raise Unsupported(f"{guards.name_of(register)} is a tuple with attributes")
                return make_tuple(
                    cls, [self.take(item, guards.item(register, i)) for i, item in enumerate(value)]
                )
            case ValueKind.BOUND_METHOD:
                function = self.part(value, register, "__func__") if cls is MethodType else value.__name__
                return BoundMethod(function, self.part(value, register, "__self__"))
            case ValueKind.GENERATOR:
                return self._make_generator_proxy(value, register)
            case ValueKind.OBJECT:
                return self._make_object_proxy(value, register)
        return UNBOUND if value is ABSENT else value

    def part(self, value: Any, register: int, name: str) -> Any:
        return self.take(get_stored_attribute(value, name), self.guards.attribute(register, name, f".{name}"))

    def _array(self, value: Any, register: int) -> Any:
        ctx, name = self.reader, self.guards.name_of(register)
        if isinstance(value, Array) and (value._backing is not None or type(value._root) is not Array):
            raise Unsupported(f"{name} is a variable, or is not in host memory")
        data = value._data if isinstance(value, Array) else value
        if type(data) is not np.ndarray and not isinstance(data, np.generic):
            raise Unsupported(f"{name} is a {type(data).__name__}")
        if not kernel_dtype(data.dtype) or any(stride % data.itemsize for stride in data.strides):
            raise Unsupported(f"{name} has dtype {data.dtype}, or is not aligned")
        dtype = dtype_name(data.dtype)
        if isinstance(data, np.generic):
            self.guards.check_array(register, value)
            return make_number(ctx, self._add_scalar_input(register, dtype, NUMPY_SCALAR), False)
        names = [self._get_size_name(value, register, axis) for axis in range(data.ndim)]
        free = [
            a for a, item in enumerate(data.strides) if self._shape_history.varies((name, a, "stride"), item)
        ]
        order = "C" if data.flags.c_contiguous else "F" if data.flags.f_contiguous else ""
        if not (any(names) and (order or _is_sliced(data))):
            names, order, free = [None] * data.ndim, "", []
        self.is_general |= any(names)
        self.guards.check_array(register, value, names, order, free)
        strides: list[Any] = [
            self._add_stride_input(register, axis) if axis in free and not order else stride // data.itemsize
            for axis, stride in enumerate(data.strides)
        ]
        self.inputs.append((register, data.dtype, data.ndim))
        reference, address, *sizes = add_array_parameters(data.ndim, ctx.program.inputs)
        shape = [
            known if name is None else self._sizes.setdefault(name, size)
            for size, known, name in zip(sizes, data.shape, names, strict=True)
        ]
        with ctx.in_prologue():
            if order:
                strides = ctx.dense_strides(shape, range(data.ndim)[:: 1 if order == "C" else -1])
            view = emit_pack(ctx, View(dtype, shape, strides, Origin.INPUT), reference, address)
        self.arrays[view] = len(self.inputs) - 1
        self._data[len(self.inputs) - 1] = data
        return to_proxy(ctx, view)

    def _add_stride_input(self, register: int, axis: int) -> Value:
        found = self.guards.compute(_stride_in_elements, register, self.guards.constant(axis))
        self.guards.check(GuardOpcode.TYPE, found, int)
        return self._add_scalar_input(found, "int64", PYTHON_SCALAR)

    def _get_size_name(self, array: Any, register: int, axis: int) -> Any:
        """None for a size that is taken to be fixed."""
        key, shape_history = (self.guards.name_of(register), axis), self._shape_history
        varies = shape_history.varies(key, array.shape[axis]) or axis in shape_history.open_axes.get(
            id(array), ()
        )
        if not (varies and self._generalises):
            return None
        self._size_count += 1
        return shape_history.history(key) if self._size_count < NAMED_SIZES else (register, axis)

    def _make_generator_proxy(self, value: Any, register: int) -> RandomStream:
        is_legacy = type(value) is np.random.RandomState
        bits = self.guards.attribute(register, "_bit_generator")
        address = self._add_scalar_input(self.guards.attribute(bits, "capsule"), "int64", CAPSULE)
        self.generators.append(register)
        own = (
            self._add_scalar_input(self.guards.compute(id, register), "int64", PYTHON_SCALAR)
            if is_legacy
            else 0
        )
        holder = External(value, register, self.guards.name_of(register))
        parts = (holder, *[make_number(self.reader, item, True) for item in (address, own)])
        return (LegacyRandomStream if is_legacy else RandomStream)(parts)

    def _make_object_proxy(self, value: Any, register: int) -> External:
        if type(value) is FunctionType:
            self.guard_function(value, register)
        elif type(value) is random.Random:
            self.generators.append(register)
        return External(value, register, self.guards.name_of(register), load=self._load_member)

    def namespace(self, namespace: dict[str, Any]) -> External:
        """A module's globals."""
        register = self.fetch_namespace(namespace)
        if id(namespace) not in self.proxies:
            name = f"the globals of {namespace.get('__name__')}"
            self.proxies[id(namespace)] = External(namespace, register, name, load=self._load_member)
        self.proxies[id(namespace)].is_namespace = True
        return self.proxies[id(namespace)]

    def cell(self, function: External, name: str) -> External:
        if name not in function.read:
            index = function.value.__code__.co_freevars.index(name)
            register = self.guards.alias(self.fetch_cell(function.register, index), name)
            function.read[name] = self.guard_once(
                function.value.__closure__[index], register, self._make_object_proxy
            )
        return function.read[name]

    def class_attribute(self, cls: type, name: str) -> Any:
        """What `getattr` gives for a class."""
        if (cls, name) not in self._class_attributes:
            register = self.guards.compute(getattr, self.guards.constant(cls), self.guards.constant(name))
            self.guards.alias(register, f"{cls.__name__}.{name}")
            self._class_attributes[cls, name] = self.take(getattr(cls, name, ABSENT), register)
        return self._class_attributes[cls, name]

    def _load_member(self, holder: External, key: Any) -> Any:
        if key not in holder.read:
            value, register = holder.value, holder.register
            if holder.is_namespace:
                resolve_lazy_import(value, key)
            if isinstance(value, (dict, FrozenDict)):
                fetched = self.guards.item(register, key, f".{key}" if holder.is_namespace else None)
                base = dict if isinstance(value, dict) else FrozenDict
                holder.read[key] = self.take(base.get(value, key, ABSENT), fetched)
            elif type(value) in (list, deque):
                holder.read[key] = self.take(value[key], self.guards.item(register, key))
            else:
                holder.read[key] = self.part(value, register, key)
        return holder.read[key]

    def store(self, holder: External, key: Any, value: Any) -> None:
        """The value goes into mutable variables, from which the epilogue stores it."""
        ctx = self.reader
        self.store_count += 1
        if ctx.routines:
            # Its first call stores what it has changed, when that returns.
            ctx.load_member(holder, key)
            ctx.state[holder, key] = value
            ctx.effects += 1
            return
        for_python = callbacks.prepare_for_boxing(ctx, value, is_retained=True)
        found, known = (
            widen_for_storage(infer_type(ctx, for_python)),
            ctx.inference.stores.get((holder.location, key)),
        )
        expected = ctx.inference.stores[holder.location, key] = (
            found if known is None else join_types(known, found)
        )
        kept, variables = self._stores.setdefault(
            (holder, key), (expected, list(map(MutableVariable, ["bool", *expected.slots()])))
        )
        if kept != expected:
            raise RestartCapture
        ctx.assign(variables, [True, *expected.flatten(ctx, for_python)])
        ctx.state[holder, key] = value
        ctx.effects += 1

    def find_overlapping(self) -> set[int]:
        """The positions of the array inputs that share memory with another."""
        found, highest, owner = set[int](), 0, 0
        for (low, high), index in sorted(
            (byte_bounds(data), index) for index, data in self._data.items() if data.size
        ):
            if low < highest:
                found |= {index, owner}
            highest, owner = max((highest, owner), (high, index))
        return found

    def troubles(self) -> dict[int, bool]:
        overlapping = self.find_overlapping()
        return {index: index in overlapping or not data.flags.writeable for index, data in self._data.items()}

    def release_objects(self) -> None:
        """The interpreter's objects form reference cycles, which must not keep the call's arguments alive."""
        for proxy in self.proxies.values():
            for part in proxy if isinstance(proxy, RandomStream) else (proxy,):
                if type(part) is External:
                    part.value = None
        super().release_objects()
        for table in (self._class_attributes, self._data):
            table.clear()

    def guard_distinct(self, first: External, second: External) -> None:
        self.guard_aliasing(first.register, second.register, is_same=False)

    def finish(self) -> None:
        """Write the stores into the present block, and guard that objects that were apart still are."""
        ctx = self.reader
        for (holder, key), (kept, variables) in self._stores.items():
            outer, known = ctx.block, dict(ctx.known)
            is_stored, *scalars = map(ctx.get, variables)
            outer.append(statement := If(is_stored, [], []))
            ctx.block = statement.then
            store = _STORE_LIST_ITEM if type(holder.value) in (list, deque) else _STORE_ATTRIBUTE
            store = _STORE_ITEM if isinstance(holder.value, dict) else store
            callbacks.call(ctx, store, (holder, key, kept.rebuild(ctx, iter(scalars))))
            ctx.block, ctx.known = outer, known
        if (cause := verify_plan(self, ctx.program.python_callbacks)) is not None:
            raise Unsupported(cause)
        changed = {holder for holder, _ in self._stores} | ctx.changed_lists
        for holder in changed:
            for value, register in self.sources.values():
                if type(value) is type(holder.value) and type(value) is not CellType:
                    self.guard_aliasing(register, holder.register, is_same=False)
