"""The kinds of random statement that define a variable."""

import math

from tests.random_drafts import DTYPES, Statement, Unsuitable, draw_shape, draw_window, subscript
from tests.random_statements import (
    draw_advanced_index,
    draw_constant,
    draw_data_index,
    draw_element,
    draw_mask,
    kind,
)

# Every form is defined and finite on all moderate inputs, not just on the trial ones.
ROUNDING_FORMS = (
    *("{x} + {y}", "{x} - {y}", "{x} * {y}", "{x} * {c} + {y}", "{c} - {x}", "{x} ** 2", "np.square({x})"),
    *(
        "{x} / ({y} * {y} + 1)",
        "np.sin({x})",
        "np.cos({x}) * {y}",
        "np.tanh({x} + {y})",
        "np.exp(np.sin({x}))",
    ),
    *("np.log1p({x} * {x})", "np.sqrt({x} * {x} + 1)", "1 / (1 + np.exp(-np.tanh({x})))"),
)
SELECTING_FORMS = (
    "-{x}",
    "np.abs({x})",
    "np.maximum({x}, {y})",
    "np.minimum({x}, {c})",
    "np.clip({x}, -1.25, 0.75)",
)
DISCRETE_FORMS = ("{x} // 3", "{x} % 3", "np.floor({x})", "np.sign({x})", "~{x}", "{x} & {y}", "{x} ^ {y}")


def _define(draft, expression, **qualities):
    return Statement(f"{draft.fresh} = {expression}", draft.fresh, **qualities)


def _axis(draft, rank):
    return draft.rng.randrange(-rank, rank)


@kind(5)
def slice_view(draft):
    name = draft.pick(array=True, empty=True)
    parts = draft.region(name)[1:-1].split(", ")
    if draft.chance(0.25):
        parts.insert(draft.rng.randint(0, len(parts)), "None")
    return _define(draft, name + subscript(parts), exact=True)


@kind(2)
def transpose(draft):
    name = draft.pick(rank=2, empty=True)
    rank = draft.value(name).ndim
    order = tuple(draft.rng.sample(range(rank), rank))
    swapped = f"np.swapaxes({name}, {_axis(draft, rank)}, {_axis(draft, rank)})"
    return _define(draft, draft.rng.choice((f"{name}.T", f"{name}.transpose{order}", swapped)), exact=True)


@kind(2.5)
def reshape(draft):
    name = draft.pick(array=True)
    size = draft.value(name).size
    rows = draft.rng.choice([count for count in range(1, size + 1) if size % count == 0])
    forms = (".ravel()", ".reshape(-1)", f".reshape({rows}, -1)", f".reshape({size // rows}, 1, {rows})")
    return _define(draft, name + draft.rng.choice(forms), exact=True)


@kind(0.7)
def diagonal(draft):
    name = draft.pick(rank=2)
    first, second = draft.rng.sample(range(draft.value(name).ndim), 2)
    return _define(draft, f"np.diagonal({name}, {draft.rng.randint(-1, 1)}, {first}, {second})", exact=True)


@kind(0.7)
def broadcast(draft):
    name = draft.pick(array=True)
    shape = [draft.rng.randint(2, 4) if extent == 1 else extent for extent in (1, *draft.value(name).shape)]
    return _define(draft, f"np.broadcast_to({name}, {tuple(shape)})", exact=True)


@kind(0.7)
def flip(draft):
    name = draft.pick(rank=1, empty=True)
    axis = draft.rng.choice((None, _axis(draft, draft.value(name).ndim)))
    return _define(draft, f"np.flip({name}, {axis})", exact=True)


@kind(1.5)
def element_read(draft):
    return _define(draft, draw_element(draft, draft.pick(rank=1)), exact=True)


@kind(1.5)
def scalar_arithmetic(draft):
    first, second = draft.operand((), "fi"), draft.operand((), "fi")
    source = f"{draft.fresh} = {first} * {draw_constant(draft)}"
    return Statement(f"{source}\n{draft.fresh} {draft.rng.choice(('+=', '-=', '*='))} {second}", draft.fresh)


@kind(2.5)
def new_buffer(draft):
    name = draft.pick()
    shape = draft.value(name).shape if draft.chance(0.6) else draw_shape(draft.rng)
    dtype = "" if draft.smooth or draft.chance(0.5) else f", dtype=np.{draft.rng.choice(DTYPES)}"
    forms = (
        f"np.zeros({shape}{dtype})",
        f"np.ones({shape}{dtype})",
        f"np.full({shape}, 1.5{dtype})",
        f"np.zeros_like({name}{dtype})",
        f"np.arange({float(min(math.prod(shape), 40))}{dtype})",
    )
    return _define(draft, draft.rng.choice(forms), exact=True)


@kind(1.2)
def copy(draft):
    form = draft.rng.choice(("{}.copy()", "np.copy({})", "np.array({})"))
    return _define(draft, form.format(draft.pick(array=True, empty=True)), exact=True)


@kind(1.5)
def astype(draft):
    dtype = "float64" if draft.smooth else draft.rng.choice(DTYPES)
    name = draft.pick(exact=not dtype.startswith("float"), empty=True)
    return _define(draft, f"{name}.astype(np.{dtype})", exact=True)


def _fill_in(draft, form, kinds, exact=False):
    name = draft.pick(kinds, exact=exact, empty=True)
    first = name
    if draft.value(name).ndim and draft.chance(0.15):
        first += "[..., None]"
    shape = draft.value(first).shape
    wider = tuple(draft.rng.randint(1, 4) if extent == 1 else extent for extent in shape)
    constant = draw_constant(draft, draft.rng.choice("ffi"))
    return form.format(x=first, y=draft.operand(wider, kinds, exact=exact), c=constant)


@kind(6)
def arithmetic(draft):
    return _define(draft, _fill_in(draft, draft.rng.choice(ROUNDING_FORMS), "fi"))


@kind(2)
def selection(draft):
    return _define(draft, _fill_in(draft, draft.rng.choice(SELECTING_FORMS), "fib"), exact=True)


@kind(1, smooth=False)
def discrete_arithmetic(draft):
    return _define(draft, _fill_in(draft, draft.rng.choice(DISCRETE_FORMS), "fib", exact=True))


@kind(1.2, smooth=False)
def comparison(draft):
    if draft.chance(0.5):
        return _define(draft, draw_mask(draft, draft.value(draft.pick()).shape), tie_free=True)
    form = f"{{x}} {draft.rng.choice(('<', '<=', '==', '!=', '>'))} {{y}}"
    return _define(draft, _fill_in(draft, form, "fib", exact=True))


@kind(1.5)
def where(draft):
    name = draft.pick()
    shape = draft.value(name).shape
    other = draw_constant(draft) if draft.chance(0.3) else draft.operand(shape)
    return _define(draft, f"np.where({draw_mask(draft, shape)}, {name}, {other})", exact=True, tie_free=True)


@kind(1.5)
def gather(draft):
    name = draft.pick(rank=1)
    return _define(draft, name + draw_advanced_index(draft, name), exact=True)


@kind(1)
def data_index_read(draft):
    name = draft.pick(rank=1)
    read = f"{name}[k]" if draft.value(name).ndim == 1 else f"{name}[k].copy()"
    return Statement(f"{draw_data_index(draft, name)}\n{draft.fresh} = {read}", draft.fresh, exact=True)


@kind(4)
def reduction(draft):
    function = draft.rng.choice(("sum", "sum", "mean", "max", "min", "prod"))
    name = draft.pick(rank=1, empty=function in ("sum", "prod"))
    shape = draft.value(name).shape
    axes = tuple(draft.rng.sample(range(len(shape)), draft.rng.randint(1, len(shape))))
    if function == "prod" and math.prod(shape[axis] for axis in axes) > 6:
        raise Unsuitable
    options = [] if len(axes) == len(shape) and draft.chance(0.6) else [f"axis={axes}"]
    if len(axes) == 1 and options:
        options = [f"axis={axes[0] - draft.rng.choice((0, len(shape)))}"]
    if draft.chance(0.3):
        options.append("keepdims=True")
    call = f"np.{function}({', '.join([name, *options])})"
    if draft.chance(0.5):
        call = f"{name}.{function}({', '.join(options)})"
    return _define(draft, call, exact=function in ("max", "min"))


@kind(1)
def cumsum(draft):
    name = draft.pick(rank=1, empty=True)
    axis = None if draft.chance(0.2) else _axis(draft, draft.value(name).ndim)
    return _define(draft, f"np.cumsum({name}, axis={axis})")


@kind(1)
def concatenate(draft):
    name = draft.pick(rank=1)
    shape = draft.value(name).shape
    axis = draft.rng.randrange(len(shape))
    window = draw_window(draft.rng, shape[axis], draft.rng.randint(0, shape[axis]))
    parts = [name, name + subscript([":"] * axis + [window])]
    parts.append(draft.shaped((*shape[:axis], draft.rng.randint(1, 3), *shape[axis + 1 :])))
    chosen = ", ".join(draft.rng.sample(parts, draft.rng.randint(2, 3)))
    return _define(draft, f"np.concatenate([{chosen}], axis={axis})", exact=True)


@kind(0.8)
def stack(draft):
    name = draft.pick()
    shape = draft.value(name).shape
    return _define(
        draft, f"np.stack([{name}, {draft.shaped(shape)}], axis={_axis(draft, len(shape) + 1)})", exact=True
    )


@kind(2.5)
def product(draft):
    name = draft.pick("fi", rank=1)
    shape = draft.value(name).shape
    columns = draft.rng.choice(((), (draft.rng.randint(1, 6),), (shape[-1],)))
    other = draft.shaped((shape[-1], *columns), "fi")
    if len(shape) > 1 and draft.chance(0.3):
        return _define(draft, f"{name} @ np.swapaxes({name}, -1, -2)")
    form = draft.rng.choice(("{} @ {}", "np.matmul({}, {})", "np.dot({}, {})", "{}.dot({})"))
    return _define(draft, form.format(name, other))
