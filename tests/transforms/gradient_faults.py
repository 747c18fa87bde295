"""Gradients that other libraries get wrong. Each case returns a function, a point and the true gradient."""

import numpy as np

nan = float("nan")


def _a(*v):
    return np.array(v, dtype=np.float64)


def grad_control_smooth(xp):
    """Control: a smooth elementwise function."""
    x0 = _a(0.3, -1.2)
    return (lambda x: xp.sum(xp.sin(x) * x)), x0, np.sin(x0) + x0 * np.cos(x0)


def grad_where_guards_sqrt(xp):
    """NaN gradient from the branch that where did not pick (sqrt)."""
    return (lambda x: xp.sum(xp.where(x > 1.0, xp.sqrt(x), 3.0 * x))), _a(-2.0, 0.0, 4.0), _a(3, 3, 0.25)


def grad_where_guards_exp(xp):
    """NaN gradient from an overflow in the branch not picked (softplus)."""
    return (lambda x: xp.sum(xp.where(x > 30.0, x, xp.log1p(xp.exp(x))))), _a(0.0, 900.0), _a(0.5, 1)


def grad_where_guards_divide(xp):
    """NaN gradient from a masked division by a constant zero."""
    d = _a(4.0, 0.0)
    return (lambda x: xp.sum(xp.where(d != 0, x / d, 0.0))), _a(1.0, 2.0), _a(0.25, 0)


def grad_nansum_missing_data(xp):
    """NaN gradient from missing observations that nansum skips."""
    obs = _a(1.0, nan, 3.0)
    return (lambda x: xp.nansum((x - obs) ** 2)), _a(2.0, 2.0, 2.0), _a(2, 0, -2)


def grad_squared_norm_at_zero(xp):
    """NaN gradient: the squared norm at the origin is smooth."""
    return (lambda x: xp.linalg.norm(x) ** 2), np.zeros(3), np.zeros(3)


def grad_pair_distances(xp):
    """NaN gradient: the zero diagonal of a distance matrix, a constant in x."""

    def f(x):
        return xp.sum(xp.sqrt((x[:, None] - x[None, :]) ** 2))

    return f, _a(0.0, 1.0, 3.0), _a(-4, 0, 4)


def grad_cumprod_with_zero(xp):
    """Wrong gradient: cumprod with a zero entry."""
    return (lambda x: xp.sum(xp.cumprod(x))), _a(5.0, 0.0, 7.0), _a(1, 40, 0)


def grad_prod_with_zero(xp):
    """Wrong gradient: prod with a zero entry."""
    return (lambda x: xp.prod(x)), _a(5.0, 0.0, 7.0), _a(0, 35, 0)


def grad_sinc_at_zero(xp):
    """NaN gradient: sinc at its removable singularity."""
    return (lambda x: xp.sum(xp.sinc(x))), _a(0.0, 1.0), _a(0, -1)


def grad_logaddexp_tie(xp):
    """Wrong gradient: logaddexp is smooth where its arguments are equal."""
    return (lambda x: xp.logaddexp(x[0], x[1])), _a(1.5, 1.5), _a(0.5, 0.5)


def grad_sort(xp):
    """Missing gradient: through sort."""
    return (lambda x: xp.sum(xp.sort(x) * _a(1.0, 10.0, 100.0))), _a(3.0, -1.0, 2.0), _a(100, 1, 10)


def grad_repeated_gather(xp):
    """Wrong gradient: repeated indices must accumulate."""
    return (lambda x: xp.sum(x[np.array([2, 0, 2, 2])])), _a(1.0, 2.0, 3.0), _a(1, 0, 3)


def grad_array_from_scalars(xp):
    """Lost gradient: an array built from a nested list of scalars."""

    def f(x):
        m = xp.array([[x[0], 1.0], [x[0] * x[1], x[1]]])
        return xp.sum(m * m)

    return f, _a(2.0, 3.0), _a(40, 30)


def grad_assign_into_buffer(xp):
    """No gradient through assignment into a fresh buffer."""

    def f(x):
        acc = xp.zeros(3)
        acc[0] = x[0]
        for i in (1, 2):
            acc[i] = acc[i - 1] * x[i]
        return xp.sum(acc)

    return f, _a(2.0, 3.0, 4.0), _a(16, 10, 6)


def grad_write_through_view(xp):
    """Wrong gradient: an in-place update of a slice must reach its base."""

    def f(x):
        y = x * 1.0
        tail = y[1:]
        tail *= 5.0
        return xp.sum(y)

    return f, _a(1.0, 2.0, 3.0), _a(1, 5, 5)


def grad_constant_mutated_later(xp):
    """Wrong gradient: a NumPy scratch buffer is reused between steps."""

    def f(x):
        scratch, total = np.empty(2), 0.0
        for k in (1.0, 10.0):
            scratch[:] = k
            total = total + xp.sum(x * scratch)
        return total

    return f, _a(1.0, 2.0), _a(11, 11)


def grad_through_real_numpy(xp):
    """Lost gradient: one term calls NumPy itself on the watched array."""
    return (lambda x: xp.sum(x) + xp.sum(np.square(x))), _a(1.0, 2.0), _a(3, 5)


def grad_unconnected(xp):
    """None instead of zeros when the output does not depend on the input."""
    return (lambda x: xp.sum(xp.ones_like(x))), _a(1.0, 2.0), _a(0, 0)


def grad_floor_is_flat(xp):
    """None instead of zeros for a piecewise constant function."""
    return (lambda x: xp.sum(xp.floor(x))), _a(1.5, 2.5), _a(0, 0)


def grad_complex_intermediate(xp):
    """Gradient of a real function with complex intermediates."""
    return (lambda x: xp.sum(xp.abs(xp.exp(1j * x) + 2.0) ** 2)), _a(0.4, 2.0), -4 * np.sin(_a(0.4, 2.0))


def grad_det_singular(xp):
    """NaN gradient: the determinant of a singular matrix is smooth."""
    x0 = _a([1, 2, 3], [2, 4, 6], [1, 0, 1])
    return (lambda x: xp.linalg.det(x)), x0, _a([4, 4, -4], [-2, -2, 2], [0, 0, 0])
