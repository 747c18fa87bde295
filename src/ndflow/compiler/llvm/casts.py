"""How each dtype is held in registers and in memory, and conversions between dtypes.

A 16-bit float is held as the float32 of the same value, a complex number as its two parts, and a bool as
one bit.
"""

from __future__ import annotations

from ndflow.compiler.llvm.ir import BITS, SIGNED, UNSIGNED, Element, Value, select

INTEGERS = SIGNED + UNSIGNED
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
PARTS = {"complex64": "float32", "complex128": "float64"}
DTYPES = frozenset(("bool", *INTEGERS, *FLOATS, *PARTS))


def register_dtype(dtype: str) -> str:
    return "float32" if dtype in HALVES else PARTS.get(dtype, dtype)


def memory_dtype(dtype: str) -> str:
    return "uint16" if dtype in HALVES else "uint8" if dtype == "bool" else PARTS.get(dtype, dtype)


def itemsize(dtype: str) -> int:
    return BITS[memory_dtype(dtype)] // 8 * (2 if dtype in PARTS else 1)


def from_memory(stored: Value, dtype: str) -> Value:
    if dtype == "bool":
        return stored.differs(0)
    if dtype == "bfloat16":
        return (stored.to("uint32") << 16).view("float32")
    return _unpack_float16(stored) if dtype == "float16" else stored


def to_memory(value: Value, dtype: str) -> Value:
    if dtype == "bool":
        return value.to("uint8")
    if dtype == "bfloat16":
        return (value.view("uint32") >> 16).to("uint16")
    return _pack_float16(value) if dtype == "float16" else value


def round_to(value: Value, dtype: str) -> Value:
    """Rounds a float32 to the precision of a 16-bit float. Leaves other dtypes alone."""
    if dtype == "bfloat16":
        bits = value.view("uint32")
        nearest = select(value.is_nan(), bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1))
        return (nearest & 0xFFFF0000).view("float32")
    return _unpack_float16(_pack_float16(value)) if dtype == "float16" else value


def truth(element: Element) -> Value:
    first = element[0]
    if first.dtype == "bool":
        return first
    return first.differs(0) | element[1].differs(0) if len(element) == 2 else first.differs(0)


def cast(element: Element, source: str, dtype: str) -> Element:
    if source == dtype:
        return element
    if dtype == "bool":
        return (truth(element),)
    if dtype in PARTS:
        real, *imaginary = (part.to(PARTS[dtype]) for part in element)
        return real, imaginary[0] if imaginary else real.like(0)
    value = element[0]
    if dtype in INTEGERS:
        return (_truncate(value, dtype) if value.is_float else value.to(dtype),)
    if dtype == "bfloat16" and source in INTEGERS and value.bits >= 32:
        value = _integer_to_odd(value)
    if dtype in HALVES and value.dtype == "float64":
        value = _round_to_odd(value)
    return (round_to(value.to(register_dtype(dtype)), dtype),)


def _truncate(value: Value, dtype: str) -> Value:
    """Float to integer. Out of range, where C leaves it open, this gives what the processor gives NumPy."""
    if value.function.target.is_arm:
        wide = dtype if BITS[dtype] >= 32 else "int32"
        instruction = "fptosi" if wide in SIGNED else "fptoui"
        lanes = f"v{value.lanes}" if value.lanes > 1 else ""
        name = f"llvm.{instruction}.sat.{lanes}i{BITS[wide]}.{value.suffix}"
        return value.function.call(name, wide, value.lanes, [value]).to(dtype)
    if dtype == "uint64":
        large = value >= 2.0**63
        low = _truncate(select(large, value - 2.0**63, value), "int64").view(dtype)
        return select(large, low ^ (1 << 63), low)
    wide = "int64" if dtype in ("int64", "uint32") else "int32"
    limit = 1 << (BITS[wide] - 1)
    return select(abs(value) < limit, value.to(wide), -limit).to(dtype)


def _round_to_odd(value: Value) -> Value:
    """A float32 whose last bit records any loss, so that rounding it again is as good as rounding once."""
    nearest = value.to("float32")
    restored = nearest.to("float64")
    towards_zero = nearest.view("uint32") - (abs(restored) > abs(value)).to("uint32")
    return (towards_zero | restored.compare("one", value).to("uint32")).view("float32")


def _integer_to_odd(value: Value) -> Value:
    """The same for a float64, from an integer."""
    if value.bits == 64:
        shortened = (value | ((value & 0x7FF) + 0x7FF)) & ~0x7FF
        value = select(abs(value).compare("uge", 1 << 53), shortened, value)
    return value.to("float64")


# Without a conversion instruction LLVM would call a runtime library that the process may not have.
_BIAS_GAP = (127 - 15) << 23


def _unpack_float16(stored: Value) -> Value:
    if stored.function.target.converts_float16:
        return stored.view("float16").to("float32")
    bits = stored.to("int32")
    magnitude = bits & 0x7FFF
    normal = select(magnitude >= 0x7C00, (magnitude << 13) | 0x7F800000, (magnitude << 13) + _BIAS_GAP)
    subnormal = (magnitude.to("float32") * 2.0**-24).view("int32")
    return (select(magnitude < 0x400, subnormal, normal) | ((bits & 0x8000) << 16)).view("float32")


def _pack_float16(value: Value) -> Value:
    if value.function.target.converts_float16:
        return value.to("float16").view("uint16")
    bits = value.view("int32")
    magnitude = bits & 0x7FFFFFFF
    normal = ((magnitude + (0xFFF - _BIAS_GAP) + ((magnitude >> 13) & 1)) >> 13).at_most(0x7C00)
    # Next to 0.5 a float32 has the spacing of the subnormal float16s, so the addition rounds.
    subnormal = (abs(value) + 0.5).view("int32") & 0x7FF
    packed = select(value.is_nan(), 0x7E00, select(abs(value) < 2.0**-14, subnormal, normal))
    return (packed | ((bits >> 16) & 0x8000)).to("uint16")
