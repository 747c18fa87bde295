"""A gradient is right or raises when a differentiated value passes through unconverted code."""

import contextlib
import io
import json
import logging
import math

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import ndflow as nf
import ndflow.numpy as tnp
from tests.transforms.side_channels import FOLLOWED, UNFOLLOWED, WEIGHTS, Parameters, Quantity, Recorder

pytestmark = pytest.mark.filterwarnings("ignore::ndflow.CompileWarning", "ignore::ndflow.GradientLostWarning")

INPUTS = [(0.7, 1.3, 2.1), (0.7, 1.3, 2.1), (0.9, 1.1, 2.6)]


def differentiate_forward(function):
    return lambda x: [nf.jvp(function, (x,), (direction,))[1] for direction in np.eye(3)]


def differentiate_after_compiling(function):
    compiled = nf.jit(function)

    def compute_gradient(x):
        compiled(x)
        return nf.grad(compiled)(x)

    return compute_gradient


TRANSFORMS = {
    "grad": nf.grad,
    "jit of grad": lambda function: nf.jit(nf.grad(function)),
    "grad of jit": lambda function: nf.grad(nf.jit(function)),
    "grad of a compiled trace": differentiate_after_compiling,
    "jvp": differentiate_forward,
}


def assert_gradient_matches(function, transform, allowed_errors=()):
    def compute_loss(x):
        return function(x) * x[1]

    gradient = TRANSFORMS[transform](compute_loss)
    for x in map(np.array, INPUTS):
        expected = [(compute_loss(x + step) - compute_loss(x - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
        with contextlib.suppress(*allowed_errors):
            assert_allclose(np.asarray(gradient(x), float), np.asarray(expected, float), atol=1e-3)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", FOLLOWED)
def test_followed_channel_has_the_right_gradient(name, transform):
    assert_gradient_matches(FOLLOWED[name], transform)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", UNFOLLOWED)
def test_unfollowed_channel_never_has_a_wrong_gradient(name, transform):
    assert_gradient_matches(UNFOLLOWED[name], transform, [nf.NoGradientError])


def append_record(path, x):
    with open(path, "a") as file:
        file.write(json.dumps({"x": x.tolist()}))
        print(x[0], file=file)


EFFECTS = {
    "print": lambda x, directory: print(f"{x[0]:.1f} {x}", "%g" % x[1], x, str(x), 2.0),  # noqa: UP031
    "logging": lambda x, directory: logging.getLogger(__name__).error("%s %f", f"{x!r}", x[0]),
    "stream": lambda x, directory: io.StringIO().write(repr(x.tolist())),
    "file": lambda x, directory: append_record(directory / "log.txt", x),
    "checkpoint": lambda x, directory: (np.save(directory / "x", x), x.tofile(directory / "x.bin")),
    "unused parse": lambda x, directory: float(str(x[0])),
    "unused solver": lambda x, directory: scipy.optimize.golden(Recorder(float(x[0]))),
    "unused custom_op": lambda x, directory: nf.custom_op(lambda a: a * np.asarray(x))(WEIGHTS),
}


@pytest.mark.filterwarnings("error::ndflow.GradientLostWarning")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", EFFECTS)
def test_effect_that_the_gradient_does_not_need_raises_nothing(name, transform, tmp_path):
    np.savetxt(tmp_path / "data.txt", [0.7, 1.3, 2.1])
    settings = {"scale": " 0.25".strip()}

    def compute_residual(x):
        EFFECTS[name](x, tmp_path)
        return np.sum(np.loadtxt(tmp_path / "data.txt") * x) * float(settings["scale"]) * float("0.7")

    assert_gradient_matches(compute_residual, transform)


def test_custom_op_may_hold_a_differentiated_array_that_it_does_not_read():
    def compute_loss(x):
        operation = nf.custom_op(lambda a, parameters: a**2, gradient="numerical")
        return operation(x, Parameters(x)).sum()

    assert_allclose(nf.grad(compute_loss)(WEIGHTS), 2 * WEIGHTS, rtol=1e-5)


@pytest.mark.parametrize("name", [name for name in FOLLOWED if name.startswith("array_")])
def test_jit_defers_to_the_operand(name):
    compiled = nf.jit(FOLLOWED[name])
    for x in map(np.array, INPUTS):
        assert_allclose(compiled(x), FOLLOWED[name](x))


def test_augmented_assignment_passes_out_to_array_ufunc():
    def compute_loss(x):
        y = x * 1.0
        original = y
        y *= Quantity(x)
        return y.magnitude.sum() + original.sum()

    assert_allclose(nf.grad(compute_loss)(WEIGHTS), 4 * WEIGHTS)


def sum_written_buffer(x):
    buffer = np.zeros(3)
    np.multiply(x, 2, out=buffer)
    return buffer.sum()


CONVERSIONS = {
    "float": lambda x: float(x[0]),
    "math": lambda x: math.exp(x[0]),
    "item": lambda x: x[0].item(),
    "tolist": lambda x: x.tolist()[0],
    "numpy": lambda x: x.numpy().sum(),
    "asarray": lambda x: np.asarray(x * x).sum(),
    "library": lambda x: scipy.optimize.rosen(x.numpy()),
    "out": sum_written_buffer,
}


@pytest.mark.parametrize("method", ["gradient", "jacobian"])
@pytest.mark.parametrize("is_target_tracked", [True, False])
@pytest.mark.parametrize("name", CONVERSIONS)
def test_bare_tape_raises_for_a_conversion_before_the_target(name, is_target_tracked, method):
    x = tnp.array(WEIGHTS)
    with nf.GradientTape() as tape:
        tape.watch(x)
        loss = CONVERSIONS[name](x) * (x[1] if is_target_tracked else tnp.ones(()))
    with pytest.raises(nf.NoGradientError, match=r"test_side_channels\.py:\d+"):
        getattr(tape, method)(loss, x)


@pytest.mark.parametrize("name", CONVERSIONS)
def test_bare_tape_ignores_harmless_conversions(name):
    x, other = tnp.array(WEIGHTS), tnp.array(WEIGHTS)
    with nf.GradientTape() as tape:
        tape.watch([x, other])
        CONVERSIONS[name](nf.stop_gradient(x))
        CONVERSIONS[name](other)
        loss = tnp.sum(x * x)
        CONVERSIONS[name](x)
    assert_allclose(tape.gradient(loss, x), 2 * WEIGHTS)


def test_bare_tape_raises_for_a_target_written_after_a_conversion():
    x = tnp.array(WEIGHTS)
    with nf.GradientTape() as tape:
        tape.watch(x)
        residuals = x * x
        residuals[0] = float(x[1])
    with pytest.raises(nf.NoGradientError):
        tape.gradient(residuals, x)


def test_tape_inside_an_opaque_call_sees_its_own_conversions():
    class Slope:
        def __call__(self, t):
            x = nf.Variable(t)
            with nf.GradientTape() as tape:
                loss = math.exp(x) * x
            return tape.gradient(loss, x)

    with pytest.raises(nf.NoGradientError):
        nf.grad(lambda x: x * scipy.optimize.golden(Slope()))(1.0)
