"""The guards for what `inspect.signature` and `inspect.getfullargspec` read from a callable."""

from __future__ import annotations

import functools
from types import FunctionType, MethodType
from typing import Any

from ndflow.frontend.tracing.attribute_hooks import TracingAttributeHooks
from ndflow.frontend.tracing.kinds import is_record
from ndflow.transforms.conversion.libraries import is_convertible


def guard_signature(scope: TracingAttributeHooks, value: Any) -> None:
    """Make the trace depend on the parameters of the callable `value`, and on their defaults."""
    cls = type(value)
    if cls is MethodType:
        guard_signature(scope, scope.load_attribute(value, "__func__"))
    elif cls is functools.partial:
        guard_signature(scope, scope.load_attribute(value, "func"))
        scope.specialize([scope.load_attribute(value, name) for name in ("args", "keywords")])
    elif cls is FunctionType and is_convertible(value):
        copy = scope.copy_function(value)
        # Two functions with one code object may differ in their annotations.
        scope.specialize([value, copy.__defaults__, copy.__kwdefaults__])
        attributes = scope.read_contents(scope.load_attribute(value, "__dict__"))
        if "__wrapped__" in attributes:
            guard_signature(scope, attributes["__wrapped__"])
    elif issubclass(cls, type) or is_record(cls):
        owner, names = (cls, ["__call__"]) if is_record(cls) else (value, ["__init__", "__new__"])
        for name in names:
            if is_convertible(method := scope.lookup(owner, name)):
                guard_signature(scope, method)
