"""Code that selects by a mask batches, compiles and differentiates with no shape that depends on data."""

import warnings

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core import trees
from ndflow.core.array import shared
from ndflow.core.errors import NoValueError
from tests import modes
from tests.numpy import table


def replace(xp, x, y):
    mask = y > 0
    x[mask] = xp.log(y[mask]) + 2 * xp.sqrt(y[mask])
    return x


def increment(xp, x, y):
    x[y > 0] += 1
    return x


def escape_step(xp, x, y):
    for _ in range(2):
        alive = abs(x) < 1
        x[alive] = x[alive] ** 2 + y[alive]
    return x


def mask_written_twice(xp, x, y):
    x[y > 0] = 1 / y[y > 0]
    return x


def rows(xp, x, y):
    chosen = y[:, 0] > 0
    x[chosen] -= x[chosen].mean(axis=0)
    x[chosen, 1] = xp.where(y[chosen, 2] > 0, xp.clip(y[chosen, 1], -0.5, 0.5), 3.0)
    return x


def reductions(xp, x, y):
    chosen = x[y > 0]
    spread = chosen.var(ddof=1) + xp.std(chosen) + xp.ptp(chosen)
    return spread, chosen.sum(), chosen.prod(), xp.amax(chosen), chosen.min(keepdims=True), xp.nanmean(chosen)


def distances(xp, x, y):
    return xp.sqrt(((x[y[:, 0] > 0] - y[1]) ** 2).sum(axis=1)).mean()


def truths_and_counts(xp, x, y):
    chosen = x[y > 0]
    return (chosen > 1).any(), xp.all(chosen > -1), (chosen > 0).sum(), (chosen * 9).astype(int).max(), x


def integer_powers(xp, x, y):
    exponents = xp.floor(y * 3).astype(int)
    mask = exponents >= 0
    exponents[mask] = 2 ** exponents[mask]
    return exponents, x


def snapshot(xp, x, y):
    mask = y > 0
    before = x[mask]
    x[...], mask[...] = 0, False
    return before.sum()


IDIOMS = [
    *(replace, increment, escape_step, mask_written_twice, rows),
    *(reductions, distances, truths_and_counts, integer_powers, snapshot),
]


def operands(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 7, 3))
    y[0] = 0.5
    return x, y


def assert_same(actual, expected):
    for ours, numpys in zip(trees.flatten(actual)[0], trees.flatten(expected)[0], strict=True):
        table.assert_same(ours, numpys, scalars=False)


@pytest.mark.parametrize("idiom", IDIOMS)
def test_unselected_lanes_change_nothing_and_warn_of_nothing(idiom):
    with warnings.catch_warnings(action="error"):
        actual = modes.composed(lambda x, y: idiom(tnp, x, y), *operands(0))
    assert_same(actual, idiom(np, *operands(0)))


@pytest.mark.parametrize("idiom", IDIOMS)
def test_rows_of_a_batch_select_differently(idiom):
    batch = [shared(np.stack(each)) for each in zip(*map(operands, range(3)), strict=True)]
    actual = modes.plain(nf.vmap(lambda x, y: idiom(tnp, x, y))(*batch))
    for row in range(3):
        assert_same([each[row] for each in trees.flatten(actual)[0]], idiom(np, *operands(row)))


@pytest.mark.parametrize("idiom", IDIOMS)
def test_one_compiled_program_serves_every_mask(idiom):
    fast = nf.function(lambda x, y: idiom(tnp, x, y), strict=True)
    for seed in range(4):
        assert_same(modes.plain(fast(*operands(seed))), idiom(np, *operands(seed)))
    assert fast.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("idiom", [idiom for idiom in IDIOMS if idiom is not integer_powers])
def test_unselected_lanes_add_nothing_to_gradients(idiom):
    with modes.composing():
        table._check_gradient_at(idiom, list(operands(1)), tolerance=1)


def moved_between_masks(xp, x, y):
    x[xp.roll(y > 0, 1)] = y[y > 0]
    return x


def mask_changed_in_between(xp, x, y):
    mask = y > 0
    chosen = y[mask]
    mask[...] = xp.roll(mask, 1)
    x[mask] = chosen
    return x


def used_as_any_array(xp, x, y):
    chosen = x[y > 0]
    doubled = chosen * 2
    head = chosen[:2]
    head += 1
    chosen *= 3
    return chosen, head, doubled + xp.arange(len(chosen)), xp.sort(x[y < 0]), x[y > 0][:, None] + x[y < 0]


def updated_under_two_names(xp, x, y):
    chosen = other = x[y > 0]
    chosen += 1
    return other, x


@pytest.mark.parametrize("mode", ["composed", "compiled"])
@pytest.mark.parametrize(
    "program", [moved_between_masks, mask_changed_in_between, used_as_any_array, updated_under_two_names]
)
def test_other_uses_give_an_ordinary_array(program, mode):
    assert table.compare(program, list(operands(2)), mode)


def test_a_compiled_function_notices_when_two_masks_stop_agreeing():
    def copy_over(x, y):
        x[x > 0] = y[y > 0]
        return x

    fast = nf.function(copy_over)
    for y in ([3.0, -1.0, 4.0], [3.0, -2.0, 5.0], [-1.0, 6.0, 7.0]):
        expected = copy_over(np.array([1.0, -1.0, 2.0]), np.array(y))
        np.testing.assert_array_equal(fast(np.array([1.0, -1.0, 2.0]), np.array(y)), expected)


@pytest.mark.parametrize("program", [moved_between_masks, lambda xp, x, y: x[y > 0]])
def test_a_batch_refuses_a_shape_that_depends_on_data(program):
    with pytest.raises(NoValueError, match="depends on data"):
        modes.batched(lambda x, y: program(tnp, x, y), *operands(0))


def cast_down(xp, x, y):
    whole = x.astype(int)
    whole[y > 0] += 0.5


@pytest.mark.parametrize(
    "program", [lambda xp, x, y: x[y > 9].max(), lambda xp, x, y: x[y[0] > 0], cast_down]
)
def test_numpys_errors_stay(program):
    assert not table.compare(program, list(operands(0)), "composed")


def test_a_selection_that_outlives_its_tape_keeps_its_gradient():
    x = tnp.asarray([1.0, -2.0, 3.0])
    with modes.composing():
        with nf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            first = x[x > 0] ** 2
            with tape.stop_recording():
                assert len(first) == 2
            second = x[x < 0] * 5
        gradients = [tape.gradient(each, x) for each in (first, second)]
    np.testing.assert_array_equal(modes.plain(gradients), [[2, 0, 6], [0, 5, 0]])
