"""What the loads, stores and operators of converted code do.

Each does what Python does, with three differences. The user's own special methods and properties run
converted. A NumPy array that meets a traced value, or that one was written to, is taken as ndflow's. And an
object that no transform can follow makes the operation an opaque call.
"""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ndflow.core.array import Array, shared
from ndflow.core.dtypes import is_numeric
from ndflow.core.errors import NoValueError
from ndflow.numpy.lookalikes import adapted, has_lookalike, is_followed, library_call
from ndflow.primitives.conversion import WeakScalar, as_array, foreign_array
from ndflow.semantics.language import FrozenDict
from ndflow.semantics.operators import BINARY_OPERATORS, Operator, list_method_attempts
from ndflow.transforms.autodiff.escapes import capture_reads
from ndflow.transforms.autodiff.reverse import only_tapes_are_active, tracked_form
from ndflow.transforms.conversion.libraries import (
    get_full_name,
    is_convertible,
    is_ndflow_class,
    numpy_counterpart,
    scipy_counterpart,
)
from ndflow.transforms.conversion.numbers import TracedFloat
from ndflow.transforms.conversion.opaque import OpaqueCall, map_container
from ndflow.transforms.conversion.overrides import call_ufunc_override, has_override, is_deferred_to
from ndflow.transforms.conversion.reachability import find_tracked, is_third_party_class
from ndflow.transforms.conversion.taint import TaintTracker
from ndflow.transforms.ownership import owns_class

#: What `lookup` gives for a name that a class lacks.
MISSING: Any = object()
#: Types whose operators need no thought.
SIMPLE_TYPES = frozenset({Array, int, float, bool, complex})
BUILT_IN_TYPES = SIMPLE_TYPES | {
    list,
    tuple,
    dict,
    FrozenDict,
    set,
    frozenset,
    str,
    bytes,
    range,
    slice,
    type(None),
}


def is_traced(value: Any) -> bool:
    """Whether this is one of ndflow's values, or a tuple or list that holds one."""
    cls = type(value)
    if cls is tuple or cls is list:
        return any(map(is_traced, value))
    return issubclass(cls, (Array, WeakScalar))


def is_plain_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap) and is_numeric(value.dtype)


def _is_numpy_operand(value: Any) -> bool:
    return issubclass(type(value), (Array, np.generic)) or type(value) is np.ndarray


def is_stored_or_method(cls: Any, name: str) -> bool:
    """Whether loading this attribute of an instance runs no code, and the instance is no array."""
    if (
        cls.__getattribute__ is not object.__getattribute__
        or not cls.__dictoffset__
        or issubclass(cls, np.ndarray)
        or _is_weight(cls)
    ):
        return False
    for base in cls.__mro__:
        members = base.__dict__
        if name in members:
            return type(members[name]) is FunctionType
        if "__getattr__" in members:
            return False
    return True


def _is_weight(cls: type) -> bool:
    """Whether these are variables of Keras's or TensorFlow's, which act as arrays of their values."""
    is_tensor = hasattr(cls, "__tf_tensor__") or hasattr(cls, "__jax_array__")
    return is_tensor and hasattr(cls, "assign") and not is_ndflow_class(cls)


def _is_foreign_array(value: Any) -> bool:
    """Whether this is another library's array, such as a data frame or a masked array."""
    cls = type(value)
    if cls in BUILT_IN_TYPES or issubclass(cls, np.generic) or is_ndflow_class(cls) or owns_class(cls):
        return False
    if has_lookalike(value):
        return False
    if issubclass(cls, np.ndarray):
        return not is_plain_array(value) and value.dtype != object
    is_eager = hasattr(cls, "__array_priority__") or hasattr(cls, "__array_ufunc__")
    return is_eager and foreign_array(value) is None


class _ConvertedManager:
    """A context manager whose two methods are called as converted code would call them."""

    def __init__(self, scope: OperatorHooks, manager: Any) -> None:
        self._scope, self._manager = scope, manager

    def __enter__(self) -> Any:
        return self._scope.bind_special(self._manager, "__enter__")()

    def __exit__(self, *exception: Any) -> Any:
        return self._scope.bind_special(self._manager, "__exit__")(*exception)


class OperatorHooks(TaintTracker):
    """The tracer overrides these, to see what the code reads and what it changes."""

    def __init__(self) -> None:
        super().__init__()
        #: The exceptions that may be due to a transform alone, and that the user's code must not handle.
        self.internal_error_type: type[Exception] = NoValueError
        #: One of those that has reached a handler. The call fails with it, whatever the handler does.
        self.internal_error: Exception | None = None

    def enter_handler(self, error: Any) -> Any:
        """An exception has reached an `except` clause, a `finally` clause or the end of a `with` block."""
        if isinstance(error, self.internal_error_type) and not only_tapes_are_active():
            self.internal_error = self.internal_error or error
        return error

    def check_internal_error(self, value: Any) -> Any:
        """An `except` clause is about to test an exception, which must not be an internal one."""
        if self.internal_error is not None:
            raise self.internal_error
        return value

    def resolve_callee(self, function: Any) -> Any:
        """What to call in place of a callable."""
        raise NotImplementedError

    def wrap_opaque(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: OpaqueCall(self, name).run(function, args, kwargs)

    def convert_tainted(self, value: Any) -> Any:
        """`value` as the source of a write to an array: a tainted object becomes an array with no rule."""
        if not self.has_tainted(value):
            return value
        if type(value) in (list, tuple):
            return map_container(self.convert_tainted, value)
        convert = np.float64 if isinstance(value, (str, bytes)) else np.array
        return self._wrap_opaque_method(convert, value, "__array__")(value)

    def concretize(self, value: Any) -> Any:
        """The Python value for a proxy of the tracer's. Anything else as it is."""
        return value

    def read_contents(self, value: Any) -> Any:
        """A container that is about to be read as a whole, or one with the same items."""
        return value

    def prepare_comparand(self, value: Any) -> Any:
        """A value that C code is about to compare, hash or show."""
        return value

    def lookup(self, cls: type, name: str, start: int = 0) -> Any:
        for base in cls.__mro__[start:]:
            if name in (members := base.__dict__):
                return members[name]
        return MISSING

    def defines(self, value: Any, name: str) -> bool:
        """Whether a special method of this value is one that runs converted."""
        cls = type(value)
        return cls not in BUILT_IN_TYPES and is_convertible(self.lookup(cls, name))

    def bind_member(self, member: Any, instance: Any, cls: type) -> Any:
        """What a member of a class gives as an attribute of an instance, or of the class if that is None."""
        kind = type(member)
        if kind is FunctionType:
            return member if instance is None else MethodType(member, instance)
        if self.defines(member, "__get__"):
            return self.bind_special(member, "__get__")(instance, cls)
        if instance is not None and issubclass(kind, property) and member.fget is not None:
            return self.resolve_callee(member.fget)(instance)
        if instance is not None and issubclass(kind, functools.cached_property):
            value = self.resolve_callee(member.func)(instance)
            self.store_item(value, self.load_attribute(instance, "__dict__"), member.attrname)
            return value
        get = getattr(kind, "__get__", None)
        return member if get is None else get(member, instance, cls)

    def bind_special(self, value: Any, name: str) -> Any:
        """A special method of a value, ready to call."""
        return self.resolve_callee(self.bind_member(self.lookup(type(value), name), value, type(value)))

    def to_operand(self, value: Any) -> Any:
        """The tracked array, if this is a NumPy array that a differentiated value was written to."""
        if not is_plain_array(value):
            return as_array(value) if _is_weight(type(value)) else value
        tracked = tracked_form(value)
        return value if tracked is None else tracked

    def _is_unfollowed(self, value: Any) -> bool:
        """Whether whatever is done with this object is an opaque call."""
        return id(value) in self.tainted

    def _is_opaque(self, value: Any) -> bool:
        return self._is_unfollowed(value) or self.holds_written_buffer(value)

    def _wrap_opaque_method(self, function: Callable[..., Any], value: Any, name: str) -> Callable[..., Any]:
        return self.wrap_opaque(function, f"{get_full_name(type(value))}.{name}")

    def load_attribute(self, value: Any, name: str) -> Any:
        cls = type(value)
        if cls is MethodType:
            return getattr(value, name)
        if issubclass(cls, np.ndarray) or not (cls in BUILT_IN_TYPES or owns_class(cls)):
            if cls is super and value.__self_class__ is not None:
                return self._load_super_attribute(value, name)
            if _is_weight(type(value)):
                return getattr(value if hasattr(value, name) else as_array(value), name)
            if name not in ("shape", "dtype", "ndim", "size"):
                value = (
                    as_array(value) if name == "flat" and is_plain_array(value) else self.to_operand(value)
                )
            if self.is_tainted(value):
                if type(self.lookup(cls, name)) is FunctionType or callable(getattr(cls, name, None)):
                    return getattr(value, name)
                if find_tracked([stored := getattr(value, "__dict__", {}).get(name)]):
                    return stored
                return self._wrap_opaque_method(getattr, value, name)(value, name)
            if not issubclass(cls, type) and not is_convertible(
                getattr(getattr(cls, name, None), "fget", None)
            ):
                return getattr(value, name)
        return self.look_up_attribute(value, name)

    def look_up_attribute(self, value: Any, name: str) -> Any:
        try:
            if self.defines(value, "__getattribute__"):
                return self.bind_special(value, "__getattribute__")(name)
            return self.load_generic_attribute(value, name)
        except AttributeError:
            if self.lookup(type(value), "__getattr__") is MISSING:
                raise
        return self.bind_special(value, "__getattr__")(name)

    def load_generic_attribute(self, value: Any, name: str) -> Any:
        """What `object.__getattribute__` finds."""
        cls = type(value)
        member = self.lookup(cls, name)
        if member is not MISSING and hasattr(type(member), "__set__"):
            return self.bind_member(member, value, cls)
        if issubclass(cls, type):
            own = self.lookup(value, name)
            return (
                type.__getattribute__(value, name) if own is MISSING else self.bind_member(own, None, value)
            )
        if (own := self.load_instance_attribute(value, name)) is not MISSING:
            return own
        return (
            self.load_missing_attribute(value, name)
            if member is MISSING
            else self.bind_member(member, value, cls)
        )

    def load_missing_attribute(self, value: Any, name: str) -> Any:
        return object.__getattribute__(value, name)

    def load_instance_attribute(self, value: Any, name: str) -> Any:
        if not type(value).__dictoffset__:
            return MISSING
        return dict.get(object.__getattribute__(value, "__dict__"), name, MISSING)

    def _load_super_attribute(self, parent: Any, name: str) -> Any:
        instance, cls = parent.__self__, parent.__self_class__
        member = self.lookup(cls, name, cls.__mro__.index(parent.__thisclass__) + 1)
        if member is MISSING or name == "__class__":
            return getattr(parent, name)
        return self.bind_member(member, None if instance is cls else instance, cls)

    def store_attribute(self, new: Any, value: Any, name: str) -> None:
        """`new` is `MISSING` for a deletion."""
        if is_plain_array(value) or issubclass(type(value), Array):
            new = self.convert_tainted(new)
        method, given = ("__delattr__", ()) if new is MISSING else ("__setattr__", (new,))
        if self.defines(value, method):
            self.bind_special(value, method)(name, *given)
        else:
            self.store_generic_attribute(new, value, name, getattr(type(value), method))

    def store_generic_attribute(self, new: Any, value: Any, name: str, store: Callable[..., None]) -> None:
        member, given = self.lookup(type(value), name), () if new is MISSING else (new,)
        if issubclass(type(member), property) and (setter := member.fset if given else member.fdel):
            self.resolve_callee(setter)(value, *given)
        elif self.defines(member, method := "__set__" if given else "__delete__"):
            self.bind_special(member, method)(value, *given)
        else:
            self.store_instance_attribute(new, value, name, store)

    def store_instance_attribute(self, new: Any, value: Any, name: str, store: Callable[..., None]) -> None:
        if is_plain_array(value) and is_traced(new := self.to_operand(new)):
            setattr(as_array(value), name, new)
        else:
            store(value, name, *(() if new is MISSING else (new,)))
            if is_third_party_class(type(value)) and (sources := self.find_sources([new])):
                self.taint(value, sources[0])

    def load_item(self, container: Any, key: Any) -> Any:
        if type(container) in BUILT_IN_TYPES:
            return container[key]
        if is_plain_array(container) or _is_weight(type(container)):
            container = self.to_operand(container)
            return (as_array(container) if is_traced(key) else container)[key]
        if self.defines(container, "__getitem__"):
            return self.bind_special(container, "__getitem__")(key)
        if (replacement := numpy_counterpart(container)) is not None and not isinstance(container, type):
            return replacement[self.convert_arguments(key)]
        if self._is_opaque(container) or (_is_foreign_array(container) and is_traced(key)):
            return self._wrap_opaque_method(operator.getitem, container, "__getitem__")(container, key)
        if (
            issubclass(type(container), dict)
            and self.defines(container, "__missing__")
            and key not in container
        ):
            return self.bind_special(container, "__missing__")(key)
        return container[key]

    def convert_arguments(self, value: Any) -> Any:
        """A value as ndflow's own functions are to have it."""
        return value

    def store_item(self, new: Any, container: Any, key: Any) -> None:
        """`new` is `MISSING` for a deletion."""
        cls = type(container)
        method, given = ("__delitem__", ()) if new is MISSING else ("__setitem__", (new,))
        store = getattr(operator, method)
        if is_plain_array(container) or is_ndflow_class(cls):
            given = self.convert_tainted(given)
        if is_plain_array(container):
            container, given = self.to_operand(container), tuple(map(self.to_operand, given))
            container = as_array(container) if is_traced((key, given)) else container
        elif self.defines(container, method):
            self.bind_special(container, method)(key, *given)
            return
        elif cls not in BUILT_IN_TYPES and not is_ndflow_class(cls) and not owns_class(cls):
            holds_objects = issubclass(cls, dict) or getattr(container, "dtype", None) == "O"
            # pandas's `loc` and its kin write to the object that they belong to.
            owner = (
                getattr(container, "obj", container) if cls.__module__.startswith("pandas.") else container
            )
            if has_lookalike(owner) and is_followed(given):
                self._wrap_opaque_method(lambda _, *rest: store(*rest), owner, method)(
                    owner, container, key, *given
                )
                return
            if self._is_unfollowed(container) or (_is_foreign_array(container) and not holds_objects):
                store = self._wrap_opaque_method(store, container, method)
            elif not holds_objects and not issubclass(cls, (list, deque, Mapping)):
                self._store_into_library(store, container, key, given)
                return
        store(container, key, *given)

    def _store_into_library(self, store: Any, container: Any, key: Any, given: tuple[Any, ...]) -> None:
        """If a container keeps only the numbers, nothing that is later read from it has a derivative."""
        call = OpaqueCall(self, f"{get_full_name(type(container))}.__setitem__")
        call.sources += [item.array for item in given if issubclass(type(item), TracedFloat)]
        call.run(store, (container, key, *map(self.to_operand, given)), {}, exports=False)
        if call.sources:
            self.taint(container, call.sources[0])

    def binary(self, left: Any, right: Any, symbol: str) -> Any:
        op = BINARY_OPERATORS[symbol]
        if _is_numpy_operand(left) and has_override(right, "__array_ufunc__"):
            is_in_place = op.in_place and not (
                left._is_scalar if isinstance(left, Array) else np.isscalar(left)
            )
            options = {"out": left} if is_in_place else {}
            return call_ufunc_override(self, op.ufunc, "__call__", left, right, **options)
        if (
            self.defines(left, op.forward)
            or self.defines(right, op.reflected)
            or (op.in_place and self.defines(left, op.in_place))
            or (symbol == "!=" and (self.defines(left, "__eq__") or self.defines(right, "__eq__")))
        ):
            return self._call_operator_methods(left, right, symbol)
        if _is_numpy_operand(right) and has_override(left, "__array_ufunc__"):
            return self._call_operator_methods(left, right, symbol)
        return self.built_in_binary(left, right, op)

    def built_in_binary(self, left: Any, right: Any, op: Operator) -> Any:
        a, b = self.to_operand(left), self.to_operand(right)
        if type(a) in (str, bytes) and op.forward == "__mod__":
            return self.format_text(operator.mod, a, b)
        if (
            op.forward == "__mul__"
            and type(a) in (list, tuple, str)
            and isinstance(b, Array)
            and b._is_scalar
        ):
            b = operator.index(b)
        for index, item in enumerate((a, b)):
            if type(item) in BUILT_IN_TYPES:
                continue
            is_object_arithmetic = type(item).__module__ in ("fractions", "decimal") and isinstance(
                b if index == 0 else a, Array
            )
            if not (self._is_opaque(item) or _is_foreign_array(item) or is_object_arithmetic):
                continue
            if not self._is_unfollowed(item) and has_lookalike(item) and is_followed(proxy := adapted(item)):
                return op.function(a, proxy) if index else op.function(proxy, b)
            if (replacement := self.find_rule(item)) is not None:
                return op.function(a, replacement) if index else op.function(replacement, b)
            return self._wrap_opaque_method(op.function, item, op.in_place or op.forward)(a, b)
        if op.function is operator.matmul and is_traced(b) and has_lookalike(a):
            return library_call(op.function, (a, b), {})  # this one operator never defers in pandas
        if is_traced(b) and (is_plain_array(a) or issubclass(type(a), np.number)):
            a = as_array(a)
        elif issubclass(type(a), TracedFloat) and is_plain_array(b):
            b = as_array(b)
        elif type(a) is complex and issubclass(type(b), TracedFloat):
            return getattr(b, op.reflected)(a)  # `complex` would take the number of a subclass of float
        result = op.function(a, b)
        return left if result is a and op.in_place else result

    def find_rule(self, value: Any) -> Any:
        """What stands for one of SciPy's objects."""
        return None if self.is_tainted(value) else scipy_counterpart(value)

    def _call_operator_methods(self, left: Any, right: Any, symbol: str) -> Any:
        op = BINARY_OPERATORS[symbol]
        for name, is_reflected, is_negated in list_method_attempts(op, type(left), type(right)):
            owner, other = (right, left) if is_reflected else (left, right)
            if self.defines(owner, name):
                result = self.bind_special(owner, name)(other)
            elif _is_numpy_operand(owner) and has_override(other, "__array_ufunc__"):
                result = call_ufunc_override(self, op.ufunc, "__call__", left, right)
            elif _is_numpy_operand(owner) and not is_reflected and is_deferred_to(other, name == op.in_place):
                result = NotImplemented
            else:
                method = getattr(self.to_operand(owner), name, None) if hasattr(type(owner), name) else None
                result = NotImplemented if method is None else self.resolve_callee(method)(other)
            if result is not NotImplemented:
                return not self.prepare_condition(result) if is_negated else result
        if symbol in ("==", "!="):
            return self.is_identical(left, right, symbol == "!=")
        names = f"{type(left).__name__!r} and {type(right).__name__!r}"
        raise TypeError(f"unsupported operand type(s) for {symbol}: {names}")

    def unary(self, value: Any, name: str) -> Any:
        if self.defines(value, f"__{name}__"):
            return self.bind_special(value, f"__{name}__")()
        function = getattr(operator, name)
        if self._is_opaque(value):
            function = self._wrap_opaque_method(function, value, f"__{name}__")
        return function(self.to_operand(value))

    def is_identical(self, left: Any, right: Any, is_inverted: bool) -> bool:
        # `type` gives NumPy's array class for ndflow's, which code written for either may ask after.
        are_classes = (left is Array and right is np.ndarray) or (left is np.ndarray and right is Array)
        return (left is right or are_classes) != is_inverted

    def contains(self, item: Any, container: Any, is_inverted: bool) -> bool:
        if self.defines(container, "__contains__"):
            return (
                bool(self.prepare_condition(self.bind_special(container, "__contains__")(item)))
                != is_inverted
            )
        if not hasattr(type(container), "__contains__"):
            container = map(self.prepare_comparand, self.prepare_iterable(container))
        return (self.prepare_comparand(item) in self.prepare_comparand(container)) != is_inverted

    def prepare_condition(self, value: Any) -> Any:
        """A value whose truth Python is about to ask for."""
        return value

    def prepare_iterable(self, value: Any) -> Any:
        """A value that Python is about to iterate over, or one that gives the same items."""
        if type(value) in BUILT_IN_TYPES:
            return value
        if self.defines(value, "__iter__"):
            iterator = self.bind_special(value, "__iter__")()
            return self._iterate_by_next(iterator) if self.defines(iterator, "__next__") else iterator
        if self.defines(value, "__getitem__") and not hasattr(type(value), "__iter__"):
            return self._iterate_by_index(value)
        if self.is_tainted(value):
            call = OpaqueCall(self, f"{get_full_name(type(value))}.__iter__")
            call.sources += self.find_sources([value])
            return map(call.import_result, value)
        return self.to_operand(value)

    def _iterate_by_next(self, iterator: Any) -> Iterator[Any]:
        while True:
            try:
                yield self.bind_special(iterator, "__next__")()
            except StopIteration:
                return

    def _iterate_by_index(self, sequence: Any) -> Iterator[Any]:
        for index in range(2**63 - 1):
            try:
                yield self.load_item(sequence, index)
            except IndexError:
                return

    def prepare_manager(self, value: Any) -> Any:
        has_both = hasattr(type(value), "__enter__") and hasattr(type(value), "__exit__")
        is_written = has_both and (self.defines(value, "__enter__") or self.defines(value, "__exit__"))
        return _ConvertedManager(self, value) if is_written else value

    def format_text(self, function: Callable[..., Any], *values: Any) -> Any:
        """What a function gives that makes a string of values, and does nothing else."""
        with capture_reads():
            return self.record_text(function(*values), values)

    def is_tracked(self, array: Array) -> bool:
        """Whether a transform would lose something if Python took this array's numbers."""
        return array._backing is not None or tracked_form(array) is not None


def as_traced(value: Any) -> Any:
    return shared(np.asarray(value)) if is_plain_array(value) else value
