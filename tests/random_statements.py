"""The registry of statement kinds, and the phrases that reads and writes have in common."""

from collections.abc import Callable
from typing import NamedTuple

from tests.random_drafts import Unsuitable, subscript


class Kind(NamedTuple):
    propose: Callable
    weight: float
    smooth: bool


KINDS = {}


def kind(weight, smooth=True):
    def register(propose):
        KINDS[propose.__name__] = Kind(propose, weight, smooth)
        return propose

    return register


def draw_constant(draft, dtype_kind="f"):
    choices = {"f": (0.5, -0.75, 1.5, 0.1, -1.3, 2), "i": (-2, -1, 2, 3), "b": (True, False)}
    return repr(draft.rng.choice(choices[dtype_kind]))


def draw_mask(draft, shape):
    """A boolean expression of this shape that no rounding can change."""
    operand = draft.shaped(shape)
    if draft.value(operand).dtype == bool:
        return f"~{operand}"
    # Among thousands of float32 values, one does land within rounding of any threshold.
    if draft.has_float32 and any(name in operand for name in draft.rounded):
        operand = f"np.broadcast_to({draft.operand(shape, exact=True)}, {shape})"
    return (
        f"{operand} {draft.rng.choice(('<', '>', '<=', '>='))} {draft.rng.choice((0.3719, -0.6173, 1.0931))}"
    )


def draw_positions(draft, extent, count):
    """An index array with repeats and negative entries."""
    positions = [draft.rng.randrange(-extent, extent) for _ in range(count)]
    if not draft.smooth and draft.chance(0.3):
        return f"{draft.shaped((count,), 'i')} % {extent}"
    return f"np.array({positions})" if draft.chance(0.7) else str(positions)


def draw_advanced_index(draft, name):
    shape = draft.value(name).shape
    count = draft.rng.choice((1, 2, 3, 4, 5, 7, 19))
    axes = draft.rng.sample(range(len(shape)), 2 if len(shape) > 1 and draft.chance(0.3) else 1)
    parts = [
        draw_positions(draft, extent, count) if axis in axes else draft.rng.choice((":", ":", "::-1"))
        for axis, extent in enumerate(shape[: max(axes) + 1])
    ]
    return subscript(parts)


def draw_element(draft, name):
    return name + subscript([str(draft.rng.randrange(-extent, extent)) for extent in draft.value(name).shape])


def draw_data_index(draft, name):
    """The text that finds a position `k` along the first axis of a variable."""
    keys = draft.operand(draft.value(name).shape[:1], exact=True)
    if draft.value(keys).size < 2:
        raise Unsuitable
    return f"k = np.{draft.rng.choice(('argmax', 'argmin'))}({keys})"
