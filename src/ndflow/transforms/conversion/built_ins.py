"""The built-in functions, and their kin in the standard library, as converted code has them.

Each takes the conversion first. They answer for the value that an ndflow array stands for, keep gradients,
and reach the user's special methods through the conversion.
"""

from __future__ import annotations

import builtins
import copy
import dataclasses
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dispatch import Use, read
from ndflow.core.dtypes import FLOAT64, INDEX, DType, kind
from ndflow.primitives.conversion import WeakArray, WeakScalar, as_array
from ndflow.primitives.creation import element
from ndflow.primitives.pointwise import where
from ndflow.semantics import summation
from ndflow.semantics.language import FrozenDict
from ndflow.semantics.operators import BINARY_OPERATORS
from ndflow.transforms.autodiff.reverse import is_tape_recording
from ndflow.transforms.batching.batcher import Rows
from ndflow.transforms.conversion.numbers import TracedFloat, sum_exactly, traced_float
from ndflow.transforms.conversion.opaque import OpaqueCall
from ndflow.transforms.conversion.operators import MISSING
from ndflow.transforms.conversion.rewriting import CAN_CONVERT

#: By the identity of each function.
OVERLOADS: dict[int, Callable[..., Any]] = {}
#: Beyond this many elements a traced `tolist` is no gain.
_MAX_LISTED = 4096


def _overloads(*originals: Any) -> Callable[[Any], Any]:
    def register(overload: Any) -> Any:
        for original in originals:
            OVERLOADS[id(original)] = functools.partial(overload, original)
        return overload

    return register


def _get_type_example(value: Any) -> Any:
    """Something of the type that the undecorated function would have here."""
    cls = type(value)
    if issubclass(cls, (WeakScalar, WeakArray)):
        return value.python_type()
    if issubclass(cls, Array):
        return value if cls.__name__ == "Variable" else value._data
    return value.__class__() if getattr(cls, "_stands_for_a_value", False) else value


@_overloads(type)
def _type(original: Any, scope: Any, *args: Any, **kwargs: Any) -> Any:
    return type(_get_type_example(args[0])) if len(args) == 1 and not kwargs else original(*args, **kwargs)


@_overloads(isinstance)
def _isinstance(original: Any, scope: Any, value: Any, classes: Any, /) -> bool:
    data = value._data if issubclass(type(value), Array) and value.trainable else _get_type_example(value)
    return isinstance(value, classes) or (data is not value and isinstance(data, classes))


@_overloads(getattr)
def _getattr(original: Any, scope: Any, value: Any, name: str, default: Any = MISSING, /) -> Any:
    try:
        return scope.load_attribute(value, _check_name(scope, name))
    except AttributeError:
        if default is MISSING:
            raise
    return default


def _check_name(scope: Any, name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"attribute name must be string, not {type(name).__name__!r}")
    return scope.concretize(name)


@_overloads(hasattr)
def _hasattr(original: Any, scope: Any, value: Any, name: str, /) -> bool:
    if (sample := _get_type_example(value)) is not value:
        is_pythons = name in ("__len__", "__iter__", "__setitem__", "__float__", "__index__", "__round__")
        return hasattr(sample, name) or (not is_pythons and hasattr(value, name))
    return _getattr(getattr, scope, value, name, _hasattr) is not _hasattr


@_overloads(setattr, delattr)
def _setattr(original: Any, scope: Any, value: Any, name: str, new: Any = MISSING, /) -> None:
    if (new is MISSING) == (original is setattr):
        original(value, name, *([] if new is MISSING else [new]))  # which raises
    scope.store_attribute(new, value, _check_name(scope, name))


@_overloads(vars)
def _vars(original: Any, scope: Any, value: Any = MISSING, /) -> Any:
    if value is MISSING:
        return sys._getframe(1).f_locals
    return scope.load_attribute(value, "__dict__") if hasattr(value, "__dict__") else vars(value)


@_overloads(eval, exec)
def _evaluate(
    original: Any, scope: Any, source: Any, /, globals: Any = None, locals: Any = None, **kwargs: Any
) -> Any:
    """Under a tape the code runs converted, as the function around it does."""
    scope.wrap_reflective(original)
    if globals is None:
        frame = sys._getframe(1)
        globals, locals = frame.f_globals, frame.f_locals if locals is None else locals
    source = scope.concretize(source)
    if not is_tape_recording():
        return original(source, globals, locals, **kwargs)
    call = OpaqueCall(scope, f"builtins.{original.__name__}")
    call.sources += scope.find_taint_sources([source])
    if isinstance(source, str):
        text = source.lstrip(" \t") if original is eval else source
        source = compile(text, "<string>", original.__name__, dont_inherit=True)
    if type(source) is CodeType and CAN_CONVERT:
        source = scope.convert_source(source)
    result = original(source, globals, locals, **kwargs)
    if not call.sources:
        return result
    # The source has differentiated numbers as literals, which it may have stored anywhere.
    if original is exec or callable(result):
        for array in call.sources:
            read(array, Use.NUMBER)
    return call.import_result(result, marks_arrays=True)


def _check_result(owner: Any, expected: type, result: Any) -> Any:
    """`result`, which the `__float__` or `__int__` of `owner` has returned."""
    if not isinstance(example := _get_type_example(result), expected):
        name = expected.__name__
        raise TypeError(
            f"{type(owner).__name__}.__{name}__ returned non-{name} (type {type(example).__name__})"
        )
    return result


@_overloads(float)
def _float(original: Any, scope: Any, value: Any = 0.0, /) -> Any:
    if scope.defines(value, "__float__"):
        return _float(float, scope, _check_result(value, float, scope.bind_special(value, "__float__")()))
    value = scope.to_operand(value)
    if issubclass(type(value), WeakScalar) and value.python_type is float:
        return value
    if (
        issubclass(type(value), Array)
        and kind(value.dtype) in "biuf"
        and not value.ndim
        and scope.is_tracked(value)
    ):
        return traced_float(value)
    return scope.wrap_pure(float, "builtins.float")(value)


def _to_list(x: Array) -> Any:
    return [_to_list(row) for row in x] if x.ndim else traced_float(x)


def call_array_method(scope: Any, name: str, x: Array, /, *args: Any, **kwargs: Any) -> Any:
    """The methods that would take an array's numbers out of ndflow."""
    if not scope.is_tracked(x):
        return getattr(x, name)(*args, **kwargs)
    if name == "__float__":
        return _float(float, scope, x)
    if name == "numpy" and not args:
        return as_array(x)[...] if x.trainable else as_array(x)
    if name == "item" and kind(x.dtype) == "f" and (args or x.size == 1):
        index = (args[0] if len(args) == 1 else args) if args else 0
        return traced_float(x[index] if isinstance(index, tuple) else x.reshape(-1)[index])
    if name == "tolist" and kind(x.dtype) == "f" and x.size <= _MAX_LISTED and not args:
        return _to_list(x)
    return scope.wrap_pure(getattr(x, name), f"numpy.ndarray.{name}")(*args, **kwargs)


@_overloads(len)
def _len(original: Any, scope: Any, value: Any, /) -> int:
    if scope.defines(value, "__len__"):
        length = operator.index(scope.bind_special(value, "__len__")())
        if length < 0:
            raise ValueError("__len__() should return >= 0")
        return length
    return scope.get_length(value)


@_overloads(bool, operator.truth, operator.not_)
def _bool(original: Any, scope: Any, value: Any = False, /) -> bool:
    return original(scope.prepare_condition(value))


@_overloads(abs, int, round, hash, reversed, next, math.floor, math.ceil, math.trunc, operator.index)
def _call_special_method(original: Any, scope: Any, *args: Any, **kwargs: Any) -> Any:
    name = f"__{original.__name__}__"
    if not args or kwargs:
        return scope.wrap_pure(original, f"builtins.{original.__name__}")(*args, **kwargs)
    value, *rest = args
    if not scope.defines(value, name):
        if original is reversed:
            return reversed(
                scope.read_contents(value) if hasattr(value, name) else list(scope.prepare_iterable(value))
            )
        is_number = issubclass(type(value), (Array, WeakScalar))
        function = original if is_number else scope.wrap_pure(original, f"builtins.{original.__name__}")
        return function(scope.to_operand(value), *rest)
    if original is int and not rest:
        return _check_result(value, int, scope.bind_special(value, name)())
    if original is not next or not rest:
        return scope.bind_special(value, name)(*rest)
    return next(iter(scope.bind_special(value, name), MISSING), *rest)


@_overloads(str, repr, ascii, format)
def _format_value(original: Any, scope: Any, *args: Any, **kwargs: Any) -> Any:
    if original is format and 0 < len(args) <= 2:
        return scope.format_value(args[0], args[1] if args[1:] else "", None)
    if len(args) != 1 or kwargs:
        return scope.wrap_pure(original, "builtins.str")(*args, **kwargs)
    return scope.format_value(args[0], "", original)


@_overloads(list, tuple, enumerate, zip, itertools.chain, itertools.product, itertools.zip_longest)
def _iterate_all(original: Any, scope: Any, *args: Any, **kwargs: Any) -> Any:
    if original is enumerate:
        return enumerate(*map(scope.prepare_iterable, args[:1]), *args[1:], **kwargs)
    return original(*map(scope.prepare_iterable, args), **kwargs)


@_overloads(itertools.islice, itertools.cycle, itertools.pairwise, itertools.tee)
@_overloads(itertools.combinations, itertools.permutations, itertools.combinations_with_replacement)
def _iterate_first(original: Any, scope: Any, items: Any, /, *args: Any, **kwargs: Any) -> Any:
    return original(scope.prepare_iterable(items), *map(scope.concretize, args), **kwargs)


@_overloads(iter)
def _iter(original: Any, scope: Any, value: Any, *sentinel: Any) -> Any:
    if scope.defines(value, "__iter__") and not sentinel:
        return scope.bind_special(value, "__iter__")()
    return iter(scope.defer_conversion(value), *sentinel) if sentinel else iter(scope.prepare_iterable(value))


@_overloads(map, itertools.starmap, functools.reduce)
def _apply_function(
    original: Any, scope: Any, function: Any, items: Any, /, *rest: Any, **kwargs: Any
) -> Any:
    rest = rest if original is functools.reduce else tuple(map(scope.prepare_iterable, rest))
    items = (
        map(scope.prepare_iterable, scope.prepare_iterable(items)) if original is itertools.starmap else items
    )
    return original(scope.resolve_callee(function), scope.prepare_iterable(items), *rest, **kwargs)


@_overloads(itertools.accumulate)
def _accumulate(original: Any, scope: Any, items: Any, func: Any = None, **kwargs: Any) -> Any:
    return original(scope.prepare_iterable(items), scope.resolve_callee(func or operator.add), **kwargs)


@_overloads(filter, itertools.filterfalse, itertools.takewhile, itertools.dropwhile)
def _filter_items(original: Any, scope: Any, function: Any, items: Any, /) -> Any:
    test = scope.resolve_callee(function or bool)
    return original(lambda item: scope.prepare_condition(test(item)), scope.prepare_iterable(items))


@_overloads(any, all)
def _test_items(original: Any, scope: Any, items: Any, /) -> bool:
    return original(map(scope.prepare_condition, scope.prepare_iterable(items)))


@_overloads(set, frozenset)
def _make_set(original: Any, scope: Any, items: Any = (), /) -> Any:
    return original(map(scope.prepare_key, scope.prepare_iterable(items)))


@_overloads(dict, FrozenDict)
def _dict(original: Any, scope: Any, items: Any = (), /, **kwargs: Any) -> Any:
    if hasattr(items, "keys"):
        return original(scope.prepare_mapping(items), **kwargs)
    return original(
        scope.prepare_keys(dict(map(scope.prepare_iterable, scope.prepare_iterable(items)))), **kwargs
    )


def make_sort_key(scope: Any, key: Any) -> Callable[[Any], Any]:
    function = None if key is None else scope.resolve_callee(key)
    return lambda item: scope.prepare_comparand(item if function is None else function(item))


@_overloads(sorted)
def _sorted(original: Any, scope: Any, items: Any, /, *, key: Any = None, **kwargs: Any) -> list[Any]:
    return sorted(scope.prepare_iterable(items), key=make_sort_key(scope, key), **kwargs)


@_overloads(sum)
def _sum(original: Any, scope: Any, items: Any, /, start: Any = 0) -> Any:
    items = list(scope.prepare_iterable(items))
    if isinstance(start, str) or {type(start), *map(type, items)} <= {int, float, bool, complex}:
        return sum(items, start)
    if any(_type(type, scope, element) is float for element in items):
        return scope.resolve_callee(summation.sum_items)(items, start)
    for item in items:
        start = scope.binary(start, item, "+")
    return start


@_overloads(*summation.DEFINITIONS.keys() - {sum})
def _call_definition(original: Any, scope: Any, *args: Any, **kwargs: Any) -> Any:
    return scope.resolve_callee(summation.DEFINITIONS[original])(*args, **kwargs)


@_overloads(math.fsum)
def _fsum(original: Any, scope: Any, items: Any, /) -> Any:
    items = [_float(float, scope, item) for item in scope.prepare_iterable(items)]
    return sum_exactly(items) if any(issubclass(type(x), TracedFloat) for x in items) else math.fsum(items)


def _fits(value: Any, dtype: DType) -> bool:
    """Whether a scalar of this dtype can stand for the value, with no change to the number."""
    if type(value) is Array:
        return value._is_scalar and value.dtype == dtype
    if dtype == FLOAT64 and not isinstance(value, Array) and isinstance(value, float):
        return True
    if type(value) not in ((int, float) if kind(dtype) == "f" else (int,)):
        return False
    try:
        with np.errstate(all="ignore"):
            return dtype.type(value).item() == value
    except OverflowError:
        return False


def _needs_branch(values: Any, dtype: DType) -> bool:
    """Whether the result must keep the type of a Python number that wins, which a select would lose.

    Without data there is no branch to take. A batch takes one for narrow integers, which would wrap around.
    """
    backings = [value._backing for value in values if type(value) is Array]
    if not 0 < len(backings) < sum(not isinstance(value, np.generic) for value in values):
        return False
    is_narrow = kind(dtype) in "iu" and dtype != INDEX
    return all(backing is None or (is_narrow and type(backing) is Rows) for backing in backings)


@_overloads(min, max)
def _select_extremum(original: Any, scope: Any, *args: Any, key: Any = None, **kwargs: Any) -> Any:
    """On scalars of one dtype it selects and does not branch, so that it compiles and batches."""
    values = list(scope.prepare_iterable(args[0])) if len(args) == 1 else args
    first = next((value for value in values if type(value) is Array), None)
    are_floats = first is None and any(issubclass(type(value), TracedFloat) for value in values)
    dtype = FLOAT64 if first is None else first.dtype
    if are_floats:
        selects = all(isinstance(value, float) for value in values)
    else:
        selects = first is not None and kind(dtype) in "iuf" and all(_fits(value, dtype) for value in values)
    if key is not None or kwargs or len(values) < 2 or not selects or _needs_branch(values, dtype):
        return original(*((values,) if len(args) == 1 else args), key=make_sort_key(scope, key), **kwargs)
    best, *others = [as_array(value, FLOAT64) for value in values] if are_floats else values
    for value in others:
        wins = value < best if original is min else value > best
        best = element(where(wins, value, best)) if isinstance(wins, Array) else value if wins else best
    return traced_float(best) if are_floats else best


@_overloads(dataclasses.replace)
def _replace(original: Any, scope: Any, instance: Any, /, **changes: Any) -> Any:
    fields = getattr(type(instance), "__dataclass_fields__", {})
    if not fields or any(not fields[name].init for name in changes.keys() & fields.keys()):
        return original(instance, **changes)
    kept = [item.name for item in dataclasses.fields(instance) if item.init and item.name not in changes]
    return scope.resolve_callee(type(instance))(
        **{name: scope.load_attribute(instance, name) for name in kept}, **changes
    )


def _copy_and_replace(scope: Any, instance: Any, /, **changes: Any) -> Any:
    if scope.defines(instance, "__replace__"):
        return scope.bind_special(instance, "__replace__")(**changes)
    if dataclasses.is_dataclass(instance):
        return _replace(dataclasses.replace, scope, instance, **changes)
    return scope.wrap_pure(copy.replace, "copy.replace")(instance, **changes)


if hasattr(copy, "replace"):
    OVERLOADS[id(copy.replace)] = _copy_and_replace


@_overloads(operator.attrgetter, operator.itemgetter)
def _make_getter(original: Any, scope: Any, *keys: Any) -> Any:
    original(*keys)

    def one(value: Any, key: Any) -> Any:
        if original is operator.itemgetter:
            return scope.load_item(value, key)
        return functools.reduce(scope.load_attribute, key.split("."), value)

    return lambda value: one(value, keys[0]) if len(keys) == 1 else tuple(one(value, key) for key in keys)


def _register_hook(original: Any, hook: Callable[..., Any]) -> None:
    OVERLOADS[id(original)] = hook


for _symbol, _operator in BINARY_OPERATORS.items():
    _register_hook(_operator.function, lambda scope, a, b, /, symbol=_symbol: scope.binary(a, b, symbol))
for _unary in ("neg", "pos", "invert"):
    _register_hook(getattr(operator, _unary), lambda scope, a, /, name=_unary: scope.unary(a, name))
_register_hook(operator.abs, OVERLOADS[id(abs)])
_register_hook(operator.getitem, lambda scope, container, key: scope.load_item(container, key))
_register_hook(operator.setitem, lambda scope, container, key, new: scope.store_item(new, container, key))
_register_hook(operator.delitem, lambda scope, container, key: scope.store_item(MISSING, container, key))
_register_hook(operator.is_, lambda scope, a, b: scope.is_identical(a, b, False))
_register_hook(operator.is_not, lambda scope, a, b: scope.is_identical(a, b, True))
_register_hook(operator.call, lambda scope, f, /, *args, **kwargs: scope.resolve_callee(f)(*args, **kwargs))
_register_hook(
    pow,
    lambda scope, base, exp, mod=None: scope.binary(base, exp, "**") if mod is None else pow(base, exp, mod),
)

#: These look at their caller's frame, or at no more than the types of their arguments.
UNCONVERTED_BUILT_INS = frozenset(
    map(id, (super, locals, dir, callable, issubclass, breakpoint, sys._getframe, builtins.__build_class__))
)
