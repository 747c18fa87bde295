"""Finds the rule for something of SciPy's by its identity, and loads rules when they are first needed."""

from __future__ import annotations

import importlib
import sys
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

from ndflow.scipy.registry import Rule, adapters, stand_ins

#: Each part of SciPy that has rules, and the module that declares them.
PARTS = {
    "scipy.fft": "ndflow.scipy.fft",
    "scipy.integrate": "ndflow.solvers.integrate",
    "scipy.interpolate": "ndflow.scipy.interpolate",
    "scipy.linalg": "ndflow.scipy.linalg",
    "scipy.ndimage": "ndflow.scipy.ndimage",
    "scipy.optimize": "ndflow.solvers.roots",
    "scipy.signal": "ndflow.scipy.signal",
    "scipy.sparse": "ndflow.scipy.sparse",
    "scipy.sparse.linalg": "ndflow.scipy.sparse.solvers",
    "scipy.spatial.distance": "ndflow.scipy.distance",
    "scipy.special": "ndflow.scipy.special",
    "scipy.stats": "ndflow.scipy.stats",
}

#: By identity, the public objects and classes of the parts that are imported, with the module of their rules.
_homes: dict[int, str] = {}
_unread = list(PARTS)
_mirrors: dict[str, _Mirror] = {}


class _Mirror(ModuleType):
    """One of SciPy's modules, with rules in place of the functions that have them."""

    def __getattribute__(self, name: str) -> Any:
        value = getattr(sys.modules[object.__getattribute__(self, "__name__")], name)
        ours = counterpart(value)
        return value if ours is None else ours


def _read_new_parts() -> None:
    for part in _unread[:]:
        module = sys.modules.get(part)
        if module is not None and not getattr(module.__spec__, "_initializing", False):
            # `getattr` resolves a lazy import, which `vars` would leave as it is.
            for value in [getattr(module, name) for name in list(vars(module))]:
                if callable(value):
                    _homes.setdefault(id(value), PARTS[part])
            # Another thread may have done the same.
            _unread[:] = [each for each in _unread if each != part]


def _mirror_of(module: ModuleType) -> ModuleType | None:
    name = object.__getattribute__(module, "__dict__").get("__name__")
    if sys.modules.get(name) is not module or not any(f"{part}.".startswith(f"{name}.") for part in PARTS):
        return None
    return _mirrors.get(name) or _mirrors.setdefault(name, _Mirror(name))


def counterpart(value: Any) -> Any:
    """What stands for a function, class, object, bound method or module of SciPy's. None if nothing does."""
    if "scipy" not in sys.modules:
        return None
    if (known := stand_ins.get(id(value))) is not None:
        return known[1]
    cls = type(value)
    if cls is ModuleType:
        return _mirror_of(value)
    if cls is MethodType or (cls is BuiltinMethodType and type(value.__self__).__name__ == "SuperLU"):
        owner = counterpart(value.__self__)
        method = getattr(owner, value.__name__, None) if owner is not None else None
        return None if method is None or method == value else method
    if cls.__name__ == "SuperLU" and "scipy.sparse.linalg" in sys.modules:  # it names no module
        importlib.import_module(PARTS["scipy.sparse.linalg"])
        return adapters[cls](value) if cls in adapters else None
    if not (callable(value) or str(cls.__module__).startswith("scipy.")):
        return None
    _read_new_parts()
    # An instance leads to the part that its class lies in.
    home = _homes.get(id(value)) or PARTS.get(str(cls.__module__).partition("._")[0])
    if home is None:
        return None
    importlib.import_module(home)
    if (known := stand_ins.get(id(value))) is not None:
        return known[1]
    return adapters[cls](value) if cls in adapters else None


def scipy_coverage() -> dict[str, str]:
    """By names such as "special.logsumexp". This imports every part of SciPy that has rules."""
    kinds = {}
    for part, home in sorted(PARTS.items()):
        module = importlib.import_module(part)
        importlib.import_module(home)
        for name in sorted(module.__all__):
            if (known := stand_ins.get(id(getattr(module, name, None)))) is not None:
                is_opaque = type(known[1]) is Rule and known[1].is_opaque
                kinds[f"{part.removeprefix('scipy.')}.{name}"] = "host" if is_opaque else "native"
    return kinds
