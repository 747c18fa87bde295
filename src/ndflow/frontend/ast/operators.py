"""Python's operators and its truth test, by the kinds of their operands."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from ndflow.frontend.ast import attributes, for_loops, lists, numpy_calls, prelude, strings
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.subscripts import lookup
from ndflow.frontend.ast.values import (
    UNBOUND,
    BoundMethod,
    Closure,
    CodePoint,
    CodePointArray,
    DynamicList,
    DynamicRange,
    External,
    Instance,
    LazyIterator,
    PythonObject,
    RandomStream,
    StaticDict,
    TaggedUnion,
    get_alternatives,
    is_constant,
    is_tuple,
    narrow,
)
from ndflow.ir.checked_builder import NeedsConstant, Unsupported
from ndflow.ir.proxies.arrays import ArrayProxy, load_element
from ndflow.ir.proxies.numbers import (
    COMPARISONS,
    UFUNCS,
    apply_operator,
    get_kind,
    is_number,
    make_number,
    split_number,
    to_bool,
    to_index,
)
from ndflow.ir.structured import Scalar
from ndflow.semantics.operators import ARITHMETIC, BINARY_OPERATORS, Operator, list_method_attempts

_BY_FUNCTION = {op.function: op for op in BINARY_OPERATORS.values()}
#: For the function of each arithmetic operator, that of its augmented assignment.
_IN_PLACE = {op.function: BINARY_OPERATORS[f"{symbol}="].function for symbol, op in ARITHMETIC.items()}


def may_define_methods(ctx: Context, value: Any) -> bool:
    """Whether `value` is an instance of a class that may be the user's, such as a named tuple."""
    if type(value) in (Instance, External):
        return not (lists.is_list(value) or ctx.is_dict(value))
    return is_tuple(value) and type(value) is not tuple


def find_method(ctx: Context, owner: Any, name: str) -> Any:
    """The special method `name` of `owner`, bound. None if it has none, or inherits that of `tuple`."""
    if not may_define_methods(ctx, owner):
        return None
    if not is_tuple(owner):
        return ctx.find_special_method(owner, name)
    member = ctx.externals.class_attribute(type(owner), name)
    return (
        BoundMethod(member, owner)
        if type(member) is External and type(member.value) is FunctionType
        else None
    )


def evaluate_truth(ctx: Context, value: Any) -> Scalar:
    if type(value) is TaggedUnion:
        return to_bool(
            ctx, ctx.fork_cases(lambda: make_number(ctx, evaluate_truth(ctx, narrow(ctx, value)), True))
        )
    if is_number(value):
        return bool(value) if is_constant(value) else to_bool(ctx, value)
    if type(value) in (CodePointArray, CodePoint, PythonObject):
        return evaluate_truth(ctx, ctx.call(len, (value,), {}))
    if type(value) is ArrayProxy:
        message = "The truth value of an array with no element or more than one is ambiguous."
        ctx.fail_if(ctx.compare("not_equal", ctx.product(value.term.shape), 1), ValueError, message)
        return ctx.cast(load_element(ctx, value.term), "bool")
    for name in ("__bool__", "__len__"):
        if (method := find_method(ctx, value, name)) is not None:
            return evaluate_truth(ctx, ctx.call(method, (), {}))
    if (
        is_tuple(value)
        or lists.is_list(value)
        or type(value) in (DynamicRange, StaticDict)
        or ctx.is_dict(value)
    ):
        sequence = for_loops.as_indexed(ctx, value)
        assert sequence is not None
        return ctx.compare("not_equal", sequence.length(), 0)
    if is_constant(value):
        return bool(value)
    if type(value) in (Instance, External, Closure) or isinstance(value, RandomStream) or callable(value):
        return True
    raise Unsupported(f"it asks whether {ctx.describe_value(value)} is true")


def _get_class(value: Any) -> type:
    if lists.is_list(value):
        return lists.get_class(value)
    if type(value) in (Instance, External):
        return attributes.get_class(value)
    return str if strings.is_string(value) else np.ndarray if type(value) is ArrayProxy else type(value)


def _accepts_operand(ctx: Context, op: Operator, owner: Any, other: Any) -> bool:
    """Whether the built-in method of `owner` for `op` gives something other than `NotImplemented`."""
    if type(owner) is ArrayProxy or (is_number(owner) and is_tuple(other)):
        is_numpy = type(owner) is ArrayProxy or not ctx.decide(split_number(owner)[1])
        cls = _get_class(other)
        defers = getattr(cls, "__array_ufunc__", ...) is None or hasattr(cls, "__array_priority__")
        return is_numpy and (bool(op.in_place) or not defers)
    if op.function in COMPARISONS:
        return is_tuple(owner) and is_tuple(other)
    is_sequence = is_tuple(owner) or lists.is_list(owner) or strings.is_string(owner)
    return is_sequence and hasattr(_get_class(owner), op.forward)


def _call_operator_methods(ctx: Context, op: Operator, a: Any, b: Any) -> Any:
    """The result of the first of the user's methods that accepts. `NotImplemented` if a built-in one does."""
    has_declined = False
    for name, is_reflected, is_negated in list_method_attempts(op, _get_class(a), _get_class(b)):
        owner, other = (b, a) if is_reflected else (a, b)
        if is_negated:
            find_method(ctx, owner, "__ne__")  # which guards that the class still inherits it
        if (method := find_method(ctx, owner, name)) is not None:
            if (result := ctx.call(method, (other,), {})) is not NotImplemented:
                return (
                    make_number(ctx, ctx.negate(evaluate_truth(ctx, result)), True) if is_negated else result
                )
            has_declined = True
        elif hasattr(_get_class(owner), name) and _accepts_operand(ctx, op, owner, other):
            return NotImplemented
    if has_declined:
        raise Unsupported(
            f"it applies {op.function.__name__} to {ctx.describe_value(a)} and {ctx.describe_value(b)}"
        )
    return NotImplemented


def _check_not_both_nan(ctx: Context, a: Any, b: Any) -> None:
    """A container finds a NaN by its identity, which compiled code does not track."""
    if is_number(a) and is_number(b) and get_kind(a) in "fc" and get_kind(b) in "fc":
        ctx.deoptimize_if(ctx.all_of(*[ctx.apply("isnan", "bool", split_number(x)[0]) for x in (a, b)]))


def is_same_item(ctx: Context, a: Any, b: Any) -> Scalar:
    """`a is b or a == b`, by which containers compare their items."""

    def compare() -> Any:
        first, second = narrow(ctx, a), narrow(ctx, b)
        if type(first) is type(second) is ArrayProxy and first is not second:
            raise Unsupported("a list or a tuple compares two arrays, which may be one object")
        _check_not_both_nan(ctx, first, second)
        is_equal = first is second or evaluate_truth(ctx, apply_binary(ctx, operator.eq, first, second))
        return make_number(ctx, is_equal, True)

    return a is b or to_bool(ctx, ctx.fork_cases(compare))


def _compare_sequences(ctx: Context, function: Callable[..., Any], a: Sequence[Any], b: Sequence[Any]) -> Any:
    if not a or not b:
        return function(len(a), len(b))
    if len(a) == 1 == len(b) and is_number(a[0]) and is_number(b[0]):
        _check_not_both_nan(ctx, a[0], b[0])
        return make_number(ctx, evaluate_truth(ctx, apply_binary(ctx, function, a[0], b[0])), True)
    return ctx.branch(
        is_same_item(ctx, a[0], b[0]),
        lambda: _compare_sequences(ctx, function, a[1:], b[1:]),
        lambda: (
            function is operator.ne
            if function in (operator.eq, operator.ne)
            else apply_binary(ctx, function, a[0], b[0])
        ),
    )


def _apply_to_sequences(ctx: Context, function: Callable[..., Any], a: Any, b: Any, in_place: bool) -> Any:
    if function is operator.mul and is_number(a):
        a, b, in_place = b, a, False
    is_list = lists.is_list(a)
    if in_place and is_list and function is operator.add:
        ctx.call(prelude.list_extend, (a, b), {})
        return a
    if (
        function is operator.mul
        and is_number(b)
        and get_kind(b) in "ib"
        and not (in_place and is_list)
        and _get_class(a) is not deque
    ):
        items, count = lists.get_static_items(ctx, a), to_index(ctx, b)
        if (
            items is not None
            and type(count) is int
            and (not is_list or count * len(items) <= lists.MAX_STATIC_LENGTH)
        ):
            return lists.make_list(ctx, tuple(items) * count) if is_list else tuple(items) * count
        if not is_list:
            raise NeedsConstant("a tuple is repeated a number of times that is only known at run time")
        return ctx.call(prelude.list_repeat, (a, b), {})
    if (is_tuple(a) and is_tuple(b)) or (
        is_list and lists.is_list(b) and _get_class(a) is _get_class(b) is list
    ):
        if function is operator.add:
            return ctx.call(prelude.list_join, (a, b), {}) if is_list else (*a, *b)
        first, second = lists.get_static_items(ctx, a), lists.get_static_items(ctx, b)
        if function in COMPARISONS and first is not None and second is not None:
            return _compare_sequences(ctx, function, tuple(first), tuple(second))
        if function in (operator.eq, operator.ne):
            equal = evaluate_truth(ctx, ctx.call(prelude.lists_are_equal, (a, b), {}))
            return make_number(ctx, equal if function is operator.eq else ctx.negate(equal), True)
    raise Unsupported(
        f"it applies {function.__name__} to {ctx.describe_value(a)} and {ctx.describe_value(b)}"
    )


def apply_binary(ctx: Context, function: Callable[..., Any], a: Any, b: Any, in_place: bool = False) -> Any:
    return ctx.fork_cases(lambda: _binary(ctx, function, narrow(ctx, a), narrow(ctx, b), in_place))


def _is_keys(value: Any) -> bool:
    return type(value) is LazyIterator and value.view == "keys"


def _binary(ctx: Context, function: Callable[..., Any], a: Any, b: Any, in_place: bool) -> Any:
    if _is_keys(a) or _is_keys(b):
        if function not in COMPARISONS:
            raise Unsupported(f"it applies {function.__name__} to the keys of a dict")
        a, b = (frozenset(ctx.call(tuple, (x,), {})) if _is_keys(x) else x for x in (a, b))
    if may_define_methods(ctx, a) or may_define_methods(ctx, b):
        op = _BY_FUNCTION[_IN_PLACE[function] if in_place else function]
        if (result := _call_operator_methods(ctx, op, a, b)) is not NotImplemented:
            return result
    if is_constant(a) and is_constant(b):
        return ctx.fold_constant(lambda: function(a, b))
    if is_number(a) and is_number(b) and function in UFUNCS:
        return apply_operator(ctx, function, a, b)
    kinds = (type(a), type(b))
    are_texts = strings.is_string(a), strings.is_string(b)
    if (
        all(are_texts)
        or (are_texts[0] and function is operator.mod)
        or (any(are_texts) and function is operator.mul)
    ):
        return strings.apply_string_operator(ctx, function, a, b)
    is_mismatch = any(map(is_tuple, (a, b))) and any(
        is_number(x) and split_number(x)[1] is True for x in (a, b)
    )
    if a is None or b is None or any(are_texts) or (is_mismatch and function is not operator.mul):
        if function not in (operator.eq, operator.ne) and not {Instance, External} & set(kinds):
            ctx.fail(TypeError, f"unsupported operand types for {function.__name__}")
        if ArrayProxy not in kinds and not {Instance, External} & set(kinds):
            return function is operator.ne
    if ArrayProxy in kinds and not {Instance, External} & {type(x) for x in (a, b) if not lists.is_list(x)}:
        is_list_first = lists.is_list(a) and in_place
        if not is_list_first:
            return numpy_calls.call_composition(
                ctx, _IN_PLACE[function] if in_place and kinds[0] is ArrayProxy else function, (a, b)
            )
    if any(map(is_number, (a, b))) and any(is_tuple(x) or lists.is_list(x) for x in (a, b)):
        # One of NumPy's scalars makes an array of a sequence, except to repeat it.
        scalar = a if is_number(a) else b
        is_repeated = function is operator.mul and get_kind(scalar) in "ib"
        if not is_repeated and not in_place and not ctx.decide(split_number(scalar)[1]):
            a, b = (x if x is scalar else ctx.call(np.asarray, (x,), {}) for x in (a, b))
            return _binary(ctx, function, a, b, False)
    if any(is_tuple(item) or lists.is_list(item) for item in (a, b)):
        return _apply_to_sequences(ctx, function, a, b, in_place)
    raise Unsupported(
        f"it applies {function.__name__.rstrip('_')} to {ctx.describe_value(a)} and {ctx.describe_value(b)}"
    )


def apply_unary(ctx: Context, function: Callable[..., Any], x: Any) -> Any:
    x = narrow(ctx, x)
    if (method := find_method(ctx, x, f"__{function.__name__}__")) is not None:
        return ctx.call(method, (), {})
    if is_constant(x):
        return ctx.fold_constant(lambda: function(x))
    if is_number(x):
        return apply_operator(ctx, function, x)
    if type(x) is ArrayProxy:
        return numpy_calls.call_composition(ctx, function, (x,))
    return ctx.call_special_method(x, f"__{function.__name__}__")


def is_identical(ctx: Context, a: Any, b: Any) -> Scalar:
    if type(b) is TaggedUnion and type(a) is not TaggedUnion:
        a, b = b, a
    if type(a) is TaggedUnion:
        return ctx.any_of(
            *[
                ctx.all_of(condition, is_identical(ctx, item, b))
                for condition, item in get_alternatives(ctx, a)
            ]
        )
    if type(a) is bool and is_number(b):
        a, b = b, a
    if type(b) is bool and is_number(a) and not is_constant(a):
        return get_kind(a) == "b" and ctx.all_of(a.python, a.value if b else ctx.negate(a.value))
    if type(a) is type(b) is DynamicList:
        return ctx.pure("same", "bool", a.reference, b.reference)
    if type(a) is type(b) is External and a is not b:
        ctx.externals.guard_distinct(a, b)
    is_value = (
        is_number(a) or is_tuple(a) or type(a) in (ArrayProxy, PythonObject, CodePointArray, CodePoint, str)
    )
    is_alike = type(a) is type(b) or (is_number(a) and is_number(b))
    if a is not b and is_value and is_alike and type(a) is not bool:
        raise Unsupported("it asks whether two arrays, numbers or tuples are one object")
    if a is b and type(a) in (int, str, bytes, frozenset, range):
        ctx.externals.guard_value_identity(a)
    return a is b


def contains(ctx: Context, item: Any, container: Any) -> Scalar:
    item, container = narrow(ctx, item), narrow(ctx, container)
    if (method := find_method(ctx, container, "__contains__")) is not None:
        return evaluate_truth(ctx, ctx.call(method, (item,), {}))
    if is_constant(item) and is_constant(container):
        return ctx.fold_constant(lambda: item in container)
    if type(container) is StaticDict or ctx.is_dict(container):
        return ctx.negate(is_identical(ctx, lookup(ctx, container, item), UNBOUND))
    if strings.is_string(container) and not (type(item) is CodePoint and type(container) is not PythonObject):
        return evaluate_truth(ctx, ctx.call_python(operator.contains, (container, item), True))
    if type(container) is ArrayProxy:
        return evaluate_truth(ctx, ctx.call(prelude.array_contains, (container, item), {}))
    if type(container) in (Instance, External) and not lists.is_list(container):
        return evaluate_truth(ctx, ctx.call_special_method(container, "__contains__", item))
    return evaluate_truth(
        ctx,
        ctx.call(
            prelude.contains, (tuple(container) if type(container) is frozenset else container, item), {}
        ),
    )
