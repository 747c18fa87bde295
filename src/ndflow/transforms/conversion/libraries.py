"""What ndflow knows of other people's callables: which it converts, and which it has a version of."""

from __future__ import annotations

import importlib
import sys
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

import ndflow.scipy
from ndflow.numpy.namespace import counterpart
from ndflow.numpy.registry import SUBMODULES
from ndflow.semantics.purity import normalize_name
from ndflow.transforms.conversion.rewriting import CAN_CONVERT
from ndflow.transforms.ownership import owns_namespace

#: Library code that only does what the user's could, and so is converted too.
_ENTERED = (
    *("contextlib", "collections.abc"),
    *("numpy.polynomial.", "numpy.lib._polynomial_impl", "numpy.lib.mixins"),
)
_DISPATCHER = type(np.sum)
_INDEXED = ("r_", "c_", "mgrid", "ogrid")

#: Libraries that only take nested containers apart, and never look at a leaf.
TREE_LIBRARIES = ("optree.", "jax._src.tree", "jax.tree", "tensorflow.python.util.nest.")
#: Libraries that hand a function to another thread or process.
WORKER_LIBRARIES = ("threading.", "_thread.", "concurrent.", "multiprocessing.", "joblib.")
#: Libraries that take ndflow's arrays as they are.
FRAMEWORKS = ("tensorflow.", "keras.")

_names: dict[int, tuple[str, str]] = {}
_unindexed_modules = ["numpy", *SUBMODULES]
#: By the identity of one of NumPy's public objects, ndflow's version of it. None if it needs none.
_counterparts: dict[int, Any] = {}


def _index_new_modules() -> None:
    for name in [name for name in _unindexed_modules if hasattr(sys.modules.get(name), "__all__")]:
        for attribute in list(vars(sys.modules[name])):
            value = getattr(sys.modules[name], attribute)  # which resolves a lazy import
            if (callable(value) and not attribute.startswith("_")) or attribute in _INDEXED:
                # A patch such as `np.abs = np.negative` may be in force.
                own_name = getattr(value, "__name__", attribute)
                is_exported = type(own_name) is str and vars(sys.modules[name]).get(own_name) is value
                _names.setdefault(id(value), (name, own_name if is_exported else attribute))
        _unindexed_modules[:] = [item for item in _unindexed_modules if item != name]


def numpy_counterpart(value: Any) -> Any:
    """What stands in converted code for one of NumPy's functions, types or objects. None if nothing does."""
    key = id(value)
    if key in _counterparts:
        return _counterparts[key]
    if key not in _names and _unindexed_modules:
        _index_new_modules()
    if key not in _names:
        if type(value) is np.ufunc and (rule := scipy_counterpart(value)) is not None:
            return rule  # which loads the rules of those with several results
        return counterpart(value) if type(value) in (np.ufunc, _DISPATCHER) else None
    module, attribute = _names[key]
    replacement = getattr(importlib.import_module(f"ndflow.{module}"), attribute, None) or counterpart(value)
    _counterparts[key] = None if replacement is value else replacement
    return _counterparts[key]


def is_numpy_export(value: Any) -> bool:
    """Whether NumPy holds this under a public name, so that its identity is never another object's."""
    return id(value) in _names


def scipy_counterpart(value: Any) -> Any:
    return None if issubclass(type(value), ModuleType) else ndflow.scipy.counterpart(value)


def is_numpy_generator(value: Any) -> bool:
    module = sys.modules.get("numpy.random")
    return module is not None and type(value) in (module.Generator, module.RandomState)


def is_convertible(function: Any) -> bool:
    """Whether this is a function that runs converted: the user's, or a library's wrapper around one."""
    if type(function) is not FunctionType or not CAN_CONVERT:
        return False
    namespace = function.__globals__
    if owns_namespace(namespace):
        # A rule comes before SciPy's own code, even if that is adopted.
        return not str(function.__module__).startswith("scipy.") or scipy_counterpart(function) is None
    module = namespace["__name__"]
    if module.startswith("ndflow"):
        return module == "ndflow.semantics.summation"
    return module.startswith(_ENTERED) or (
        function.__module__ != module and is_convertible(function.__dict__.get("__wrapped__"))
    )


def is_ndflow_class(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] == "ndflow"


def get_full_name(function: Any) -> str:
    """Such as `math.exp`, `builtins.list.append`, or for a callable object the name of its class."""
    cls = type(function)
    if cls is MethodType:
        return get_full_name(function.__func__)
    if cls is FunctionType:
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        if "__wrapped__" in vars(function) and str(function.__module__).startswith(f"{package}."):
            return f"{function.__module__}.{function.__qualname__}"  # and not its library's decorator
        return f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"
    if issubclass(cls, type):
        return f"{function.__module__}.{function.__qualname__}"
    if cls.__module__ != "builtins" and cls.__name__ != "cython_function_or_method":
        return get_full_name(cls)
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", cls.__name__)
    if hasattr(function, "__objclass__"):
        return f"{get_full_name(function.__objclass__)}.{name}"
    if owner is None or issubclass(type(owner), ModuleType):
        return f"{getattr(function, '__module__', None) or 'builtins'}.{name}"
    classes = (owner if issubclass(type(owner), type) else type(owner)).__mro__
    return f"{get_full_name(next((item for item in classes if name in vars(item)), classes[0]))}.{name}"


def get_public_name(name: str) -> str:
    """A full name without its private modules."""
    return normalize_name(name).removeprefix("builtins.")
