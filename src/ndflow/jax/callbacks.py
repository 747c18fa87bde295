"""What XLA has no operations for runs in NumPy: at once on a device, and as a callback in a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ndflow.backends.functional.user_code import call_isolated, make_callback
from ndflow.core.array import Spec
from ndflow.core.dispatch import Operands, Params
from ndflow.core.primitive import Primitive
from ndflow.jax.failures import failures
from ndflow.jax.views import reinterpreted
from ndflow.transforms.conversion.scope import unconverted


def run(primitive: Primitive, operands: Operands, values: Sequence[Any], params: Params) -> list[Any]:
    evaluate = make_callback(primitive, operands, params)
    if failures.get() is None:
        return [jnp.array(result) for result in evaluate(*map(np.asarray, values))]
    given = [Spec(x.shape, x.dtype) for x in operands]
    with unconverted():
        inferred = given[0] if primitive.writes else primitive.infer(*operands, **params)
    specs: list[Any] = list(inferred) if primitive.multiple and not primitive.writes else [inferred]

    # Bytes cross in both directions, since JAX would round 64-bit numbers unless they are switched on.
    def on_bytes(*blocks: Any) -> list[Any]:
        pairs = zip(blocks, given, strict=True)
        results = call_isolated(
            evaluate, *[np.array(block).view(x.dtype).reshape(x.shape) for block, x in pairs]
        )
        for result, spec in zip(results, specs, strict=True):
            if (result.shape, result.dtype) != spec:
                raise ValueError(
                    f"{primitive.label(params)} gave {result.dtype}{list(result.shape)}, "
                    f"where the graph expects {spec.dtype}{list(spec.shape)}"
                )
        return [np.array(result, order="C").reshape(-1).view(np.uint8) for result in results]

    sizes = [jax.ShapeDtypeStruct((math.prod(x.shape) * x.dtype.itemsize,), np.uint8) for x in specs]
    blocks = jax.pure_callback(on_bytes, sizes, *[reinterpreted(x, np.uint8, -1) for x in values])
    return [reinterpreted(block, x.dtype, x.shape) for block, x in zip(blocks, specs, strict=True)]
