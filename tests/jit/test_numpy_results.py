"""`jit` gives the types that the undecorated function gives, and `disable_jit` runs that function."""

import dataclasses
import os
import pickle
import subprocess
import sys
import threading
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndflow as nf
import ndflow.numpy as tnp

X = np.array([1.0, 2.0, 3.0])


@dataclasses.dataclass
class Box:
    value: object


def doubled(x):
    return x * 2


@pytest.mark.parametrize(
    "f",
    [
        doubled,
        lambda x: (x.sum(), [x * 2, x[0] > 1], None),
        lambda x: (x, x[1:], len(x), np.zeros(()), x.argmax()),
        lambda x: {"total": x.sum(), "twice": x * 2}["total"],
    ],
)
def test_results_have_numpys_types(f):
    fast = nf.jit(f, strict=True)
    for x in (X, X + 1, X * 3):
        got, expected = nf.tree.leaves(fast(x)), nf.tree.leaves(f(x))
        assert list(map(type, got)) == list(map(type, expected))
        assert all(map(np.array_equal, got, expected))
    assert fast.experimental_get_tracing_count() == 1


def test_arguments_and_their_views_come_back_as_they_are():
    f = nf.jit(lambda x: (x, Box(x[1:])), strict=True)
    for x in (X, X + 1):
        same, box = f(x)
        assert same is x
        assert box.value.base is x


def test_stored_values_are_numpys():
    state = types.SimpleNamespace(u=None, total=None)

    @nf.jit(strict=True)
    def f(x):
        state.u, state.total = x * 2, x.sum()

    for x in (X, X + 1, X + 2):
        f(x)
        assert (type(state.u), type(state.total), state.total) == (np.ndarray, np.float64, x.sum())


def test_ndflows_arrays_and_transforms_give_ndflows_arrays():
    f, weights = nf.jit(doubled, strict=True), nf.Variable(X)
    assert [type(f(x)) for x in (X, tnp.asarray(X)) * 2] == [np.ndarray, nf.Array] * 2
    weighted = nf.jit(lambda x: x * weights, strict=True)
    assert [type(weighted(X)) for _ in range(2)] == [nf.Array] * 2
    assert_array_equal(nf.grad(lambda x: f(x).sum())(X), [2, 2, 2])
    assert_array_equal(nf.vmap(f)(X), 2 * X)


def test_a_compiled_gradient_is_a_numpy_array():
    f = nf.jit(nf.value_and_grad(lambda x: np.sum(x * x)), strict=True)
    for x in (X, X + 1):
        value, gradient = f(x)
        assert (type(value), type(gradient)) == (np.float64, np.ndarray)
        assert_array_equal(gradient, 2 * x)


def test_an_uncompiled_function_gives_numpys_types_too():
    turns = iter(range(9))
    f = nf.jit(lambda x: (x * next(turns), x.sum()))
    with pytest.warns(nf.CompileWarning):
        results = [f(X) for _ in range(3)]
    assert [(type(a), type(b), a[0]) for a, b in results] == [(np.ndarray, np.float64, k) for k in range(3)]


def test_it_pickles_and_refuses_what_is_not_callable():
    assert type(pickle.loads(pickle.dumps(nf.jit(doubled)))(X)) is np.ndarray
    with pytest.raises(TypeError, match="callable"):
        nf.jit(X)


@pytest.mark.parametrize(("decorate", "result_type"), [(nf.jit, np.ndarray), (nf.function, nf.Array)])
def test_disable_jit_runs_the_python_in_this_thread_only(decorate, result_type):
    f, entered = decorate(doubled, strict=True), []

    def runs_python():
        entered.clear()
        sys.setprofile(lambda frame, *_: entered.append(frame.f_code))
        try:
            assert type(f(X)) is result_type
        finally:
            sys.setprofile(None)
        return doubled.__code__ in entered

    f(X)
    elsewhere = []
    with nf.disable_jit():
        assert runs_python()
        thread = threading.Thread(target=lambda: elsewhere.append(runs_python()))
        thread.start()
        thread.join()
    assert (elsewhere, runs_python()) == ([False], False)


def test_the_environment_disables_it_for_the_process():
    script = "import ndflow as nf; f = nf.jit(abs); print(f(-1.0), f.experimental_get_tracing_count())"
    environment = os.environ | {"NDFLOW_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout == "1.0 0\n"
