"""The interface through which the handlers of syntax share their state and call each other."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Protocol

from ndflow.core.errors import Site
from ndflow.frontend.ast import hashing
from ndflow.frontend.ast.flow import ControlFlowBuilder, InferenceState, load_state
from ndflow.frontend.ast.values import (
    UNBOUND,
    CallFrame,
    DynamicList,
    External,
    Instance,
    StaticDict,
    TaggedUnion,
    is_constant,
)
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.guards import GuardProgram
from ndflow.ir.proxies.arrays import ArrayEmitter, ArrayProxy
from ndflow.ir.proxies.numbers import is_number
from ndflow.ir.structured import Loop, Statement, View
from ndflow.semantics.language import FrozenDict

_MAX_OPERATIONS = 40_000


@dataclasses.dataclass
class Intrinsic:
    """A function that the prelude can call, which takes the `Context` as its first argument."""

    function: Callable[..., Any]


class ExternalState(Protocol):
    """The caller's objects, as handlers see them. `externals.Externals` implements it."""

    guards: GuardProgram
    #: The registers of the lists that are only appended to.
    logs: dict[int, None]
    #: The name of each string that was captured as a constant, by its id.
    strings: dict[int, str]
    #: Whether an int or a size became a run-time value.
    is_general: bool
    store_count: int
    #: The index of each array input, by its storage.
    arrays: dict[View, int]

    def take(self, value: Any, register: int) -> Any:
        """Guard `value`, which `register` holds, and return its symbolic value."""

    def constant(self, value: Any, name: str = "") -> Any:
        """The symbolic value of an object that is the same in every call."""

    def part(self, value: Any, register: int, name: str) -> Any:
        """The guarded attribute `name` of `value`, or `UNBOUND`."""

    def guard_keys(self, mapping: Any, register: int) -> tuple[Any, ...]:
        """Guard and return the keys of a dict or a frozendict."""

    def class_attribute(self, cls: type, name: str) -> Any:
        """The guarded result of `getattr(cls, name)`, or `UNBOUND`."""

    def namespace(self, namespace: dict[str, Any]) -> External:
        """The symbolic value of a module's globals."""

    def cell(self, function: External, name: str) -> External:
        """The closure cell of the free variable `name`."""

    def store(self, holder: External, key: Any, value: Any) -> None:
        """Assign an attribute, an item or a global. The epilogue performs the assignment."""

    def varies(self, register: int, value: Any) -> bool:
        """Whether `register` has had another `value` in an earlier call."""

    def guard_distinct(self, first: External, second: External) -> None:
        """Guard that `first` and `second` are distinct objects."""

    def guard_value_identity(self, value: Any) -> None:
        """Guard which object the constant `value` is."""

    def find_overlapping(self) -> set[int]:
        """The indices of the array inputs that share memory with another."""


class Context(ControlFlowBuilder, abc.ABC):
    """The state of one capture. `interpreter.AstInterpreter` implements the abstract methods."""

    intrinsic = Intrinsic
    #: False for a back end that transforms its own graphs.
    reads_transforms = True
    externals: ExternalState
    #: Capture even a short transformed function, which would otherwise be traced.
    insists: bool

    def __init__(self, site: Site, inference: InferenceState) -> None:
        super().__init__(site, inference)
        self.tracer = ArrayEmitter(self)
        self.frame = CallFrame((), frozenset(), None, None, None)
        self.node: Any = None
        self.parent_node: Any = None
        #: The functions being interpreted, each with the `depth` of its call, and the recursive ones.
        self.active: list[tuple[Any, int]] = []
        self.routines: list[Any] = []
        self.inlined: Counter[Any] = Counter()
        #: How many of the enclosing loops could be unrolled.
        self.unrollable_depth = 0
        self.imported_lists: dict[DynamicList, External] = {}
        self.changed_lists: set[External] = set()
        #: For `escapes`: the keys stored in each external object, what the current statement has logged,
        #: and whether a Python callback reads the contents of an external object.
        self.stored_keys: dict[External, dict[Any, int]] = {}
        self.logged_objects: set[Any] = set()
        self.inspects_externals = False
        #: The function does something that a trace of one run would get wrong.
        self.requires_capture = False
        #: A Python callback writes to one of its array arguments.
        self.writes_anywhere = False
        self.is_differentiating = self.is_batching = False
        #: How many of the functions being interpreted will be differentiated.
        self.open_derivatives = 0
        #: The function calls `cond` or `while_loop`, which a trace can represent.
        self.has_explicit_control = False
        #: Whether the innermost call is direct, and how many active user functions were called indirectly.
        self.is_direct_call, self.indirect_depth = False, 0
        #: For `polling`: the loops that read the caller's state, and the loop bodies that test a flag whose
        #: store is deferred.
        self.polling_loops: set[Loop] = set()
        self.stale_flag_bodies: list[list[Statement]] = []
        self.is_in_exit_test = False
        self._prologue: list[Statement] = self.program.body

    # The current location

    def enter(self, node: Any) -> tuple[Any, Site]:
        """Make `node` the current node, and return the previous node and site."""
        saved = self.node, self.site
        self.parent_node, self.node = self.node, node
        if type(self.frame.home) is External and getattr(node, "lineno", self.site.line) != self.site.line:
            self.site = Site(self.site.code, node.lineno)
        return saved

    def get_location(self) -> Any:
        """Identifies the current node, together with the chain of calls that reaches it."""
        return self.frame.location, self.node

    @contextlib.contextmanager
    def in_frame(self, frame: CallFrame, node: Any, site: Site | None = None) -> Iterator[None]:
        saved = self.frame, self.node, self.site
        self.frame, self.node = frame, node
        if site is not None:
            self.site = site
        elif type(frame.home) is External and frame.home.value.__code__ is not self.site.code:
            self.site = Site(
                frame.home.value.__code__, getattr(node, "lineno", frame.home.value.__code__.co_firstlineno)
            )
        try:
            yield
        except Unsupported as error:
            error.site = error.site or self.site
            raise
        finally:
            self.frame, self.node, self.site = saved

    def bind_location(self, function: Callable[[Any], None]) -> Callable[[Any], None]:
        """Wrap `function` so that it runs in the current frame, whenever a generator passes it an item."""
        frame, node, site, handlers = self.frame, self.node, self.site, self.handlers

        def consume(item: Any) -> None:
            inner, self.handlers = self.handlers, handlers
            try:
                with self.in_frame(frame, node, site):
                    function(item)
            finally:
                self.handlers = inner

        return consume

    @contextlib.contextmanager
    def in_prologue(self, node: Any = None) -> Iterator[None]:
        """Emit into the prologue of the program, which dominates every path."""
        saved = (
            self.block,
            self.known,
            self.state,
            self.handlers,
            self.routines,
            self.effects,
            self.loop_depth,
        )
        self.block, self.known, self.state, self.handlers, self.routines = self._prologue, {}, {}, [], []
        try:
            with self.in_frame(CallFrame((), frozenset(), None, None, None), node):
                yield
            self.everywhere.update({key: value for key, value in self.known.items() if type(key) is tuple})
        finally:
            (
                self.block,
                self.known,
                self.state,
                self.handlers,
                self.routines,
                self.effects,
                self.loop_depth,
            ) = saved

    def is_transformed(self) -> bool:
        """Whether the current code will be differentiated, batched or lowered to another library."""
        return bool(self.open_derivatives) or self.is_batching or not self.reads_transforms

    def check_budget(self) -> None:
        if self.emitted > _MAX_OPERATIONS:
            raise Unsupported(f"it needs more than {_MAX_OPERATIONS:,} operations")

    def describe_value(self, value: Any) -> str:
        """Describe `value` for an error message."""
        if type(value) is External:
            return f"{value.location}, a {type(value.value).__name__}"
        if type(value) is ArrayProxy or is_number(value):
            return "a number" if is_number(value) else "an array"
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
        return name or f"a {getattr(getattr(value, 'cls', type(value)), '__name__', 'value').lower()}"

    # Values

    def require_bound(self, value: Any, error: type[Exception], message: str) -> Any:
        """`value`, after a check that raises `error` where it is unbound."""
        return self.check_bound(value, lambda: self.fail_as(error(message)))

    def check_bound(self, value: Any, fail: Callable[[], NoReturn]) -> Any:
        if value is UNBOUND:
            fail()
        if type(value) is not TaggedUnion or not any(item is UNBOUND for item in value.alternatives):
            return value
        tag = next(tag for tag, item in enumerate(value.alternatives) if item is UNBOUND)
        self.check(self.compare("equal", value.tag, tag), fail)
        return value.alternatives[1 - tag] if len(value.alternatives) == 2 else value

    def load_member(self, owner: Any, name: Any) -> Any:
        value = load_state(self.state, (owner, name))
        return self.reload_if_polled(owner, name, value) if type(owner) is External else value

    def is_dict(self, value: Any) -> bool:
        return type(value) is External and type(value.value) in (dict, FrozenDict)

    def is_hash_table(self, value: Any) -> bool:
        return type(value) is Instance and value.cls is hashing.HashTable

    def get_dict_items(self, mapping: Any) -> list[tuple[Any, Any]]:
        if type(mapping) is StaticDict:
            return list(self.state[mapping, "items"])
        if not self.is_dict(mapping) or not is_constant(keys := tuple(mapping.value)):
            raise Unsupported(f"it takes the items of {self.describe_value(mapping)}")
        if any(owner is mapping and key not in keys for owner, key in self.state):
            raise Unsupported(f"it adds to {mapping.location}, and takes its items")
        self.externals.guard_keys(mapping.value, mapping.register)
        return [(key, self.load_member(mapping, key)) for key in keys]

    def finish_call(self, result: Any) -> NoReturn:
        frame = self.frame
        self.forget(frame, frame.scope.captured or None)
        self.jump(frame.end, result)

    # Operations that dispatch to the handlers

    @abc.abstractmethod
    def fold_constant(self, operation: Callable[[], Any]) -> Any:
        """Fold an `operation` on constants. An exception that it raises is raised at run time."""

    @abc.abstractmethod
    def reload_if_polled(self, holder: Any, key: Any, value: Any) -> Any:
        """The current value of the member `key` of an external object or a class, last known as `value`."""

    @abc.abstractmethod
    def make_hash_table(self, kind: type, items: Any = (), factory: Any = None) -> Instance:
        """A new dict, set, Counter or defaultdict, by `kind`, whose keys may be run-time values."""

    @abc.abstractmethod
    def call(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], is_direct: bool = False
    ) -> Any:
        """Interpret a call of any symbolic `function`, and return its symbolic result.

        It `is_direct` if it is a call expression, which `rerun.py` intercepts, and not an implicit call.
        """

    @abc.abstractmethod
    def find_special_method(self, owner: Any, name: str) -> Any:
        """The bound special method `name`, if a user-defined class of `owner` has it. Otherwise None."""

    @abc.abstractmethod
    def call_special_method(self, owner: Any, name: str, *args: Any) -> Any:
        """Call the special method `name` of `owner`. Raises `Unsupported` if there is none."""

    @abc.abstractmethod
    def call_python(self, function: Callable[..., Any], args: Sequence[Any], example: Any) -> Any:
        """Call a pure `function` in Python at run time. Its results have the types of `model`."""

    @abc.abstractmethod
    def call_volatile(self, function: Callable[[], Any], example: Any) -> Any:
        """Call a `function` that has no side effect but a new result each time, such as a clock."""

    @abc.abstractmethod
    def emit_effect(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Call `function` in Python at run time, for its side effect."""
