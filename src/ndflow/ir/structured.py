"""A structured program: operations in nested blocks, branches and loops.

Each scalar and each array is defined once. What differs between paths or iterations goes through a
`MutableVariable`. Dtypes are their names, and two more kinds of scalar hold pointers: `ADDRESS`, and
`REFERENCE`, which keeps a block of memory alive for as long as a variable or a list holds it.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from ndflow.core.dtypes import DType
from ndflow.core.errors import Site, raise_at

ADDRESS, REFERENCE = "address", "reference"
PYTHON_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}

#: The least and the greatest value that an integer can have.
Bounds = tuple[int, int]


class Value:
    """A scalar. An int64 may know itself as `terms`: a sum of other values times factors, and a constant."""

    __slots__ = ("bounds", "dtype", "terms")

    def __init__(self, dtype: str, bounds: Bounds | None = None) -> None:
        self.dtype, self.bounds = dtype, bounds
        self.terms: tuple[dict[Value, int], int] | None = None


#: A `Value`, or a constant: a Python number for the four dtypes that have one, or else a NumPy scalar.
Scalar = Any


#: What `boxing.c` takes from Python, besides an array of some rank.
NUMPY_SCALAR, PYTHON_SCALAR, OBJECT, CAPSULE = -1, -2, -3, -4


class Origin(enum.Enum):
    FRESH = enum.auto()
    INPUT = enum.auto()
    #: It came out of a variable or a list, and may be any array that went into one.
    UNKNOWN = enum.auto()


class View:
    """An array. Its sizes, and its strides in elements, are int64 scalars. `root` is its storage."""

    __slots__ = ("dtype", "escapes", "origin", "root", "shape", "strides", "writeable")

    def __init__(
        self, dtype: str, shape: Sequence[Scalar], strides: Sequence[Scalar], base: View | Origin
    ) -> None:
        self.dtype, self.shape, self.strides = dtype, tuple(shape), tuple(strides)
        self.root: View = base.root if isinstance(base, View) else self
        self.origin: Origin = base.origin if isinstance(base, View) else base
        self.writeable: bool = base.writeable if isinstance(base, View) else True
        #: Of a root: a reference to it is taken, so it cannot lie on the stack.
        self.escapes = False

    @property
    def is_static(self) -> bool:
        return Value not in map(type, self.shape + self.strides)


class MutableVariable:
    """A variable that holds one scalar. It starts as zero."""

    __slots__ = ("dtype",)

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype


@dataclass(eq=False, slots=True)
class Op:
    """`ops.py` declares each name. An op on arrays also has its primitive."""

    name: str
    #: Scalars and views.
    operands: Sequence[Any]
    results: Sequence[Any]
    params: dict[str, Any]
    site: Site
    primitive: Any = None


@dataclass(eq=False, slots=True)
class Assign:
    """Assigns to variables, all at once."""

    cells: Sequence[MutableVariable]
    operands: Sequence[Scalar]


@dataclass(eq=False, slots=True)
class If:
    condition: Value
    then: list[Statement]
    otherwise: list[Statement]
    #: `then` only reports a failure, and never comes back.
    is_check: bool = False
    #: It is no branch of the source, but tells the cases of one operation apart.
    is_case: bool = False


@dataclass(eq=False, slots=True)
class Block:
    """A jump to it goes to its end."""

    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Loop:
    """A jump to it starts its next iteration, and its body always ends in a jump."""

    site: Site
    #: For a counted loop, how many iterations it makes unless it is left early, and the bounds of that.
    count: Scalar | None = None
    iterations: Bounds | None = None
    body: list[Statement] = field(default_factory=list)
    #: For a `for` loop, the value in its body that counts its iterations from 0.
    counter: Value | None = None


@dataclass(eq=False, slots=True)
class Jump:
    target: Block | Loop


class EffectKind(enum.IntEnum):
    """What happens to the side effect of a Python callback if the call deoptimizes afterwards."""

    NONE = 0
    #: The rerun in Python skips it.
    SKIPPABLE = 1
    #: It is rolled back before the rerun.
    UNDOABLE = 2
    #: Neither is possible, so it and all later effects are deferred to the end of the call.
    IRREVOCABLE = 3


class Exit(enum.Enum):
    """Ends the run. The values are the statuses of `runtime/frames.h`."""

    RAISED = 1
    #: Compiled code cannot give Python's answer, so the call is undone and made in Python.
    DEOPTIMIZED = 2


Statement = Op | Assign | If | Block | Loop | Jump | Exit


@dataclass(eq=False)
class Subroutine:
    """A function that calls itself. Its body may use the values around its first call."""

    parameters: list[Value]
    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class StructuredProgram:
    #: The words that the runtime fills from the call's inputs.
    inputs: list[Value] = field(default_factory=list)
    body: list[Statement] = field(default_factory=list)
    #: What runs after the body, also when that raises.
    epilogue: list[Statement] = field(default_factory=list)
    #: The Python callbacks that "host" and "fail" ops name by index, as `boxing.c` reads them.
    python_callbacks: list[tuple[Any, Any, EffectKind]] = field(default_factory=list)
    #: An input that it writes may share memory with another.
    inputs_overlap: bool = False
    #: For each copy that at some sizes is a view in NumPy: the check for those, its source, and itself.
    reshape_copies: list[tuple[If, View, View]] = field(default_factory=list)

    def add_callback(self, spec: Any, results: Any = (), effect: EffectKind = EffectKind.NONE) -> int:
        self.python_callbacks.append((spec, results, effect))
        return len(self.python_callbacks) - 1

    def failure(self, site: Site, error: type[BaseException], message: str) -> int:
        """The Python callback that raises an error at a line, with two integers for its message."""
        return self.add_callback(
            make_call_spec(partial(_raise_formatted, site, error, message), [INTEGER_SPEC] * 2)
        )

    def routines(self) -> list[Subroutine]:
        found: dict[Subroutine, None] = {}
        pending = [self.body]
        for body in pending:
            for statement in walk(body):
                if (
                    type(statement) is Op
                    and statement.name == "call"
                    and statement.params["routine"] not in found
                ):
                    found[statement.params["routine"]] = None
                    pending.append(statement.params["routine"].body)
        return list(found)

    def bodies(self) -> list[list[Statement]]:
        return [self.body, self.epilogue, *[routine.body for routine in self.routines()]]

    def statements(self) -> Iterator[Statement]:
        for body in self.bodies():
            yield from walk(body)


def get_bodies(statement: Statement) -> Sequence[list[Statement]]:
    if type(statement) is If:
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, (Block, Loop)) else ()


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement in the order of the text, each before those inside it."""
    pending = list(reversed(body))
    while pending:
        yield (statement := pending.pop())
        for inner in reversed(get_bodies(statement)):
            pending += reversed(inner)


def get_operands(statement: Statement) -> Sequence[Scalar | View]:
    if type(statement) is If:
        return (statement.condition,)
    return statement.operands if isinstance(statement, (Op, Assign)) else ()


def get_indices(op: Op) -> list[Any]:
    """The indices, and the starts and steps of the slices, in the key of a view, a load or a store."""
    key = op.params.get("key", ()) if op.name in ("view", "load", "store") else ()
    return [x for entry in key for x in (entry if type(entry) is tuple else (entry,))]


def get_uses(statement: Statement) -> Iterator[Value | View]:
    """What a statement reads, with its indices, and the sizes and strides of the arrays that it has."""
    named: list[Any] = [*get_operands(statement), getattr(statement, "count", None)]
    if type(statement) is Op:
        named += statement.params["shape"] if statement.name == "scatter" else ()
        named += get_indices(statement)
        for view in (*statement.operands, *statement.results):
            named += view.shape + view.strides if type(view) is View else ()
    return (term for term in named if type(term) in (Value, View))


@cache
def numpy_dtype(name: str) -> DType:
    return np.dtype(name)


@cache
def dtype_name(dtype: DType) -> str:
    return dtype.name


def get_dtype(operand: Scalar | View) -> str:
    if isinstance(operand, (Value, View)):
        return operand.dtype
    return PYTHON_DTYPES.get(type(operand)) or dtype_name(operand.dtype)


def make_constant(number: Any) -> Scalar:
    """The form that a Python or NumPy scalar has in a program."""
    is_plain = isinstance(number, np.generic) and dtype_name(number.dtype) in PYTHON_DTYPES.values()
    return number.item() if is_plain else number


def is_same(first: Scalar, second: Scalar) -> bool:
    """Whether two sizes or strides are one value, or equal constants."""
    return first is second or (type(first) is int is type(second) and first == second)


def are_same_sizes(first: Sequence[Scalar], second: Sequence[Scalar]) -> bool:
    return len(first) == len(second) and all(map(is_same, first, second))


class BoxingSpec(enum.IntEnum):
    """How `boxing.c` makes a Python object from words. A spec is a tuple that starts with one of these."""

    CONSTANT, REGISTER, SCALAR, ARRAY, CALL, LIST, EITHER, OBJECT = range(8)


INTEGER_SPEC = (int(BoxingSpec.SCALAR), np.dtype(np.int64), 1)


def _raise_formatted(site: Site, error: type[BaseException], message: str, *numbers: int) -> NoReturn:
    raise_at(site, error(message.format(*numbers)))


def make_call_spec(function: Callable[..., Any] | None, parts: Sequence[Any]) -> tuple[Any, ...]:
    """The boxing spec for a function's result, or with None for the tuple of the parts."""
    return int(BoxingSpec.CALL), function, tuple(parts)


def count_words(dtypes: Sequence[str]) -> int:
    """How many words of 8 bytes these scalars take in a list, or on their way to Python."""
    return len(dtypes) + dtypes.count("complex128")
