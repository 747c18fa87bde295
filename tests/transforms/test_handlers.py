"""A handler in the user's code never sees an exception that only a transform raises."""

import contextlib
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import ndflow as nf

pytestmark = pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")

HANDLED = []


def compute_ramp(t):
    return t if t > 0.5 else 2 * t


def guard_with_except(t):
    try:
        return compute_ramp(t)
    except Exception:
        HANDLED.append(t)
        return 0.25


def guard_with_bare_except(t):
    try:
        return compute_ramp(t)
    except:  # noqa: E722
        HANDLED.append(t)
        return 0.25


def guard_with_reraise(t):
    try:
        return compute_ramp(t)
    except TypeError as error:
        raise RuntimeError("the ramp failed") from error


def guard_with_except_star(t):
    try:
        value = compute_ramp(t)
    except* TypeError:
        value = 0.25
    return value


def guard_with_suppress(t):
    with contextlib.suppress(Exception):
        return compute_ramp(t)
    return 0.25


class Suppressor:
    def __enter__(self):
        return self

    def __exit__(self, *exception):
        return True


def guard_with_manager(t):
    with Suppressor():
        return compute_ramp(t)
    return 0.25


def guard_in_generator(t):
    def generate_values():
        try:
            yield compute_ramp(t)
        except BaseException:
            yield 0.25

    return sum(generate_values())


GUARDED = [
    guard_with_except,
    guard_with_bare_except,
    guard_with_reraise,
    guard_with_except_star,
    guard_with_suppress,
    guard_with_manager,
    guard_in_generator,
]
# Each takes the callback and a parameter, and gives a scalar.
CALLERS = {
    "quad": lambda f, p: integrate.quad(f, 0.0, p)[0],
    "brentq": lambda f, p: optimize.brentq(lambda t: f(t) - p, 0.6, 9.0),
    "solve_ivp": lambda f, p: integrate.solve_ivp(lambda t, y: [f(y[0])], (0, 1), [p], rtol=1e-9).y[0, -1],
    "scan": lambda f, p: nf.scan(lambda total, t: total + f(t), p * np.linspace(0.1, 1, 4), 0.0)[-1],
    "map_fn": lambda f, p: nf.map_fn(f, p * np.linspace(0.1, 1, 4)).sum(),
    "vmap": lambda f, p: nf.vmap(f)(p * np.linspace(0.1, 1, 4)).sum(),
}


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("callback", GUARDED)
def test_callback_that_raises_nothing_in_python_runs_no_handler(callback, caller):
    def compute_actual(p):
        return CALLERS[caller](callback, p)

    def compute_expected(p):
        return float(CALLERS[caller](compute_ramp, p))

    HANDLED.clear()
    compiled, gradient = nf.jit(compute_actual), nf.grad(compute_actual)
    for p in (1.1, 2.3):
        assert_allclose(compiled(p), compute_expected(p), rtol=1e-6)
        slope = (compute_expected(p + 1e-4) - compute_expected(p - 1e-4)) / 2e-4
        assert_allclose(gradient(p), slope, rtol=1e-3)
    assert not HANDLED


def test_integrand_whose_library_call_rejects_a_traced_value_runs_no_handler():
    def round_to_float32(t):
        try:
            return struct.unpack("f", struct.pack("f", t))[0]
        except struct.error:
            return 0.0

    compiled = nf.jit(lambda limit: integrate.quad(round_to_float32, 0.0, limit, epsabs=1e-5)[0])
    for limit in (1.0, 2.0):
        assert_allclose(compiled(limit), limit**2 / 2, rtol=1e-5)


def test_handler_still_catches_what_python_raises():
    def look_up_gain(t):
        try:
            return {}["gain"] * t
        except KeyError:
            return 3 * t

    assert_allclose(nf.jit(lambda limit: integrate.quad(look_up_gain, 0.0, limit)[0])(2.0), 6.0)
    assert_allclose(nf.grad(lambda limit: integrate.quad(look_up_gain, 0.0, limit)[0])(2.0), 6.0)
    assert_allclose(nf.vmap(look_up_gain)(np.arange(3.0)), [0, 3, 6])
