"""The library functions and methods that the interpreter knows, found by their identity."""

from __future__ import annotations

import bisect
import collections
import copy
import functools
import heapq
import itertools
import logging
import math
import operator
import random
import time
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ndflow.frontend.ast import (
    callbacks,
    derivatives,
    draws,
    expressions,
    for_loops,
    hashing,
    introspection,
    joining,
    lists,
    mathematics,
    names,
    numpy_calls,
    operators,
    prelude,
    strings,
    subscripts,
    transforms,
)
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.mathematics import RULES, rule
from ndflow.frontend.ast.types import ArrayType, NeedsMemory, make_tuple
from ndflow.frontend.ast.values import (
    UNBOUND,
    CodePoint,
    DynamicList,
    DynamicRange,
    External,
    Instance,
    LazyIterator,
    PythonObject,
    RandomStream,
    StaticDict,
    SuperProxy,
    is_constant,
    is_tuple,
    narrow,
)
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.arrays import ArrayProxy, load_element, to_proxy
from ndflow.ir.proxies.numbers import (
    get_kind,
    is_number,
    make_integer,
    make_number,
    split_number,
    to_index,
)
from ndflow.ir.structured import Exit, dtype_name, get_dtype
from ndflow.numpy.inspection import NEED_REAL_ARRAYS
from ndflow.numpy.namespace import counterpart
from ndflow.numpy.registry import Function, native
from ndflow.numpy.scalar_types import ScalarType, is_number_type
from ndflow.numpy.ufuncs import Ufunc
from ndflow.scipy.lookup import counterpart as scipy_counterpart
from ndflow.scipy.registry import Rule
from ndflow.semantics import summation
from ndflow.semantics.language import FrozenDict
from ndflow.semantics.operators import BINARY_OPERATORS, UNARY_OPERATORS
from ndflow.semantics.purity import FOLDABLE_FUNCTIONS, LOGGING_METHODS
from ndflow.transforms.autodiff import functional
from ndflow.transforms.control_flow import functional as control_flow

_JOINING = (np.stack, np.concatenate, np.vstack, np.hstack, np.column_stack)
_IN_PRELUDE: dict[Any, tuple[Any, ...]] = {
    **{function: (definition,) for function, definition in summation.DEFINITIONS.items()},
    any: (prelude.any_true,),
    all: (prelude.all_true,),
    list: (prelude.make_list,),
    map: (prelude.map_items,),
    filter: (prelude.filter_items,),
    math.gcd: (prelude.gcd,),
    math.isclose: (prelude.isclose,),
    itertools.product: (prelude.product,),
    itertools.count: (prelude.count_up,),
    itertools.chain: (prelude.chain,),
    itertools.pairwise: (prelude.pairwise,),
    itertools.accumulate: (prelude.accumulate,),
    itertools.combinations: (prelude.combinations, 1),
    itertools.combinations_with_replacement: (prelude.combinations, 0),
    functools.reduce: (prelude.reduce_items,),
    math.dist: (prelude.compute_distance,),
    np.fromiter: (prelude.from_iterable,),
    np.vectorize: (prelude.vectorize,),
    np.apply_along_axis: (prelude.apply_along_axis,),
    np.ndindex: (prelude.ndindex,),
    np.ndenumerate: (prelude.ndenumerate,),
    bisect.bisect_left: (prelude.bisect, False),
    bisect.bisect_right: (prelude.bisect, True),
    bisect.insort_left: (prelude.insort, False),
    bisect.insort_right: (prelude.insort, True),
    **{getattr(heapq, name): (getattr(prelude, name),) for name in vars(prelude) if name.startswith("heap")},
    **{
        getattr(operator, name): (getattr(prelude, name),)
        for name in vars(operator)
        if name.endswith("_none")
    },
}
for _function, (_body, *_first) in _IN_PRELUDE.items():
    RULES[_function] = lambda ctx, *args, _body=_body, _first=_first, **kwargs: ctx.call(
        _body, (*_first, *args), kwargs
    )
for _symbol, _op in BINARY_OPERATORS.items():
    _plain = BINARY_OPERATORS[_symbol[:-1]] if _op.in_place else _op
    RULES[_op.function] = lambda ctx, a, b, _op=_op, _plain=_plain: operators.apply_binary(
        ctx, _plain.function, a, b, bool(_op.in_place)
    )
for _op in UNARY_OPERATORS.values():
    RULES[_op.function] = lambda ctx, x, _op=_op: operators.apply_unary(ctx, _op.function, x)

RULES[zip], RULES[enumerate], RULES[reversed] = (
    for_loops.make_zip,
    for_loops.make_enumerate,
    for_loops.make_reversed,
)
RULES[prelude.deoptimize] = lambda ctx: ctx.leave(Exit.DEOPTIMIZED)
RULES[prelude.is_same_item] = lambda ctx, a, b: make_number(ctx, operators.is_same_item(ctx, a, b), True)
RULES[tuple] = lambda ctx, items: tuple(for_loops.unpack(ctx, narrow(ctx, items)))
RULES[slice] = lambda ctx, *bounds: slice(*bounds)
RULES[print] = lambda ctx, *args, **kwargs: ctx.emit_effect(print, args, kwargs)
for _function in (str, repr, format, bin, hex):
    RULES[_function] = lambda ctx, *args, _function=_function: callbacks.format_string(ctx, _function, args)


RULES[np.ndarray] = lambda ctx, shape, dtype=float: ctx.call(np.empty, (shape, dtype), {})
RULES[operator.getitem] = subscripts.get_item
RULES[functional.stop_gradient], RULES[functional.jvp] = transforms.stop_gradient, derivatives.jvp
RULES[control_flow.cond], RULES[control_flow.while_loop] = transforms.cond, transforms.while_loop
for _transform in transforms.RULES:
    RULES[_transform] = lambda ctx, *args, _transform=_transform, **kwargs: transforms.apply_transform(
        ctx, _transform, *args, **kwargs
    )
RULES[set] = lambda ctx, items=(): ctx.make_hash_table(set, _drop_order(ctx, items))
RULES[collections.Counter] = lambda ctx, items=(): ctx.make_hash_table(collections.Counter, items)
RULES[collections.defaultdict] = lambda ctx, factory: ctx.make_hash_table(
    collections.defaultdict, (), factory
)
RULES[chr] = lambda ctx, code: ctx.call_python(chr, (code,), "")
RULES[ord] = lambda ctx, x: x[0] if type(x := narrow(ctx, x)) is CodePoint else ctx.call_python(ord, (x,), 1)
RULES[sorted] = lambda ctx, items, /, **options: ctx.call(
    prelude.sort_items, (items if "key" in options else _drop_order(ctx, items),), options
)
for _function in (time.time, time.perf_counter, time.process_time, time.monotonic):
    RULES[_function] = lambda ctx, _function=_function: ctx.call_volatile(_function, 1.0)
for _function in [getattr(logging, name) for name in LOGGING_METHODS]:
    RULES[_function] = lambda ctx, *args, _function=_function, **kwargs: ctx.emit_effect(
        _function, args, kwargs
    )


def _drop_order(ctx: Context, items: Any) -> Any:
    """For a function to which the order of a set does not matter."""
    return ctx.call(hashing.iterate_unordered, (items,), {}) if ctx.is_hash_table(items) else items


@rule(prelude.raise_unsupported)
def _refuse(ctx: Context, reason: str) -> None:
    raise Unsupported(reason)


@rule(next)
def _next(ctx: Context, iterator: Any, *default: Any) -> Any:
    if type(iterator) is Instance and iterator.cls is prelude.Cursor:
        return ctx.call(prelude.Cursor.advance, (iterator, *default), {})
    if type(iterator) is not LazyIterator or iterator.view:
        raise Unsupported(f"it takes the next item of {ctx.describe_value(iterator)}")
    return ctx.call(prelude.take_first, (iterator, *default), {})


@rule(iter)
def _iter(ctx: Context, items: Any) -> Any:
    if type(items := narrow(ctx, items)) is LazyIterator:
        return for_loops.make_iterator(ctx, items.sequence) if items.view else items
    if not (lists.is_list(items) or is_tuple(items) or type(items) in (ArrayProxy, DynamicRange, range)):
        raise Unsupported(f"it makes an iterator of {ctx.describe_value(items)}")
    cursor = Instance(ctx.get_location(), prelude.Cursor)
    ctx.state.update({(cursor, None): True, (cursor, "items"): items, (cursor, "position"): 0})
    return cursor


@rule(super)
def _super(ctx: Context, *args: Any) -> SuperProxy:
    cls, owner = args or (names.load(ctx, "__class__"), ctx.frame.first_argument)
    if type(owner) not in (Instance, External) or not isinstance(cls, type):
        raise Unsupported("it calls super outside a method of an instance")
    return SuperProxy(cls, owner)


@rule(dict)
def _dict(ctx: Context, other: Any = (), /, **items: Any) -> Any:
    if type(other) is LazyIterator and other.sequence and type(other.sequence.length()) is int:
        other = ctx.call(tuple, (other,), {})
    if type(other) is StaticDict or ctx.is_dict(other) or is_tuple(other):
        return expressions.make_dict(
            ctx, [*(other if is_tuple(other) else ctx.get_dict_items(other)), *items.items()]
        )
    table = ctx.make_hash_table(dict, other)
    return ctx.call(hashing.fill_table, (table, tuple(items.items())), {})


@rule(FrozenDict)
def _frozendict(ctx: Context, /, *args: Any, **items: Any) -> Any:
    created = _dict(ctx, *args, **items)
    if type(created) is not StaticDict:
        raise Unsupported("it makes a frozendict whose keys are only known at run time")
    created.cls = FrozenDict
    return created


@rule(warnings.warn)
def _warn(ctx: Context, message: Any, category: Any = UserWarning, stacklevel: Any = 1) -> None:
    if not is_constant(category):
        raise Unsupported("it warns with a category that is only known at run time")
    if not (type(stacklevel) is int and stacklevel <= 1):
        # Only Python has the frames of the callers.
        ctx.leave(Exit.DEOPTIMIZED)
    namespace = ctx.frame.home.value.__globals__
    registry = functools.partial(namespace.setdefault, "__warningregistry__", {})
    location = (category, ctx.site.code.co_filename, ctx.site.line, namespace.get("__name__"))
    ctx.requires_capture = True
    callbacks.emit_effect(
        ctx, lambda text: warnings.warn_explicit(text, *location, registry()), (message,), {}
    )


@rule(len)
def _len(ctx: Context, value: Any) -> Any:
    value = narrow(ctx, value)
    if type(value) in (Instance, External) and not lists.is_list(value) and not ctx.is_dict(value):
        return ctx.call_special_method(value, "__len__")
    if (method := operators.find_method(ctx, value, "__len__")) is not None:
        return ctx.call(method, (), {})
    if type(value) is PythonObject:
        return ctx.call_python(len, (value,), 1)
    if (
        isinstance(value, RandomStream)
        or (type(value) is LazyIterator and not value.view)
        or (sequence := for_loops.as_indexed(ctx, value)) is None
    ):
        raise Unsupported(f"it takes the length of {ctx.describe_value(value)}")
    return make_integer(ctx, sequence.length())


@rule(range)
def _range(ctx: Context, *args: Any) -> DynamicRange:
    if not 1 <= len(args) <= 3:
        raise Unsupported(f"range is given {len(args)} arguments")
    picked = [narrow(ctx, item) for item in args]
    picked = [
        make_number(ctx, load_element(ctx, x.term), False) if type(x) is ArrayProxy and not x.ndim else x
        for x in picked
    ]
    if any(item is None or (is_number(item) and get_kind(item) in "fc") for item in picked):
        ctx.fail(TypeError, "the arguments of range must be integers")
    bounds = [to_index(ctx, item) for item in picked]
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    ctx.fail_if(ctx.compare("equal", step, 0), ValueError, "range() arg 3 must not be zero")
    return DynamicRange(start, stop, step)


def _select_extremum(is_max: bool, ctx: Context, *args: Any, **options: Any) -> Any:
    items = args if len(args) > 1 else lists.get_static_items(ctx, args[0]) if is_tuple(args[0]) else None
    if len(args) > 1 and "default" in options:
        raise Unsupported("min or max is given several values and a default")
    if options or not items:
        given = args if len(args) > 1 else args[0]
        return ctx.call(
            prelude.find_extremum, (is_max, given if "key" in options else _drop_order(ctx, given)), options
        )
    best = items[0]
    for item in items[1:]:
        best = ctx.fork_cases(functools.partial(_select_of_two, ctx, is_max, best, item))
    return best


def _select_of_two(ctx: Context, is_max: bool, best: Any, item: Any) -> Any:
    best, item = narrow(ctx, best), narrow(ctx, item)
    wins = operators.evaluate_truth(
        ctx, operators.apply_binary(ctx, operator.gt if is_max else operator.lt, item, best)
    )
    if is_number(best) and is_number(item):
        (old, was_python), (new, is_python) = split_number(best), split_number(item)
        # A trace selects without keeping whose number has won.
        ctx.requires_capture |= was_python is not is_python
        if get_dtype(old) == get_dtype(new):
            is_whole = get_dtype(old) == "int64"
            value = (
                (ctx.larger if is_max else ctx.smaller)(old, new) if is_whole else ctx.select(wins, new, old)
            )
            return make_number(ctx, value, ctx.select(wins, is_python, was_python))
    return ctx.branch(wins, lambda: item, lambda: best)


RULES[max], RULES[min] = functools.partial(_select_extremum, True), functools.partial(_select_extremum, False)


@rule(collections.deque)
def _deque(ctx: Context, iterable: Any = ()) -> Any:
    created = lists.make_list(ctx, (), collections.deque)
    ctx.call(prelude.list_extend, (created, iterable), {})
    return created


@rule(copy.copy, copy.deepcopy)
def _copy(ctx: Context, value: Any) -> Any:
    value = narrow(ctx, value)
    if not (is_number(value) or type(value) is ArrayProxy):
        raise Unsupported(f"it copies {ctx.describe_value(value)}")
    return value if is_number(value) else ctx.call(np.copy, (value,), {})


@rule(np.shape)
def _shape(ctx: Context, a: Any) -> Any:
    return (
        ()
        if is_number(a := narrow(ctx, a))
        else expressions.load_attribute(ctx, ctx.call(np.asarray, (a,), {}), "shape")
    )


@rule(np.size)
def _size(ctx: Context, a: Any, axis: Any = None) -> Any:
    shape = ctx.call(np.shape, (a,), {})
    if axis is not None and not (type(axis) is int and -len(shape) <= axis < len(shape)):
        raise Unsupported("np.size is given several axes, or one that is out of range")
    return (
        ctx.call(math.prod, (shape,), {}) if axis is None else ctx.call(operator.getitem, (shape, axis), {})
    )


def _test_overlap(function: Any, ctx: Context, a: Any, b: Any, /) -> Any:
    """NumPy compares the run-time addresses."""
    arrays = narrow(ctx, a), narrow(ctx, b)
    if ctx.is_transformed() or any(type(array) is not ArrayProxy for array in arrays):
        raise Unsupported(f"it calls {function.__name__}")
    ctx.requires_capture = True
    return ctx.call_python(function, arrays, True)


for _function in (np.shares_memory, np.may_share_memory):
    RULES[_function] = functools.partial(_test_overlap, _function)


@rule(np.isscalar)
def _isscalar(ctx: Context, value: Any) -> bool:
    return is_number(value := narrow(ctx, value)) or strings.is_string(value) or type(value) is bytes


def _construct_scalar(ctx: Context, cls: type, value: Any = 0) -> Any:
    value, dtype = narrow(ctx, value), dtype_name(np.dtype(cls))
    if is_constant(value) and not is_tuple(value):
        return ctx.fold_constant(lambda: cls(value))
    if not is_number(value):
        return ctx.call(np.array, (value, cls), {})
    if "int" in dtype and ctx.decide(split_number(value)[1]):
        return make_number(ctx, subscripts.cast_element(ctx, value, dtype), False)
    if get_kind(value) == "c" and "complex" not in dtype:
        raise Unsupported("a complex number is made a real one")
    return make_number(ctx, ctx.cast(split_number(value)[0], dtype), False)


def _holds_like_arrays(value: Any) -> bool:
    item = value.layout.root.item if type(value) is DynamicList else None
    return type(item) is ArrayType and len(item.shape) > 0


def _is_only_an_axis(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    return kwargs.keys() <= {"axis"} and [type(item) for item in (*args, *kwargs.values())] in ([], [int])


def call(ctx: Context, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, (Function, Ufunc)) and function._numpy is not None:
        function = function._numpy
    elif isinstance(function, ScalarType):
        function = function.__mro__[1]
    is_hashable = isinstance(function, Hashable)
    is_special = args and function in (len, bool, abs) and operators.may_define_methods(ctx, args[0])
    if (
        is_hashable
        and function in FOLDABLE_FUNCTIONS
        and not is_special
        and is_constant((*args, *kwargs.values()))
    ):
        return ctx.fold_constant(lambda: function(*args, **kwargs))
    if function in (int, float) and args and strings.is_string(args[0]) and not kwargs:
        return ctx.call_python(function, args, function())
    if is_hashable and function in RULES:
        try:
            return RULES[function](ctx, *args, **kwargs)
        except TypeError as error:
            raise Unsupported(
                f"{ctx.describe_value(function)} is called in an unusual way ({error})"
            ) from None
    if function in _JOINING and args and _holds_like_arrays(args[0]) and _is_only_an_axis(args[1:], kwargs):
        return ctx.call(getattr(joining, function.__name__), args, kwargs)
    if is_number_type(function) and not kwargs:
        return _construct_scalar(ctx, function, *args)
    if (getattr(function, "__module__", "") or "").startswith("numpy.random"):
        if function in (np.random.default_rng, np.random.RandomState):
            return draws.seed_generator(function, ctx, *args, **kwargs)
        if function in (np.random.seed, np.random.sample, np.random.ranf):
            name = "seed" if function is np.random.seed else "random_sample"
            return draws.call_method(ctx, ctx.externals.constant(np.random.mtrand._rand), name, args, kwargs)
    if isinstance(function, np.ufunc) and (function.__name__ in dir(np) or hasattr(function, "types")):
        return numpy_calls.call(
            ctx, function, scipy_counterpart(function) or counterpart(function), args, kwargs
        )
    if type(found := scipy_counterpart(function)) is Rule:
        return numpy_calls.call(ctx, function, found, args, kwargs)
    replacement = counterpart(function)
    if (
        isinstance(replacement, Function)
        and replacement in native.values()
        and function not in NEED_REAL_ARRAYS
    ):
        return numpy_calls.call(ctx, function, replacement, args, kwargs)
    raise Unsupported(f"it calls {ctx.describe_value(function)}")


def _make_array_method(name: str) -> Any:
    def function(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    function.__name__ = name
    return function


def _call_list_method(
    ctx: Context, owner: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    cls = tuple if is_tuple(owner) else lists.get_class(owner)
    if not hasattr(cls, name):
        ctx.fail(AttributeError, f"a {cls.__name__} has no attribute {name!r}")
    if type(owner) is External and getattr(owner.value, "maxlen", None) is not None:
        raise Unsupported("it uses a deque with a maximum length")
    if (kwargs and name != "sort") or (
        args and (name == "copy" or (cls is collections.deque and "pop" in name))
    ):
        raise Unsupported(f"{name} of a {cls.__name__} is given arguments that it does not take")
    if name == "append" and len(args) == 1:
        return lists.append(ctx, owner, args[0])
    if name in ("pop", "popleft") and (
        not args or (len(args) == 1 and type(args[0]) is int and args[0] in (0, -1))
    ):
        return lists.pop(ctx, owner, first=name == "popleft" or list(args) == [0])
    if name == "copy":
        return ctx.call(cls, (owner,), {})
    body = getattr(prelude, f"list_{'take' if name == 'pop' else name}", None)
    if body is None:
        raise Unsupported(f"it calls {name} of a {cls.__name__}")
    return ctx.call(body, (owner, *args), kwargs)


def _call_dict_method(
    ctx: Context, owner: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    argument_counts = {"get": (1, 2), "items": (0,), "keys": (0,), "values": (0,), "copy": (0,)}.get(name)
    if argument_counts is not None and (kwargs or len(args) not in argument_counts):
        raise Unsupported(f"{name} of a dict is given arguments that it does not take")
    if name == "get":
        found = subscripts.lookup(ctx, owner, narrow(ctx, args[0]))
        return ctx.fork_cases(
            lambda: (*args, None)[1] if narrow(ctx, found) is UNBOUND else narrow(ctx, found)
        )
    if argument_counts is None:
        if type(owner) is StaticDict and owner.cls is dict:
            raise NeedsMemory([owner])
        raise Unsupported(f"it calls {name} of a dict")
    pairs = ctx.get_dict_items(owner)
    if name == "copy":
        return (
            owner if introspection.get_type(ctx, owner) is FrozenDict else expressions.make_dict(ctx, pairs)
        )

    def present() -> tuple[Any, ...]:
        """A view shows what the dict holds when each item is asked for."""
        now = ctx.get_dict_items(owner)
        if [key for key, _ in now] != [key for key, _ in pairs]:
            raise Unsupported("a dict gains or loses a key while a view of it is in use")
        return tuple(pair if name == "items" else pair[name == "values"] for pair in now)

    first: Any = for_loops.as_indexed(ctx, present())
    live = first._replace(
        length=lambda: len(present()), item=lambda index: lists.get_item_unchecked(ctx, present(), index)
    )
    view = for_loops.make_iterator(ctx, live)
    view.view = name
    return view


def call_method(ctx: Context, owner: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(owner, RandomStream) or (type(owner) is External and type(owner.value) is random.Random):
        return draws.call_method(ctx, owner, name, args, kwargs)
    if type(owner) is ArrayProxy and name in ("item", "tolist", "numpy") and not kwargs:
        if name == "item" and not args:
            ctx.fail_if(
                ctx.compare("not_equal", ctx.product(owner.term.shape), 1),
                ValueError,
                "only an array of size 1 has an item",
            )
            return mathematics.call_number_method(
                ctx, make_number(ctx, load_element(ctx, owner.term), False), name
            )
        if args:
            raise Unsupported(f"it calls {name} with arguments")
        return owner if name == "numpy" else ctx.call(prelude.to_list, (owner,), {})
    if (
        is_number(owner)
        and not (args or kwargs)
        and (result := mathematics.call_number_method(ctx, owner, name)) is not None
    ):
        return result
    if type(owner) is ArrayProxy or (is_number(owner) and not ctx.decide(split_number(owner)[1])):
        if name in ("resize", "setflags", "tofile", "dump"):
            raise Unsupported(f"it calls {name} of an array")
        function = _make_array_method(name)
        owner = owner if type(owner) is ArrayProxy else to_proxy(ctx, split_number(owner)[0])
        return numpy_calls.call(ctx, function, function, (owner, *args), kwargs)
    if isinstance(owner, (np.ufunc, Ufunc)):
        ufunc = getattr(owner, "_numpy", owner)
        return numpy_calls.call(ctx, getattr(ufunc, name), getattr(counterpart(ufunc), name), args, kwargs)
    if type(owner).__module__.startswith("scipy.stats") and not hasattr(owner, "dist"):
        method = getattr(owner, name)
        if (found := scipy_counterpart(method)) is not None and name != "rvs":
            return numpy_calls.call(ctx, method, found, args, kwargs)
    if is_constant((owner, *args, *kwargs.values())) and not isinstance(owner, type):
        return ctx.fold_constant(lambda: getattr(owner, name)(*args, **kwargs))
    if is_tuple(owner) and name == "_replace" and not args and set(kwargs) <= set(owner._fields):
        return make_tuple(
            type(owner), [kwargs.get(field, item) for field, item in zip(owner._fields, owner, strict=True)]
        )
    if lists.is_list(owner) or is_tuple(owner):
        return _call_list_method(ctx, owner, name, args, kwargs)
    if type(owner) is StaticDict or ctx.is_dict(owner):
        return _call_dict_method(ctx, owner, name, args, kwargs)
    if strings.is_string(owner):
        return strings.call_method(ctx, owner, name, args, kwargs)
    if type(owner) is External and isinstance(owner.value, logging.Logger):
        return ctx.emit_effect(getattr(type(owner.value), name), (owner, *args), kwargs)
    raise Unsupported(f"it calls {name} of {ctx.describe_value(owner)}")
