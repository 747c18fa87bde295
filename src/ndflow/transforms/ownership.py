"""Which code is the user's own: all but ndflow, the standard library and a list of well-known libraries."""

from __future__ import annotations

import functools
import os
import sys
from types import ModuleType
from typing import Any

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_NEVER = ("ndflow", "numpy")
#: Packages that are not worth entering: their work is done in C, or is no work on arrays.
_LIBRARIES = frozenset(
    """
    scipy sklearn skimage statsmodels pandas polars pyarrow xarray dask h5py netCDF4 zarr astropy networkx
    sympy mpmath numba llvmlite cupy torch jax jaxlib tensorflow keras optree ml_dtypes autograd cv2 PIL
    matplotlib seaborn plotly tqdm rich joblib loguru wandb mlflow tensorboard yaml pydantic requests
    IPython ipykernel ipywidgets pytest _pytest pluggy hypothesis debugpy pydevd
    """.split()  # noqa: SIM905
)

#: The names given to `adopt`.
_adopted: set[str] = set()


def adopt(module: ModuleType | str) -> None:
    """Treat a library that ndflow does not enter by itself, given as a module or by name, as your own code.

    A transform then follows calls into it, and `function` guards the state that it reads.
    """
    name = module.__name__ if isinstance(module, ModuleType) else module
    if not isinstance(name, str):
        raise TypeError(f"adopt takes a module or its name, not {type(module).__name__}")
    if name.partition(".")[0] in _NEVER:
        raise ValueError(f"{name} cannot be adopted: ndflow itself runs on it")
    _adopted.add(name)
    _owns.cache_clear()


@functools.lru_cache(maxsize=4096)
def _owns(name: str, path: str | None) -> bool:
    package = name.partition(".")[0]
    if package in _NEVER:
        return False
    if any(f"{name}.".startswith(f"{each}.") for each in _adopted):
        return True
    if package in sys.stdlib_module_names:
        # The user's own file may have the name of a standard module.
        return path is not None and not path.startswith(_STANDARD_LIBRARY) and path.endswith(".py")
    return package not in _LIBRARIES


def owns_namespace(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of the user's code."""
    name, path = namespace.get("__name__"), namespace.get("__file__")
    return type(name) is not str or _owns(name, path if type(path) is str else None)


def namespace_of(module: ModuleType) -> dict[str, Any]:
    # Any ordinary attribute access would make a lazy module load itself.
    return object.__getattribute__(module, "__dict__")


def owns_class(cls: type) -> bool:
    if cls.__flags__ & (1 << 8) or not cls.__flags__ & (1 << 9):  # not made by a class statement
        return False
    name = str(cls.__module__)
    module = sys.modules.get(name)
    if name == "builtins":  # as what exec makes in bare globals claims to be
        return cls is not ExceptionGroup
    if name in ("types", "abc"):  # as what `make_dataclass` and `type` make may claim to be
        return getattr(module, cls.__name__, None) is not cls
    return owns_namespace(namespace_of(module)) if isinstance(module, ModuleType) else _owns(name, None)
