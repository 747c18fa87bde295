"""JAX's devices as ndflow's. A GPU is `GPU:0`, or `XLA_GPU:0` if TensorFlow has that name."""

from __future__ import annotations

from functools import cache
from typing import Any

import jax

from ndflow.core import devices
from ndflow.core.devices import HOST, Device
from ndflow.jax.execution import JAX


@cache
def _device(target: Any) -> Device:
    kind = target.platform.upper()
    others = [each for provider in devices.providers for each in provider(True)] if kind != "CPU" else [HOST]
    if any(each.device_type == kind for each in others):
        kind = f"XLA_{kind}"
    index = jax.local_devices(backend=target.platform).index(target)
    return Device(f"{HOST.name.rpartition('/')[0]}/device:{kind}:{index}", kind, JAX, target)


def accelerators(physical: bool) -> list[Device]:
    found = [_device(target) for target in jax.local_devices() if target.platform != "cpu"]
    if physical:
        names = [each.name.rpartition("/device:")[2] for each in found]
        return [Device(f"/physical_device:{name}", name.partition(":")[0]) for name in names]
    return found


def find_device(wanted: Any) -> Device | None:
    """The device for one of `jax.devices()`, or for a full name."""
    if isinstance(wanted, jax.Device):
        return _device(wanted)
    targets = [*jax.local_devices(), *jax.local_devices(backend="cpu")] if isinstance(wanted, str) else []
    return next((each for each in map(_device, targets) if each.name == wanted), None)
