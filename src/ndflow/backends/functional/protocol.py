"""What a library of immutable arrays has to provide, so that ndflow's programs run on it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ndflow.core.array import Array, Shape, Spec
from ndflow.core.devices import Device
from ndflow.core.dispatch import Operands, Params
from ndflow.core.primitive import Primitive
from ndflow.core.program import Instruction

#: One of the library's own arrays: concrete, or symbolic while a graph is being built.
Value = Any
Values = list[Value]


class NoLowering(Exception):
    """The library has no operations for this use of a primitive, so NumPy runs it as a callback."""


class GraphExecutionError(Exception):
    """A compiled graph stopped, having changed nothing. The Python, run op by op, gives the proper error."""


class LoweredViewStep(NamedTuple):
    """A view's step with its run-time indices as values, and the shapes on either side of it."""

    name: str
    indices: Sequence[Value]
    params: dict[str, Any]
    before: tuple[Any, ...]
    after: tuple[Any, ...]


class Graph(Protocol):
    """A compiled function from values to values."""

    #: How it runs, for `explain`.
    description: str
    #: Whether it takes over the memory of the inputs that are written.
    donates: bool

    def __call__(self, values: Values, /) -> Sequence[Value]: ...


class Backend(Protocol):
    name: str
    #: By the name of each primitive that is no view and has no body.
    lowerings: Mapping[str, Any]
    #: For each view primitive: the view's value from the parent's.
    view_reads: Mapping[str, Callable[[Value, LoweredViewStep], Value]]
    #: For each that shows no element twice: the parent's new value from its old one and the view's new one.
    view_writes: Mapping[str, Callable[[Value, Value, LoweredViewStep], Value]]

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        """`functionalize.process`."""

    # Values

    def upload(self, array: Array) -> Value:
        """A host array's present value."""

    def download(self, value: Value) -> Any:
        """The numbers as read-only NumPy data, or None if only a run of the graph will tell."""

    def is_symbolic(self, value: Value) -> bool: ...

    def describe(self, value: Value, expected: Shape | None) -> Spec:
        """The value's shape and dtype, with the `expected` sizes where it does not know its own."""

    def new_array(self, data: Any, shape: Shape, is_symbolic_view: bool = False) -> Array:
        """An array with no backing yet, whose layout `data` gives."""

    def prepare_storage(self, root: Array) -> None:
        """Prepare a storage of the host to hold a value."""
        return None

    def as_argument(self, leaf: Any) -> Any:
        """One of the library's arrays as ndflow's, for a compiled function. Anything else as it is."""
        return leaf

    # Operations

    def placed(self, device: Device) -> AbstractContextManager[Any]:
        """A context in which the library's operations run on a device, with NumPy's dtypes."""

    def is_tracing(self) -> bool:
        """Whether operations are being added to a graph."""

    def is_watched(self) -> bool:
        """Whether one of the library's own transforms has to see each operation."""

    def must_lower(self, primitive: Primitive, operands: Operands, params: Params) -> bool:
        """Whether work that belongs on the host must all the same be done by the library."""

    def compute(
        self, primitive: Primitive, operands: Operands, params: Params, shapes: list[Any] | None
    ) -> tuple[Values, Any]:
        """The results, or the new value of a write's destination, and their shapes where those are known."""

    def lacks_layout(self, parent: Array, params: Params) -> bool:
        """Whether a view involves sizes that NumPy cannot be asked about."""
        return False

    def view_layout(self, primitive: Any, parent: Array, params: Params) -> tuple[Any, Shape]:
        """The data that gives a view's layout, and its shape, without the values of its indices."""
        data = primitive.preview(parent._data, **params)
        return data, data.shape

    def positions(self, value: Value) -> Value:
        """The flat index of each element."""

    def scatter_flat(self, value: Value, positions: Value, updates: Value) -> Value:
        """The value with updates at flat indices. The last of repeated ones wins."""

    def branch(self, pred: Value, advance: Callable[[Values], Values], state: Values) -> Values:
        """`advance(state)` if `pred` is true when the graph runs, or else `state`."""

    def repeat(
        self, flag: int, advance: Callable[[Values], Values], state: Values, iterations: int | None
    ) -> Values:
        """Advance the state while `state[flag]` is true, which is at most `iterations` times."""

    # Compiled functions

    def requires_host(self, instruction: Instruction) -> bool:
        """Whether the instruction has to run on the host."""
        primitive, _, params, _, _ = instruction
        return not (primitive.is_view or "body" in params or primitive.name in self.lowerings)

    def compile(
        self, run: Callable[..., Values], values: Values, device: Device, spare: Collection[int]
    ) -> Graph:
        """`run(*values)` as a graph, traced outside every transform and scope.

        The graph may take over the memory of the values at the `spare` positions.
        """

    def duplicate(self, value: Value) -> Value:
        """The same numbers in memory that a graph may take over."""
        return value


#: The back ends whose libraries have been imported.
loaded_backends: list[Backend] = []
