"""Makes a conversion, of any class, check each store and call against the innermost speculative call."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.semantics.operators import BINARY_OPERATORS
from ndflow.transforms.conversion.libraries import get_public_name, is_convertible, is_ndflow_class
from ndflow.transforms.conversion.operators import SIMPLE_TYPES
from ndflow.transforms.conversion.rewriting import HookSet
from ndflow.transforms.speculation import classification
from ndflow.transforms.speculation.state import SpeculationAborted, get_speculation

_MUTABLE_TYPES = (list, dict, set, deque, bytearray, np.ndarray)
_IN_PLACE_SYMBOLS = frozenset(symbol for symbol, op in BINARY_OPERATORS.items() if op.in_place)


def _permits_effect(action: str) -> bool:
    """Whether to go ahead with an effect. In a speculative call it aborts the call, or is discarded."""
    if (speculation := get_speculation()) is not None:
        speculation.abort(action)
    return speculation is None


def _permits_mutation(target: Any) -> bool:
    """Whether to go ahead with a change to `target`. A write to one of ndflow's arrays is a primitive."""
    cls = type(target)
    if is_ndflow_class(cls) or (speculation := get_speculation()) is None:
        return True
    return not speculation.is_existing(target) or _permits_effect(f"changes an existing {cls.__name__}")


def _check_iterator(value: Any) -> None:
    """Whatever is given an iterator may advance it."""
    if hasattr(type(value), "__next__"):
        _permits_mutation(value)


def _permits_item_store(container: Any) -> bool:
    cls = type(container)
    if is_convertible(getattr(cls, "__setitem__", None)):
        return True  # it runs converted, and so makes its own checks
    if issubclass(cls, _MUTABLE_TYPES) or is_ndflow_class(cls):
        return _permits_mutation(container)
    # A new object may write to an older one, as the `loc` of a data frame does.
    return _permits_effect(f"assigns to an item of a {cls.__name__}")


def _is_stored(new: Any, load: Callable[..., Any], target: Any, key: Any) -> bool:
    """Whether a store only puts back the array that an augmented assignment has written."""
    if not issubclass(type(new), Array) or (issubclass(type(target), dict) and key not in target):
        return False
    try:
        return load(target, key) is new
    except (LookupError, AttributeError, NameError, ValueError):
        return False


def _skip_call(*args: Any, **kwargs: Any) -> None:
    """Replaces a call whose effect is discarded."""


#: What the operations do that a conversion may have no hook for.
_PLAIN_OPERATIONS: dict[str, Callable[..., Any]] = {
    "load_global": operator.getitem,
    "load_cell": lambda cell, name: cell.cell_contents,
    "store_global": lambda new, namespace, name: operator.setitem(namespace, name, new),
    "store_cell": lambda new, cell, name: setattr(cell, "cell_contents", new),
    "delete_global": operator.delitem,
    "delete_cell": lambda cell, name: delattr(cell, "cell_contents"),
    "delete_item": operator.delitem,
    "delete_attribute": delattr,
    "contains": lambda item, container, is_inverted: (item in container) != is_inverted,
}


@functools.cache
def _make_checking_hooks(hook_set: HookSet) -> HookSet:
    """`hook_set` with checks for the operations that do not always reach a method of the conversion."""
    base = {**_PLAIN_OPERATIONS, **hook_set.hooks}
    unchecked_binary, unchecked_load = base["binary"], base["load_item"]

    def make_store(kind: str, is_permitted: Callable[[Any], bool]) -> Callable[..., None]:
        store, load = base[f"store_{kind}"], base[f"load_{kind}"]

        def check_store(new: Any, target: Any, key: Any) -> None:
            if type(target) is Array or _is_stored(new, load, target, key) or is_permitted(target):
                store(new, target, key)

        return check_store

    def make_delete(kind: str) -> Callable[..., None]:
        delete = base[f"delete_{kind}"]
        return lambda target, key: delete(target, key) if _permits_mutation(target) else None

    def binary(left: Any, right: Any, symbol: str) -> Any:
        if symbol in _IN_PLACE_SYMBOLS and issubclass(type(left), _MUTABLE_TYPES):
            return unchecked_binary(left, right, symbol) if _permits_mutation(left) else left
        return unchecked_binary(left, right, symbol)

    def load_item(container: Any, key: Any) -> Any:
        if issubclass(type(container), defaultdict) and key not in container:
            _permits_mutation(container)
        return unchecked_load(container, key)

    def contains(item: Any, container: Any, is_inverted: bool) -> Any:
        _check_iterator(container)
        return base["contains"](item, container, is_inverted)

    return HookSet(
        {
            **hook_set.hooks,
            "store_item": make_store("item", _permits_item_store),
            "store_global": make_store("global", lambda _: _permits_effect("assigns to a global")),
            "store_cell": make_store("cell", _permits_mutation),
            **{f"delete_{kind}": make_delete(kind) for kind in ("item", "global", "cell", "attribute")},
            **{"binary": binary, "load_item": load_item, "contains": contains},
        }
    )


class _Interceptor:
    """Each public method replaces the conversion's method of the same name, and delegates to it."""

    def __init__(self, scope: Any) -> None:
        self._scope, self._base = scope, type(scope)

    def resolve_callee(self, function: Any) -> Any:
        if classification.is_mutating_method(function) and not _permits_mutation(function.__self__):
            return _skip_call if function.__name__ in classification.PROCEDURES else function
        resolved = self._base.resolve_callee(self._scope, function)
        if not classification.is_mutating_function(function):
            return resolved

        def call(target: Any, /, *args: Any, **kwargs: Any) -> Any:
            if type(target) not in SIMPLE_TYPES:
                _permits_mutation(target)
            return resolved(target, *args, **kwargs)

        return call

    def wrap_opaque(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        wrapped = self._base.wrap_opaque(self._scope, function, name)
        # A cached function runs once however many rows call it.
        if hasattr(type(function), "cache_info") or classification.is_read_only(name):
            return wrapped

        def call(*args: Any, **kwargs: Any) -> Any:
            _permits_effect(f"calls {get_public_name(name)}")
            return wrapped(*args, **kwargs)

        return call

    def wrap_effect(self, function: Callable[..., Any]) -> Callable[..., Any]:
        wrapped = self._base.wrap_effect(self._scope, function)

        def call(*args: Any, **kwargs: Any) -> Any:
            if get_speculation() is None:
                return wrapped(*args, **kwargs)
            target = classification.get_logging_target(function, args)
            if target is None or self._scope.resolve_callee(target[0].isEnabledFor)(target[1]):
                _permits_effect(f"calls {function.__name__}")
            return None

        return call

    def wrap_reflective(self, function: Callable[..., Any]) -> Callable[..., Any]:
        _permits_effect(f"calls {function.__name__}")
        return self._base.wrap_reflective(self._scope, function)

    def store_generic_attribute(self, new: Any, value: Any, name: str, store: Callable[..., None]) -> None:
        if _is_stored(new, self._scope.load_attribute, value, name) or _permits_mutation(value):
            self._base.store_generic_attribute(self._scope, new, value, name, store)

    def prepare_iterable(self, value: Any) -> Any:
        _check_iterator(value)
        return self._base.prepare_iterable(self._scope, value)

    def wrap_pure(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        wrapped = self._base.wrap_pure(self._scope, function, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            for argument in args:
                _check_iterator(argument)
            return wrapped(*args, **kwargs)

        return function if wrapped is function else call

    def enter_handler(self, error: Any) -> Any:
        speculation = get_speculation()
        if speculation is not None and speculation.has_row_error and speculation.abort_reason is None:
            speculation.abort_reason = f"handles {error!r}"
        return self._base.enter_handler(self._scope, error)

    def check_internal_error(self, value: Any) -> Any:
        if (speculation := get_speculation()) is not None and speculation.abort_reason is not None:
            raise SpeculationAborted
        return self._base.check_internal_error(self._scope, value)


_INTERCEPTED_METHODS = [name for name in vars(_Interceptor) if not name.startswith("_")]


@contextlib.contextmanager
def intercept_effects(scope: Any) -> Iterator[None]:
    """Override methods on the instance `scope`, so that its class, its state and its fast paths stay."""
    attributes = vars(scope)
    if "hook_set" in attributes:
        yield
        return
    interceptor = _Interceptor(scope)
    overrides = {name: getattr(interceptor, name) for name in _INTERCEPTED_METHODS}
    overrides["hook_set"] = _make_checking_hooks(scope.hook_set)
    attributes.update(overrides)
    try:
        yield
    finally:
        for name in overrides:
            del attributes[name]


def list_deferred_values(scope: Any) -> list[Any]:
    """The values of the stores that the tracing front end has deferred, which no object refers to yet."""
    overlays = list(scope.state.overlays.values()) if hasattr(scope, "state") else []
    return [mutation.value for overlay in overlays for mutation in overlay.list_mutations()]
