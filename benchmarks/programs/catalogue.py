"""What a harness or a test needs to know about a program."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Size = Literal["tiny", "full", "large"] | float

SCALES = {"tiny": 0.004, "full": 1.0, "large": 10.0}


@dataclass(frozen=True)
class Program:
    """A NumPy function and the means to call and check it.

    Attributes:
        make_arguments: gives fresh arrays and Python scalars for a size and a seed, which sets values only.
        written: positions of the arguments that the function writes to.
        differentiable: positions of the arguments whose gradient central differences can check when tiny.
        steps_argument: position of a count that the work is proportional to, and that may be changed alone.
        rtol: the error allowed in each array of the outcome, relative to that array's largest magnitude.
    """

    name: str
    group: str
    function: Callable[..., Any]
    make_arguments: Callable[[Size, int], tuple]
    written: tuple[int, ...]
    differentiable: tuple[int, ...]
    steps_argument: int | None
    rtol: float

    def outcome(self, result: Any, arguments: tuple) -> tuple:
        """All that a call produced: its flattened results, then the arguments that it wrote to."""
        return (*_flatten(result), *(arguments[position] for position in self.written))


@dataclass
class Catalogue:
    """The programs of one module."""

    group: str
    programs: list[Program] = field(default_factory=list)

    def add(
        self,
        make: Callable[..., tuple],
        *,
        tiny: tuple,
        full: tuple,
        large: tuple,
        written: str = "",
        differentiable: str = "",
        rtol: float = 1e-9,
    ) -> Callable:
        """A decorator that lists a function and returns it unchanged.

        `make(rng, *tiny)` or `make(rng, *full)` gives its arguments, and `large` is for ten times the work
        of `full`. `written` and `differentiable` hold parameter names, and `steps` is the step count.
        """
        sizes = {"tiny": tiny, "full": full, "large": large}

        def make_arguments(size: Size, seed: int) -> tuple:
            if size not in sizes:
                raise ValueError(f"size must be 'tiny', 'full' or 'large', not {size!r}")
            return make(np.random.default_rng(seed), *sizes[size])

        return self._listing(make_arguments, written, differentiable, rtol)

    def add_scaled(
        self, make: Callable[..., tuple], *, written: str = "", differentiable: str = "", rtol: float = 1e-9
    ) -> Callable:
        """Like `add`, for a function whose size may be any number.

        `make(rng, scale)` gives arguments on which its loops make about `scale` times the full size's trips.
        """

        def make_arguments(size: Size, seed: int) -> tuple:
            return make(np.random.default_rng(seed), SCALES[size] if isinstance(size, str) else size)

        return self._listing(make_arguments, written, differentiable, rtol)

    def _listing(self, make_arguments: Callable, written: str, differentiable: str, rtol: float) -> Callable:
        def register(function: Callable) -> Callable:
            parameters = list(inspect.signature(function).parameters)
            self.programs.append(
                Program(
                    name=function.__name__,
                    group=self.group,
                    function=function,
                    make_arguments=make_arguments,
                    written=tuple(map(parameters.index, written.split())),
                    differentiable=tuple(map(parameters.index, differentiable.split())),
                    steps_argument=parameters.index("steps") if "steps" in parameters else None,
                    rtol=rtol,
                )
            )
            return function

        return register


def scaled(length: int, scale: float, power: int = 1) -> int:
    """The length that gives `scale` times the work, where work grows as the length to this power."""
    return max(4, round(length * scale ** (1 / power)))


def _flatten(result: Any) -> list:
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in _flatten(item)]
    return [] if result is None else [result]
