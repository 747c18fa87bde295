"""`ndflow.numpy` under the name that TensorFlow gives its NumPy API."""

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

from ndflow import numpy

__all__ = ["numpy"]


class _Aliases:
    """Lets an import of `ndflow.experimental.numpy.random` find that module, and not load a second one."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        is_alias = name.startswith(f"{__name__}.numpy.")
        return importlib.util.spec_from_loader(name, self) if is_alias else None  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(module.__name__.replace(__name__, "ndflow"))


sys.modules[f"{__name__}.numpy"] = numpy
sys.meta_path.insert(0, _Aliases())
