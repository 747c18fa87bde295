"""Outside a transform, other libraries take derivatives and ndflow's arrays as they would NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
import ndflow.numpy as tnp

optimize = pytest.importorskip("scipy.optimize")

TARGET, START = np.array([1.0, 2.0]), np.array([0.8, 1.7])
WITH_HESSIAN = ("Newton-CG", "dogleg", "trust-ncg", "trust-krylov", "trust-exact", "trust-constr")
WITH_GRADIENT = ("CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP")


def residuals(x):
    return x - TARGET + 0.1 * (x - TARGET)[::-1] ** 3


def loss(x):
    return np.sum(residuals(x) ** 2)


@pytest.mark.parametrize("method", [*WITH_GRADIENT, *WITH_HESSIAN])
def test_minimize(method):
    options = [{"hess": nf.hessian(loss)}] if method in WITH_HESSIAN else [{}]
    if method in WITH_HESSIAN and method not in ("dogleg", "trust-exact"):
        options.append({"hessp": nf.hvp(loss)})
    for each in options:
        assert_allclose(
            optimize.minimize(loss, START, jac=nf.grad(loss), method=method, **each).x, TARGET, 1e-3
        )
        both = nf.function(nf.value_and_grad(loss))
        assert_allclose(optimize.minimize(both, START, jac=True, method=method, **each).x, TARGET, 1e-3)


@pytest.mark.parametrize("method", ["Nelder-Mead", "Powell", "COBYLA"])
def test_minimize_without_derivatives(method):
    assert_allclose(optimize.minimize(nf.function(loss), tnp.asarray(START), method=method).x, TARGET, 1e-2)


@pytest.mark.filterwarnings("ignore:delta_grad")
@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_minimize_with_a_constraint(method):
    limit = optimize.NonlinearConstraint(np.sum, 0, 2, jac=nf.jacobian(np.sum))
    fit = optimize.minimize(loss, START, jac=nf.grad(loss), method=method, constraints=limit)
    assert_allclose(fit.x, [0.5, 1.5], 1e-2)


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
def test_least_squares(method):
    fit = optimize.least_squares(nf.function(residuals), START, nf.jacobian(residuals), method=method)
    assert_allclose(fit.x, TARGET, 1e-6)


@pytest.mark.parametrize(
    "method",
    "hybr lm broyden1 broyden2 anderson linearmixing diagbroyden excitingmixing krylov df-sane".split(),  # noqa: SIM905
)
def test_root(method):
    jac = nf.jacobian(residuals) if method in ("hybr", "lm") else None
    options = {"maxiter": 3} if "mixing" in method else None
    fit = optimize.root(nf.function(residuals), START, jac=jac, method=method, options=options)
    assert_allclose(fit.x, optimize.root(residuals, START, method=method, options=options).x, 1e-6)


def test_hvp_is_the_hessian_times_a_vector():
    def f(p, scale):
        return scale * np.sum(p["a"] ** 3) * p["b"]

    found = nf.hvp(f)({"a": START, "b": 2.0}, {"a": TARGET, "b": 0.5}, 3.0)
    assert_allclose(found["a"], 36 * START * TARGET + 4.5 * START**2)
    assert_allclose(found["b"], 9 * START**2 @ TARGET)
    assert_allclose(nf.jit(nf.hvp(loss))(START, TARGET), nf.hessian(loss)(START) @ TARGET)
    with pytest.raises(ValueError, match="vector has shape"):
        nf.hvp(loss)(START, np.ones(3))


def test_scikit_learn_and_pandas():
    linear_model, pandas = pytest.importorskip("sklearn.linear_model"), pytest.importorskip("pandas")
    x = tnp.arange(6.0)
    assert_allclose(
        linear_model.LinearRegression().fit(x[:, None], 3 * x).predict(x[:2, None]), [0, 3], atol=1e-9
    )
    frame = pandas.DataFrame({"x": x, "group": x > 2})
    assert_allclose(frame.groupby("group").x.mean(), [1, 4])
