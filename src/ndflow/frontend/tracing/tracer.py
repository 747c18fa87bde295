"""The interpreter that writes a call's operations down while they run on real data."""

from __future__ import annotations

import dis
import itertools
import math
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.devices import HOST
from ndflow.core.dispatch import EVALUATOR, Interpreter, Operands, Params, Use
from ndflow.core.errors import Site, user_site
from ndflow.core.primitive import Primitive
from ndflow.core.program import ProgramBuilder, Var
from ndflow.core.views import step_of
from ndflow.frontend.fallback import FallbackReason
from ndflow.frontend.float_errors import raises_float_errors
from ndflow.frontend.tracing.rollback import UndoLog
from ndflow.primitives.checks import expect
from ndflow.primitives.views import index
from ndflow.runtime._native import next_serial
from ndflow.transforms.conversion.libraries import get_public_name
from ndflow.transforms.conversion.rewriting import is_converted
from ndflow.transforms.conversion.scope import unconverted
from ndflow.transforms.ownership import owns_namespace

MAX_OPERATIONS = 1_500_000
#: After this many operations it is worth asking whether the trace can succeed.
_SCAN_THRESHOLD = 3000
#: The size of the largest array whose elements are guarded one by one when Python reads them.
MAX_EXPECTED = 32

UNKNOWN_ORIGIN = (
    "it uses an array that it did not make and that cannot be watched for changes",
    "Pass the array as an argument, or keep it in a global or an attribute.",
)
RAISES_ERRORS = (
    "np.errstate or a warnings filter asks for an exception at a floating-point error, "
    "which only NumPy can raise",
    "Test the result with np.isfinite instead.",
)


class TraceAborted(BaseException):
    """Ends a call that cannot be compiled, so that it can be undone and made again in Python."""


class SourcePosition(NamedTuple):
    """An expression of the user's code."""

    code: CodeType
    positions: dis.Positions


def _get_position(frame: FrameType, offset: int) -> SourcePosition:
    positions = next(itertools.islice(frame.f_code.co_positions(), offset // 2, None))
    return SourcePosition(frame.f_code, dis.Positions(*positions))


def get_error_path(error: BaseException) -> list[SourcePosition]:
    """The source positions that an exception has come through, outermost first."""
    path, entry = [], error.__traceback__
    while entry is not None:
        if owns_namespace(entry.tb_frame.f_globals):
            path.append(_get_position(entry.tb_frame, entry.tb_lasti))
        entry = entry.tb_next
    return path


def _get_current_path(start: FrameType | None) -> list[SourcePosition]:
    path, frame = [], sys._getframe().f_back
    while frame is not None and frame is not start:
        if owns_namespace(frame.f_globals):
            path.append(_get_position(frame, frame.f_lasti))
        frame = frame.f_back
    return path[::-1]


class CallTracer(Interpreter):
    def __init__(self, on_device: bool = False, is_dry: bool = False) -> None:
        self.undo_log = UndoLog(is_dry)
        #: Called before code runs that may look at the user's objects.
        self.publish: Callable[[], None] = lambda: None
        #: The frame that makes the call, and how the user's code came from there to the fallback.
        self.start: FrameType | None = None
        self.path: list[SourcePosition] = []
        self.met_device = self.is_aborted = False
        #: Gives the name and the path of an opaque call that lies ahead, if it knows of one.
        self.find_opaque_call: Callable[[], tuple[str, list[SourcePosition]] | None] = lambda: None
        self._next_scan: float = _SCAN_THRESHOLD
        #: The program is for one of TensorFlow's devices, and its inputs may be there.
        self.on_device = on_device
        self._scope = scopes.device.get()
        self.builder = ProgramBuilder()
        self.fallback_reason: FallbackReason | None = None
        #: For each input of the program: its array, and the guard register that a replay finds it in.
        self.inputs: list[tuple[Array, int]] = []
        #: Where Python first needed a value.
        self.first_read: Site | None = None
        #: The arrays that have been shown, or glanced at for a hint, with no guard.
        self.displayed: list[Array] = []
        #: The serials of the arrays that opaque code would find again by itself in a replay.
        self._persistent_serials: set[int] = set()
        self._offered: dict[int, tuple[Array, int]] = {}
        self._by_data: dict[int, Array] = {}
        self._input_variables: dict[int, Var] = {}
        self._expected: set[Var] = set()
        self._latest_code: CodeType | None = None
        self._first_serial = next_serial()
        self.is_recording = True

    @property
    def is_observing(self) -> bool:
        """Whether stores still wait. Those of the `finally` clauses of an aborted call wait for good."""
        return self.fallback_reason is None or self.is_aborted

    def close(self) -> None:
        for table in (self.inputs, self.displayed, self._offered, self._by_data):
            table.clear()
        self.undo_log, self.publish, self.start = UndoLog(is_dry=False), lambda: None, None

    def offer_input(self, array: Array, register: int, is_lasting: bool = False) -> None:
        """Make an array of the guarded state an input, if the call turns out to use it."""
        if is_lasting:
            self._persistent_serials.add(array._serial)
        self._offered[array._serial] = (array, register)
        if not array._is_scalar:
            self._by_data[id(array._data)] = array

    def fall_back(self, cause: str, remedy: str, site: Site | None = None, continues: bool = False) -> None:
        """Drop the trace. The call is aborted if it can be undone, and else goes on untraced."""
        if self.fallback_reason is None:
            self.fallback_reason = FallbackReason(cause, remedy, site or user_site())
            # Opaque code is not to be interrupted.
            self.is_aborted = self.undo_log.is_possible and self.is_recording and not continues
            self.is_recording, self.path = False, _get_current_path(self.start) if site is None else self.path
            self.builder = ProgramBuilder()
            if not self.is_aborted:
                self.pop()
                self.publish()
        if self.is_aborted:
            raise TraceAborted

    def reject_call(self, name: str, site: Site | None = None) -> None:
        self.fall_back(
            f"it calls {get_public_name(name)}, which ndflow cannot follow",
            "Move the call out of the function, or wrap it in ndflow.custom_op.",
            site,
        )

    def _scan_opaque_calls(self) -> None:
        if self.undo_log.is_possible and (found := self.find_opaque_call()) is not None:
            name, self.path = found
            self.reject_call(name, Site(self.path[-1].code, self.path[-1].positions.lineno or 0))

    def leave_for_device(self) -> None:
        self.met_device = self.fallback_reason is None
        self.fall_back("it reaches an array on another device", "Pass that array as an argument.")

    def call_untraced(self, function: Callable[..., Any], *args: Any) -> Any:
        """Make a call that is no part of the program."""
        below = getattr(self, "below", scopes.interpreter.get())
        with scopes.setting(scopes.interpreter, None if below is EVALUATOR else below):
            return function(*args)

    def get_variable(self, array: Array) -> Var | None:
        """The program's name for an array; None if its origin is unknown."""
        if self.builder.made(array):
            return array._note
        variable = self._input_variables.get(array._serial)
        if variable is not None:
            return variable
        if array._serial in self._offered:
            self.inputs.append(self._offered[array._serial])
            variable = self._input_variables[array._serial] = self.builder.add_input(array)
            return variable
        if array._literal:
            return Var(array)
        if array._parent is None:
            offered = self._by_data.get(id(array._data))
            return None if offered is None else self.get_variable(offered)
        if array._serial < self._first_serial:
            return None
        parent, (primitive, indices, params) = step_of(array)
        operands = (parent, *indices)
        variables: list[Any] = [self.get_variable(operand) for operand in operands]
        if None in variables:
            return None
        self.builder.append(primitive, variables, operands, params, array)
        return array._note

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        if self.is_aborted:
            raise TraceAborted
        if not self.is_recording:
            self._check_opaque_use(*operands)
            return self.below.process(primitive, operands, params)
        variables: list[Any] = [self.get_variable(operand) for operand in operands]
        if None in variables:
            self.fall_back(*UNKNOWN_ORIGIN)
        elif (device := scopes.device.get()) is not self._scope and (
            self.on_device or device not in (None, HOST)
        ):
            self.fall_back(f"part of it runs on {device}", "Open the device scope around the whole call.")
        elif (code := user_site().code) is not self._latest_code and self._runs_unconverted(code):
            self.fall_back(
                "a library calls your code where ndflow cannot see", "Call that code from your own."
            )
        elif raises_float_errors():
            self.fall_back(*RAISES_ERRORS)
        if primitive.writes:
            for operand_index in primitive.written(params):
                if not self.builder.made(root := operands[operand_index]._root):
                    self.undo_log.before_write(root, is_watched=self.below is not EVALUATOR)
        if (primitive.has_effect or "body" in params) and not self.undo_log.before_calls(primitive, params):
            self.publish()
        try:
            if primitive.has_effect and self.is_recording:
                result = self._run_opaque(primitive, operands, params)
            else:
                result = self.below.process(primitive, operands, params)
        except Exception as error:
            self.fall_back(
                f"it catches a {type(error).__name__}, which other data may not raise",
                "Test for the condition instead, or catch the error outside the compiled function.",
            )
            raise
        if self.is_recording:
            self.builder.append(primitive, variables, operands, params, result)
            if (count := len(self.builder.program.instructions)) >= self._next_scan:
                self._next_scan = math.inf
                self._scan_opaque_calls()
            if count > MAX_OPERATIONS:
                self.fall_back(
                    f"it runs more than {MAX_OPERATIONS:,} operations",
                    "Compile the body of its outer loop, or write the loop with ndflow.while_loop or scan.",
                )
        return result

    def _runs_unconverted(self, code: CodeType) -> bool:
        """Whether the operation comes from code of the user's whose reads nothing has reported."""
        self._latest_code, frame = code, sys._getframe().f_back
        while frame is not None and frame is not self.start and not is_converted(code):
            if frame.f_code is code:
                return owns_namespace(frame.f_globals)
            frame = frame.f_back
        return False

    def _run_opaque(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        """Evaluate a primitive that may call the user's code, which is one step however much that does."""
        self.is_recording = False
        try:
            with unconverted():
                return self.below.process(primitive, operands, params)
        finally:
            self.is_recording = self.fallback_reason is None

    def _check_opaque_use(self, *arrays: Array) -> None:
        for array in arrays if self.fallback_reason is None else ():
            serial = array._serial
            if self.builder.made(array) or (
                serial in self._offered and serial not in self._persistent_serials
            ):
                self.fall_back(
                    "opaque code reads an array from the function around it",
                    "Pass that array to the opaque code as an argument.",
                )

    def read(self, array: Array, use: Use) -> Any:
        data = self.below.read(array, use)
        if not self.is_recording:
            self._check_opaque_use(array)
        elif use is Use.DISPLAY:
            self.displayed.append(array)
        elif (variable := self.get_variable(array)) is None:
            self.fall_back(*UNKNOWN_ORIGIN)
        elif variable.value is not None or variable in self._expected:
            pass
        elif use is Use.MEMORY or array.size > MAX_EXPECTED:
            self.fall_back(
                f"{use.value} needs the data of an array",
                "Keep to NumPy's functions on the array itself, or wrap that code in ndflow.custom_op.",
            )
        else:
            self._expect(array, variable, data)
        return data

    def _expect(self, array: Array, variable: Var, data: Any) -> None:
        self.first_read = self.first_read or user_site()
        if array._is_scalar:
            self._expected.add(variable)
        for offset in np.ndindex(array.shape):
            element = self.process(index, (array,), {"key": (*offset, ...)}) if offset else array
            if self.is_recording and (checked := self.get_variable(element)) is not None:
                self.builder.append(expect, [checked], (element,), {"value": data[offset]}, ())
