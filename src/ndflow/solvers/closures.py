"""The user's function as a pure function of its arguments and of the arrays that it closes over."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.array import Array, Spec
from ndflow.core.dispatch import Operands, Params, Use, active_interpreters, settle_deferred
from ndflow.core.dtypes import is_inexact
from ndflow.core.errors import NoGradientError, NoValueError
from ndflow.core.primitive import Primitive
from ndflow.core.program import Program
from ndflow.numpy.lookalikes import numbers_of, plain
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import cast, copy, element
from ndflow.runtime._native import next_serial, wrap
from ndflow.transforms import replay
from ndflow.transforms.autodiff.reverse import Observer, Tape
from ndflow.transforms.conversion.entry import call_converted, call_without_handlers
from ndflow.transforms.custom.substitution import Substitution
from ndflow.transforms.tracing import Tracer

#: A function runs this often in Python before it is compiled, which costs about as much.
_CALLS_BEFORE_COMPILING = 50


def _own(x: Array) -> Array:
    return cast(x, dtype=x.dtype, order=None) if x.ndim else element(x)


def _traced(function: Callable[..., Any], specs: Sequence[Spec]) -> tuple[Program, list[Array]]:
    """The program, and the arrays for those of its inputs that follow the arguments."""
    tracer = Tracer()
    given = [tracer.argument(spec, None) for spec in specs]
    with tracer.active():
        output = tracer.variable(cast(x := as_array(function(*map(_own, given))), dtype=x.dtype, order=None))
    program = Program(tracer.program.inputs, tracer.program.instructions, [output])
    if program.written_inputs():
        raise NoValueError("the function writes to an array from around it")
    return program, list(tracer.captured.values())


class PureFunction:
    """`body(*arrays)` gives one array, and any transform may be applied to it."""

    def __init__(self, body: Callable[..., Array], verify: Callable[[], None] = lambda: None) -> None:
        self.body = body
        #: Raises if the user's function is no longer the one that the solver was given.
        self.verify = verify
        self._calls = 0
        self._plans: dict[Any, Any] = {}

    def derived(self, body: Callable[..., Array]) -> PureFunction:
        return PureFunction(body, self.verify)

    def _plan(self, data: Sequence[Any]) -> Any:
        from ndflow.backends.cpu.plan import compile_program  # LLVM loads with it

        try:
            program, captured = _traced(self.body, [Spec(x.shape, x.dtype) for x in data])
        except Exception:
            return None
        return None if captured else compile_program(program)

    def on_data(self, *fixed: Any) -> Callable[..., Any]:
        """A function of the leading arguments, on NumPy's arrays. Call it with no transform active."""
        fixed = tuple([np.array(x, order="C") for x in fixed])
        layouts = tuple([(x.shape, x.dtype) for x in fixed])
        plans = self._plans.setdefault(layouts, {})

        def call(*leading: Any) -> Any:
            data = [np.array(x, order="C") for x in leading]
            key = tuple([(x.shape, x.dtype) for x in data])
            if (plan := plans.get(key)) is None:
                self._calls += 1
                if self._calls > _CALLS_BEFORE_COMPILING and key not in plans:
                    plan = plans[key] = self._plan([*data, *fixed])
            if plan is not None:
                return plan.run([*data, *fixed])[0]._data[()]
            return np.array(self.body(*[wrap(x if x.ndim else x[()]) for x in (*data, *fixed)]))[()]

        return call


def by_tracing(function: Callable[..., Any], specs: Sequence[Spec]) -> tuple[PureFunction, list[Array]]:
    """It raises if the function needs values, as one with a branch on them does."""
    program, captured = _traced(lambda *args: call_without_handlers(function, *args), specs)

    def body(*arrays: Array) -> Array:
        if [x.shape for x in arrays] != [var.shape for var in program.inputs]:
            raise ValueError("the solver calls its function with arrays of an unexpected shape")
        inputs = [
            x if x.dtype == var.dtype else cast(x, dtype=var.dtype, order=None)
            for x, var in zip(arrays, program.inputs, strict=True)
        ]
        return replay.run(program, list(map(replay.laid_out, inputs, program.inputs)))[0]

    return PureFunction(body), captured


class Lookout(Observer):
    """Notes which arrays from around them a solver's functions use, while the tapes are paused."""

    def __init__(self) -> None:
        self._first_serial = next_serial()
        self.roots: dict[int, Array] = {}
        #: They use a NumPy array that a differentiated value was written to.
        self.met_alias = False
        self._logs = [each for each in active_interpreters() if isinstance(each, Tape) and each.recording]
        self._calls = 0
        #: Some arguments of the first function, with its results.
        self._samples: list[tuple[Any, Any]] = []

    @contextmanager
    def pausing(self) -> Iterator[None]:
        settle_deferred()
        for log in self._logs:
            log.recording = False
        try:
            yield
        finally:
            for log in self._logs:
                log.recording = True

    def _note(self, array: Array) -> None:
        for log in self._logs if array._root._exposed else ():
            if (written := log.resolved(array)) is not array:
                array, self.met_alias = written, True
        if array._root._serial < self._first_serial and is_inexact(array.dtype):
            self.roots[array._root._serial] = array._root

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        for operand in operands:
            self._note(operand)
        return self.below.process(primitive, operands, params)

    def read(self, array: Array, use: Use) -> Any:
        self._note(array)
        return self.below.read(array, use)

    def watching(self, function: Callable[..., Any], is_first: bool) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            self._calls += is_first
            is_sampled = is_first and self._calls.bit_count() == 1
            given = [np.array(x) for x in args] if is_sampled else ()
            with self.active():
                result = plain(call_converted(function, *args))
            if is_sampled:
                self._samples.append((given, np.array(result)))
            return result

        # SciPy reads an event's settings from its attributes.
        vars(call).update(getattr(function, "__dict__", {}))
        return call

    def by_substitution(self, function: Callable[..., Any], roots: list[Array], name: str) -> PureFunction:
        """The function's Python runs again for each value, with other arrays in place of `roots`."""
        values = [np.array(numbers_of(root)) for root in roots]

        def body(*arrays: Array) -> Array:
            count = len(arrays) - len(roots)
            own = list(map(_own, arrays))
            with Substitution({root._serial: x for root, x in zip(roots, own[count:], strict=True)}).active():
                return copy(as_array(call_converted(function, *own[:count])))

        def verify() -> None:
            with scopes.setting(scopes.interpreter, None):
                again = PureFunction(body).on_data(*values)
                if all(np.allclose(again(*args), found, 1e-9, 0, True) for args, found in self._samples[:12]):
                    return
            raise NoGradientError(
                f"the function given to {name} now has other results, so its derivative is unknown."
                "\nA Python variable that it reads has changed: pass that in `args`."
            )

        return PureFunction(body, verify)
