"""NumPy code under JAX's transforms, with 64-bit types off unless a test says otherwise."""

import os
import subprocess
import sys

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

import ndflow as nf
import ndflow.numpy as tnp
from tests import modes
from tests.backends.comparing import assert_same, weighted_sum
from tests.backends.programs import DIFFERENTIATED, X, newton_root
from tests.jax.running import jit, with_gradients

wrap = nf.jax.wrap
X32 = X.astype(np.float32)


def smoothed(x, w):
    x[1:] += np.sin(x[:-1] * w)
    return np.sum(x**2)


def smoothed_in_jax(x, w):
    return jnp.sum(x.at[1:].add(jnp.sin(x[:-1] * w)) ** 2)


TRANSFORMS = {
    "grad": lambda f: jax.grad(f, (0, 1)),
    "jacfwd": jax.jacfwd,
    "hessian": jax.hessian,
    "vmap of grad": lambda f: lambda x, w: jax.vmap(jax.grad(jax.jit(f), (0, 1)), (1, None))(x, w[0]),
    "grad of vmap": lambda f: jax.grad(lambda x, w: jax.vmap(f, (None, 0))(x, w).sum(), (0, 1)),
    "grad of jacfwd": lambda f: jax.grad(lambda x, w: jnp.sum(jax.jacfwd(f)(x, w) ** 2)),
    "transposed jvp": lambda f: (
        lambda x, w: jax.linear_transpose(jax.vmap(lambda t: jax.jvp(f, (x, w), (x * t, w * t))[1]), w)(w)
    ),
    "checkpoint in scan": lambda f: jax.grad(
        lambda x, w: jax.lax.scan(jax.checkpoint(lambda total, t: (total + f(x, t), None)), 0.0, w)[0]
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_jaxs_transforms_give_what_they_give_for_jax_code(name):
    transform, w = TRANSFORMS[name], np.float32([0.5, -1, 2])
    found, expected = jit(lambda *given: [transform(f)(*given) for f in (wrap(smoothed), smoothed_in_jax)])(
        X32, w
    )
    assert_same(found, expected, 1e-5)


@pytest.mark.parametrize("name", [*DIFFERENTIATED, "while"])
def test_ndflows_gradient_rules_carry_over(name, x64):
    function = DIFFERENTIATED.get(name, newton_root)
    with np.errstate(all="ignore"):
        expected = modes.eager(function, X), nf.grad(lambda x: weighted_sum(function(x)))(X).numpy()
    assert_same(jit(with_gradients(wrap(function)))(X), expected)


def test_loops_and_their_gradients_export_for_cuda():
    def loss(x):
        rows = nf.scan(lambda total, row: np.tanh(total * row + 1), newton_root(x))
        return np.sum(np.sort(rows) @ np.linalg.solve(np.eye(3) + x.T @ x, np.fft.rfft(x[0], 4).real))

    text = jax.export.export(jax.jit(jax.grad(wrap(loss))), platforms=["cuda"])(X32).mlir_module()
    assert "stablehlo.while" in text and "callback" not in text


def test_numpys_dtypes_hold_inside_and_jaxs_outside():
    @wrap
    def small(x, rate):
        assert (x * rate).dtype == np.float32
        return (x + np.full(3, 1e-12) - x) * 1e12, np.argmax(x), "name"

    found = small(jnp.ones(3), 0.5)
    assert_same(found[:2], (np.ones(3, np.float32), np.int32(0)), 1e-3)
    assert found[2] == "name" and jit(lambda x, rate: small(x, rate)[0])(jnp.ones(3), 0.5).dtype == np.float32
    assert not jax.config.jax_enable_x64


def test_python_may_use_what_does_not_depend_on_the_arguments():
    def function(x, i):
        table = np.arange(6.0).reshape(2, 3)
        row, places = table[1], np.nonzero(np.arange(3) != 1)[0]
        if table.sum() > 1:
            table[i] = x[0]
        return row * int(places[-1]), x[:, places], np.asarray(X32)[i], x[x > 0].sum()

    compiled = jit(wrap(function))
    for i in (0, 1):
        assert_same(compiled(X32, i), [np.float32(y) for y in function(X32, i)])


def test_calls_outside_jit_compile_once_and_see_new_state():
    scale, compiles = np.ones(3, np.float32), []
    scaled = wrap(lambda x: x * scale)

    def note(event, seconds, **details):
        compiles.extend([event] * event.endswith("backend_compile_duration"))

    x = jnp.asarray(X32)
    scaled(x)
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        assert_same(scaled(x), X32)
        assert not compiles
        scale[1] = 2
        assert_same(scaled(x), X32 * scale)
        assert len(compiles) == 1
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def test_a_tracer_that_the_function_reaches_by_itself_keeps_its_gradient():
    inner = wrap(np.sin)
    gradient = jit(jax.grad(lambda w: wrap(lambda x: np.sum(inner(x @ w) + (w * x)[0, 0]))(X32)))(jnp.ones(3))
    assert_same(gradient, np.cos(X32.sum(1)) @ X32 + np.float32([-2, 0, 0]), 1e-5)


def test_errors_are_numpys_outside_jit_and_nan_inside():
    pick = wrap(lambda x, i: nf.scan(lambda total, row: total + row[i], x, 0.0))
    with pytest.raises(IndexError, match="out of bounds"):
        pick(X32, jnp.array(3))
    with pytest.raises(np.linalg.LinAlgError):
        wrap(np.linalg.inv)(jnp.zeros((2, 2)))
    compiled = jit(pick)
    assert compiled(X32, -1).tolist() == [4, 1] and np.isnan(compiled(X32, 3)).all()


def test_what_needs_a_traced_value_says_what_to_write():
    outside = tnp.zeros(3)
    for function, message in {
        lambda x: print(1) if x.sum() > 0 else -x: r"(?s)test_wrap\.py.*ndflow\.cond.*since it",
        lambda x: np.nonzero(x): r"depends on data.*where",
        lambda x: outside.__iadd__(x[0]): "outlives its graph",
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            wrap(function)(X32)


def test_a_host_call_is_a_callback_with_its_gradient_and_in_float64():
    dawson = nf.custom_op(scipy.special.dawsn, lambda g, out, x: g * (1 - 2 * x * out))
    gradient = jit(jax.vmap(jax.grad(wrap(lambda x: dawson(x.astype(float)).sum()))))(X32)
    assert_same(gradient, np.float32(1 - 2 * X * scipy.special.dawsn(X)), 1e-6)
    with pytest.raises(nf.NoGradientError, match="struve"):
        jax.grad(wrap(lambda x: scipy.special.struve(1, x)))(1.0)


def test_draws_are_new_for_each_run_row_and_iteration_and_the_gradient_sees_them():
    @wrap
    def noisy(x):
        return nf.map_fn(lambda each: each * np.random.normal(), x).sum()

    run = jit(jax.vmap(jax.value_and_grad(noisy)))
    (values, first), (_, second) = run(X32), run(X32)
    assert len({*np.ravel(first), *np.ravel(second)}) == 12
    assert_same(values, (first * X32).sum(1), 1e-5)


def test_a_key_as_the_seed_needs_no_callback():
    @wrap
    def draws(key):
        rng = np.random.default_rng(key)
        return rng.normal(size=2000), rng.gamma(2.5, size=2000), rng.integers(3, 7, 2000)

    lowered = jit(draws).lower(jax.random.key(0))
    compiled, rng = lowered.compile(), np.random.default_rng(0)
    first, again, other = (compiled(jax.random.key(seed)) for seed in (0, 0, 1))
    assert "callback" not in lowered.as_text() and (first[0] != other[0]).all()
    assert_same(first, again, 0)
    expected = rng.normal(size=2000), rng.gamma(2.5, size=2000), rng.integers(3, 7, 2000)
    assert all(
        scipy.stats.ks_2samp(*pair, method="asymp").pvalue > 1e-4
        for pair in zip(first, expected, strict=True)
    )


@pytest.mark.parametrize(("low", "high"), [(0, 3 * 2**61), (0, 2**63 - 1), (-(2**63), 2**63 - 1)])
def test_integers_are_even_over_the_widest_ranges(low, high):
    rng = np.random.default_rng(0)
    draw = jit(wrap(lambda x: x + (rng.integers(low, high, 4000, endpoint=True) / 1.0 - low) / (high - low)))
    assert scipy.stats.kstest(np.asarray(draw(np.float32(0))), "uniform").pvalue > 1e-4


KERAS = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "pandas", "matplotlib", "sklearn"]))
import keras, numpy as np, ndflow as nf

@nf.jax.wrap
def gated(x):
    x[:, ::2] = np.tanh(x[:, ::2])
    return x

loss = nf.jax.wrap(lambda wanted, found: np.sum((found - wanted) ** 2) / len(found))
keras.utils.set_random_seed(0)
layers = [keras.layers.Dense(4, gated), keras.layers.Lambda(gated), keras.layers.Dense(1)]
model = keras.Sequential([keras.Input((3,)), *layers])
model.compile(keras.optimizers.SGD(0.05), loss)
x = np.random.default_rng(0).normal(size=(32, 3))
losses = model.fit(x, x.sum(axis=1, keepdims=True), batch_size=8, epochs=10, verbose=0).history["loss"]
print(keras.backend.backend(), losses[-1] < losses[0] / 10)
"""


def test_keras_trains_with_it_on_its_jax_back_end():
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    assert subprocess.check_output([sys.executable, "-c", KERAS], env=environment, text=True) == "jax True\n"
