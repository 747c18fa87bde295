"""NumPy code inside PyTorch. Importing this does not import PyTorch: the first `wrap` does."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from ndflow.core.errors import check_callable, import_extra

__all__ = ["wrap"]


def wrap(f: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy code as a function of PyTorch's CPU tensors, which `backward` differentiates.

    ndflow compiles the function and its gradient, and they read the tensors' own memory. The function
    may write to its arguments; the caller's tensors stay as they were.
    """
    check_callable(f, "wrap")
    import_extra("torch", "PyTorch")
    return importlib.import_module("ndflow.torch.bridge").wrap(f)
