"""Work that does not fit whole vectors: rare cases lane by lane, and AVX-512 register by register."""

from __future__ import annotations

from collections.abc import Callable

from ndflow.compiler.llvm.ir import Value


def libm(name: str) -> Callable[..., Value]:
    """The C library's function of that name, for scalars."""

    def call(*arguments: Value) -> Value:
        dtype = arguments[0].dtype
        return arguments[0].function.call(name + "f" * (dtype == "float32"), dtype, 1, arguments)

    return call


def each_lane(scalar: Callable[..., Value], *arguments: Value) -> Value:
    """Applies a function of scalars in a loop, whose code is no longer for more lanes."""
    first = arguments[0]
    function = first.function
    if first.lanes == 1:
        return scalar(*arguments)

    def fill(index: Value, state: list[Value]) -> list[Value]:
        result = scalar(*(argument.lane(index) for argument in arguments))
        return [function.emit(first.dtype, first.lanes, f"insertelement {state[0]}, {result}, {index}")]

    return function.count(function.constant("int64", first.lanes), 1, [first], fill)[0]


def patch(result: Value, wrong: Value, scalar: Callable[..., Value], *arguments: Value) -> Value:
    """Replaces the lanes marked `wrong` by `scalar(*arguments)`, on a branch that is rarely taken."""
    function = result.function

    def replace() -> list[Value]:
        # The other lanes keep their value, so that no result depends on its neighbours.
        text = f"select {wrong}, {each_lane(scalar, *arguments)}, {result}"
        return [function.emit(result.dtype, result.lanes, text)]

    return function.when(function.any_active(wrong), replace, [result], rare=True)[0]


def fills_avx512_registers(x: Value) -> bool:
    return x.function.target.has_avx512 and x.lanes * x.bits % 512 == 0


def avx512(name: str, *arguments: Value, immediate: int | None = None) -> Value:
    """An AVX-512 instruction on floats that fill a power of two of registers."""
    first = arguments[0]
    function, lanes = first.function, first.lanes
    if lanes * first.bits > 512:
        low, high = (
            avx512(name, *(argument.shuffle(half) for argument in arguments), immediate=immediate)
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return low.shuffle(range(lanes), high)
    immediates = [] if immediate is None else [function.constant("int32", immediate)]
    every_lane, current_rounding = function.constant(f"int{lanes}", -1), function.constant("int32", 4)
    return function.call(
        f"llvm.x86.avx512.mask.{name}.{'ps' if first.bits == 32 else 'pd'}.512",
        first.dtype,
        lanes,
        [*arguments, *immediates, first.like(0), every_lane, current_rounding],
    )
