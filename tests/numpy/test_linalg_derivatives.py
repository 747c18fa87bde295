"""Derivatives of linear algebra: forward, at second order, batched, and where they are hard or absent."""

import tracemalloc

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core import trees
from tests.modes import numerical_gradient

SQUARE, TALL, WIDE = (4, 4), (5, 3), (2, 5)

FUNCTIONS = {
    "solve": (lambda xp, a: xp.linalg.solve(a, a[::-1, :2] ** 2), [SQUARE]),
    "inv": (lambda xp, a: xp.linalg.inv(a), [SQUARE]),
    "det": (lambda xp, a: xp.linalg.det(a), [SQUARE, (1, 1), (2, 2)]),
    "slogdet": (lambda xp, a: xp.linalg.slogdet(a), [SQUARE]),
    "cholesky": (lambda xp, a: xp.linalg.cholesky(a + 9 * xp.eye(4)), [SQUARE]),
    "qr": (lambda xp, a: xp.linalg.qr(a, "complete"), [SQUARE, TALL, WIDE]),
    "eigh": (lambda xp, a: (xp.linalg.eigh(a), xp.linalg.eigvalsh(a, "U")), [SQUARE]),
    "eig": (lambda xp, a: (xp.linalg.eig(a), xp.linalg.eigvals(a)), [SQUARE]),
    "svd": (
        lambda xp, a: (xp.linalg.svd(a, False), xp.linalg.svdvals(a)),
        [SQUARE, TALL, WIDE, (4, 5), (9, 2)],
    ),
    "lstsq": (lambda xp, a: xp.linalg.lstsq(a, a[:, 0] ** 2), [TALL, WIDE]),
    "pinv": (lambda xp, a: (xp.linalg.pinv(a), xp.linalg.pinv(a, 0.7)), [SQUARE, TALL, WIDE]),
    "norm": (lambda xp, a: [xp.linalg.norm(a, order) for order in (None, "nuc", 1)], [TALL]),
    "fft": (lambda xp, a: (xp.fft.fft2(a), xp.fft.irfft(a), xp.fft.rfft(a.real, 6)), [TALL]),
    "convolve": (lambda xp, a: xp.convolve(a[0], a[1, :8], "same"), [(2, 11)]),
}
EACH = [
    pytest.param(function, shape, dtype, id=f"{name}-{shape}-{dtype.__name__}")
    for name, (function, shapes) in FUNCTIONS.items()
    for shape in shapes
    for dtype in (float, complex)
]


def noise(seed, shape, dtype=float):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary if dtype is complex else real


def loss_of(function, xp):
    def loss(a):
        results = [each for each in trees.flatten(function(xp, a))[0] if each.dtype.kind in "fc"]
        return sum(
            xp.sin((each * noise(at, each.shape, complex)).real).sum() for at, each in enumerate(results)
        )

    return loss


def slope(function, a, direction, step=1e-6):
    return (np.asarray(function(a + step * direction)) - np.asarray(function(a - step * direction))) / (
        2 * step
    )


def along(function, direction):
    return lambda a: (function(a).conj() * direction).real.sum()


def assert_close(actual, expected):
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize(("function", "shape", "dtype"), EACH)
def test_two_orders_and_both_modes_match_finite_differences(function, shape, dtype):
    a, direction = noise(1, shape, dtype), noise(2, shape, dtype)
    gradient = nf.grad(loss_of(function, tnp))
    assert_close(gradient(a), numerical_gradient(loss_of(function, np), a))
    assert_close(
        nf.jvp(loss_of(function, tnp), (a,), (direction,))[1], slope(loss_of(function, np), a, direction)
    )
    assert_close(nf.grad(along(gradient, direction))(a), slope(gradient, a, direction))
    assert_close(nf.vmap(gradient)(np.stack([direction, a]))[1], gradient(a).numpy())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiled_gradients_match_eager_ones(name):
    function, shapes = FUNCTIONS[name]
    compiled = nf.function(
        nf.grad(lambda a: sum(abs(x).sum() for x in trees.flatten(function(tnp, a))[0])), strict=True
    )
    a = noise(1, shapes[0])
    recorded = compiled(a).numpy()
    assert_close(compiled(a), recorded)
    assert compiled.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("rank", range(5))
def test_determinant_is_smooth_at_every_rank(rank, dtype):
    a = np.round(3 * noise(0, (4, rank), dtype)) @ np.round(3 * noise(1, (rank, 4), dtype)) / 8
    derivative = nf.grad(lambda a: tnp.linalg.det(a).real)
    assert_close(derivative(a), numerical_gradient(lambda a: np.linalg.det(a).real, a))
    for order in range(2, 6):
        direction = noise(order, a.shape, dtype)
        lower, derivative = derivative, nf.grad(along(derivative, direction))
        assert_close(derivative(a), slope(lower, a, direction))


def test_a_masked_singular_matrix_does_not_spoil_log_determinants():
    stack = np.stack([2 * np.eye(2), np.zeros((2, 2))])
    gradient = nf.grad(lambda a: tnp.linalg.slogdet(a).logabsdet[0])(stack)
    np.testing.assert_array_equal(gradient, stack / 4)


TURN = np.linalg.qr(noise(0, (3, 3)))[0]
REPEATED = TURN @ np.diag([1.0, 1.0, 3.0]) @ TURN.T


@pytest.mark.parametrize(
    "loss",
    [
        lambda xp, a: (xp.linalg.eigh(a).eigenvalues ** 3).sum(),
        lambda xp, a: (xp.linalg.eigh(a).eigenvectors[:, 2] ** 4).sum(),
        lambda xp, a: (xp.linalg.svd(a).S ** 3).sum(),
        lambda xp, a: (xp.linalg.svd(a).U[:, 0] ** 4).sum(),
        lambda xp, a: (xp.linalg.eigvals(a) ** 3).real.sum(),
        lambda xp, a: (xp.linalg.pinv(a) ** 3).sum(),
        lambda xp, a: (xp.linalg.lstsq(a, a[0] + 1)[0] ** 3).sum(),
    ],
)
def test_repeated_values_do_no_harm_to_what_has_a_derivative(loss):
    expected = numerical_gradient(lambda a: loss(np, a), REPEATED)
    assert_close(nf.grad(lambda a: loss(tnp, a))(REPEATED), expected)
    assert_close(nf.jvp(lambda a: loss(tnp, a), (REPEATED,), (TURN,))[1], (expected * TURN).sum())


@pytest.mark.parametrize("a", [np.eye(3), REPEATED])
@pytest.mark.parametrize("vectors", [lambda a: tnp.linalg.eigh(a)[1], lambda a: tnp.linalg.svd(a)[0]])
def test_vectors_of_a_repeated_value_give_nan(vectors, a):
    assert np.isnan(nf.grad(lambda a: (vectors(a) ** 4).sum())(a).numpy()).any()
    assert np.isnan(nf.jvp(vectors, (a,), (TURN,))[1].numpy()).any()


def test_only_a_single_completing_singular_vector_has_a_derivative():
    def loss(a):
        return (np.linalg.svd(a).U[:, -1] ** 3).sum()

    assert_close(nf.grad(loss)(noise(0, (4, 3))), numerical_gradient(loss, noise(0, (4, 3))))
    assert np.isnan(nf.grad(loss)(noise(0, TALL)).numpy()).any()


def test_a_loss_that_ignores_phases_is_safe_where_lapack_cannot_fix_them():
    a = np.diag([1.0, 2.0, 4.0]) + np.array([[0, 0, 0], [0, 0, 0], [0, 0.5 + 1j, 0]])

    def loss(a):
        return (abs(TURN @ np.linalg.eigh(a)[1]) ** 4).sum()

    assert_close(nf.grad(loss)(a), numerical_gradient(loss, a))


def test_pseudo_inverse_of_low_rank_has_two_derivatives():
    right, direction = noise(0, (2, 4)), noise(1, (5, 2))

    def loss(left):
        return (np.linalg.pinv(left @ right, 1e-10) ** 3).sum()

    left = noise(2, (5, 2))
    assert_close(nf.grad(loss)(left), numerical_gradient(loss, left))
    assert_close(nf.grad(along(nf.grad(loss), direction))(left), slope(nf.grad(loss), left, direction))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("order", [None, 1, 3, np.inf])
def test_norms_are_flat_at_the_origin(order, dtype):
    for power in (1, 2):
        gradient = nf.grad(lambda x, power=power: tnp.linalg.norm(x, order) ** power)(np.zeros(3, dtype))
        np.testing.assert_array_equal(gradient, 0)


@pytest.mark.parametrize("x", [np.zeros(3), TURN[0]])
def test_the_squared_norm_curves_at_the_origin_too(x):
    hessian = nf.hessian(lambda x: tnp.linalg.norm(REPEATED @ x) ** 2)
    compiled = nf.function(hessian, strict=True)
    for each in (hessian, compiled, compiled):
        assert_close(each(x), 2 * REPEATED @ REPEATED)


SQUARED_NORMS = {
    "rows": lambda x: tnp.linalg.norm(x, axis=1) ** 2,
    "kept axes": lambda x: tnp.linalg.norm(x, keepdims=True) ** 2,
    "slice": lambda x: tnp.linalg.vector_norm(x, axis=1)[::-1, None] ** 2,
    "matrices": lambda x: tnp.linalg.matrix_norm(x[:, None]) ** 2,
    "batch": lambda x: nf.vmap(lambda row: tnp.linalg.norm(row[:, None], axis=1) ** 2)(x),
}


@pytest.mark.parametrize("name", SQUARED_NORMS)
def test_squared_norms_with_axes_curve_at_the_origin(name):
    def total(x):
        return SQUARED_NORMS[name](x).sum()

    compiled = nf.function(nf.hessian(total), strict=True)
    for x in (np.zeros((2, 3)), np.array([[0.0, 0, 0], [1, 2, 3]])):
        for hessian in (nf.hessian(total), compiled, nf.hessian(nf.function(total))):
            assert_close(hessian(x).reshape(6, 6), 2 * np.eye(6))


def test_a_norm_that_is_overwritten_no_longer_curves():
    def total(x):
        lengths = tnp.linalg.norm(x, axis=1)
        lengths[...] = 0
        return (lengths**2).sum()

    x = np.array([[0.0, 0], [1, 2]])
    assert nf.value_and_grad(total)(x)[0] == 0
    np.testing.assert_array_equal(nf.hessian(total)(x), 0)


@pytest.mark.parametrize("shape", [(70, 30), (30, 70), (40, 38), (38, 40), (40, 40)])
def test_phases_follow_lapack_on_its_paths_for_large_matrices(shape):
    def function(xp, a):
        return xp.linalg.svd(a, False), xp.linalg.eigh(a[:30, :30]), xp.linalg.eig(a[:30, :30]).eigenvectors

    a, direction = noise(1, shape, complex), noise(2, shape, complex)
    actual = along(nf.grad(loss_of(function, tnp)), direction)(a)
    assert_close(actual, slope(loss_of(function, np), a, direction, 1e-7))


@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_a_replay_raises_linalg_error(name):
    compiled = nf.function(getattr(tnp.linalg, name), strict=True)
    compiled(REPEATED)
    with pytest.raises(np.linalg.LinAlgError):
        compiled(np.zeros((3, 3)))
    assert_close(compiled(REPEATED), getattr(np.linalg, name)(REPEATED))


def test_compiled_eigenvalues_change_dtype_with_the_matrix():
    compiled = nf.function(lambda a: tnp.linalg.eigvals(a), strict=True)
    for a in (REPEATED + np.diag([0, 1, 2]), TURN - TURN.T, np.triu(TURN)):
        assert compiled(a).dtype == np.linalg.eigvals(a).dtype


def test_rows_that_share_a_matrix_are_solved_together():
    a, b = noise(0, (2, 3, 3)), noise(1, (4, 3, 5))
    assert_close(nf.vmap(lambda row: tnp.linalg.solve(a, row))(b), np.linalg.solve(a, b[:, None]))


def test_the_gradient_of_a_convolution_needs_linear_memory():
    a = noise(0, (2, 3000))
    gradient = nf.grad(lambda a: (tnp.convolve(a[0], a[1]) ** 2).sum())
    gradient(a[:, :20])
    tracemalloc.start()
    try:
        gradient(a)
        assert tracemalloc.get_traced_memory()[1] < 30 * a.nbytes
    finally:
        tracemalloc.stop()
