"""Calls of Python functions and classes. A function is inlined, unless it is recursive."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from ndflow.frontend.ast import attributes, expressions, prelude, statements
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.flow import load_state
from ndflow.frontend.ast.liveness import get_scope
from ndflow.frontend.ast.source import get_definition
from ndflow.frontend.ast.types import (
    NeedsMemory,
    TupleType,
    Type,
    erase_dynamic_sizes,
    infer_type,
    join_types,
    make_tuple,
)
from ndflow.frontend.ast.values import (
    CallFrame,
    Closure,
    External,
    Instance,
    LazyIterator,
    StaticDict,
    StaticList,
)
from ndflow.ir.checked_builder import PathTerminated, RestartCapture, Unsupported
from ndflow.ir.structured import Subroutine, Value
from ndflow.semantics.language import fill_placeholders, get_signature
from ndflow.transforms.pickling import Portable

_MAX_INLINING_DEPTH, _MAX_INLINED = 12, 4
_MAX_PASSES = 20


def _get_defaults(ctx: Context, function: Any) -> tuple[Sequence[Any], dict[str, Any]]:
    if type(function) is Closure:
        return function.defaults, function.keyword_defaults
    if type(function) is FunctionType:
        return function.__defaults__ or (), function.__kwdefaults__ or {}
    keywords = function.initial("__kwdefaults__")
    return function.initial("__defaults__") or (), {} if keywords is None else dict(
        ctx.get_dict_items(keywords)
    )


def _bind_parameters(
    ctx: Context, function: Any, spec: ast.arguments, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """The value of each parameter, in the order of the definition."""
    positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    keywords = [parameter.arg for parameter in spec.kwonlyargs]
    values, extra = dict(zip(positional, args, strict=False)), dict[str, Any]()
    for name, value in kwargs.items():
        is_named = name in positional[len(spec.posonlyargs) :] or name in keywords
        if (is_named and name in values) or not (is_named or spec.kwarg):
            raise Unsupported(f"a call gives the argument {name} wrongly")
        (values if is_named else extra)[name] = value
    if len(values) < len(positional) + len(keywords):
        defaults, keyword_defaults = _get_defaults(ctx, function)
        values = dict(zip(positional[::-1], defaults[::-1], strict=False)) | keyword_defaults | values
    if len(values) < len(positional) + len(keywords) or (len(args) > len(positional) and not spec.vararg):
        raise Unsupported("a call has the wrong number of arguments")
    values = {name: values[name] for name in positional + keywords}
    if spec.vararg:
        values[spec.vararg.arg] = tuple(args[len(positional) :])
    if spec.kwarg:
        values[spec.kwarg.arg] = expressions.make_dict(ctx, list(extra.items()))
    return values


def call_function(ctx: Context, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A closure, one of the user's functions, or one of the prelude's."""
    if type(function) is Closure:
        definition, home, parent = function.definition, function.frame.home, function.frame
    else:
        python_function = function.value if type(function) is External else function
        definition, home, parent = (
            get_definition(python_function.__code__, python_function.__globals__),
            function,
            None,
        )
    scope, arguments = get_scope(definition), _bind_parameters(ctx, function, definition.args, args, kwargs)
    location = ctx.get_location()
    is_indirect = type(home) is External and bool(ctx.indirect_depth or not ctx.is_direct_call)

    def interpret(values: dict[str, Any], consumer: Any = None) -> Any:
        frame = CallFrame((location, definition), scope.locals, scope, home, parent, consumer=consumer)
        ctx.state[frame, None], frame.first_argument = True, next(iter(values.values()), None)
        ctx.state.update({(frame, name): value for name, value in values.items()})

        def body(end: Any) -> None:
            frame.end = end
            if isinstance(definition, ast.Lambda):
                ctx.finish_call(expressions.evaluate(ctx, definition.body))
            statements.execute(ctx, definition.body)
            ctx.finish_call(None)

        ctx.active.append((definition, ctx.depth))
        ctx.indirect_depth += is_indirect
        is_in_exit_test = ctx.is_in_exit_test
        try:
            with ctx.in_frame(frame, definition):
                return ctx.with_label(body)
        finally:
            ctx.active.pop()
            ctx.indirect_depth -= is_indirect
            ctx.is_in_exit_test = is_in_exit_test

    if scope.is_generator:
        return LazyIterator(
            lambda consume, short: interpret(arguments, ctx.bind_location(consume)), ctx.loop_depth
        )
    if definition in ctx.inference.recursive:
        try:
            return _call_routine(ctx, function, arguments, interpret)
        except Unsupported:
            if definition in ctx.inference.inlined:
                raise
            # The recursion may still terminate if it is inlined.
            ctx.inference.inlined.add(definition)
            ctx.inference.recursive.discard(definition)
            raise RestartCapture from None
    depths = [depth for entry, depth in ctx.active if entry is definition]
    if depths and type(home) is External:
        ctx.inlined[definition] += 1
        is_long = ctx.inlined[definition] > _MAX_INLINED and definition not in ctx.inference.inlined
        if depths[-1] < ctx.depth or len(depths) > _MAX_INLINING_DEPTH or is_long:
            ctx.inference.recursive.add(definition)
            raise RestartCapture
    return interpret(arguments)


@dataclass
class Recursion:
    """A recursive function, while its body is interpreted."""

    function: Any
    routine: Subroutine
    state: dict[Any, Any]
    #: These describe a pair: its arguments or its result, and the values of the `carried` keys of the state.
    parameters: Type
    #: None while no path is known to return.
    result: Type | None = None
    carried: tuple[Any, ...] = ()


class _SignatureWidened(BaseException):
    """A recursive call needs wider argument types, or more carried state, than the body assumed."""


def _attach_carried_state(ctx: Context, recursion: Recursion, value: Any) -> tuple[Any, ...]:
    """Pair `value` with the enclosing variables that the function mutates."""
    for key in ctx.compare_states([recursion.state, ctx.state])[1]:
        if type(key[0]) in (StaticList, StaticDict):
            raise NeedsMemory([key[0]])
        if key not in recursion.carried:
            recursion.carried += (key,)
            before = infer_type(ctx, tuple(load_state(recursion.state, entry) for entry in recursion.carried))
            recursion.parameters = TupleType(tuple, (recursion.parameters.items[0], before))  # type: ignore[attr-defined]
            recursion.result = None
            raise _SignatureWidened
    return value, tuple(load_state(ctx.state, key) for key in recursion.carried)


def _emit_call(ctx: Context, recursion: Recursion, arguments: tuple[Any, ...]) -> Any:
    slots = [] if recursion.result is None else recursion.result.slots()
    results = list(map(Value, slots))
    ctx.emit("call", recursion.parameters.flatten(ctx, arguments), results, routine=recursion.routine)
    ctx.effects += 1
    if recursion.result is None:
        ctx.fail(RecursionError, "maximum recursion depth exceeded")
    value, changed = recursion.result.rebuild(ctx, iter(results))
    ctx.state.update(zip(recursion.carried, changed, strict=True))
    return value


def _call_routine(
    ctx: Context, function: Any, arguments: dict[str, Any], interpret: Callable[..., Any]
) -> Any:
    ctx.mark_fallible()
    values = tuple(arguments.values())
    if any(entry.function is function for entry in ctx.routines):
        recursion = ctx.routines[-1]
        if recursion.function is not function:
            raise Unsupported("two functions call themselves and each other")
        inputs = _attach_carried_state(ctx, recursion, values)
        widened = join_types(recursion.parameters, infer_type(ctx, inputs), widen=True)
        if widened != recursion.parameters:
            recursion.parameters = widened
            raise _SignatureWidened
        return _emit_call(ctx, recursion, inputs)
    snapshot, handlers = ctx.take_snapshot(), ctx.handlers
    recursion = Recursion(function, Subroutine([]), snapshot.state, infer_type(ctx, (values, ())))
    ctx.routines.append(recursion)
    ctx.depth, ctx.loop_depth, ctx.handlers = ctx.depth + 1, ctx.loop_depth + 1, []
    try:
        for _ in range(_MAX_PASSES):
            if _interpret_routine(
                ctx, recursion, lambda inner: interpret(dict(zip(arguments, inner, strict=True)))
            ):
                break
            ctx.roll_back(snapshot)
        else:
            raise Unsupported("the arguments of a function that calls itself keep changing their types")
    finally:
        ctx.routines.pop()
        ctx.depth, ctx.loop_depth, ctx.handlers = ctx.depth - 1, ctx.loop_depth - 1, handlers
    ctx.roll_back(snapshot)
    stored = [key for key in recursion.carried if type(key[0]) is External]
    if stored:
        # An error would lose those stores.
        ctx.emit("trying", (True,), may_deoptimize=True)
    value = _emit_call(ctx, recursion, _attach_carried_state(ctx, recursion, values))
    for key in stored:
        ctx.externals.store(key[0], key[1], ctx.state[key])
    return value


def _interpret_routine(ctx: Context, recursion: Recursion, interpret: Callable[[Any], Any]) -> bool:
    """Interpret the body once, and return whether its types have reached a fixed point."""
    routine = recursion.routine
    routine.parameters = list(map(Value, recursion.parameters.slots()))
    ctx.block = routine.body = []
    ctx.effects += 1
    arguments, carried_values = recursion.parameters.rebuild(ctx, iter(routine.parameters))
    ctx.state.update(zip(recursion.carried, carried_values, strict=True))
    try:
        value = _attach_carried_state(ctx, recursion, interpret(arguments))
    except _SignatureWidened:
        return False
    except PathTerminated:
        raise Unsupported("a function that calls itself never returns") from None
    found, before = erase_dynamic_sizes(infer_type(ctx, value)), recursion.result
    recursion.result = found if before is None else join_types(before, found, widen=True)
    if recursion.result != before:
        return False
    ctx.emit("return", recursion.result.flatten(ctx, value), slots=recursion.result.slots())
    return True


def _bind_arguments(constructor: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The explicit arguments of a generated `__new__` or `__init__`, by parameter name."""
    try:
        return dict(list(get_signature(constructor).bind(None, *args, **kwargs).arguments.items())[1:])
    except TypeError as error:
        raise Unsupported(str(error)) from None


def construct(ctx: Context, cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A new instance of a user-defined class."""
    is_named_tuple = issubclass(cls, tuple) and str(getattr(cls.__new__, "__module__", "")).startswith(
        "namedtuple_"
    )
    if is_named_tuple and "_fields" in vars(cls) and cls.__init__ is object.__init__:
        values = _bind_arguments(cls.__new__, args, kwargs)
        defaults = dict(zip(cls._fields[::-1], (cls.__new__.__defaults__ or ())[::-1], strict=False))
        return make_tuple(
            cls,
            [
                values[name] if name in values else ctx.externals.constant(defaults[name])
                for name in cls._fields
            ],
        )
    has_default_creation = cls.__new__ is object.__new__ and type(cls).__call__ is type.__call__
    if (
        not (attributes.is_plain_class(cls) and has_default_creation)
        or inspect.isabstract(cls)
        or hasattr(cls, "__del__")
    ):
        raise Unsupported(f"it makes a {cls.__name__}")
    instance = Instance(ctx.get_location(), cls)
    ctx.state[instance, None] = True
    code = getattr(cls.__init__, "__code__", None)
    is_generated = code is not None and code.co_qualname.startswith("__create_fn__.")
    if is_generated and hasattr(cls, "__dataclass_fields__"):
        _initialize_dataclass(ctx, instance, _bind_arguments(cls.__init__, args, kwargs))
    elif cls.__init__ is not object.__init__ or args or kwargs:
        ctx.call(attributes.get_class_attribute(ctx, instance, cls, "__init__"), args, kwargs)
    return instance


def _initialize_dataclass(ctx: Context, instance: Instance, values: dict[str, Any]) -> None:
    """Interpret the `__init__` that `dataclasses` generated, which has no source."""
    cls: Any = next(base for base in instance.cls.__mro__ if "__init__" in vars(base))
    fields = dataclasses.fields(cls)
    if len(get_signature(cls.__init__).parameters) != 1 + sum(field.init for field in fields):
        raise Unsupported(f"{cls.__name__} has an InitVar")
    set_field = attributes.set_without_hook if cls.__dataclass_params__.frozen else attributes.set_attribute
    for field in fields:
        with ctx.in_frame(ctx.frame, field):
            if field.name in values:
                set_field(ctx, instance, field.name, values[field.name])
            elif field.default_factory is not dataclasses.MISSING:
                set_field(
                    ctx, instance, field.name, ctx.call(ctx.externals.constant(field.default_factory), (), {})
                )
            elif field.default is not dataclasses.MISSING and (field.init or "__slots__" in vars(cls)):
                set_field(ctx, instance, field.name, ctx.externals.constant(field.default))
    if "__post_init__" in cls.__init__.__code__.co_names:
        ctx.call(attributes.get_class_attribute(ctx, instance, instance.cls, "__post_init__"), (), {})


def call_external(ctx: Context, callee: External, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    value = callee.value
    if type(value) is FunctionType:
        return call_function(ctx, callee, args, kwargs)
    if type(value) is functools.partial:
        function, first, keywords = map(callee.initial, ("func", "args", "keywords"))
        kwargs = dict(ctx.get_dict_items(keywords)) | kwargs
        return ctx.call(function, fill_placeholders(first, args), kwargs, ctx.is_direct_call)
    if type(value) is np.vectorize and value.signature is None and not value.excluded and not value.cache:
        return ctx.call(
            ctx.call(prelude.vectorize, (callee.initial("pyfunc"), callee.initial("otypes")), {}),
            args,
            kwargs,
        )
    if hasattr(type(value), "python_function") and value.input_signature is None:
        return ctx.call(callee.initial("python_function"), args, kwargs, ctx.is_direct_call)
    if (
        isinstance(value, Portable)
        and not hasattr(type(value), "python_function")
        and hasattr(value, "_recipe")
    ):
        transform, function, options = callee.initial("_recipe")
        return ctx.call(ctx.call(transform, (function,), dict(ctx.get_dict_items(options))), args, kwargs)
    if not attributes.is_plain_class(type(value)):
        raise Unsupported(f"it calls {ctx.describe_value(callee)}")
    return ctx.call(
        attributes.get_class_attribute(ctx, callee, type(value), "__call__"), args, kwargs, ctx.is_direct_call
    )
