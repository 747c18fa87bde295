"""Work that waits until the user imports a library, which ndflow itself must not do."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class _Loader:
    """Stands for a module's own loader until the module runs."""

    def __init__(self, loader: Any, finished: Callable[[ModuleType], None]) -> None:
        self._loader, self._finished = loader, finished

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._finished(module)


class _Finder:
    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name, self._callback, self._is_waiting = name, callback, True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or not self._is_waiting:
            return None
        self._is_waiting = False
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_waiting = True
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(spec.loader, self._finished)
        return spec

    def _finished(self, module: ModuleType) -> None:
        self._is_waiting = False
        self._callback(module)


def after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback` with a top-level module: now if it has been imported, or else as soon as it is."""
    if (module := sys.modules.get(name)) is not None:
        callback(module)
    else:
        sys.meta_path.insert(0, _Finder(name, callback))
