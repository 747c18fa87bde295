"""TensorFlow's devices as ndflow's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import tensorflow as tf

from ndflow.core import scopes
from ndflow.core.devices import HOST, Device
from ndflow.tensorflow.workers import Worker, workers

#: What TensorFlow raises when a worker has died, or has restarted and forgotten its tensors.
_LOST = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.DeadlineExceededError)


@cache
def device_named(backend: Any, name: str) -> Device:
    spec = tf.DeviceSpec.from_string(HOST.name).make_merged_spec(tf.DeviceSpec.from_string(name))
    if spec.to_string() == HOST.name:
        return HOST
    return Device(spec.to_string(), spec.device_type, backend)


def listed(backend: Any, physical: bool) -> list[Device]:
    if physical:
        return [Device(each.name, each.device_type) for each in tf.config.list_physical_devices()]
    return [device_named(backend, each.name) for each in tf.config.list_logical_devices()]


def worker_of(device: Device) -> Worker | None:
    return workers.get(device.name.partition("/device:")[0]) if workers else None


def lost(device: Device, error: Exception) -> ConnectionError:
    where = worker_of(device) or "a worker"
    return ConnectionError(f"{where} is gone, and its arrays with it: {str(error).strip().splitlines()[0]}")


@contextmanager
def placed(device: Device) -> Iterator[None]:
    """Run TensorFlow's ops on a device. Work on tensors of the host goes wherever TensorFlow puts it."""
    if (worker := worker_of(device)) is not None:
        worker.check()
    try:
        if device is HOST and scopes.device.get() is not HOST:
            yield
        else:
            with tf.device(device.name):
                yield
    except _LOST as error:
        raise lost(device, error) from error
