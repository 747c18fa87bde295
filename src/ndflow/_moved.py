"""Modules that pickles of earlier releases name, and that have since moved. An import still finds them."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

_NEW_PLACES = {
    "ndflow.compiler.frontend": "ndflow._jit",
    "ndflow.compiler.frontend.explanation": "ndflow._jit.explanation",
    "ndflow.compiler.frontend.function": "ndflow._jit.function",
    "ndflow.transforms.checking": "ndflow",
    "ndflow.transforms.checkpoints": "ndflow",
    "ndflow.transforms.custom_gradients": "ndflow.transforms.custom.gradients",
    "ndflow.transforms.custom_operations": "ndflow.transforms.custom.operations",
    "ndflow.transforms.derivatives": "ndflow.transforms.autodiff.functional",
    "ndflow.transforms.mapping": "ndflow.transforms.batching.mapping",
}


def found_in(module: str, name: str) -> Any:
    """For the `__getattr__` of a module whose functions and classes are now in another."""
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(importlib.import_module(module), name)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _NEW_PLACES:
            return None
        return importlib.util.spec_from_loader(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(found_in, _NEW_PLACES[module.__name__])


sys.meta_path.append(_Finder())
