"""The kinds of random statement that write to an array."""

import numpy as np

from tests.random_drafts import Statement, Unsuitable, subscript
from tests.random_statements import (
    draw_advanced_index,
    draw_constant,
    draw_data_index,
    draw_element,
    draw_mask,
    draw_positions,
    kind,
)

# The dtype kinds that NumPy will cast into each kind in place.
CASTABLE = {"f": "fib", "i": "ib", "b": "b"}


def _assignable(draft, place, value):
    """`value`, copied where NumPy's result would depend on the order in which it moves elements."""
    destination, source = draft.value(place), draft.value(value)
    if destination.ndim == 1 and np.ndim(source) == 1 and np.may_share_memory(destination, source):
        (stride,), (other,) = destination.strides, source.strides
        if stride != other and stride * other >= 0:
            return f"{value}.copy()"
    return value


def _update(draft, place, operators=("=", "+=", "-=", "*=")):
    """The text that writes a constant or a view to `place`."""
    destination = draft.value(place)
    dtype_kind = destination.dtype.kind
    operator = draft.rng.choice(operators)
    if draft.chance(0.2):
        return f"{place} {operator} {draw_constant(draft, dtype_kind)}"
    value = draft.operand(destination.shape, "fib" if operator == "=" else CASTABLE[dtype_kind])
    return f"{place} {operator} {_assignable(draft, place, value) if operator == '=' else value}"


@kind(4)
def assignment(draft):
    name = draft.pick(writable=True, empty=True)
    return Statement(_update(draft, name + draft.region(name), ("=",)), name, exact=True)


@kind(4)
def overlapping_write(draft):
    name = draft.pick(rank=1, writable=True)
    shape = draft.value(name).shape
    lead = [":"] * draft.rng.randrange(len(shape))
    left, right = draft.rng.choice((("1:", ":-1"), (":-1", "1:"), (":", "::-1"), ("2:", ":-2"), (":", ":1")))
    place, value = name + subscript([*lead, left]), name + subscript([*lead, right])
    if draft.chance(0.4):
        place = name + draft.region(name)
        value = draft.operand(draft.value(place).shape, name=name)
    operator = draft.rng.choice(("=", "=", "+=", "+=", "-=", "*="))
    if operator == "=":
        value = _assignable(draft, place, value)
    return Statement(f"{place} {operator} {value}", name, exact=operator == "=")


@kind(4)
def augmented_write(draft):
    name = draft.pick("fi", writable=True, empty=True)
    place = name if draft.chance(0.4) else name + draft.region(name)
    if draft.chance(0.7):
        return Statement(_update(draft, place, ("+=", "-=", "*=")), name)
    shape = draft.value(place).shape
    forms = ["**= 2", f"/= {draft.operand(shape, 'fi')} ** 2 + 1.5", "/= 3"]
    if len(shape) == 2:
        forms += [f"@= {draft.shaped((shape[1], shape[1]), 'fi')}"] * 2
    return Statement(f"{place} {draft.rng.choice(forms)}", name)


@kind(2, smooth=False)
def discrete_write(draft):
    name = draft.pick("ib" if draft.chance(0.85) else "f", writable=True, exact=True)
    place = name + draft.region(name)
    dtype_kind = draft.value(name).dtype.kind
    if dtype_kind == "b" or (dtype_kind == "i" and draft.chance(0.4)):
        return Statement(_update(draft, place, ("&=", "|=", "^=")), name)
    forms = (
        ("//= 0.75", "%= 0.75")
        if dtype_kind == "f"
        else ("//= 2", "//= -3", "%= 3", "%= -4", "<<= 1", ">>= 1")
    )
    return Statement(f"{place} {draft.rng.choice(forms)}", name)


def _ufunc_call(draft, masked):
    name = draft.pick("fi", writable=True)
    place = name if draft.chance(0.4) else name + draft.region(name)
    destination = draft.value(place)
    ufuncs = [np.add, np.subtract, np.multiply, np.maximum, np.negative]
    ufunc = draft.rng.choice(ufuncs + [np.sin, np.tanh] * (destination.dtype.kind == "f"))
    operands = [
        place
        if draft.chance(0.25)
        else draft.operand(destination.shape, "fi" if destination.dtype.kind == "f" else "i")
        for _ in range(ufunc.nin)
    ]
    where = f", where={draw_mask(draft, destination.shape[draft.chance(0.3) :])}" if masked else ""
    return Statement(f"np.{ufunc.__name__}({', '.join(operands)}, out={place}{where})", name)


@kind(2)
def ufunc_out(draft):
    return _ufunc_call(draft, masked=False)


@kind(1.2)
def ufunc_where(draft):
    return _ufunc_call(draft, masked=True)


@kind(2)
def element_write(draft):
    name = draft.pick(rank=1, writable=True)
    return Statement(_update(draft, draw_element(draft, name)), name)


@kind(2.5)
def loop(draft):
    name = draft.pick("f", rank=1, writable=True)
    shape = draft.value(name).shape
    axis = draft.rng.randrange(len(shape))
    if shape[axis] < 3:
        raise Unsuitable
    stop = min(shape[axis], 6)

    def at(index):
        return name + subscript([":"] * axis + [index])

    other = draft.operand(shape[:axis] + shape[axis + 1 :])
    forms = (
        f"for i in range(1, {stop}):\n    {at('i')} += {draw_constant(draft)} * {at('i - 1')}",
        f"for i in range({stop - 2}, -1, -1):\n    {at('i')} = np.tanh({at('i + 1')}) - {other}",
        f"for i in range({stop}):\n    {at('i')} -= 0.25 * {at(':i')}.sum(axis={axis})",
        f"for i in range({stop}):\n    {at('i + 1:')} *= np.cos(0.25 * {at('i:i + 1')})",
        f"for _ in range(3):\n    {at('1:-1')} = 0.5 * ({at(':-2')} + {at('2:')})",
        f"for _ in range(2):\n    {at('1:-1')} += 0.2 * ({at(':-2')} - 2 * {at('1:-1')} + {at('2:')})",
    )
    return Statement(draft.rng.choice(forms), name)


@kind(1.5)
def mask_assignment(draft):
    name = draft.pick(rank=1, writable=True)
    value = draft.value(name)
    mask = draw_mask(draft, value.shape[:1] if draft.chance(0.2) else value.shape)
    return Statement(
        f"{name}[{mask}] = {draw_constant(draft, value.dtype.kind)}", name, exact=True, tie_free=True
    )


@kind(1.5)
def scatter(draft):
    name = draft.pick(rank=1, writable=True)
    return Statement(_update(draft, name + draw_advanced_index(draft, name), ("=", "=", "+=", "*=")), name)


@kind(1.2)
def add_at(draft):
    name = draft.pick("fi", rank=1, writable=True)
    value = draft.value(name)
    count = draft.rng.randint(2, 7)
    axes = draft.rng.randint(1, min(value.ndim, 2))
    positions = [draw_positions(draft, extent, count) for extent in value.shape[:axes]]
    index = positions[0] if axes == 1 else f"({', '.join(positions)})"
    # NumPy's fast path for `at` does not broadcast every shape of addend, so this one has the full shape.
    addend = draft.shaped((count, *value.shape[axes:]), CASTABLE[value.dtype.kind])
    if draft.chance(0.2):
        addend = draw_constant(draft, value.dtype.kind)
    return Statement(f"np.add.at({name}, {index}, {addend})", name)


@kind(1)
def data_index_write(draft):
    name = draft.pick("fi", rank=1, writable=True)
    value = draft.value(name)
    operator = draft.rng.choice(("=", "+=", "*="))
    # The product is a new array, so the write is the same whether or not row `k` overlaps the operand.
    operand = f"2 * {draft.operand(value.shape[1:], CASTABLE[value.dtype.kind])}"
    return Statement(f"{draw_data_index(draft, name)}\n{name}[k] {operator} {operand}", name)
