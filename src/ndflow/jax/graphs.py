"""A compiled function on one of JAX's devices: one XLA program, which writes its arguments in place."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.extend

from ndflow.backends.functional.protocol import GraphExecutionError, Values
from ndflow.jax.failures import Failures


class DeviceGraph:
    def __init__(
        self, run: Callable[..., tuple[Values, Failures]], values: Values, spare: Collection[int], device: Any
    ) -> None:
        self._device, self._can_fail = device, False

        def traced(*given: Any) -> tuple[Values, Any]:
            results, failures = run(*given)
            self._can_fail = bool(failures.errors)
            return results, failures.code

        specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in values]
        program = jax.make_jaxpr(traced)(*specs)
        # After a check has failed, the arrays that would have been written are needed as they were.
        self.donates = bool(spare) and not self._can_fail
        self._compiled = jax.jit(
            jax.extend.core.jaxpr_as_fun(program), donate_argnums=tuple(spare) if self.donates else ()
        )
        self.description = "runs as one XLA function" + ", and writes its arguments in place" * self.donates

    def __call__(self, values: Values, /) -> Sequence[Any]:
        *results, code = self._compiled(*[jax.device_put(x, self._device) for x in values])
        if self._can_fail and int(code):
            raise GraphExecutionError
        return results
