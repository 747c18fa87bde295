"""Captures one call of a function from its source, for the arguments and the state of that call."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.errors import Site
from ndflow.frontend.ast import (
    attributes,
    callbacks,
    calls,
    escapes,
    hashing,
    joining,
    lists,
    overloads,
    polling,
    prelude,
    transforms,
)
from ndflow.frontend.ast.context import Context, Intrinsic
from ndflow.frontend.ast.externals import Externals, ShapeHistory, is_library_function
from ndflow.frontend.ast.flow import InferenceState
from ndflow.frontend.ast.types import NeedsMemory
from ndflow.frontend.ast.values import (
    BoundMethod,
    Closure,
    External,
    Instance,
    is_constant,
    narrow,
)
from ndflow.ir.checked_builder import PathTerminated, RestartCapture, UndecidedCondition, Unsupported
from ndflow.ir.guards import GuardProgram
from ndflow.ir.proxies.numbers import is_number
from ndflow.ir.structured import Loop, StructuredProgram, View, walk
from ndflow.semantics import summation

_MAX_RESTARTS, _MAX_TOTAL_OPERATIONS = 40, 150_000


def is_builtin_model(function: Any) -> bool:
    """Whether `function` is the Python model of a built-in function, and is interpreted instead of it."""
    modules = (prelude.__name__, hashing.__name__, joining.__name__, summation.__name__)
    return type(function) is FunctionType and function.__module__ in modules


def _identity(value: Any) -> Any:
    return value


class AstInterpreter(Context):
    """Implements the operations of `Context` that dispatch to the handlers."""

    externals: Externals

    def __init__(
        self, site: Site, inference: InferenceState, guards: GuardProgram, options: CaptureOptions
    ) -> None:
        super().__init__(site, inference)
        self.externals = Externals(self, guards, options.shape_history, options.generalises)
        self.insists = options.insists

    # Values

    def fold_constant(self, operation: Callable[[], Any]) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                result = operation()
        except Exception as error:
            # `fail_as` rebuilds an exception from its message, which is not the argument of these.
            if (isinstance(error, KeyError) or len(error.args) > 1) and is_constant(error.args):
                callbacks.raise_exception(self, type(error), error.args)
            self.fail_as(error)
        if type(result) is list and is_constant(tuple(result)):
            return lists.make_list(self, result)
        if not is_constant(result):
            raise Unsupported(f"it makes a {type(result).__name__}")
        return result

    def reload_if_polled(self, holder: Any, key: Any, value: Any) -> Any:
        return polling.reload_if_polled(self, holder, key, value)

    def make_hash_table(self, kind: type, items: Any = (), factory: Any = None) -> Instance:
        table = Instance(self.get_location(), hashing.HashTable)
        self.state[table, None] = True
        self.call(hashing.HashTable.__init__, (table, kind, factory), {})
        return self.call(hashing.fill_table, (table, items), {})

    # Calls

    def call(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], is_direct: bool = False
    ) -> Any:
        outer, self.is_direct_call = self.is_direct_call, is_direct
        try:
            return self.fork_cases(lambda: self._call(narrow(self, function), args, kwargs))
        finally:
            self.is_direct_call = outer

    def _call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        cls = type(function)
        if cls is BoundMethod:
            if type(function.function) is str:
                return overloads.call_method(self, function.owner, function.function, args, kwargs)
            if is_library_function(function.function):
                return overloads.call_method(self, function.owner, function.function.__name__, args, kwargs)
            return self.call(function.function, (function.owner, *args), kwargs, self.is_direct_call)
        if cls is Closure or (is_builtin_model(function) and function not in overloads.RULES):
            return calls.call_function(self, function, args, kwargs)
        if cls is External:
            return calls.call_external(self, function, args, kwargs)
        if cls is Instance:
            return self.call(
                attributes.get_class_attribute(self, function, function.cls, "__call__"),
                args,
                kwargs,
                self.is_direct_call,
            )
        if cls is transforms.TransformedFunction:
            return transforms.call(self, function, args, kwargs)
        if cls is Intrinsic:
            return function.function(self, *args)
        if isinstance(function, type) and not is_library_function(function):
            return calls.construct(self, function, args, kwargs)
        if function is None or is_number(function):
            self.fail(TypeError, "this object is not callable")
        return overloads.call(self, function, args, kwargs)

    def find_special_method(self, owner: Any, name: str) -> Any:
        if type(owner) not in (Instance, External) or type(getattr(owner, "value", None)) is FunctionType:
            return None
        cls = attributes.get_class(owner)
        if cls in (hashing.HashTable, prelude.Cursor):
            return BoundMethod(vars(cls)[name], owner) if name in vars(cls) else None
        if not attributes.is_plain_class(cls):
            raise Unsupported(f"it uses {self.describe_value(owner)}")
        found = self.externals.class_attribute(cls, name)
        if found is None and name != "__hash__":
            raise Unsupported(f"{cls.__name__} disables {name}")
        return BoundMethod(found, owner) if type(found) is External else None

    def call_special_method(self, owner: Any, name: str, *args: Any) -> Any:
        if (method := self.find_special_method(owner, name)) is None:
            raise Unsupported(f"it needs {name} of {self.describe_value(owner)}")
        return self.call(method, args, {})

    def call_python(self, function: Callable[..., Any], args: Sequence[Any], example: Any) -> Any:
        return callbacks.call_like(self, function, args, {}, example)

    def call_volatile(self, function: Callable[[], Any], example: Any) -> Any:
        self.requires_capture = True
        return callbacks.call(
            self, function, (), result_specs=[callbacks.infer_result_spec(example)], is_bare=True
        )[0]

    def emit_effect(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if function in callbacks.APPEND_METHODS:
            escapes.record_logged(self, args[1])
        else:
            escapes.record_inspected(self, args)
        if function is print and External in map(type, args):
            raise Unsupported("it prints one of the caller's objects, which it may change before or after")
        self.requires_capture = True
        callbacks.emit_effect(self, function, args, kwargs)

    def read(self, function: Any, values: Sequence[Any], names: Sequence[str]) -> None:
        self.block = []
        callee = self.externals.constant(function)
        arguments = [self.externals.take(value, register) for register, value in enumerate(values)]
        positional_count = len(arguments) - len(names)
        try:
            with scopes.setting(scopes.interpreter, self.tracer):
                result = self.call(
                    callee,
                    arguments[:positional_count],
                    dict(zip(names, arguments[positional_count:], strict=True)),
                    is_direct=True,
                )
        except PathTerminated:
            if not self._has_control():
                raise Unsupported("it always raises") from None
        else:
            escapes.check_result_identity(self, result)
            callbacks.call(self, _identity, (result,), result_specs=None, is_bare=True)
        if self.imported_lists and not any(
            type(statement) is Loop or getattr(statement, "name", "") == "call"
            for statement in walk(self.block)
        ):
            raise Unsupported("it would copy a whole list on each call, only to use a few of its items")
        self.program.body += self.block
        self.block, self.known, self.state = self.program.epilogue, {}, {}
        lists.copy_back(self)
        self.externals.finish()
        inputs = self.externals.inputs
        escapes.check_inspected_are_unchanged(
            self, {view for view, index in self.externals.arrays.items() if inputs[index][0] >= len(values)}
        )

    def _has_control(self) -> bool:
        """Whether the program has a branch or a loop, and so may do more than raise immediately."""
        return any(hasattr(statement, "body") for statement in self.block)


@dataclasses.dataclass
class CaptureOptions:
    shape_history: ShapeHistory
    #: Ints and sizes that have varied become run-time values.
    generalises: bool
    #: Capture even a short transformed function, which would otherwise be traced.
    insists: bool = False


@dataclasses.dataclass(kw_only=True)
class CaptureResult:
    function: Any
    program: StructuredProgram
    guards: GuardProgram
    #: For each input: its register, and its dtype and rank as `boxing.c` encodes them.
    inputs: list[tuple[int, Any, int]]
    #: The index in `inputs` of each array's storage.
    arrays: dict[View, int]
    #: For the index of each array input: whether it is read-only, or shares memory with another.
    troubles: dict[int, bool]
    #: The registers of the random generators that it draws from, and of the lists that it appends to.
    generators: list[int]
    logs: list[int]
    #: The final values of the flags of the same names in `ExternalState` and `Context`.
    is_general: bool
    requires_capture: bool
    writes_anywhere: bool
    has_explicit_control: bool
    #: The site of a loop that only another thread or a signal handler can end.
    waiting_loop: Site | None


def capture_call(
    function: Any,
    values: Sequence[Any],
    keywords: Sequence[str],
    parameters: Sequence[str],
    site: Site,
    options: CaptureOptions,
    create_interpreter: Callable[..., AstInterpreter] = AstInterpreter,
) -> CaptureResult:
    """The program for a call, whose last values have `keywords`. Raises `Unsupported`, with a `site`."""
    inference, emitted = InferenceState(), 0
    for _ in range(_MAX_RESTARTS):
        if emitted > _MAX_TOTAL_OPERATIONS:
            break
        interpreter = create_interpreter(site, inference, GuardProgram(parameters), options)
        try:
            interpreter.read(function, values, keywords)
        except NeedsMemory as need:
            lists.materialize(interpreter, need.lists)
        except RestartCapture:
            pass
        except (RecursionError, UndecidedCondition):
            break
        else:
            externals = interpreter.externals
            return CaptureResult(
                function=function,
                program=interpreter.program,
                guards=externals.guards,
                inputs=externals.inputs,
                arrays=externals.arrays,
                troubles=externals.troubles(),
                generators=externals.generators,
                logs=list(externals.logs),
                is_general=externals.is_general,
                requires_capture=interpreter.requires_capture,
                writes_anywhere=interpreter.writes_anywhere,
                has_explicit_control=interpreter.has_explicit_control,
                waiting_loop=polling.find_waiting_loop(interpreter) if interpreter.reads_transforms else None,
            )
        finally:
            emitted += interpreter.emitted
            interpreter.externals.release_objects()
    raise Unsupported("it is nested too deeply, or its lists keep changing their types")
