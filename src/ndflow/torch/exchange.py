"""A tensor's memory as an array, and an array's as a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ndflow.core.array import Array
from ndflow.core.dispatch import Use, read
from ndflow.core.dtypes import bfloat16
from ndflow.runtime._native import wrap


def array_from(tensor: Any) -> Array:
    """An array over the tensor's memory. A tape may hold it uncopied, since PyTorch notices later writes."""
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise TypeError(
            f"ndflow.torch.wrap takes dense CPU tensors, and this one is {tensor.layout} on {tensor.device}: "
            "convert it with .cpu() or .to_dense()"
        )
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return wrap(tensor.view(torch.int16).numpy().view(bfloat16()))
    return wrap(tensor.numpy())


def tensor_from(array: Array, may_share: bool) -> Any:
    """A tensor with the array's value, in the array's memory if it may share that and can."""
    data = np.asarray(read(array, Use.MEMORY))
    if not (may_share and data.flags.writeable and min(data.strides, default=0) >= 0):
        data = data.copy()
    if data.dtype.kind == "V":
        return torch.from_numpy(data.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(data)
