"""The mistakes of a newcomer. Each message says what happened and what to do."""

import math
import pickle
import re

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp

ROW, ROWS = tnp.asarray([1.0, 2.0, 3.0]), tnp.ones((4, 3))
HERE = "test_error_messages.py:"


def square(x):
    return x * x


def taped(source, watch=True, times=1, **options):
    with nf.GradientTape() as tape:
        if watch:
            tape.watch(source)
        target = square(source)
    return [tape.gradient(target, source, **options) for _ in range(times)]


def double_in_place(x):
    x *= 2


def grow(x):
    return nf.while_loop(lambda y: y.sum() < 9, lambda y: tnp.concatenate([y, y]), x)


def scale(x, factor):
    return x * factor


#: The mistake, its exception, and the phrases that the message must hold.
MISTAKES = {
    "no watch": (lambda: taped(ROW, watch=False), ValueError, "never saw source 0", "tape.watch"),
    "a rebound variable": (lambda: taped(nf.Variable(1.0) - 1, watch=False), ValueError, "v -= step"),
    "watching an ndarray": (lambda: taped(np.ones(3)), TypeError, "not ndarray", "ndflow.numpy.asarray"),
    "two gradients": (lambda: taped(ROW, times=2), RuntimeError, "has given", "persistent=True"),
    "misshapen weights": (
        lambda: taped(ROW, output_gradients=np.ones(2)),
        ValueError,
        "output_gradients has shape (2,)",
        "(3,)",
    ),
    "grad of an int": (lambda: nf.grad(square)(3), TypeError, "int64", "3.0"),
    "grad of a result": (lambda: nf.grad(square(ROW)), TypeError, "not Array", "grad(f)(x)"),
    "an argument for argnums": (lambda: nf.grad(square, ROW)(ROW), TypeError, "argnums", "not Array"),
    "grad by keyword": (lambda: nf.grad(square)(x=ROW), TypeError, "0 positional", "by position"),
    "grad of a pair": (lambda: nf.grad(lambda x: (x, x))(ROW), TypeError, "not tuple", "has_aux=True"),
    "grad with no return": (lambda: nf.grad(double_in_place)(ROW), TypeError, "return the result"),
    "jacobian with no return": (lambda: nf.jacobian(double_in_place)(ROW), TypeError, "return the result"),
    "no rule": (lambda: nf.grad(nf.custom_op(np.sin))(ROW), nf.NoGradientError, HERE, "gradient=..."),
    "vmap of a result": (lambda: nf.vmap(square(ROWS)), TypeError, "vmap(f)(x)"),
    "a mask under vmap": (
        lambda: nf.vmap(lambda x: x[x > 0])(np.array([[1.0, 2.0], [1.0, -2.0]])),
        ValueError,
        "(2,) for row 0",
        "where(mask",
    ),
    "mapping a scalar": (lambda: nf.vmap(scale)(ROWS, 2.0), ValueError, "argument 1", "shape ()", "None"),
    "mapping a keyword": (lambda: nf.vmap(scale)(ROWS, factor=2.0), ValueError, "'factor'", "by position"),
    "mapping a string": (lambda: nf.vmap(scale)(ROWS, "mean"), TypeError, "argument 1, a str", "None"),
    "mapping a list": (lambda: nf.vmap(square)([1.0, 2.0]), ValueError, "argument 0", "make an array"),
    "unequal rows": (lambda: nf.vmap(scale)(ROWS, ROW), ValueError, "[4, 3]", "argument 1", "in_axes"),
    "too few in_axes": (
        lambda: nf.vmap(scale, (0,))(ROWS, ROW),
        ValueError,
        "in_axes=(0,)",
        "(array, array)",
    ),
    "an argument for in_axes": (lambda: nf.vmap(square, ROWS)(ROWS), TypeError, "in_axes holds integers"),
    "out_axes too large": (lambda: nf.vmap(square, out_axes=2)(ROWS), ValueError, "out_axes", "has 2 axes"),
    "a growing loop variable": (lambda: nf.vmap(grow)(ROWS[:0]), TypeError, HERE, "float64[3]", "float64[6]"),
    "a lost loop variable": (
        lambda: nf.while_loop(lambda i, x: i < 5, lambda i, x: x, (0, ROW)),
        ValueError,
        "returns array",
        "(array, array)",
        "a new value for each",
    ),
    "values for branches": (lambda: nf.cond(True, ROW, -ROW), TypeError, "lambda: x"),
    "cond on an array": (lambda: nf.cond(ROW > 0, ROW.min, ROW.max), ValueError, "(3,)", "any()", "where"),
    "scan in JAX's order": (lambda: nf.scan(scale, 0.0, ROW), ValueError, "elems"),
    "function of a result": (lambda: nf.function(square(ROW)), TypeError, "function(f)(x)"),
    "leaving a strict function": (
        lambda: nf.function(lambda x: pickle.dumps(x), strict=True)(ROW),
        nf.CompileError,
        HERE,
        "custom_op",
    ),
    "a float32 signature": (
        lambda: nf.function(square, input_signature=[nf.TensorSpec([None])])(ROW),
        TypeError,
        "float64",
        "float32 unless",
    ),
    "a TensorFlow reduction": (lambda: nf.reduce_max, AttributeError, "ndflow.numpy.max"),
    "a TensorFlow name": (lambda: nf.cast, AttributeError, "ndflow.numpy.astype"),
    "a NumPy name": (lambda: nf.eye, AttributeError, "ndflow.numpy.eye"),
    "a JAX name": (lambda: nf.jacrev, AttributeError, "ndflow.jacobian"),
    "a misspelling": (lambda: nf.GradientTapes, AttributeError, "ndflow.GradientTape"),
    "a number for a device": (lambda: nf.device(0), TypeError, "'CPU:0'"),
    "an unknown promotion": (lambda: nf.promotion("jax"), ValueError, "'jax'", "'safe'"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_the_message_names_the_cause_and_the_remedy(name):
    mistake, error, *phrases = MISTAKES[name]
    with pytest.raises(error) as caught:
        mistake()
    assert [phrase for phrase in phrases if phrase not in str(caught.value)] == []


def test_a_lost_gradient_is_reported_at_the_users_line():
    x, warns = nf.Variable(1.0), pytest.warns(nf.GradientLostWarning, match=re.escape("ndflow.custom_op"))
    with warns as caught, nf.GradientTape():
        math.exp(x)
    assert caught[0].filename == __file__
