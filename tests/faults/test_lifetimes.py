"""Objects that are changed, dropped or half made while C still uses them. Best run under `make sanitize`."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
import ndflow.numpy as xp

#: More bytes than the pool keeps, so that the system takes them back at once and a late read is fatal.
UNMAPPED = 260 << 20


def test_an_input_that_is_resized_during_the_call():
    victims = []

    @nf.custom_op
    def meddle(value):
        while victims:
            victims.pop().resize(1)
        return value

    f = nf.function(lambda x, at: x[meddle(at)], strict=True)
    x = xp.zeros(UNMAPPED, np.int8)
    x[7] = 5
    f(x, np.array([7]))
    victims.append(x)
    assert_array_equal(f(x, np.array([7])), [5])
    assert x.shape == (1,)


def test_resizing_while_other_threads_compute():
    x, done = xp.ones(1 << 16), threading.Event()
    everything = np.zeros(1 << 16, np.intp)

    def resize():
        for turn in range(40):
            x.resize((1 << 16) + turn % 2)
        done.set()

    thread = threading.Thread(target=resize)
    thread.start()
    while True:
        x[everything] = 1
        assert x[everything].min() == (x == 1)[0] == xp.max(x) == 1
        if done.is_set():
            break
    thread.join()


def test_a_list_of_operands_that_is_emptied_during_the_call():
    class Emptying(float):
        def __new__(cls, row):
            operands.clear()
            return row

    operands = [xp.ones(2), xp.ones(2)]
    assert_array_equal(xp.apply_along_axis(Emptying, 0, operands), np.ones((2, 2)))


def _arrays_in(traceback):
    while traceback is not None:
        for value in traceback.tb_frame.f_locals.values():
            items = value if type(value) in (list, tuple) else [value]
            yield from (item for item in items if type(item) is np.ndarray)
        traceback = traceback.tb_next


@pytest.mark.parametrize("size", [4, 1 << 13])
def test_a_traceback_keeps_the_memory_that_its_frames_show(size):
    errors = []

    @nf.custom_op
    def fail(x):
        if errors:
            raise errors.pop()
        return x

    f = nf.function(lambda x: np.sum(fail(x + 1)), strict=True)
    f(np.zeros(size))
    errors.append(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        f(np.zeros(size))
    f(np.full(size, 8.0))
    shown = {float(value) for array in _arrays_in(caught.tb) for value in np.unique(array)}
    assert shown == {0, 1}


def test_a_function_that_calls_itself_and_drops_its_recordings_from_a_callback():
    @nf.custom_op
    def again(n):
        if n <= 0:
            return n
        result = f(n - 1).numpy()
        if n == 2:
            f._executables.clear()
        gc.collect(0)
        return result

    f = nf.function(lambda n: again(n) + 1, strict=True)
    assert [int(f(np.array(n))) for n in (0, 3, 0, 3)] == [1, 4, 1, 4]


class Hollow(nf.Array):
    """A subclass that never fills itself in."""


@pytest.mark.parametrize("make", [Hollow, lambda: nf.Variable.__new__(nf.Variable)], ids=["subclass", "new"])
@pytest.mark.parametrize(
    "use",
    [
        *(len, bool, float, repr, list, copy.copy, pickle.dumps, np.asarray, xp.sum, nf.Variable),
        lambda x: x + 1,
        lambda x: x.__iadd__(1),
        lambda x: x < x,
        lambda x: x[0],
        lambda x: x.__setitem__(0, 1),
        lambda x: xp.ones(2)[x],
        lambda x: xp.concatenate([x, x]),
        lambda x: (x.shape, x.T),
        nf.function(lambda x: x * 2),
        nf.grad(lambda x: x * 2),
        nf.vmap(lambda x: x * 2),
    ],
)
def test_an_array_with_no_data_raises(make, use):
    with pytest.raises((AttributeError, TypeError)):
        use(make())


@pytest.mark.parametrize(
    "callable_", [xp.add, xp.sum, nf.function(abs)], ids=["ufunc", "function", "compiled"]
)
def test_a_callable_that_was_never_initialised_raises(callable_):
    cls = type(callable_)
    with pytest.raises((AttributeError, TypeError)):
        cls.__new__(cls)(1.0)


def test_a_method_cannot_be_initialised_twice():
    method = nf.Array.sum
    with pytest.raises(TypeError, match="once"):
        method.__init__(None, method)
    assert xp.ones(2).sum() == 2


def test_a_variable_initialised_twice_leaves_its_views_their_memory():
    x = nf.Variable([1.0, 2.0, 3.0])
    view, f = x[1:], nf.function(lambda x: x * 2, strict=True)
    f(x)
    x.__init__(np.ones((2, 2), np.float32))
    assert_array_equal(view, [2, 3])
    assert_array_equal(f(x), np.full((2, 2), 2))


def test_weak_references_and_cycles():
    x = nf.Variable([1.0, 2.0])
    x.own_view, deaths = x[1:], []
    references = [weakref.ref(each, deaths.append) for each in (x, x.own_view, x * 2)]
    assert deaths == references[2:]
    del x
    gc.collect()
    assert len(deaths) == 3


def _last_of_chain(x):
    while len(x) > 1:
        x = x[1:]
    return x


def test_a_long_chain_of_views_is_freed_without_recursion():
    x = xp.arange(100_000)
    root, view = weakref.ref(x), _last_of_chain(x)
    del x
    assert_array_equal(pickle.loads(pickle.dumps(view)), [99_999])
    del view
    assert root() is None


def test_a_long_chain_of_views_is_differentiated_batched_and_compiled():
    x = np.arange(1200.0)

    def f(x):
        return _last_of_chain(x)[0] ** 2

    fast = nf.function(nf.grad(f), strict=True)
    for gradient in (nf.grad(f)(x), fast(x), fast(x), nf.vmap(nf.grad(f))(x[None])[0]):
        assert_allclose(gradient, [*[0] * 1199, 2 * 1199])
    view = _last_of_chain(xp.asarray(x))
    assert_allclose(nf.grad(lambda y: y[0] ** 2)(view), [2 * 1199])
