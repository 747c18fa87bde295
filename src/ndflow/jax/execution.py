"""JAX as a back end."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ndflow.backends.functional import functionalize
from ndflow.backends.functional.protocol import Backend, Graph, NoLowering, Values, loaded_backends
from ndflow.backends.functional.storages import get_backend_value
from ndflow.backends.functional.user_code import call_isolated
from ndflow.core import scopes
from ndflow.core.array import Array, Shape, Spec
from ndflow.core.devices import Device, may_mix
from ndflow.core.dispatch import Operands, Params
from ndflow.core.dtypes import INDEX, DType
from ndflow.core.primitive import Primitive
from ndflow.jax import callbacks, linalg, reductions, structural, table, views  # noqa: F401 (they fill the table)
from ndflow.jax.failures import Failures, failures, is_symbolic
from ndflow.jax.graphs import DeviceGraph
from ndflow.runtime._native import wrap


def native_dtype(dtype: DType) -> DType:
    if dtype.type in (np.longdouble, np.clongdouble):
        raise TypeError(f"JAX has no dtype {dtype}; convert the array with astype first")
    return dtype.newbyteorder("=") if not dtype.isnative else dtype


class _Jax(Backend):
    name = "JAX"
    lowerings = table.lowerings
    view_reads, view_writes = views.reads, views.writes

    process = functionalize.process
    is_symbolic = staticmethod(is_symbolic)

    def upload(self, array: Array) -> Any:
        # A scalar stays NumPy's, so that a formula can look at it.
        dtype = native_dtype(array.dtype)
        return array._data if array._is_scalar else jnp.array(np.asarray(array._data, dtype))

    def download(self, value: Any) -> Any:
        if is_symbolic(value):
            return None
        data = np.asarray(value).view()
        data.flags.writeable = False
        return data

    def describe(self, value: Any, expected: Shape | None) -> Spec:
        return Spec(value.shape, value.dtype)

    def new_array(self, data: Any, shape: Shape, is_symbolic_view: bool = False) -> Array:
        return wrap(data)

    @contextmanager
    def placed(self, device: Device) -> Iterator[None]:
        if self.is_tracing():
            yield
            return
        with numpys_rules(), jax.default_device(device.target):
            yield

    def is_tracing(self) -> bool:
        return failures.get() is not None

    def is_watched(self) -> bool:
        return self.is_tracing()

    def must_lower(self, primitive: Primitive, operands: Operands, params: Params) -> bool:
        # A gradient buffer joins the gradients that it collects.
        joins = primitive.writes and may_mix.get() and not operands[0]._root._exposed
        return self.is_tracing() or (joins and any(x._backing is not None for x in operands))

    def compute(
        self, primitive: Primitive, operands: Operands, params: Params, shapes: list[Any] | None
    ) -> tuple[Values, Any]:
        values = [get_backend_value(self, operand) for operand in operands]
        if not self.is_tracing():
            here = jax.config.jax_default_device
            values = [x if isinstance(x, np.generic) else jax.device_put(x, here) for x in values]
        try:
            if primitive.name not in self.lowerings:
                raise NoLowering
            if "dtype" in params:
                native_dtype(params["dtype"])
            results = self.lowerings[primitive.name](*values, **params)
        except NoLowering:
            results = callbacks.run(primitive, operands, values, params)
        return list(map(jnp.asarray, results if isinstance(results, (tuple, list)) else [results])), shapes

    def positions(self, value: Any) -> Any:
        return lax.iota(INDEX, value.size).reshape(value.shape)

    def scatter_flat(self, value: Any, positions: Any, updates: Any) -> Any:
        if not positions.size:
            return value
        return structural.scatter_flat(*map(jnp.ravel, (value, positions, updates))).reshape(value.shape)

    def branch(self, pred: Any, advance: Callable[[Values], Values], state: Values) -> Values:
        return _with_code(lambda step, start: lax.cond(pred, step, lambda same: same, start), advance, state)

    def repeat(
        self, flag: int, advance: Callable[[Values], Values], state: Values, iterations: int | None
    ) -> Values:
        def loop(step: Any, start: Any) -> Any:
            return lax.while_loop(lambda carried: carried[flag] & (carried[-1] == 0), step, start)

        return _with_code(loop, advance, state)

    def compile(
        self, run: Callable[..., Values], values: Values, device: Device, spare: Collection[int]
    ) -> Graph:
        return DeviceGraph(functools.partial(in_graph, run), values, spare, device.target)

    def duplicate(self, value: Any) -> Any:
        return jnp.copy(value)


def _with_code(control: Callable[..., Any], advance: Callable[[Values], Values], state: Values) -> Values:
    """Run a branch or a loop with the code of the first failure as its last variable."""
    graph: Any = failures.get()

    def step(carried: Values) -> Values:
        *values, graph.code = carried
        return [*advance(values), graph.code]

    *state, graph.code = control(step, [*state, graph.code])
    return state


@contextmanager
def numpys_rules() -> Iterator[None]:
    """JAX with 64-bit types and NumPy's broadcasting, in this thread and this block only."""
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def in_graph(run: Callable[..., Values], *values: Any) -> tuple[Values, Failures]:
    """Add `run(*values)` to the graph that JAX is building. Also returns its checks."""
    checks = Failures()

    def build() -> Values:
        scopes.device.set(IN_GRAPH)
        failures.set(checks)
        return run(*values)

    with numpys_rules():
        return call_isolated(build), checks


JAX = _Jax()
#: Where work runs while a graph is built, so that none of it is done on the host.
IN_GRAPH = Device("a graph of JAX's", "XLA", JAX)
loaded_backends.append(JAX)
