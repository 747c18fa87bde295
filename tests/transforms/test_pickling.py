"""A transformed function travels wherever the plain one does."""

import copy
import functools
import inspect
import pickle
import pickletools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
from tests.faults.processes import output_of

X = np.array([0.5, 1.0, 2.0])


def loss(x, scale=1.0):
    return np.sum(np.sin(x)) * scale


def doubled_with_a_rule(x):
    return 2 * x, lambda upstream: 5 * upstream


def sevenfold(upstream, out, x):
    return 7 * upstream


@nf.function
@nf.grad
def decorated(x):
    return np.sum(x**3)


class Model:
    def __init__(self, scale):
        self.scale = scale

    @nf.function
    def compiled(self, x):
        return x * self.scale

    @nf.custom_gradient
    def ruled(self, x):
        return x * self.scale, lambda upstream: upstream


CASES = {
    "grad": (nf.grad(loss), np.cos(X)),
    "options": (functools.partial(nf.grad(loss, 1), X), np.sin(X).sum() * np.ones(3)),
    "hessian": (nf.hessian(loss), np.diag(-np.sin(X))),
    "hvp": (functools.partial(nf.hvp(loss), X), -np.sin(X) * X),
    "jit": (nf.jit(loss), np.sin(X).sum()),
    "jacobian": (nf.jacobian(np.exp), np.diag(np.exp(X))),
    "recompute_grad": (nf.grad(nf.recompute_grad(loss)), np.cos(X)),
    "custom_gradient": (nf.grad(nf.custom_gradient(doubled_with_a_rule)), [5, 5, 5]),
    "custom_op": (nf.grad(nf.custom_op(gradient=sevenfold)(np.sin)), [7, 7, 7]),
    "nested": (nf.function(nf.vmap(nf.grad(loss), in_axes=[0]), strict=True), np.cos(X)),
    "decorated": (decorated, 3 * X**2),
    "compiled method": (Model(2.0).compiled, 2 * X),
    "method with a rule": (Model(3.0).ruled, 3 * X),
}


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_same_after_a_pickle_that_names_only_what_is_public(name):
    function, expected = CASES[name]
    stream = pickle.dumps(function, protocol=2)
    assert_allclose(pickle.loads(stream)(X), expected)
    names = [argument.split() for code, argument, _ in pickletools.genops(stream) if code.name == "GLOBAL"]
    assert all(name in nf.__all__ for module, name in names if module.startswith("ndflow"))
    assert {module for module, _ in names if module.startswith("ndflow")} <= {"ndflow"}


def test_what_the_plain_function_cannot_do_fails_by_its_name():
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(nf.grad(lambda x: x))


def test_it_still_passes_for_a_function():
    gradient = nf.value_and_grad(loss)
    assert (gradient.__name__, inspect.signature(gradient)) == ("loss", inspect.signature(loss))
    assert copy.copy(gradient) is copy.deepcopy(gradient) is gradient
    assert repr(gradient).startswith("<value_and_grad of <function loss")


def test_workers_of_joblib_and_of_multiprocessing_take_a_scripts_functions(tmp_path):
    pytest.importorskip("joblib")
    script = """
        import multiprocessing
        import joblib

        DATA = np.arange(3.0)

        @nf.function(strict=True)
        @nf.grad
        def slope(x):
            return np.sum(DATA * x**2)

        def task(x):
            return float(slope(np.full(3, x)).sum()), slope.experimental_get_tracing_count()

        if __name__ == "__main__":
            tasks = map(joblib.delayed(task), (1.0, 2.0, 3.0))
            slopes, counts = zip(*joblib.Parallel(2, batch_size=1)(tasks))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(*slopes, max(counts), pool.apply(slope, (np.ones(3),)).sum())
    """
    assert output_of(tmp_path, script) == ["6.0", "12.0", "18.0", "1", "6.0"]
