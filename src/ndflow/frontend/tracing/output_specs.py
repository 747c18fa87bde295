"""How a replay makes a call's result, and the values that the call stored, from a plan's outputs."""

from __future__ import annotations

import contextlib
import enum
import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from types import BuiltinFunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ndflow.core import scopes
from ndflow.core.array import Array, shared
from ndflow.core.program import Var
from ndflow.frontend.guard_builder import MAX_DEPTH, STATIC_TYPES, is_extended_value
from ndflow.frontend.tracing.float_proxies import DynamicNumber
from ndflow.frontend.tracing.kinds import get_instance_dict, is_record, is_value_class, list_slots, make_tuple
from ndflow.frontend.tracing.overlays import (
    AttributeOverlay,
    MappingOverlay,
    get_dict_items,
    replace_contents,
)
from ndflow.frontend.tracing.state import GuardedState
from ndflow.frontend.tracing.tracer import UNKNOWN_ORIGIN
from ndflow.ir.guards import ABSENT
from ndflow.numpy.host_calls import is_numbers
from ndflow.numpy.lookalikes import Lookalike, is_followed, plain
from ndflow.primitives.conversion import WeakArray, as_array
from ndflow.runtime._native import Forwarder, wrap
from ndflow.semantics.language import FrozenDict, Sentinel
from ndflow.transforms.conversion.libraries import numpy_counterpart
from ndflow.transforms.conversion.numbers import TracedFloat, traced_float


class Replay(NamedTuple):
    outputs: Sequence[Array]
    registers: Sequence[Any]
    #: The containers made so far, so that one that appears twice is made once.
    made: dict[Any, Any]
    #: Whether its arrays are to be NumPy's own.
    plain: bool


def stays_numpy(given: Iterable[Any]) -> bool:
    """Whether `jit` gives NumPy's own arrays for a call with these arguments and inputs."""
    is_alone = scopes.interpreter.get() is None and scopes.device.get() is None
    return is_alone and not any(issubclass(type(item), Array) for item in given)


def as_numpy(value: Any) -> Any:
    """The NumPy array, NumPy scalar or Python number that an ndflow array stands for."""
    if not issubclass(type(value), Array) or value._backing is not None or value.trainable:
        return value
    if not value._is_scalar:
        value._root._exposed = True
    return value._data.item() if issubclass(type(value), WeakArray) else value._data


def as_result(value: Any) -> Any:
    """An ndflow array over a NumPy array or scalar. Anything else as it is."""
    if not is_numbers(value):
        return shared(np.asarray(value)) if type(value) is np.memmap else value
    return shared(value) if type(value) is np.ndarray else wrap(value)


def as_results(value: Any, seen: dict[int, Any] | None = None, depth: int = 0, plain: bool = False) -> Any:
    """The same for each leaf of a nested result. If `plain`, the other way round."""
    cls = type(value)
    is_mapping = cls is dict or cls is FrozenDict
    if not (is_mapping or cls is list or issubclass(cls, tuple)) or depth >= MAX_DEPTH:
        return as_numpy(value) if plain else as_result(value)
    seen = {} if seen is None else seen
    if id(value) not in seen:
        seen[id(value)] = value
        parts = list(value.values()) if is_mapping else value
        new = [as_results(part, seen, depth + 1, plain) for part in parts]
        if is_mapping and any(map(operator.is_not, new, parts)):
            seen[id(value)] = cls(zip(value, new, strict=True))
        elif any(map(operator.is_not, new, parts)):
            seen[id(value)] = new if cls is list else make_tuple(cls, new)
    return seen[id(value)]


def _convert_for_store(array: Array, old: Any) -> Any:
    """NumPy's arrays stay NumPy's when the call replaces them, unless a transform or device has them."""
    if isinstance(old, Array) or array._backing is not None or scopes.interpreter.get() is not None:
        return array
    if not array._is_scalar:
        array._root._exposed = True
    return array._data


class PlanOutputSpec(NamedTuple):
    position: int
    #: The register of the array that it replaces; -1 for a number, None if it replaces neither.
    like: int | None

    def build(self, replay: Replay) -> Any:
        array = replay.outputs[self.position]
        if replay.plain:
            return as_numpy(array)
        if self.like is None:
            return array
        return _convert_for_store(array, None if self.like < 0 else replay.registers[self.like])


class RegisterSpec(NamedTuple):
    """A value that the guards fetched."""

    register: int
    is_result: bool

    def build(self, replay: Replay) -> Any:
        value = replay.registers[self.register]
        return as_result(value) if self.is_result and not replay.plain else value


class ConstantSpec(NamedTuple):
    value: Any

    def build(self, replay: Replay) -> Any:
        return self.value


class FloatSpec(NamedTuple):
    """A Python float that the program computes."""

    array: OutputSpec

    def build(self, replay: Replay) -> Any:
        return _as_float(self.array.build(replay._replace(plain=False)))


def _as_float(value: Any) -> Any:
    array = as_array(value)
    return float(array) if scopes.interpreter.get() is None else traced_float(array)


class PythonNumberSpec(NamedTuple):
    """A scalar for which NumPy returns a Python number, such as a single draw."""

    array: OutputSpec

    def build(self, replay: Replay) -> Any:
        return _as_python_number(self.array.build(replay))


def _as_python_number(value: Any) -> Any:
    return value.item() if issubclass(type(value), np.generic) else value


class CallSpec(NamedTuple):
    """What a function gives for NumPy's own values, such as a formatted string."""

    function: Callable[..., Any]
    argument_spec: OutputSpec

    def build(self, replay: Replay) -> Any:
        return self.function(*self.argument_spec.build(replay._replace(plain=True, made={})))


class DynamicString(str):
    """A string made from run-time values. A look at its characters makes the trace depend on them."""

    spec: OutputSpec
    specialize: Callable[[], None]
    _stands_for_a_value = True

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return str

    def get_characters(self) -> str:
        return str.__str__(self)

    def concretize(self) -> str:
        self.specialize()
        return self.get_characters()

    def __hash__(self) -> int:
        return hash(self.concretize())

    def __eq__(self, other: object) -> bool:
        return self.concretize() == other

    def __ne__(self, other: object) -> bool:
        return self.concretize() != other

    def __deepcopy__(self, memo: Any) -> DynamicString:
        return self


@dataclass(eq=False)
class ContainerSpec:
    """A tuple, list, dict or object that the call made."""

    cls: type
    parts: dict[Any, OutputSpec] = field(default_factory=dict)

    def build(self, replay: Replay) -> Any:
        if self in replay.made:
            return replay.made[self]
        cls = self.cls
        if issubclass(cls, tuple):
            return make_tuple(cls, [part.build(replay) for part in self.parts.values()])
        if cls is FrozenDict:
            return cls({key: part.build(replay) for key, part in self.parts.items()})
        created: Any = object.__new__(cls) if cls.__flags__ & _HEAP_TYPE and cls not in _CONTAINERS else cls()
        replay.made[self] = created
        if cls in (list, set):
            replace_contents(created, None, [part.build(replay) for part in self.parts.values()])
            return created
        for key, part in self.parts.items():
            _get_store_function(created)(created, key, part.build(replay))
        return created


OutputSpec = (
    PlanOutputSpec | RegisterSpec | ConstantSpec | FloatSpec | PythonNumberSpec | CallSpec | ContainerSpec
)
_CONTAINERS = (list, set, dict, OrderedDict)
_HEAP_TYPE = 1 << 9


def _get_store_function(container: Any) -> Any:
    if isinstance(container, dict):
        return MappingOverlay.store
    return operator.setitem if isinstance(container, (list, deque)) else AttributeOverlay.store


def get_parts(value: Any) -> dict[Any, Any] | None:
    """The items or attributes of a value that has nothing else to it."""
    cls = type(value)
    if isinstance(value, (tuple, list, deque, set)):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(get_dict_items(value))
    if cls is FrozenDict:
        return dict(value)
    return _get_attributes(value) if is_record(cls) else None


def _get_attributes(value: Any) -> dict[str, Any]:
    parts = dict(get_instance_dict(value) or {})
    for name in list_slots(type(value)):
        with contextlib.suppress(AttributeError):  # it is empty
            parts[name] = object.__getattribute__(value, name)
    return parts


def can_be_built(cls: type) -> bool:
    if cls in _CONTAINERS or cls is FrozenDict or issubclass(cls, tuple):
        return True
    return all(
        base is object or is_record(base) or base.__module__ in ("abc", "typing") for base in cls.__mro__
    )


def is_static(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_static, value))
    return issubclass(type(value), (*STATIC_TYPES, enum.Enum)) and type(value) is not DynamicString


class SpecBuilder:
    """Takes the proxies out of what the traced call produced, and notes how to produce it again."""

    def __init__(self, state: GuardedState) -> None:
        self.state = state
        #: Whether arrays are to be NumPy's own.
        self.plain = False
        self.outputs: list[Var] = []
        #: The cause and the remedy, if a replay could not produce the same.
        self.problem: tuple[str, str] | None = None
        self._positions: dict[Var, int] = {}
        self._built: dict[int, tuple[Any, ContainerSpec]] = {}

    def reject_value(self, value: Any, cause: str, remedy: str) -> tuple[Any, OutputSpec]:
        self.problem = self.problem or (cause, remedy)
        return value, ConstantSpec(None)

    def check_key(self, key: Any) -> None:
        if not is_static(key) and id(key) not in self.state.sources:
            self.reject_value(
                key, f"it uses a {type(key).__name__} as a new key", "Use strings or integers as keys."
            )

    def build_spec(self, value: Any, old: Any, is_result: bool, depth: int = 0) -> tuple[Any, OutputSpec]:
        """The value as the caller should have it, and its spec. `old` is what a stored value replaces."""
        cls, state = type(value), self.state
        if issubclass(cls, DynamicNumber):
            is_own = value.number_tracer is state.number_tracer
            return value.value, RegisterSpec(value.register, False) if is_own else ConstantSpec(value.value)
        if id(value) in state.sources:
            given, register = state.sources[id(value)]
            return as_result(given) if is_result and not self.plain else given, RegisterSpec(
                register, is_result
            )
        if issubclass(cls, WeakArray):
            settled, number_spec = self._array(value.array, old)
            return _as_python_number(settled), PythonNumberSpec(number_spec)
        if issubclass(cls, Array) or is_numbers(value):
            return self._array(as_array(value), old)
        if issubclass(cls, Lookalike):
            return self.reject_value(
                value if is_followed(value) else plain(value),
                f"it returns or stores a new {value.__class__.__name__}",
                "Make that outside the compiled function, from the arrays that it returns.",
            )
        if state.made_classes and (value if issubclass(cls, type) else cls) in state.made_classes:
            self.reject_value(
                value, "it returns or stores something of a new class", "Define the class outside."
            )
        if is_extended_value(value) and _get_attributes(value):
            return self.reject_value(
                value,
                f"it returns or stores a new {cls.__name__} that has attributes",
                "Use a dataclass, or make that outside the compiled function.",
            )
        if cls is DynamicString:
            return value.get_characters(), value.spec
        if cls is ConstantSpec:
            return value.value, value
        if issubclass(cls, TracedFloat):
            spec = self._array(value.array, None)[1]
            return _as_float(value.array), FloatSpec(spec)
        if value is ABSENT or issubclass(
            cls, (*STATIC_TYPES, enum.Enum, Sentinel, type, ModuleType, np.ufunc, Forwarder)
        ):
            return value, ConstantSpec(value)
        is_function = cls is BuiltinFunctionType and issubclass(type(value.__self__), ModuleType)
        if (
            is_function
            or (is_value_class(cls) and not callable(value))
            or numpy_counterpart(value) is not None
        ):
            return value, ConstantSpec(value)
        if id(value) in self._built:
            return self._built[id(value)]
        parts = get_parts(value) if depth < MAX_DEPTH else None
        if parts is None or not can_be_built(cls):
            self.reject_value(
                value,
                f"it returns or stores a new {cls.__name__}"
                + (f" that is nested more than {MAX_DEPTH} deep" if depth >= MAX_DEPTH else ""),
                "Make that outside the compiled function, from the arrays that it returns.",
            )
        return (
            (value, ConstantSpec(None))
            if parts is None
            else self._container(value, parts, old, is_result, depth)
        )

    def _container(
        self, value: Any, parts: dict[Any, Any], old: Any, is_result: bool, depth: int
    ) -> tuple[Any, OutputSpec]:
        built = ContainerSpec(type(value))
        if not isinstance(value, (tuple, FrozenDict)):
            self._built[id(value)] = (value, built)
        olds = (type(old) is type(value) and get_parts(old)) or {}
        items = []
        for key, part in parts.items():
            self.check_key(key)
            item, built.parts[key] = self.build_spec(part, olds.get(key), is_result, depth + 1)
            items.append(item)
            if item is not part and not isinstance(value, (tuple, set, FrozenDict)):
                _get_store_function(value)(value, key, item)
        if type(value) is FrozenDict:
            return FrozenDict(zip(parts, items, strict=True)), built
        return make_tuple(type(value), items) if isinstance(value, tuple) else value, built

    def _array(self, array: Array, old: Any) -> tuple[Any, OutputSpec]:
        like = None
        if isinstance(old, (np.ndarray, Array)) and id(old) in self.state.sources:
            like = self.state.sources[id(old)][1]
        elif isinstance(old, (np.ndarray, np.generic, float, int)):
            like = -1
        settled = array if like is None else _convert_for_store(array, old)
        settled = as_numpy(array) if self.plain else settled
        call_tracer = self.state.call_tracer
        is_plain = getattr(type(array), "_stands_for", type(array)) is Array
        variable = (
            call_tracer.get_variable(array) if call_tracer.fallback_reason is None and is_plain else None
        )
        if variable is None:
            return self.reject_value(settled, *UNKNOWN_ORIGIN)
        if variable not in self._positions:
            self._positions[variable] = len(self.outputs)
            self.outputs.append(variable)
        return settled, PlanOutputSpec(self._positions[variable], like)


def to_native_spec(spec: OutputSpec) -> Any:
    """The spec as `guards.c` reads it, or `ABSENT` if it needs Python."""
    if type(spec) is PlanOutputSpec:
        return spec.position if spec.like is None else ABSENT
    if type(spec) is ConstantSpec and spec.value is None:
        return None
    pending: list[OutputSpec] = [spec]
    containers: set[ContainerSpec] = set()
    for item in pending:
        if type(item) is ContainerSpec:
            if item in containers or item.cls not in (tuple, list):
                return ABSENT
            containers.add(item)
            pending += item.parts.values()
        elif item is spec or to_native_spec(item) is ABSENT:
            return ABSENT
    assert type(spec) is ContainerSpec
    return spec.cls(map(to_native_spec, spec.parts.values()))
