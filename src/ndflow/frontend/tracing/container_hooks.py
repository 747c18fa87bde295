"""The methods of lists, dicts, sets and deques, as converted code calls them while it is traced."""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any

from ndflow.frontend.tracing.copies import ContainerCopier
from ndflow.frontend.tracing.operator_hooks import TracingOperatorHooks
from ndflow.frontend.tracing.overlays import CollectionOverlay
from ndflow.ir.guards import ABSENT
from ndflow.transforms.conversion.callees import identity
from ndflow.transforms.conversion.operators import MISSING

_SEARCHES = ("index", "count", "remove")


class TracingContainerHooks(TracingOperatorHooks):
    def resolve_container_method(self, owner: Any, name: str, method: Any) -> Any:
        if name in ("__getitem__", "__len__"):
            return functools.partial(
                self.get_length if name == "__len__" else self.load_container_item, owner
            )
        if name in ("__setitem__", "__delitem__"):
            return lambda key, new=MISSING, /: self.store_container_item(new, owner, key)
        call = self._call_dict_method if isinstance(owner, dict) else self._call_collection_method
        return functools.partial(call, self.state.get_original(owner), name)

    def _call_dict_method(self, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        overlay = self.state.get_overlay(owner)
        if name in ("get", "pop", "setdefault", "__contains__", "move_to_end") and args:
            args = (self.prepare_key(args[0]), *args[1:])
        elif name in ("update", "__init__", "__ior__") and args and not callable(args[0]):
            args = (self.resolve_callee(dict)(args[0]), *args[1:])
        if overlay is None:
            return _get_built_in_method(owner, name)(
                *[self._convert_for_store(item) for item in args], **kwargs
            )
        if name in ("get", "setdefault") and 0 < len(args) < 3 and not kwargs:
            if (found := overlay.load(args[0])) is ABSENT:
                found = args[1] if args[1:] else None
                if name == "setdefault":
                    overlay.put(args[0], found)
            return found
        if name in ("keys", "values", "items", "__iter__", "__reversed__"):
            return getattr(overlay.materialize(), name)(*args, **kwargs)
        copier = ContainerCopier(self.state, identity)
        result = _get_built_in_method(copier.copy_shallow(owner, identity), name)(*args, **kwargs)
        copier.write_back()
        return result

    def _call_collection_method(self, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        overlay: CollectionOverlay | None = self.state.get_overlay(owner)
        if isinstance(owner, set):
            is_one = name in ("add", "discard", "remove", "__contains__")
            args = tuple([self.prepare_key(x) if is_one else self.resolve_callee(set)(x) for x in args])
        elif name in ("extend", "extendleft", "__iadd__", "__init__") and args:
            args = (list(self.prepare_iterable(args[0])), *args[1:])
        if overlay is not None and len(args) == 1 and name in ("append", "add", "extend", "__iadd__"):
            for item in args if name in ("append", "add") else args[0]:
                overlay.add(item)
            return owner if name == "__iadd__" else None
        items = owner if overlay is None else overlay.materialize()
        if name in _SEARCHES and args and not isinstance(owner, set):
            found = getattr(self.prepare_comparand(list(items)), name.replace("remove", "index"))(
                self.prepare_comparand(args[0]), *args[1:]
            )
            return found if name != "remove" else _get_built_in_method(items, "__delitem__")(found)
        if overlay is None and name == "append":
            args = tuple([self._convert_for_store(item) for item in args])
        return super().resolve_container_method(items, name, _get_built_in_method(items, name))(
            *args, **kwargs
        )


def _get_built_in_method(container: Any, name: str) -> Any:
    """The method that is written in C, whatever a subclass has in its place."""
    members = (vars(cls).get(name) for cls in type(container).__mro__)
    return next(item for item in members if item is not None and type(item) is not FunctionType).__get__(
        container
    )
