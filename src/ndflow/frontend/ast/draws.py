"""Random draws. Most call NumPy's own C functions on the generator's state, and so give its stream."""

from __future__ import annotations

import ctypes
import functools
import random
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.frontend.ast import callbacks, prelude
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.values import (
    External,
    LegacyRandomStream,
    PythonObject,
    RandomStream,
    is_constant,
    narrow,
)
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.numbers import get_kind, is_number, make_number, split_number, to_index
from ndflow.ir.structured import CAPSULE, OBJECT, Op, Scalar, walk

#: For a method: its C function, and for each parameter its name, its default, and its constraint.
_COMMON_DISTRIBUTIONS: dict[str, Any] = {
    "random": ("standard_uniform", ()),
    "random_sample": ("standard_uniform", ()),
    "uniform": ("uniform", (("low", 0.0, ""), ("high", 1.0, ""))),
    "poisson": ("poisson", (("lam", 1.0, "rate"),)),
    "laplace": ("laplace", (("loc", 0.0, ""), ("scale", 1.0, "less"))),
    "logistic": ("logistic", (("loc", 0.0, ""), ("scale", 1.0, "less"))),
    "gumbel": ("gumbel", (("loc", 0.0, ""), ("scale", 1.0, "less"))),
}
_GENERATOR_DISTRIBUTIONS: dict[str, Any] = {
    "standard_normal": ("standard_normal", ()),
    "normal": ("normal", (("loc", 0.0, ""), ("scale", 1.0, "less"))),
    "standard_exponential": ("standard_exponential", ()),
    "exponential": ("exponential", (("scale", 1.0, "less"),)),
    "lognormal": ("normal", (("mean", 0.0, ""), ("sigma", 1.0, "less"))),
    "gamma": ("gamma", (("shape", None, "less"), ("scale", 1.0, "less"))),
    "standard_gamma": ("standard_gamma", (("shape", None, "less"),)),
    "beta": ("beta", (("a", None, "less_equal"), ("b", None, "less_equal"))),
    "chisquare": ("chisquare", (("df", None, "less_equal"),)),
    "standard_t": ("standard_t", (("df", None, "less_equal"),)),
    "standard_cauchy": ("standard_cauchy", ()),
    "rayleigh": ("rayleigh", (("scale", 1.0, "less"),)),
    "weibull": ("weibull", (("a", None, "less"),)),
    "pareto": ("pareto", (("a", None, "less_equal"),)),
}
_LEGACY_DISTRIBUTIONS: dict[str, Any] = {
    **{name: _GENERATOR_DISTRIBUTIONS[name] for name in ("standard_normal", "normal", "lognormal")},
    "standard_exponential": ("exponential", ()),
    "exponential": ("exponential", (("scale", 1.0, "less"),)),
}
#: The parameters that shift or scale a standard draw. That is done here, so that they have gradients.
_STANDARD_PARAMETERS = {"loc": 0.0, "mean": 0.0, "low": 0.0, "scale": 1.0, "sigma": 1.0, "high": 1.0}
_MAX_RATE = 9.2e18


def _emit_draw(ctx: Context, stream: RandomStream, symbol: str, dtype: str, *values: Scalar) -> Scalar:
    ctx.effects += 1
    return ctx.fresh("draw", dtype, split_number(stream[1])[0], *values, symbol=f"random_{symbol}")


@functools.cache
def _find_cached_normal_offset() -> int:
    """Where a `RandomState` keeps the second normal of a pair, as `legacy_normal` in `frames.c` reads it."""
    probe = np.random.RandomState(0)
    probe.standard_normal()
    memory = ctypes.string_at(id(probe), type(probe).__basicsize__)
    offset = memory.find(struct.pack("d", probe.get_state(legacy=False)["gauss"])) - 16
    address, has_spare = struct.unpack_from("Pi", memory, max(offset, 0))
    if offset < 0 or has_spare != 1 or not 0 < address - id(probe) < offset:
        raise Unsupported("this NumPy's RandomState has another layout")
    return offset


def _repeat_draw(ctx: Context, draw: Any, size: Any, dtype: Any) -> Any:
    """One draw if `size` is None, and otherwise an array of consecutive draws."""
    if size is None:
        return draw(ctx)
    return ctx.call(prelude.draw_array, (ctx.intrinsic(draw), size, dtype), {})


def _draw_from_distribution(
    ctx: Context, stream: RandomStream, name: str, symbol: str, specs: Any, arguments: dict[str, Any]
) -> Any:
    values = [ctx.cast(split_number(arguments.get(key, default))[0], "float64") for key, default, _ in specs]
    for (key, _, constraint), value in zip(specs, values, strict=True):
        if constraint == "rate":
            is_valid = ctx.all_of(
                ctx.compare("greater_equal", value, 0.0), ctx.compare("less", value, _MAX_RATE)
            )
            ctx.fail_if(ctx.negate(is_valid), ValueError, "lam is negative, too large or NaN")
        elif constraint == "less":
            # NumPy rejects -0.0 too.
            is_negative = ctx.all_of(
                ctx.apply("signbit", "bool", value), ctx.compare("less_equal", value, 0.0)
            )
            ctx.fail_if(is_negative, ValueError, f"{key} < 0")
        elif constraint:
            ctx.fail_if(ctx.compare(constraint, value, 0.0), ValueError, f"{key} <= 0")
    if name == "uniform":
        values[1] = ctx.apply("subtract", "float64", values[1], values[0])
        ctx.fail_if(
            ctx.negate(ctx.apply("isfinite", "bool", values[1])), OverflowError, "Range exceeds valid bounds"
        )
        if type(stream) is RandomStream:
            ctx.fail_if(ctx.compare("less", values[1], 0.0), ValueError, "high - low < 0")
    dtype = "int64" if name == "poisson" else "float64"

    def standard(ctx: Context) -> Scalar:
        if type(stream) is RandomStream or name not in _LEGACY_DISTRIBUTIONS:
            fixed = [
                _STANDARD_PARAMETERS.get(key, value) for (key, _, _), value in zip(specs, values, strict=True)
            ]
            return _emit_draw(ctx, stream, symbol, dtype, *fixed)
        if name.endswith("normal"):
            address = ctx.add(split_number(stream[2])[0], _find_cached_normal_offset())
            ctx.effects += 1
            return ctx.fresh("draw", dtype, address, symbol="legacy_normal")
        rest = ctx.apply("subtract", dtype, 1.0, _emit_draw(ctx, stream, "standard_uniform", dtype))
        return ctx.apply("negative", dtype, ctx.apply("log", dtype, rest))

    def draw(ctx: Context) -> Any:
        found = standard(ctx)
        for (key, _, _), value in reversed(list(zip(specs, values, strict=True))):
            if key in _STANDARD_PARAMETERS:
                found = ctx.apply("multiply" if _STANDARD_PARAMETERS[key] else "add", dtype, value, found)
        return make_number(ctx, ctx.apply("exp", dtype, found) if name == "lognormal" else found, True)

    return _repeat_draw(ctx, draw, arguments.get("size"), np.dtype(dtype))


def _draw_integers(
    ctx: Context, stream: RandomStream, low: Any, high: Any = None, size: Any = None, endpoint: bool = False
) -> Any:
    first, last = (0, to_index(ctx, low)) if high is None else (to_index(ctx, low), to_index(ctx, high))
    ctx.fail_if(ctx.compare("less" if endpoint else "less_equal", last, first), ValueError, "low >= high")
    span = ctx.apply("subtract", "int64", ctx.apply("subtract", "int64", last, first), int(not endpoint))
    is_legacy = type(stream) is LegacyRandomStream

    def draw(ctx: Context) -> Any:
        mask = span
        for shift in (1, 2, 4, 8, 16, 32) if is_legacy else ():
            mask = ctx.apply("bitwise_or", "int64", mask, ctx.apply("right_shift", "int64", mask, shift))
        value = _emit_draw(ctx, stream, "bounded_uint64", "int64", first, span, mask, is_legacy)
        value.bounds = (ctx.bounds(first)[0], ctx.bounds(last)[1] - (not endpoint))
        return make_number(ctx, value, is_legacy)

    return _repeat_draw(ctx, draw, size, np.dtype(np.int64))


def _draw_natively(
    ctx: Context, stream: RandomStream, name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """The draw, or None if NumPy's method has to make it."""
    is_legacy = type(stream) is LegacyRandomStream
    if name in ("rand", "randn") and is_legacy and not kwargs:
        name, args = "random" if name == "rand" else "standard_normal", (tuple(args) or None,)
    table = _COMMON_DISTRIBUTIONS | (_LEGACY_DISTRIBUTIONS if is_legacy else _GENERATOR_DISTRIBUTIONS)
    is_bounded = name == ("randint" if is_legacy else "integers")
    names = (
        [key for key, _, _ in table[name][1]] if name in table else ["low", "high"] if is_bounded else ["a"]
    )
    arguments = dict(zip([*names, "size"], args, strict=False)) | kwargs
    if len(arguments) < len(args) + len(kwargs) or (is_legacy and name not in dir(np.random.RandomState)):
        return None
    if name == "choice" and arguments.keys() <= {"a", "p"} and "a" in arguments:
        return ctx.call(prelude.choice, (stream, arguments["a"], arguments.get("p"), is_legacy), {})
    parameters = [arguments[key] for key in names if arguments.get(key) is not None]
    if not all(is_number(value) and get_kind(value) in ("i" if is_bounded else "if") for value in parameters):
        return None
    if (
        is_bounded
        and arguments.keys() <= {"low", "high", "size", "endpoint"}
        and is_constant(arguments.get("endpoint"))
    ):
        return _draw_integers(ctx, stream, **arguments)
    if name in table and arguments.keys() <= {*names, "size"} and hasattr(get_class(stream), name):
        symbol, specs = table[name]
        if all(arguments.get(key, default) is not None for key, default, _ in specs):
            return _draw_from_distribution(ctx, stream, name, symbol, specs, arguments)
    return None


def get_class(stream: Any) -> Any:
    if type(stream) is External:
        return random.Random
    return np.random.RandomState if type(stream) is LegacyRandomStream else np.random.Generator


def call_method(ctx: Context, stream: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a method of a NumPy or Python generator, and tag each emitted operation with that generator."""
    block, start = ctx.block, len(ctx.block)
    result = _dispatch_method(ctx, stream, name, args, kwargs)
    holder: Any = stream if type(stream) is External else stream[0]
    for op in walk(block[start:]):
        if type(op) is Op and op.name in ("draw", "host"):
            op.params["generator"] = holder.reference if type(holder) is PythonObject else holder.register
    return result


def _dispatch_method(
    ctx: Context, stream: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    args, kwargs = (
        [narrow(ctx, value) for value in args],
        {key: narrow(ctx, value) for key, value in kwargs.items()},
    )
    if (
        isinstance(stream, RandomStream)
        and (result := _draw_natively(ctx, stream, name, args, kwargs)) is not None
    ):
        return result
    cls = get_class(stream)
    if not hasattr(cls, name) or "out" in kwargs or name.endswith("state") or name == "spawn":
        raise Unsupported(f"it uses {name} of a random generator")
    function, arguments = getattr(cls, name), (stream if type(stream) is External else stream[0], *args)
    if name in ("seed", "shuffle"):
        if name == "shuffle" and not hasattr(args[0], "term"):
            return ctx.call(prelude.shuffle, (stream, args[0], cls is random.Random), {})
        callbacks.call(ctx, function, arguments, kwargs)
        ctx.block[-1].params["writes"] = name == "shuffle"  # type: ignore[union-attr]
        ctx.writes_anywhere |= name == "shuffle"
        return None
    if cls is random.Random and name == "choice":
        return ctx.call(prelude.choose_item, (stream, *args), kwargs)
    example = _draw_example(ctx, cls, name, args, kwargs)
    if is_number(example) and not kwargs:
        return callbacks.call(
            ctx, function, arguments, result_specs=[callbacks.infer_result_spec(example)], is_bare=True
        )[0]
    return callbacks.call_like(ctx, function, arguments, kwargs, example)


def _draw_example(ctx: Context, cls: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """An example result for arguments of these types, drawn from a private generator."""
    generator = np.random.default_rng(0) if cls is np.random.Generator else cls(0)
    samples = (
        callbacks.make_sample(ctx, tuple(args)),
        {key: callbacks.make_sample(ctx, value) for key, value in kwargs.items()},
    )
    if name == "choice":
        samples = (
            samples[0][:2],
            {key: value for key, value in samples[1].items() if key in ("a", "size", "axis")},
        )
    if cls is random.Random and name in ("randint", "randrange"):
        return 1
    for scale in (1, 1 / 8):
        try:
            scaled = [value * scale if np.asarray(value).dtype.kind == "f" else value for value in samples[0]]
            return getattr(generator, name)(*scaled, **samples[1])
        except ValueError:
            continue
    raise Unsupported(f"the draw {name} has no compiled form for these arguments")


def _create_generator(make: Any, *args: Any) -> tuple[Any, Any, int]:
    generator = make(*args)
    return generator, generator._bit_generator.capsule, id(generator)


def seed_generator(make: Any, ctx: Context, seed: Any = None) -> RandomStream:
    """`default_rng` or `RandomState`, which make a generator on each call."""
    seed = narrow(ctx, seed)
    if type(seed) is RandomStream and make is np.random.default_rng:
        return seed
    if not (is_number(seed) or is_constant(seed)):
        raise Unsupported(f"a generator is seeded by {ctx.describe_value(seed)}")
    cls = np.random.RandomState if make is np.random.RandomState else np.random.Generator
    parts = callbacks.call(
        ctx,
        functools.partial(_create_generator, make),
        (seed,),
        result_specs=[(cls, OBJECT), (None, CAPSULE), callbacks.infer_result_spec(1)],
    )
    return (LegacyRandomStream if make is np.random.RandomState else RandomStream)(parts)
