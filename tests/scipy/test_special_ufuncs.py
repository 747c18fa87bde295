"""Each ufunc of scipy.special that has a row: its derivatives, and its code inside a kernel."""

import subprocess
import sys

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose
from scipy import special

import ndflow as nf
from ndflow.primitives.pointwise import pointwise_for
from ndflow.primitives.special import _no_rule, partials

UFUNCS = [getattr(special._ufuncs, name) for name in partials(special)]
EDGES = np.array([0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -2.5, 30.0, 1e-310, inf, -inf, nan])


def inputs_of(ufunc):
    """The last lies between 0 and 1, and those before it are whole where they must be."""
    leading = [np.array([2.3, 1.6, 3.2]) + position for position in range(ufunc.nin - 1)]
    if ufunc.types[0].startswith("l"):
        leading[0] = np.array([0, 1, 3])
    if ufunc is special.huber:
        leading[0] = np.array([0.3, 0.4, 2.0])
    return [*leading, np.array([0.2, 0.55, 0.8]) * (-1 if ufunc is special.ndtri_exp else 1)]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_derivatives_in_each_input_that_has_a_rule(ufunc):
    inputs = inputs_of(ufunc)
    free = [at for at, partial in enumerate(pointwise_for(ufunc).partials) if partial is not _no_rule]

    def f(*moving):
        return ufunc(*(dict(enumerate(inputs)) | dict(zip(free, moving, strict=True))).values())

    nf.check_gradients(f, *[inputs[at] for at in free], order=2)
    assert_allclose(nf.vmap(ufunc)(*inputs), ufunc(*inputs))


@pytest.mark.filterwarnings("ignore:floating point number truncated")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_kernels_give_scipys_values_at_the_edges_and_call_no_python(dtype):
    ufuncs = [each for each in UFUNCS if "d" * each.nin + "->d" in each.types and each.__name__ != "_zeta"]
    # SciPy's own series do not all end at infinity.
    ufuncs = [each for each in ufuncs if not each.__name__.startswith("hyp")]
    ufuncs = ufuncs if dtype is np.float64 else ufuncs[::6]

    def f(x, y):
        return [ufunc(*(y, y + 1, y + 2)[: ufunc.nin - 1], x) for ufunc in ufuncs]

    compiled = nf.function(f, strict=True)
    x = np.append(EDGES, 0.3).astype(dtype)
    with np.errstate(all="ignore"):
        for y in (x * 0 + 1.5, x * 0, np.linspace(-1, 5, 13, dtype=dtype)):
            for ufunc, found, expected in zip(ufuncs, compiled(x, y), f(x, y), strict=True):
                assert found.dtype == expected.dtype
                assert_allclose(
                    found, expected, rtol=200 * np.finfo(dtype).eps, atol=1e-320, err_msg=str(ufunc)
                )
        assert "host calls: none" in str(compiled.explain(x, y))
    assert compiled.experimental_get_tracing_count() == 1


def test_vector_gammaln_is_accurate_everywhere():
    rng = np.random.default_rng(0)
    near_roots = np.array([[1.0], [2.0]]) + rng.normal(size=500) * np.geomspace(1e-15, 0.1, 500)
    x = np.concatenate(
        [rng.uniform(-5, 15, 20000), np.geomspace(1e-305, 1e305, 2000), *near_roots, np.arange(30) / 2]
    )
    compiled = nf.function(lambda x: special.gammaln(x), strict=True)
    compiled(x)
    # Near its roots SciPy's own error is absolute.
    assert_allclose(compiled(x), special.gammaln(x), rtol=2e-15, atol=1e-15)
    assert (compiled(np.ones_like(x)).numpy() == 0).all()


def test_scalar_calls_stay_inside_a_compiled_loop():
    def f(x):
        step = lambda i, total: (i + 1, total + special.gammaln(x + i) * special.erfc(total / 1e4))  # noqa: E731
        return nf.while_loop(lambda i, total: i < 50, step, (0, 0.0))[1]

    compiled = nf.function(f, strict=True)
    for x in (0.5, 2.0, 7.25):
        expected = 0.0
        for i in range(50):
            expected += special.gammaln(x + i) * special.erfc(expected / 1e4)
        assert_allclose(compiled(np.float64(x)), expected)
    assert "host calls: none" in str(compiled.explain(np.float64(1)))


def test_a_cached_kernel_finds_scipy_in_another_process():
    program = """
import numpy as np, ndflow as nf, scipy.special as s
from ndflow.compiler.llvm.jit import statistics
f, x = nf.function(lambda x: s.k1e(x) - 3, strict=True), np.arange(1.0, 20.0)
f(x)
assert np.array_equal(f(x + 1), s.k1e(x + 1) - 3)
print(statistics.compiled)"""
    runs = [
        subprocess.run([sys.executable, "-c", program], capture_output=True, check=True) for _ in range(2)
    ]
    assert int(runs[1].stdout) == 0


def test_slopes_where_the_plain_formulas_fail():
    assert_allclose(nf.grad(special.log_ndtr)(-1e8), 1e8)
    assert nf.grad(special.log_ndtr)(50.0) == 0
    assert_allclose(nf.grad(special.boxcox, 1)(np.e, 0.0), 0.5)
    assert_allclose(nf.grad(special.boxcox, 1)(0.0, 2.0), 0.25)
    assert_allclose(nf.grad(special.spence)(1.0), -1)
    assert_allclose(nf.grad(special.ellipk)(0.0), np.pi / 8)


def test_logsumexp_keeps_small_terms_and_splits_ties():
    f = lambda x: special.logsumexp(x)  # noqa: E731
    assert_allclose(nf.value_and_grad(f)(np.array([0.0, -40.0]))[0], np.exp(-40))
    assert_allclose(nf.grad(f)(np.array([3.0, 3.0, -inf])), [0.5, 0.5, 0])
    assert_allclose(nf.hessian(f)(np.zeros(2)), [[0.25, -0.25], [-0.25, 0.25]])
