"""Everything that needs JAX itself."""

from ndflow.jax.placement import accelerators, find_device
from ndflow.jax.wrapping import wrap

__all__ = ["accelerators", "find_device", "wrap"]
