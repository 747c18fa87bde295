"""Random draws as functions of keys, so that a graph draws anew on each run and each iteration."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy as shallow_copy
from typing import Any

import numpy as np

from ndflow.backends.functional.distributions import decompose_draw, has_decomposition
from ndflow.core import scopes
from ndflow.core.array import Array, Spec, literal
from ndflow.core.dispatch import EVALUATOR, Interpreter, Operands, Params, Use, on_host
from ndflow.core.dtypes import INDEX
from ndflow.core.errors import user_site
from ndflow.core.primitive import Primitive
from ndflow.core.sizes import is_known
from ndflow.numpy.random._streams import Draw, RandomCall, Stream
from ndflow.primitives.creation import constant, convert, copy, iota
from ndflow.primitives.host import HostFunction
from ndflow.primitives.views import reshaped
from ndflow.primitives.writing import write
from ndflow.transforms import replay
from ndflow.transforms.tracing import Below, Tracer


class _KeySequence:
    """The keys of one stream. They advance by a write, which a loop carries like any other."""

    def __init__(self, first: Array, is_numpys: bool = False) -> None:
        self._state = copy(first)
        #: NumPy's own generator has the seed too.
        self.is_numpys = is_numpys

    def __call__(self) -> Array:
        write(self._state, constant(value=np.array([0, 1], INDEX)), combine=np.add)
        return copy(self._state)


class _KeyedDraw(HostFunction):
    """A draw that only NumPy can make, from a generator that its first operand seeds."""

    def __init__(self, draw: Draw) -> None:
        super().__init__(draw.name, self._run)
        self._draw = draw

    def _run(self, key: Any, *data: Any) -> Sequence[Any]:
        draw, bits = shallow_copy(self._draw), np.random.PCG64(key.astype(np.uint64))
        is_legacy = draw.stream.is_legacy
        draw.stream = Stream((np.random.RandomState if is_legacy else np.random.Generator)(bits), is_legacy)
        return draw.run(*data)

    def infer(self, key: Any, *operands: Any) -> tuple[Spec, ...]:
        return self._draw.infer(*operands)


def _compute_fingerprint(state: Any) -> Any:
    if isinstance(state, dict):
        return [_compute_fingerprint(value) for value in state.values()]
    return state.tobytes() if hasattr(state, "tobytes") else state


class _GlobalStreams:
    """Notices draws from NumPy's global stream and from Python's."""

    def __init__(self) -> None:
        self._has_advanced = False
        self._states: dict[Any, Any] = self._read()

    def _read(self) -> dict[Any, Any]:
        states: dict[Any, Any] = {}
        if (python := sys.modules.get("random")) is not None:
            states[python] = python.getstate()
        if (numpy := sys.modules.get("numpy.random")) is not None:
            states[numpy] = _compute_fingerprint(numpy.get_state(legacy=False))
        return states

    def has_advanced(self) -> bool:
        """Whether a stream has advanced outside `ignore_draws`."""
        now = self._read()
        return self._has_advanced or any(now.get(stream) != state for stream, state in self._states.items())

    @contextmanager
    def ignore_draws(self) -> Iterator[None]:
        """A block that every replay runs again, and so may draw."""
        self._has_advanced = self.has_advanced()
        yield
        self._states = self._read()


class GraphRandomState:
    """The random state of one graph.

    A generator that the function seeds gives the same numbers on each run. If all is known while the
    graph is built, they are NumPy's own, as constants. Any other gets its keys from `fresh`.
    """

    def __init__(self, fresh: Callable[[], Array]) -> None:
        self.fresh = fresh
        self.seeded: dict[Any, _KeySequence] = {}
        #: Notices the draws that ndflow does not see.
        self.global_streams: _GlobalStreams | None = None


class KeyedDrawInterpreter(Interpreter):
    """Replaces each use of a NumPy generator, which would be made once and become a constant."""

    def __init__(self, streams: GraphRandomState, outermost: KeyedDrawInterpreter | None = None) -> None:
        self._streams = streams
        #: Given inside the body of a branch or a loop.
        self._outermost = outermost

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        if "body" in params and params["body"].draws():
            with Below(self):
                return self._retrace(primitive, operands, params["body"])
        if not isinstance(call := params.get("call"), RandomCall):
            return self.below.process(primitive, operands, params)
        is_on_host = self._outermost is None and all(x._backing is None for x in operands)
        keys = self._streams.seeded.get(call.stream)
        with Below(self):
            if not isinstance(call, Draw):
                if is_on_host:
                    self._run_on_host(primitive, operands, params)
                return self._seed(call, operands, is_on_host)
            if keys is not None and keys.is_numpys and is_on_host and is_known(call.spec.shape):
                return self._run_on_host(primitive, operands, params)
            if keys is None:
                with Below(self._outermost or self):
                    keys = _KeySequence(self._streams.fresh())
            if has_decomposition(call):
                return (decompose_draw(call, operands, keys),)
            return primitive(keys(), *operands, call=_KeyedDraw(call))

    def read(self, array: Array, use: Use) -> Any:
        return self.below.read(array, use)

    def _run_on_host(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        global_streams = self._streams.global_streams
        with nullcontext() if global_streams is None else global_streams.ignore_draws():
            return on_host(primitive, operands, params, [x._data for x in operands])

    def _seed(self, call: Any, operands: Operands, is_on_host: bool) -> tuple[()]:
        if operands:
            words = reshaped(convert(operands[0], INDEX), (operands[0].size,))
            seed = np.sum(words * (2 * iota(size=words.size) + 1) ** 7)
        elif call.seed is None:
            self._streams.seeded.pop(call.stream, None)
            return ()
        else:
            seed = literal(np.int64(zlib.crc32(repr(call.seed).encode())))
        self._streams.seeded[call.stream] = _KeySequence(
            seed * constant(value=np.array([1, 0], INDEX)), is_on_host
        )
        return ()

    def _retrace(self, primitive: Primitive, operands: Operands, body: Any) -> tuple[()]:
        tracer = Tracer()
        with tracer.active(), KeyedDrawInterpreter(self._streams, self._outermost or self).active():
            replay.run(body, operands[1:])
        tracer.emit(primitive, operands[0], body.iterations, body.recompute)
        return ()


@contextmanager
def replace_draws(streams: GraphRandomState, is_graph: bool = True) -> Iterator[None]:
    """A block whose draws are replaced. If it builds a graph, one that was not is an error at its end."""
    streams.global_streams = _GlobalStreams() if is_graph else None
    with KeyedDrawInterpreter(streams).active():
        yield
    if streams.global_streams is not None and streams.global_streams.has_advanced():
        raise ValueError(
            f"the function called at {user_site()} draws random numbers in code that ndflow cannot see into, "
            "so its graph would repeat them on every run. Draw from np.random or a NumPy generator in your "
            "own code, not from the random module, or pass the numbers as an argument."
        )


@contextmanager
def replace_draws_below_transforms(streams: GraphRandomState) -> Iterator[None]:
    """A block in which draws are replaced once the active transforms have seen them."""
    draws, last = KeyedDrawInterpreter(streams), scopes.interpreter.get()
    if last is None:
        with draws.active():
            yield
        return
    while last.below is not EVALUATOR:
        last = last.below
    draws.below, last.below = EVALUATOR, draws
    try:
        yield
    finally:
        last.below = EVALUATOR
