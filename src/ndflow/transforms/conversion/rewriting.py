"""Rewrites a function's code so that its operations go through hooks. Its control flow stays as it is.

    model.w @ x      ->      binary(load_attribute(model, "w"), x, "@")
    np.sum(y)        ->      callee(load_attribute(np, "sum"))(y)

It works on the code object, not on source, so `exec`, generated methods and edited files are
no special case. The call itself stays in the user's frame, as `super()`, `warnings` and tracebacks need.
This module and `assembly` hold all that depends on the version of Python.
"""

from __future__ import annotations

import dis
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, NamedTuple

from ndflow.transforms.conversion.assembly import (
    BytecodeOp,
    RewrittenInstruction,
    assemble_code,
    disassemble_code,
    list_handlers,
)

_VERSION = sys.version_info[:2]
#: A later Python has instructions that this module has not seen. There every function is opaque.
CAN_CONVERT = _VERSION <= (3, 15) and sys.implementation.name == "cpython"
#: Whether the slot for a method's owner lies above the callee on the stack.
_NULL_IS_ABOVE = _VERSION >= (3, 13)
_EXTRA_STACK_SIZE = 6

_TESTS = ("TO_BOOL",) if _VERSION >= (3, 13) else ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE", "UNARY_NOT")
_ITERATIONS = ("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "SET_UPDATE")
#: These stay, and a hook may first replace the operand at this depth of the stack.
_PREPARED = {
    **dict.fromkeys(_TESTS, ("prepare_condition", 1)),
    **dict.fromkeys(_ITERATIONS, ("prepare_iterable", 1)),
    **dict.fromkeys(("DICT_MERGE", "DICT_UPDATE"), ("prepare_mapping", 1)),
    **dict.fromkeys(("BEFORE_WITH", "LOAD_SPECIAL"), ("prepare_manager", 1)),
    "MATCH_MAPPING": ("prepare_subject", 1),
    "MATCH_SEQUENCE": ("match_sequence", 1),
    "MATCH_CLASS": ("prepare_subject", 3),
    "CHECK_EXC_MATCH": ("check_internal_error", 1),
    "SET_ADD": ("prepare_key", 1),
    "MAP_ADD": ("prepare_key", 2),
}
_UNARY = {"UNARY_NEGATIVE": "neg", "UNARY_INVERT": "invert"}
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_ALWAYS_JUMP = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_POP = BytecodeOp("POP_TOP")
#: The last constant of all converted code.
_CONVERTED_MARKER = object()


class ConvertedCode(NamedTuple):
    code: CodeType
    #: It has an `except` clause.
    catches: bool
    #: The attributes, globals and cells that it assigns to, and the attributes that it loads.
    assigned: frozenset[str]
    loaded: frozenset[str]


def is_converted(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is _CONVERTED_MARKER


def _pushes_null(instruction: dis.Instruction) -> bool:
    """Whether a load also fills the slot for a method's owner."""
    is_load = instruction.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_SUPER_ATTR")
    return is_load and bool((instruction.arg or 0) & 1)


def _find_calls_without_null(code: CodeType, instructions: list[RewrittenInstruction]) -> set[int]:
    """Before Python 3.13, the calls of decorators and comprehensions, whose callee lies one slot lower."""
    positions = {rewritten.offset: index for index, rewritten in enumerate(instructions)}
    pending: list[tuple[int, int, frozenset[int]]] = [(0, bool(code.co_flags & _RESUMABLE), frozenset())]
    handlers, seen, found = list_handlers(code), set(), set()
    while pending:
        index, depth, nulls = pending.pop()
        if index in seen or index == len(instructions):
            continue
        seen.add(index)
        offset, instruction, _ = instructions[index]
        for start, end, target, kept, lasti in handlers:
            if start <= offset < end:
                pending.append((positions[target], kept + 1 + lasti, nulls.intersection(range(kept))))
        after = depth + dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        if instruction.opname == "PUSH_NULL" or _pushes_null(instruction):
            nulls |= {after - 1 if instruction.opname == "PUSH_NULL" else after - 2}
        elif instruction.opname in ("CALL", "CALL_FUNCTION_EX"):
            if after - 1 not in nulls:
                found.add(index)
            nulls -= {after - 1}
        if instruction.opcode in dis.hasjrel:
            jumped = depth + dis.stack_effect(instruction.opcode, instruction.arg, jump=True)
            pending.append((positions[instruction.argval], jumped, nulls))
        if instruction.opname not in _ENDS + _ALWAYS_JUMP:
            pending.append((index + 1, after, nulls))
    return found


class _Rewriter:
    def __init__(self, code: CodeType, hooks: Mapping[str, Callable[..., Any]]) -> None:
        self._code, self._hooks = code, hooks
        self._get_constant_arguments = list(code.co_consts)
        self._indices: dict[int, int] = {}

    def _load_constant(self, value: Any) -> BytecodeOp:
        if id(value) not in self._indices:
            self._indices[id(value)] = len(self._get_constant_arguments)
            self._get_constant_arguments.append(value)
        return BytecodeOp("LOAD_CONST", self._indices[id(value)])

    def _call_hook(self, name: str, count: int, *constants: Any) -> list[BytecodeOp]:
        """Call a hook with the top `count` values of the stack and some constants, in that order."""
        sunk = [
            self._load_constant(self._hooks[name]),
            *[BytecodeOp("SWAP", depth) for depth in range(count + 1, 1, -1)],
        ]
        return [*sunk, *map(self._load_constant, constants), BytecodeOp("CALL", count + len(constants) - 1)]

    def _call_hook_at_depth(self, name: str, depth: int) -> list[BytecodeOp]:
        swap = [BytecodeOp("SWAP", depth)] * (depth > 1)
        return [*swap, *self._call_hook(name, 1), *swap] if name in self._hooks else []

    def _load_globals(self) -> list[BytecodeOp]:
        pushed = [BytecodeOp("PUSH_NULL"), self._load_constant(globals)]
        return [*(pushed[::-1] if _NULL_IS_ABOVE else pushed), BytecodeOp("CALL", 0)]

    def _find_replacement(
        self, instruction: dis.Instruction
    ) -> tuple[list[BytecodeOp], str, int, tuple[Any, ...]] | None:
        """What to push first, then the hook, how many values it takes from the stack, and its constants."""
        name, arg, value = instruction.opname, instruction.arg or 0, instruction.argval
        verb = {"LOAD": "load", "STORE": "store", "DELETE": "delete"}.get(name.partition("_")[0])
        if name == "LOAD_SUPER_ATTR":
            return [BytecodeOp("CALL", 1)], "load_attribute", 1, (value,)
        if name.endswith("_ATTR"):
            return [], f"{verb}_attribute", 1 + (verb == "store"), (value,)
        if name.endswith(("_SUBSCR", "_SLICE")) and name != "BUILD_SLICE":
            first = [BytecodeOp("BUILD_SLICE", 2)] * name.endswith("_SLICE")
            return first, f"{verb or 'load'}_item", 2 + (verb == "store"), ()
        if name == f"{verb}_GLOBAL".upper():
            return self._load_globals(), f"{verb}_global", 1 + (verb == "store"), (value,)
        if name == f"{verb}_DEREF".upper() and value in self._code.co_freevars:
            cell = BytecodeOp("LOAD_FAST" if _VERSION >= (3, 13) else "LOAD_CLOSURE", arg)
            return [cell], f"{verb}_cell", 1 + (verb == "store"), (value,)
        if name == "BINARY_OP":
            return (
                ([], "load_item", 2, ())
                if instruction.argrepr == "[]"
                else ([], "binary", 2, (instruction.argrepr,))
            )
        if name == "COMPARE_OP":
            return [], "binary", 2, (value,)
        if name in ("IS_OP", "CONTAINS_OP"):
            return [], "is_identical" if name == "IS_OP" else "contains", 2, (bool(arg),)
        if name in _UNARY or instruction.argrepr == "INTRINSIC_UNARY_POSITIVE":
            return [], "unary", 1, (_UNARY.get(name, "pos"),)
        if name == "IMPORT_FROM":
            return [BytecodeOp(name, arg), _POP, BytecodeOp("COPY", 1)], "import_from", 1, (value,)
        if name in ("BUILD_SET", "BUILD_MAP"):
            return [BytecodeOp(name, arg)], "prepare_keys", 1, ()
        if name == "BUILD_STRING":
            return [BytecodeOp("BUILD_TUPLE", arg)], "join_strings", 1, ()
        if name in ("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE"):
            has_specification = name == "FORMAT_WITH_SPEC" or arg & 4
            conversion = (None, str, repr, ascii)[arg & 3]
            return [] if has_specification else [self._load_constant("")], "format_value", 2, (conversion,)
        return None

    def _rewrite(self, rewritten: RewrittenInstruction) -> None:
        instruction = rewritten.original
        if instruction.opname in _PREPARED:
            rewritten.ops[:0] = self._call_hook_at_depth(*_PREPARED[instruction.opname])
        elif (found := self._find_replacement(instruction)) is not None and found[1] in self._hooks:
            first, hook, count, constants = found
            rewritten.ops[:] = [*first, *self._call_hook(hook, count, *constants)]
            if hook.startswith(("store", "delete")):
                rewritten.ops.append(_POP)
            elif _pushes_null(instruction):
                rewritten.ops.extend(
                    [BytecodeOp("PUSH_NULL"), BytecodeOp("SWAP", 2)][: 1 if _NULL_IS_ABOVE else 2]
                )
            elif instruction.opname == "COMPARE_OP" and instruction.argrepr.startswith("bool("):
                rewritten.ops.extend(
                    [*self._call_hook_at_depth("prepare_condition", 1), BytecodeOp("TO_BOOL")]
                )

    def convert_code(self) -> ConvertedCode:
        instructions = disassemble_code(self._code)
        names = [rewritten.original.opname for rewritten in instructions]
        lower = set() if _NULL_IS_ABOVE else _find_calls_without_null(self._code, instructions)
        for index, rewritten in enumerate(instructions):
            arg, above = rewritten.original.arg or 0, 1 + (_NULL_IS_ABOVE or index in lower)
            if names[index] == "CALL_FUNCTION_EX":
                count = 2 if _VERSION >= (3, 14) else 1 + (arg & 1)
                rewritten.ops[:0] = self._call_hook_at_depth(
                    "prepare_iterable", count
                ) + self._call_hook_at_depth("resolve_callee", count + above)
            elif names[index] in ("CALL", "CALL_KW"):
                first = index - (names[index - 1] == "KW_NAMES")
                instructions[first].ops[:0] = self._call_hook_at_depth(
                    "resolve_callee", arg + (names[index] == "CALL_KW") + above
                )
            elif names[index] == "PUSH_EXC_INFO":
                rewritten.ops.extend(self._call_hook_at_depth("enter_handler", 1))
            elif names[index - 1 : index + 1] == ["PUSH_EXC_INFO", "POP_TOP"]:
                rewritten.ops[:0] = self._call_hook_at_depth("check_internal_error", 1)
            else:
                self._rewrite(rewritten)

        def named(*kinds: str) -> frozenset[str]:
            return frozenset(
                rewritten.original.argval for rewritten in instructions if rewritten.original.opname in kinds
            )

        has_bare_except = ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(names)
        return ConvertedCode(
            assemble_code(
                self._code,
                instructions,
                [*self._get_constant_arguments, _CONVERTED_MARKER],
                _EXTRA_STACK_SIZE,
            ),
            has_bare_except or "CHECK_EXC_MATCH" in names or "CHECK_EG_MATCH" in names,
            named("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"),
            named("LOAD_ATTR"),
        )


class HookSet:
    """A set of hooks, and the code that has been converted to use them. What has no hook stays as it is."""

    def __init__(self, hooks: Mapping[str, Callable[..., Any]]) -> None:
        self.hooks = hooks
        # By identity, since code from two files can be equal.
        self._converted: dict[int, tuple[ConvertedCode, Any]] = {}

    def convert(self, code: CodeType) -> ConvertedCode:
        key = id(code)
        found = self._converted.get(key)
        if found is None:
            table = self._converted
            converted = _Rewriter(code, self.hooks).convert_code()
            found = table[key] = (converted, weakref.ref(code, lambda _: table.pop(key, None)))
        return found[0]
