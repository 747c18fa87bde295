"""However a program imports SciPy, a transform reaches the rules, and nothing else does."""

import numpy as np
import pytest
import scipy
import scipy.special
from scipy import special
from scipy.special import softmax

import ndflow as nf
from ndflow.scipy import counterpart
from ndflow.scipy.registry import composed_rule, require
from ndflow.transforms import ownership
from tests.test_imports import loaded_by

X = np.array([0.5, -1.0, 2.0])


def imports_in_its_body(x):
    from scipy.special import softmax

    return softmax(x)[0]


SPELLINGS = [
    lambda x: scipy.special.softmax(x)[0],
    lambda x: special.softmax(x)[0],
    lambda x: softmax(x)[0],
    imports_in_its_body,
]


@pytest.mark.parametrize("f", SPELLINGS)
def test_each_spelling_reaches_the_rule(f):
    p = softmax(X)
    np.testing.assert_allclose(nf.grad(f)(X), p[0] * (np.eye(3)[0] - p))
    np.testing.assert_allclose(nf.vmap(f)(np.stack([X, 2 * X])), [f(X), f(2 * X)])
    compiled = nf.function(f, strict=True)
    for x in (X, 2 * X, 3 * X):
        np.testing.assert_allclose(compiled(x), f(x))
    assert compiled.experimental_get_tracing_count() == 1
    assert type(softmax(X)) is np.ndarray


def test_a_rule_serves_where_scipy_is_adopted_or_is_itself_transformed(monkeypatch, request):
    monkeypatch.setattr(ownership, "_adopted", set())
    request.addfinalizer(ownership._owns.cache_clear)
    nf.adopt(scipy)
    np.testing.assert_allclose(nf.grad(special.logsumexp)(X), softmax(X))


def test_what_has_no_rule_has_no_counterpart():
    for value in (special.factorialk, scipy.constants, np.sum, np, 1.0, None, [].append):
        assert counterpart(value) is None
    assert counterpart(scipy).special.softmax is counterpart(softmax)
    assert counterpart(special).factorialk is special.factorialk


def test_transforms_import_no_scipy():
    assert "scipy" not in loaded_by("import ndflow as nf\nnf.grad(abs)(1.0)")


def test_a_ufunc_loads_its_rule_when_it_is_the_first_call():
    program = "import ndflow as nf\nfrom scipy.special import sici\nnf.grad(lambda x: sici(x)[0])(1.0)"
    assert "scipy" in loaded_by(program)


def test_a_call_that_the_rule_does_not_take_is_opaque():
    def total(x, scale=1.0):
        return float(np.sum(x) * scale)

    def body(x):
        require(x.ndim == 1)
        return x.sum()

    ours = composed_rule(total, body)
    np.testing.assert_allclose(nf.grad(ours)(X), np.ones(3))
    for f in (lambda x: ours(x, scale=2.0), lambda x: ours(x[None])):
        np.testing.assert_allclose(nf.vmap(f)(np.stack([X, 2 * X])), [f(X), f(2 * X)])
        with pytest.raises(nf.NoGradientError, match="total"):
            nf.grad(f)(X)


def test_coverage_refuses_an_unknown_library():
    with pytest.raises(ValueError, match="pandas"):
        nf.coverage("pandas")
