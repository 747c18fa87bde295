"""Ctrl-C stops compiled code, and an exception anywhere leaves the library usable."""

import collections
import contextlib
import functools
import gc
import operator
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
import ndflow.numpy as xp
from ndflow.core import scopes


@contextlib.contextmanager
def interrupted_once(has_started):
    """Does what Ctrl-C does, as soon as the block has started its work and Python hears of a signal."""

    def interrupt(number, frame):
        if has_started():
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("shape", [(), (8,), (1 << 18,)], ids=["scalar", "small", "threaded"])
@pytest.mark.parametrize("replayed", [False, True], ids=["recording", "replay"])
def test_an_endless_loop_stops(shape, replayed):
    @nf.function(strict=True)
    def count(x, end):
        def body(i):
            x[...] += 1
            return (i + 1,)

        return nf.while_loop(lambda i: i < end, body, (0,))

    x = np.zeros(shape)
    if replayed:
        count(x, np.int64(2))
    with interrupted_once(lambda: x.flat[0] > 10):
        count(x, np.int64(1 << 62))
    x[...] = 0
    count(x, np.int64(3))
    assert_array_equal(x, np.full(shape, 3))


def test_a_plan_of_few_long_steps_stops_between_them():
    steps, size = 150, 1 << 20

    @nf.function(strict=True)
    def f(x, progress):
        for _ in range(steps):
            x[-1] += np.cumsum(x)[-1]
            progress += 1 + x[-1]

    x, progress = np.zeros(size), np.zeros(())
    assert "threaded" not in str(f.explain(x, progress))
    with interrupted_once(lambda: progress > 0):
        f(x, progress)
    assert progress < steps


class Failing:
    """A custom operation that raises where it is told to."""

    def __init__(self, error):
        self.error, self.place = error, None
        self.double = nf.custom_op(self._forward, gradient=self._backward)

    def reach(self, place):
        if place == self.place:
            raise self.error

    def _forward(self, x):
        self.reach("forward")
        return x * 2

    def _backward(self, upstream, out, x):
        self.reach("backward")
        return upstream * 2


def _taped(f):
    def run(x):
        x = xp.asarray(x)
        with nf.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    return run


TRANSFORMS = {
    "tape": _taped,
    "grad": nf.grad,
    "function of grad": lambda f: nf.function(nf.grad(f), strict=True),
    "grad of function": lambda f: nf.grad(nf.function(f, strict=True)),
    "vmap of grad": lambda f: lambda x: nf.vmap(nf.grad(f))(x[None])[0],
    "grad of recompute": lambda f: nf.grad(nf.recompute_grad(f)),
    "compiled loop": lambda f: nf.function(nf.grad(lambda x: nf.map_fn(f, x[None])[0]), strict=True),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("place", ["forward", "backward"])
def test_an_exception_in_a_custom_operation_leaves_everything_usable(transform, error, place):
    failing, modules = Failing(error), (np, xp)
    double = failing.double
    gradient = TRANSFORMS[transform](lambda x: np.sum(double(x) * x))
    x = np.array([1.0, 2.0])
    for _ in range(2):
        failing.place = place
        with contextlib.suppress(error):
            gradient(x)
            # A compiled rule is machine code, and its Python runs no more.
            assert place == "backward"
        assert (scopes.interpreter.get(), scopes.policy.get(), gc.isenabled()) == (None, None, True)
        assert (np, xp) == modules
        failing.place = None
        assert_allclose(gradient(x), [4, 8])
    assert x.flags.writeable


def test_a_tape_that_an_exception_ended_still_knows_what_came_before():
    w = nf.Variable([1.0, 2.0])
    with pytest.raises(IndexError), nf.promotion("numpy", prefer_float32=True), nf.GradientTape() as tape:
        loss = xp.sum(w * w)
        w[5] = 0
    assert xp.asarray(0.5).dtype == np.float64
    assert_allclose(tape.gradient(loss, w), [2, 4])


class _Fuse:
    """Raises its error, once, from wherever a guard calls it."""

    error = None

    @classmethod
    def blow(cls):
        error, cls.error = cls.error, None
        if error is not None:
            raise error


# A compiled function follows the user's own code, so it must not know how these reach the fuse.
_blow = functools.partial(operator.methodcaller("blow"), _Fuse).__call__


class _Text(str):
    __slots__ = ()  # a string that can have attributes is guarded without a call of its `__eq__`
    __hash__ = str.__hash__

    def __eq__(self, other):
        _blow()
        return str.__eq__(self, other)


class _Measured(list):
    def __len__(self):
        _blow()
        return list.__len__(self)


class _Indexed(collections.deque):
    def __getitem__(self, position):
        _blow()
        return collections.deque.__getitem__(self, position)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, SystemExit])
@pytest.mark.parametrize("under_a_tape", [False, True])
@pytest.mark.parametrize(
    "make", [lambda: _Text("a"), lambda: {_Text("a"): 1}, lambda: _Measured([1]), lambda: _Indexed([1])]
)
def test_an_interrupt_inside_a_guard_reaches_the_caller(make, under_a_tape, error):
    f, x = nf.function(lambda x, state: x + len([*state]), strict=True), np.ones(2)
    f(x, make())
    state, _Fuse.error = make(), error
    with nf.GradientTape() if under_a_tape else contextlib.nullcontext(), pytest.raises(error):
        f(x, state)
    assert f(x, state).tolist() == [2, 2]
    assert f.experimental_get_tracing_count() == 1


def test_an_ordinary_error_inside_a_guard_is_a_miss():
    f, x = nf.function(lambda x, state: x + 1, strict=True), np.ones(2)
    f(x, _Text("a"))
    _Fuse.error = ValueError
    assert f(x, _Text("a")).tolist() == [2, 2]
    assert _Fuse.error is None
