"""The devices that ndflow can use, on this machine and in a cluster."""

from ndflow.core.devices import list_logical_devices, list_physical_devices
from ndflow.tensorflow import connect_to_cluster

experimental_connect_to_cluster = connect_to_cluster

__all__ = [
    "connect_to_cluster",
    "experimental_connect_to_cluster",
    "list_logical_devices",
    "list_physical_devices",
]
