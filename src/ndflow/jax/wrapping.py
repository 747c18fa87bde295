"""NumPy code as a function of JAX's arrays."""

from __future__ import annotations

import contextvars
import functools
import itertools
import secrets
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from ndflow.backends.functional.draws import GraphRandomState, replace_draws
from ndflow.backends.functional.source.calls import call_in_graph
from ndflow.core import scopes
from ndflow.core.array import Array, Spec
from ndflow.core.dtypes import INDEX, is_numeric
from ndflow.core.errors import user_site
from ndflow.core.program import Program
from ndflow.jax.routines import Routine
from ndflow.jax.staging import Stager, fingerprint
from ndflow.primitives.conversion import WeakArray, WeakScalar, as_array, foreign_converters
from ndflow.primitives.creation import convert, copy
from ndflow.transforms import replay
from ndflow.transforms.conversion.entry import call_converted

#: How many programs a wrapped function keeps compiled, for its calls outside `jax.jit`.
_MAX_ROUTINES = 16


class _Call:
    """One call of a wrapped function: its program, and the value of each input."""

    def __init__(self) -> None:
        self.stager = Stager()
        self.values: list[Any] = []
        self._entropy: Array | None = None
        self._streams = itertools.count()

    def lifted(self, value: Any) -> Array:
        """A new input of the program."""
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        if not all(type(size) is int for size in value.shape):
            raise TypeError(
                f"ndflow.jax.wrap needs known sizes, but got shape {value.shape} (at {user_site()}). "
                "Fix the sizes; for Keras, give the layer its output shape."
            )
        self.values.append(value)
        return self.stager.input(Spec(value.shape, value.dtype))

    def argument(self, leaf: Any) -> Any:
        if not _is_data(leaf):
            return leaf
        array = self.lifted(leaf)
        # JAX marks what was a Python number.
        is_number = not leaf.shape and jax.typeof(leaf).weak_type and array.dtype.kind in "if"
        return WeakArray.of(array) if is_number else array

    def fresh_key(self) -> Array:
        """JAX has no random state of its own, so a graph asks the host for a seed on each run."""
        if self._entropy is None:
            # With an operand that comes from the arguments, jax.vmap asks once for each row.
            anchors = [jnp.ravel(jax.lax.stop_gradient(x))[:0].astype(bool) for x in self.values]
            words = jax.experimental.io_callback(_entropy, jax.ShapeDtypeStruct((2,), np.uint32), anchors)
            self._entropy = convert(self.lifted(words), INDEX)
        return (self._entropy[0] * 2**31 + self._entropy[1] + next(self._streams)) * np.array([1, 0], INDEX)


def _entropy(anchors: Any) -> Any:
    return np.array([secrets.randbits(31), secrets.randbits(31)], np.uint32)


_present: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("ndflow JAX call", default=None)


def _is_jax(value: Any) -> bool:
    return isinstance(value, jax.Array) or hasattr(type(value), "__jax_array__")


def _is_data(leaf: Any) -> bool:
    if isinstance(leaf, (np.ndarray, np.generic)):
        return is_numeric(leaf.dtype)
    return isinstance(leaf, Array) or _is_jax(leaf)


def _captured(value: Any) -> Array | None:
    """An array of JAX's that the function reaches by itself, a tracer perhaps, is an input too."""
    call = _present.get()
    if call is None or not _is_jax(value):
        return None
    return call.lifted(value if isinstance(value, jax.Array) else value.__jax_array__())


# Before TensorFlow's, which would take a Keras weight for its own.
foreign_converters.insert(0, _captured)


def _is_result(leaf: Any) -> bool:
    return _is_data(leaf) or isinstance(leaf, (WeakScalar, int, float, complex))


def _replaying(program: Program) -> Callable[..., list[Array]]:
    written = set(program.written_inputs())
    return lambda *arrays: replay.run(
        program, [copy(x) if at in written else x for at, x in enumerate(arrays)]
    )


def _staged(call: _Call, function: Callable[..., Any], given: Any) -> tuple[list[Any], Any]:
    """Record the call. Returns the leaves of its result, and their structure."""
    with (
        call.stager.active(),
        scopes.setting(_present, call),
        replace_draws(GraphRandomState(call.fresh_key)),
    ):
        args, kwargs = jax.tree.map(call.argument, given)
        leaves, structure = jax.tree.flatten(call_in_graph(function, args, kwargs))
        results = [as_array(leaf) for leaf in leaves if _is_result(leaf)]
        # What JAX goes on with has to be in the dtypes that its settings allow.
        results = [convert(y, jax.dtypes.canonicalize_dtype(y.dtype)) for y in results]
        call.stager.program.outputs = list(map(call.stager.variable, results))
    return leaves, structure


def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    routines: dict[Hashable, Routine] = {}
    name = getattr(function, "__name__", type(function).__name__)

    @functools.wraps(function, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if _present.get() is not None:
            return call_converted(function, *args, **kwargs)
        given = jax.tree.map(lambda leaf: jnp.asarray(leaf) if _is_data(leaf) else leaf, (args, kwargs))
        with scopes.setting(scopes.interpreter, None), scopes.setting(scopes.device, None):
            call = _Call()
            leaves, structure = _staged(call, function, given)
        program = call.stager.program
        key = fingerprint(program)
        inputs, outputs = (
            [Spec(x.shape, x.dtype) for x in each] for each in (program.inputs, program.outputs)
        )
        routine = routines.pop(key, None)
        routine = routines[key] = routine or Routine(name, _replaying(program), inputs, outputs)
        for stale in list(routines)[:-_MAX_ROUTINES]:
            routines.pop(stale, None)
        results = iter(routine(*call.values))
        return structure.unflatten([next(results) if _is_result(leaf) else leaf for leaf in leaves])

    return wrapped
