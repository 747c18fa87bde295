"""Features that not every supported version of Python has. A missing type is one with no instances."""

from __future__ import annotations

import builtins
import functools
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from ndflow.core import scopes


class _Unavailable:
    pass


FrozenDict: Any = getattr(builtins, "frozendict", _Unavailable)
Sentinel: Any = getattr(builtins, "sentinel", _Unavailable)
LazyImport: Any = getattr(types, "LazyImportType", _Unavailable)
PlaceholderType: Any = type(getattr(functools, "Placeholder", _Unavailable()))


def fill_placeholders(stored: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """The positional arguments that a `functools.partial` of `stored` passes on for `given`."""
    count = sum(type(item) is PlaceholderType for item in stored)
    if len(given) < count:
        raise TypeError(
            f"missing positional arguments in 'partial' call; expected at least {count}, got {len(given)}"
        )
    remaining = iter(given)
    return [*[next(remaining) if type(item) is PlaceholderType else item for item in stored], *remaining]


def resolve_lazy_import(namespace: dict[str, Any], name: str) -> None:
    """Replace a lazy import among a module's globals by its value, as the first use of `name` would."""
    if type(namespace.get(name)) is LazyImport:
        with scopes.setting(scopes.interpreter, None):
            eval(name, namespace)


def resolve_module_attribute(module: types.ModuleType, namespace: dict[str, Any], name: str) -> None:
    """The same for an attribute. A submodule that is imported lazily is not yet in `namespace` at all."""
    resolve_lazy_import(namespace, name)
    if name not in namespace and "__getattr__" not in namespace:
        with scopes.setting(scopes.interpreter, None):
            hasattr(module, name)


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`, which does not fail on an annotation that names something undefined."""
    if sys.version_info < (3, 14):
        return inspect.signature(function)
    import annotationlib

    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
