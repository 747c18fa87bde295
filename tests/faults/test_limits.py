"""Past a limit, or on a structure with no end, the answer is clear and takes little memory."""

import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndflow as nf
import ndflow.numpy as xp
from tests.faults.processes import CAP, measures_memory, output_of


@measures_memory
def test_limits_under_a_cap_on_memory(tmp_path):
    script = """
    import warnings

    def long(x):
        for _ in range(3000):
            x = -x
        return x

    def nested(depth, wrap):
        value = 1.0
        for _ in range(depth):
            value = wrap(value)
        return value

    def reading(x, state):
        return x * np.ndim([]) if state == state else state

    from ndflow.frontend.tracing import tracer
    from ndflow.frontend.ast import source
    tracer.MAX_OPERATIONS, source._definition = 1000, lambda code, text: None
    nf.function(lambda x: x * 1)(np.ones(2))
    cap(200 << 20)
    for f, *more in [
        (long,),
        (reading, [[number] for number in range(110_000)]),
        (reading, nested(10_000, lambda inner: (inner,))),
        (reading, nested(110_000, lambda inner: [inner])),
        (reading, nested(60, lambda inner: (inner, inner))),
    ]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fast = nf.function(f)
            assert fast(np.ones(2), *more).tolist() == fast(np.ones(2), *more).tolist() == [1, 1]
        print(*[each.category.__name__ for each in caught])
    """
    assert output_of(tmp_path, CAP, script) == ["CompileWarning"] * 5


def _endless_list():
    items = [np.ones(2)]
    items += [items, items]
    return items


def _endless_dict():
    items = {0: np.ones(2)}
    items[1] = items[2] = items
    return items


@pytest.mark.parametrize("make", [_endless_list, _endless_dict])
def test_a_compiled_function_takes_state_that_contains_itself(make):
    state = types.SimpleNamespace(items=make())
    state.me = state
    f = nf.function(lambda items: items[1][2][0] + state.me.me.items[1][0], strict=True)
    assert_array_equal([f(make()), f(make())], np.full((2, 2), 2))


@pytest.mark.parametrize("make", [_endless_list, _endless_dict])
@pytest.mark.parametrize(
    "use",
    [
        nf.grad(lambda items: xp.sum(items[0])),
        nf.vmap(lambda items: items[0]),
        lambda items: nf.vmap(lambda x: items)(np.ones(2)),
        lambda items: nf.GradientTape().watch(items),
        lambda items: nf.while_loop(lambda *_: False, lambda *same: same, [items]),
        lambda items: nf.scan(lambda carry, x: carry, np.ones(2), items),
        nf.stop_gradient,
    ],
)
def test_a_transform_refuses_a_structure_that_contains_itself(make, use):
    with pytest.raises(RecursionError, match="flattening"):
        use(make())


@pytest.mark.parametrize("use", [xp.array, xp.sum, nf.Variable, lambda items: xp.ones(2) + items])
def test_a_list_that_contains_itself_is_no_array(use):
    with pytest.raises(ValueError):
        use(_endless_list())
