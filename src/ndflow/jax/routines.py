"""A function of ndflow's arrays as one of JAX's primitives.

JAX's transforms become ndflow's: a derivative or a batch of a routine is another routine. So writes, loops
and the user's own rules differentiate as they do on the host. Only the last step makes XLA's operations,
and since JAX never transforms those, they can be 64-bit whatever its settings say.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, batching, mlir

from ndflow.backends.functional.protocol import Values
from ndflow.backends.functional.storages import get_backend_value, wrap_value
from ndflow.core.array import Array, Spec
from ndflow.core.dtypes import is_inexact
from ndflow.jax.execution import IN_GRAPH, JAX, in_graph, numpys_rules
from ndflow.primitives.creation import full
from ndflow.primitives.pointwise import conjugated
from ndflow.transforms.autodiff.functional import jvp
from ndflow.transforms.autodiff.recomputing import pull_through
from ndflow.transforms.batching.batcher import run_batched

Mask = tuple[bool, ...]


def _chosen(items: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    return [item for item, is_chosen in zip(items, mask, strict=True) if is_chosen]


def _merged(chosen: Sequence[Any], mask: Sequence[bool], others: Sequence[Any]) -> list[Any]:
    """`others`, with the items of `chosen` where the mask is true."""
    remaining = iter(chosen)
    return [next(remaining) if is_chosen else other for is_chosen, other in zip(mask, others, strict=True)]


def _remembered(method: Callable[..., Routine]) -> Callable[..., Routine]:
    def derive(self: Routine, *key: Any) -> Routine:
        if (method, key) not in self._derived:
            self._derived[method, key] = method(self, *key)
        return self._derived[method, key]

    return derive


class Routine:
    """A function from arrays to a list of arrays, with no effects, for these specs."""

    def __init__(
        self, name: str, function: Callable[..., Sequence[Array]], inputs: list[Spec], outputs: list[Spec]
    ) -> None:
        self.name, self.function, self.inputs, self.outputs = name, function, inputs, outputs
        self.inexact = tuple([is_inexact(spec.dtype) for spec in outputs])
        #: The routine that this is the tangent of, and which of its inputs move.
        self.origin: tuple[Routine, Mask] | None = None
        self._derived: dict[Any, Routine] = {}
        self._errors: list[tuple[type[Exception], str]] = []

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *values: Any) -> Values:
        return _call.bind(*values, routine=self)

    def _on_values(self, *values: Any) -> Values:
        pairs = zip(values, self.inputs, strict=True)
        arrays = [
            wrap_value(JAX, lax.convert_element_type(x, spec.dtype), IN_GRAPH, is_scalar=True)
            for x, spec in pairs
        ]
        return [jnp.asarray(get_backend_value(JAX, result)) for result in self.function(*arrays)]

    def _checked(self, *values: Any) -> tuple[Values, Any]:
        """The results, and the code of the first check that failed."""
        results, failures = in_graph(self._on_values, *values)
        self._errors = failures.errors
        return results, failures.code

    @functools.cached_property
    def _compiled(self) -> Any:
        return jax.jit(self._checked)

    def evaluate(self, *values: Any) -> Values:
        with numpys_rules():
            results, code = self._compiled(*values)
        if self._errors and int(code):
            error, message = self._errors[int(code) - 1]
            raise error(message)
        return results

    def lowered(self, *values: Any) -> Values:
        """Inside a larger graph nothing can raise, so a failure makes every float of the results NaN."""
        results, code = self._checked(*values)
        spoilt = [jnp.where(code == 0, y, math.nan) for y in _chosen(results, self.inexact) if self._errors]
        return _merged(spoilt, self.inexact, results) if self._errors else results

    @_remembered
    def tangent(self, moving: Mask) -> Routine:
        """From the inputs and the tangents of the moving ones to the tangents of the inexact results."""
        count = len(self.inputs)

        def push(*arrays: Array) -> Sequence[Array]:
            def of_moving(*chosen: Array) -> list[Array]:
                return _chosen(self.function(*_merged(chosen, moving, arrays[:count])), self.inexact)

            return jvp(of_moving, _chosen(arrays[:count], moving), list(arrays[count:]))[1]

        inputs = [*self.inputs, *_chosen(self.inputs, moving)]
        routine = Routine(f"jvp({self})", push, inputs, _chosen(self.outputs, self.inexact))
        routine.origin = self, moving
        return routine

    @_remembered
    def pullback(self, wanted: Mask, given: Mask) -> Routine:
        """From the inputs and the cotangents of the given results to those of the wanted inputs."""
        count = len(self.inputs)

        def pull(*arrays: Array) -> list[Array]:
            # JAX's cotangent is the conjugate of ndflow's gradient.
            seeds = _merged([conjugated(g) for g in arrays[count:]], given, [None] * len(given))
            found = pull_through(lambda work: self.function(*work), arrays[:count], (), wanted, {}, seeds)
            return [
                conjugated(found[position]) if position in found else full(spec.shape, spec.dtype, 0)
                for position, spec in _chosen(list(enumerate(self.inputs)), wanted)
            ]

        inputs = [*self.inputs, *_chosen(self.outputs, given)]
        return Routine(f"vjp({self})", pull, inputs, _chosen(self.inputs, wanted))

    @_remembered
    def batched(self, size: int, has_rows: Mask) -> Routine:
        def with_rows(specs: Sequence[Spec]) -> list[Spec]:
            return [Spec((size, *spec.shape), spec.dtype) for spec in specs]

        return Routine(
            f"vmap({self})",
            lambda *arrays: run_batched(self.function, size, arrays, has_rows),
            _merged(with_rows(_chosen(self.inputs, has_rows)), has_rows, self.inputs),
            with_rows(self.outputs),
        )


def _lower(context: Any, *operands: Any, routine: Routine) -> Any:
    with numpys_rules():
        return mlir.lower_fun(routine.lowered, multiple_results=True)(context, *operands)


def _differentiate(primals: Any, tangents: Any, *, routine: Routine) -> tuple[Values, Values]:
    moving = tuple(
        [
            type(t) is not ad.Zero and is_inexact(spec.dtype)
            for t, spec in zip(tangents, routine.inputs, strict=True)
        ]
    )
    results = routine(*primals)
    zeros = [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results]
    if not (any(moving) and any(routine.inexact)):
        return results, zeros
    return results, _merged(
        routine.tangent(moving)(*primals, *_chosen(tangents, moving)), routine.inexact, zeros
    )


def _transpose(cotangents: Any, *operands: Any, routine: Routine) -> list[Any]:
    linear = tuple(map(ad.is_undefined_primal, operands))
    given = tuple([type(g) is not ad.Zero for g in cotangents])
    seeds = _chosen(cotangents, given)
    base, moving = routine.origin or (routine, linear)
    if base is not routine and linear == (False,) * len(moving) + (True,) * sum(moving):
        # The transpose of a tangent is the pullback, which is cheaper to make directly.
        given = tuple(_merged(given, base.inexact, [False] * len(base.outputs)))
        found = base.pullback(moving, given)(*operands[: len(moving)], *seeds)
    else:
        zeros = [jnp.zeros(*spec) for spec in _chosen(routine.inputs, linear)]
        found = routine.pullback(linear, given)(*_merged(zeros, linear, operands), *seeds)
    return _merged(found, linear, [None] * len(operands))


def _batch(operands: Any, axes: Any, *, routine: Routine) -> tuple[Values, list[int]]:
    has_rows = tuple([axis is not None for axis in axes])
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes, strict=True)]
    results = routine.batched(len(_chosen(moved, has_rows)[0]), has_rows)(*moved)
    return results, [0] * len(results)


_call = jax.extend.core.Primitive("ndflow")
_call.multiple_results = True
_call.def_impl(lambda *values, routine: routine.evaluate(*values))
_call.def_abstract_eval(lambda *_, routine: [jax.core.ShapedArray(*spec) for spec in routine.outputs])
mlir.register_lowering(_call, _lower)
ad.primitive_jvps[_call] = _differentiate
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _batch
