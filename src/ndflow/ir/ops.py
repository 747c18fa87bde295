"""The op table: the effects, operands, results and attributes of each op of a structured program.

Analyses ask about effects and not about names, so an op that another file declares with `define_op` is
analysed, verified and eliminated like those here.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndflow.ir.structured import MutableVariable, Op, Subroutine, Value, View


class Effect(enum.Flag):
    NONE = 0
    #: It computes scalars from scalars, and touches no memory.
    PURE = enum.auto()
    #: It gives a view, a pointer or a variable's value, and touches no array's elements.
    NAMES_MEMORY = enum.auto()
    #: It reads array elements or a list.
    READS = enum.auto()
    #: It writes to the array that is its first operand.
    WRITES = enum.auto()
    #: Its array results have new storage.
    ALLOCATES = enum.auto()
    #: Its run time grows with the size of its arrays.
    LOOPS = enum.auto()
    #: It uses state of the run that is no array: a list, the tape or a flag of the frame.
    STATEFUL = enum.auto()
    #: It may do anything that the caller can observe.
    OPAQUE = enum.auto()
    CALLS_PYTHON = enum.auto()
    CALLS_ROUTINE = enum.auto()
    MAY_FAIL = enum.auto()
    MAY_DEOPTIMIZE = enum.auto()
    #: It always raises, so no statement after it runs.
    RAISES = enum.auto()


class OpDefinition(NamedTuple):
    effects: Effect
    operands: Sequence[str]
    results: Sequence[str]
    required: Mapping[str, Any]
    optional: Mapping[str, Any]


OP_TABLE: dict[str, OpDefinition] = {}
_selections: list[tuple[Callable[[Effect], bool], set[str]]] = []


def define_op(
    names: str, effects: Effect, signature: str, optional: Mapping[str, Any] | None = None, **required: Any
) -> None:
    """Declare one op, or several whose `names` are separated by spaces.

    `signature` has the kinds of the operands, "->", and the kinds of the results. A kind is "array",
    "scalar", "any" or a scalar's dtype, and with "*" the last kind of a side repeats zero or more times.
    `required` and `optional` give the type of each attribute, as `isinstance` takes it.
    """
    operands, results = (side.split() for side in signature.split("->"))
    for name in names.split():
        if name in OP_TABLE:
            raise ValueError(f"the op {name!r} is already defined")
        OP_TABLE[name] = OpDefinition(effects, operands, results, required, optional or {})
        for matches, selection in _selections:
            if matches(effects):
                selection.add(name)


def select_ops(any_of: Effect, all_of: Effect = Effect.NONE, none_of: Effect = Effect.NONE) -> set[str]:
    """The names of the ops with these effects. The set also gains those that are defined later."""

    def matches(effects: Effect) -> bool:
        return bool(effects & any_of) and all_of in effects and not effects & none_of

    selection = {name for name, definition in OP_TABLE.items() if matches(definition.effects)}
    _selections.append((matches, selection))
    return selection


ARITHMETIC = select_ops(Effect.PURE)
NAMING = select_ops(Effect.NAMES_MEMORY)
WRITING = select_ops(Effect.WRITES)
#: These compute new arrays in generated code.
ALLOCATING = select_ops(Effect.ALLOCATES, all_of=Effect.LOOPS, none_of=Effect.CALLS_PYTHON | Effect.STATEFUL)
#: These loop over arrays: those of `ALLOCATING`, the writes of whole views, and "evaluate".
ARRAY_OPS = select_ops(Effect.LOOPS, none_of=Effect.STATEFUL)
#: These change nothing that exists, so one that cannot fail is dead if its results are unused.
READ_ONLY = select_ops(
    Effect.PURE | Effect.NAMES_MEMORY | Effect.READS,
    none_of=Effect.WRITES | Effect.STATEFUL | Effect.OPAQUE | Effect.CALLS_PYTHON,
)
_FALLIBLE = select_ops(Effect.MAY_FAIL)


def can_fail(op: Op) -> bool:
    is_power = op.name == "pointwise" and op.primitive.name == "power"
    return op.name in _FALLIBLE or (is_power and op.results[0].dtype.startswith("int"))


_COMPUTES = Effect.READS | Effect.ALLOCATES | Effect.LOOPS
_UPDATES = Effect.READS | Effect.WRITES | Effect.LOOPS
_ORDER, _COMBINE = tuple | None, np.ufunc | None
#: `key` is the subscript, for back ends that have no addresses.
_KEY = {"key": Sequence}

# Scalars. `function` is the name of a ufunc.
define_op("apply", Effect.PURE, "scalar* -> scalar", {"ufunc": np.ufunc}, function=str)
define_op("exact natural", Effect.PURE, "int64 int64 -> int64", function=str)
define_op("overflows", Effect.PURE, "int64 int64 -> bool", function=str)
define_op("select", Effect.PURE, "bool scalar scalar -> scalar")
define_op("stop_gradient", Effect.PURE, "scalar -> scalar")
define_op("wrap", Effect.PURE, "int64 int64 -> int64")
define_op("outside", Effect.PURE, "int64 int64 -> bool")
define_op("truncate", Effect.PURE, "scalar -> int64")
define_op("same", Effect.PURE, "reference reference -> bool")

# Memory
define_op("get", Effect.NAMES_MEMORY, "-> scalar", cell=MutableVariable)
define_op("view", Effect.NAMES_MEMORY, "array int64 -> array", _KEY | {"params": dict})
define_op("pack", Effect.NAMES_MEMORY, "reference address -> array")
define_op("unpack", Effect.NAMES_MEMORY, "array -> reference address", {"may_repeat": bool})
define_op("allocate", Effect.ALLOCATES, "-> array")
define_op("load", Effect.READS, "array int64 -> scalar", _KEY)
define_op("store", Effect.WRITES, "array int64 scalar ->", _KEY)

# Arrays. The attributes are the parameters of the op's primitive.
define_op("pointwise", _COMPUTES, "any* -> any")
define_op("where", _COMPUTES, "any any any -> any")
define_op("stop_array_gradient", _COMPUTES, "array -> array")
define_op("cast", _COMPUTES, "any -> any", dtype=np.dtype, order=_ORDER)
define_op("fill", _COMPUTES, "-> array", shape=object, dtype=np.dtype, value=np.generic | None, order=_ORDER)
define_op("iota", _COMPUTES, "-> array", size=object)
define_op("constant", _COMPUTES, "-> array", value=np.ndarray)
define_op("gather", _COMPUTES | Effect.MAY_FAIL, "array any* -> any")
define_op("concatenate", _COMPUTES, "array* -> array", axis=int)
define_op("reduce", _COMPUTES, "array -> any", combine=np.ufunc, axes=tuple, keepdims=object)
define_op("arg_reduce", _COMPUTES, "array -> any", combine=np.ufunc, axis=int)
define_op("cumulative", _COMPUTES, "array -> array", combine=np.ufunc, axis=int)
define_op("matmul", _COMPUTES, "array array -> array")
define_op("search", _COMPUTES, "array any -> any", right=bool)
define_op("nonzero", _COMPUTES, "array -> int64 array*")
define_op("write", _UPDATES, "array any ->", combine=_COMBINE)
define_op("accumulate", _UPDATES, "array any ->")
define_op("scatter", _UPDATES | Effect.MAY_FAIL, "array any any* ->", combine=_COMBINE, shape=Sequence)
define_op(
    "evaluate",
    _COMPUTES | Effect.CALLS_PYTHON | Effect.MAY_FAIL,
    "any* -> any*",
    {"calls_python": bool},
    params=dict,
    host=int,
)

# Lists. `slots` has the dtypes of the scalars in an item.
define_op("new_list", Effect.STATEFUL, "-> reference", slots=Sequence)
define_op("length", Effect.READS, "reference -> int64")
define_op("item", Effect.READS, "reference int64 -> scalar*", slots=Sequence)
define_op("set_item", Effect.STATEFUL, "reference int64 scalar* ->", slots=Sequence)
define_op("append", Effect.STATEFUL, "reference scalar* ->", slots=Sequence)
define_op("drop", Effect.STATEFUL, "reference ->", slots=Sequence, first=bool)

# Calls and errors. `host` is an index into the program's Python callbacks.
define_op(
    "host",
    Effect.OPAQUE | Effect.CALLS_PYTHON,
    "scalar* -> scalar*",
    {"generator": Value | int, "writes": bool},
    host=int,
    slots=Sequence,
    may_deoptimize=bool,
)
define_op("draw", Effect.OPAQUE, "scalar* -> scalar", {"generator": Value | int}, symbol=str)
define_op(
    "call",
    Effect.OPAQUE | Effect.CALLS_ROUTINE | Effect.MAY_DEOPTIMIZE,
    "scalar* -> scalar*",
    routine=Subroutine,
)
define_op("return", Effect.STATEFUL, "scalar* ->", slots=Sequence)
define_op("fail", Effect.RAISES, "scalar* ->", {"host": int, "error": type, "message": str})
define_op("trying", Effect.STATEFUL, "bool ->", {"may_deoptimize": bool})
define_op("poll_count", Effect.STATEFUL, "-> int64")
define_op("row", Effect.STATEFUL, "int64 ->")

# The tape and the shadow arrays of a gradient
define_op("begin_gradient mark_tape end_replays", Effect.STATEFUL, "->")
define_op("push", Effect.STATEFUL, "scalar* ->", slots=Sequence)
define_op("pop", Effect.STATEFUL, "-> scalar*", cells=Sequence)
define_op("enrol", Effect.STATEFUL, "array ->")
define_op("identify locate", Effect.NAMES_MEMORY, "array -> int64")
define_op("shadow", Effect.NAMES_MEMORY, "int64 int64 -> array", {"numbers": int}, family=object)
define_op("retire", Effect.STATEFUL, "int64 ->", {"numbers": int})
define_op("limit_tape rewind_tape", Effect.STATEFUL, "int64 ->")
define_op("enrolled", Effect.STATEFUL, "-> int64")
define_op("tape_is_full", Effect.STATEFUL, "-> bool")
define_op("drop_iteration", Effect.STATEFUL, "int64 -> int64")
define_op("copy_storage", Effect.STATEFUL, "reference -> reference")
define_op("restore_storage", Effect.STATEFUL, "reference reference int64 ->")

# Only in programs for the functional back ends
define_op("collect", Effect.STATEFUL, "->", rows=View, item=object, append=Op, around=object)
define_op("text", Effect.STATEFUL, "scalar* -> reference", host=int, slots=Sequence, may_deoptimize=bool)
