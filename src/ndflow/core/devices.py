"""Devices, and the scope that places work on one. `CPU:0` is ndflow's own runtime."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.runtime import _native


@dataclass(frozen=True)
class Device:
    """A place where arrays live. `str` gives its full name."""

    name: str
    device_type: str
    #: The back end that computes there; None on the host.
    backend: Any = field(default=None, compare=False, repr=False)
    #: That library's own object for it, if it has one.
    target: Any = field(default=None, compare=False, repr=False)

    @property
    def executor(self) -> Callable[..., Any] | None:
        """What applies a primitive there; None on the host."""
        return None if self.backend is None else self.backend.process

    def __reduce__(self) -> tuple[Any, ...]:
        if self.backend is None and self != HOST:
            return Device, (self.name, self.device_type)
        return find_device, (self.name,)

    def __str__(self) -> str:
        return self.name


HOST = Device("/job:localhost/replica:0/task:0/device:CPU:0", "CPU")
_native.set_host(HOST)
PHYSICAL_HOST = Device("/physical_device:CPU:0", "CPU")

#: Each lists further devices: the physical ones if its argument is true, or else the logical ones.
providers: list[Callable[[bool], list[Device]]] = []
#: As `providers`, for devices that are listed unless one of those has taken the name.
last_providers: list[Callable[[bool], list[Device]]] = []
#: Each gives the device for a library's own device, or for a full name that no listing shows, or None.
finders: list[Callable[[Any], Device | None]] = []

#: Whether operands on two devices may meet, as they must in a backward pass through a transfer.
may_mix: ContextVar[bool] = ContextVar("ndflow devices may mix", default=False)

_NAME = re.compile(
    r"(?:/job:(\w+))?(?:/replica:(\d+))?(?:/task:(\d+))?/?(?:(?:physical_)?device:)?([A-Za-z_]+)(?::(\d+))?"
)


def _full_name(name: str) -> str:
    match = _NAME.fullmatch(name)
    if match is None:
        return name
    job, replica, task, device_type, index = match.groups()
    return (
        f"/job:{job or 'localhost'}/replica:{replica or 0}/task:{task or 0}"
        f"/device:{device_type.upper()}:{index or 0}"
    )


def _listed(host: Device, device_type: str | None) -> list[Device]:
    if not (device_type is None or isinstance(device_type, str)):
        raise TypeError(f"a device type is a string such as 'GPU', not {device_type!r}")
    others = [each for provider in (*providers, *last_providers) for each in provider(host is PHYSICAL_HOST)]
    devices = dict.fromkeys([host, *others])
    return [each for each in devices if device_type is None or each.device_type == device_type.upper()]


def list_physical_devices(device_type: str | None = None) -> list[Device]:
    """The processors of this machine, or those of one type such as "GPU"."""
    return _listed(PHYSICAL_HOST, device_type)


def list_logical_devices(device_type: str | None = None) -> list[Device]:
    """The devices that work can be placed on, or those of one type such as "GPU"."""
    return _listed(HOST, device_type)


def find_device(wanted: Any) -> Device:
    """The logical device that a name, or a device listed by ndflow, TensorFlow or JAX, stands for."""
    if isinstance(wanted, Device) and wanted.backend is not None:
        return wanted
    name = wanted if isinstance(wanted, str) else getattr(wanted, "name", None)
    if isinstance(name, str) and _full_name(name) == HOST.name:
        return HOST
    for finder in finders:
        if (found := finder(_full_name(name) if isinstance(name, str) else wanted)) is not None:
            return found
    if not isinstance(name, str):
        raise TypeError(f"a device is a name such as 'CPU:0' or a listed device, not {wanted!r}")
    known = list_logical_devices()
    for candidate in known:
        if candidate.name == _full_name(name):
            return candidate
    raise ValueError(f"unknown device {name!r}; the known devices are {', '.join(map(str, known))}")


def device_of(array: Array) -> Device:
    return HOST if array._backing is None else array._backing.device


def device(name: str | Device | None) -> AbstractContextManager[None]:
    """Run a block on a device: inputs are moved there, and results stay there. None lifts the scope."""
    return scopes.setting(scopes.device, None if name is None else find_device(name))
