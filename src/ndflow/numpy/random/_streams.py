"""Random state, and the host functions that seed it and draw from it under a transform."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Shape, Spec
from ndflow.core.errors import user_site
from ndflow.core.generators import rewinder
from ndflow.primitives.host import HostFunction, host_call, prevent_replay
from ndflow.primitives.views import all_batched, with_row_rank


class Stream:
    """Where draws come from: one of NumPy's generators, which exists outside any program."""

    def __init__(self, generator: Any, is_legacy: bool) -> None:
        self.is_legacy = is_legacy
        self._latest: tuple[Shape, list[Any]] = ((), [generator])

    def generators(self) -> tuple[Shape, list[Any]]:
        """The sizes of the batches that it was seeded in, and a generator for each of their rows."""
        return self._latest

    def only(self) -> Any:
        rows, generators = self.generators()
        if rows or not generators:
            raise ValueError("a generator that was made in a batched function or a loop is used outside it")
        return generators[0]

    def checkpoint(self) -> Callable[[], None] | None:
        return rewinder(self.only())


class SeededStream(Stream):
    """A stream whose generators are set anew for each run of a program, and separately in each thread."""

    def __init__(self, is_legacy: bool) -> None:
        super().__init__(None, is_legacy)
        self._latest = ((), [])
        self._local = threading.local()

    def begin(self, rows: Shape, generators: list[Any]) -> None:
        self._local.generators = self._latest = (rows, generators)

    def generators(self) -> tuple[Shape, list[Any]]:
        return getattr(self._local, "generators", self._latest)

    def checkpoint(self) -> Callable[[], None] | None:
        if not hasattr(self._local, "generators"):
            return None
        rows, generators = self.generators()
        restores = [rewinder(generator) for generator in generators]

        def restore() -> None:
            for each in restores:
                each()
            self.begin(rows, generators)

        return restore


class RandomCall(HostFunction):
    """A call that reads or changes a stream.

    `rows` holds the sizes of the batches around it, outermost first, and every operand has these axes.
    """

    varies = True

    def __init__(self, name: str, stream: Stream) -> None:
        super().__init__(f"numpy.random.{name}", self.run)
        self.stream = stream
        self.rows: Shape = ()

    def run(self, *data: Any) -> Sequence[Any]:
        raise NotImplementedError

    def infer(self, *operands: Any) -> tuple[Spec, ...]:
        return ()

    def checkpoint(self) -> Callable[[], None] | None:
        return self.stream.checkpoint()

    def batch(self, size: int, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, ...]:
        call = copy.copy(self)
        call.function, call.rows = call.run, (size, *self.rows)
        return host_call(*all_batched(size, operands, batched), call=call)


class Seeding(RandomCall):
    """Starts a stream from `make(seed)`. The seed is the operand, if there is one."""

    def __init__(self, stream: SeededStream, make: Callable[[Any], Any], seed: Any = None) -> None:
        super().__init__(make.__name__, stream)
        self.begin, self.make, self.seed = stream.begin, make, seed

    def run(self, *data: Any) -> Sequence[Any]:
        seeds = [data[0][row] if data else self.seed for row in np.ndindex(self.rows)]
        self.begin(self.rows, [self.make(seed) for seed in seeds])
        return ()


class Reseeding(RandomCall):
    """The legacy `seed`, which restarts a generator that already exists."""

    def __init__(self, stream: Stream, seed: Any = None) -> None:
        super().__init__("seed", stream)
        self.seed = seed

    def run(self, *data: Any) -> Sequence[Any]:
        self.stream.only().seed(data[0] if data else self.seed)
        return ()

    def batch(self, size: int, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, ...]:
        raise ValueError(
            f"a batched function seeds a generator that all of its rows share (at {user_site()}). "
            "Seed it outside, or give each row its own with default_rng(seed)."
        )


class Draw(RandomCall):
    """One call of the generator's method `distribution`, which gives one array of `spec` for each row.

    `parameters` names the arguments that the operands give, in order, and `fixed` holds the others.
    A draw that is `elementwise` takes `size` from its spec and broadcasts its operands to it.
    """

    def __init__(
        self,
        stream: Stream,
        distribution: str,
        parameters: Sequence[str],
        fixed: dict[str, Any],
        spec: Spec,
        elementwise: bool,
    ) -> None:
        super().__init__(distribution, stream)
        self.distribution = distribution
        self.parameters = tuple(parameters)
        self.fixed = fixed
        self.spec = spec
        self.elementwise = elementwise

    def infer(self, *operands: Any) -> tuple[Spec, ...]:
        return (Spec((*self.rows, *self.spec.shape), self.spec.dtype),)

    def batch(self, size: int, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, ...]:
        if self.elementwise:
            rank = len(self.rows) + self.spec.ndim
            operands = [with_row_rank(x, rank) for x in all_batched(size, operands, batched)]
            batched = [True] * len(operands)
        return super().batch(size, operands, batched)

    def _sample(self, generator: Any, data: Sequence[Any], rows: Shape) -> Any:
        arguments = {**self.fixed, **dict(zip(self.parameters, data, strict=True))}
        if self.elementwise:
            arguments["size"] = (*rows, *self.spec.shape) or None
        if self.distribution == "permutation":
            return generator.permutation(arguments["x"])
        return getattr(generator, self.distribution)(**arguments)

    def run(self, *data: Any) -> Sequence[Any]:
        if not self.rows:
            return (np.asarray(self._sample(self.stream.only(), data, ()), self.spec.dtype)[()],)
        seeded, generators = self.stream.generators()
        if self.rows[: len(seeded)] != seeded:
            raise ValueError("a generator that was made in a batched function is used outside it")
        looped = seeded if self.elementwise else self.rows
        turns = math.prod(looped[len(seeded) :])
        result = np.empty((*self.rows, *self.spec.shape), self.spec.dtype)
        for turn, row in enumerate(np.ndindex(looped)):
            result[row] = self._sample(
                generators[turn // turns], [x[row] for x in data], self.rows[len(row) :]
            )
        return (result,)


def leave_transforms(name: str) -> None:
    """Say that Python is about to handle random state itself, which no program can repeat."""
    prevent_replay(f"numpy.random.{name}")
