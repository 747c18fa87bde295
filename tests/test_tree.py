"""`ndflow.tree`, and dataclasses as the parameters of each transform."""

import collections
import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pytest

import ndflow as nf

W = np.array([0.5, -0.7, 1.1])
ROWS = np.arange(12.0).reshape(4, 3) / 7


def fresh(**options):
    """A class that no transform has met."""

    @dataclasses.dataclass(**options)
    class Layer:
        w: np.ndarray
        b: float
        name: str = "first"
        activation: Callable = np.tanh

    return Layer


Layer = fresh()


def loss(p, x=ROWS[1]):
    return np.sum(p.activation(p.w * x)) + p.b**3


def slopes(p, x=ROWS[1]):
    return x / np.cosh(p.w * x) ** 2, 3 * p.b**2


def assert_layer(found, w, b):
    assert (found.name, found.activation) == ("first", np.tanh)
    np.testing.assert_allclose(found.w, w)
    np.testing.assert_allclose(found.b, b)


def test_flatten_keeps_order_and_settings():
    Pair = collections.namedtuple("Pair", "left right")
    tree = {"z": Pair(1.0, None), "a": [Layer(W, 2.0)]}
    leaves, structure = nf.tree.flatten(tree)
    assert leaves == nf.tree.leaves(tree) == [1.0, W, 2.0]
    assert nf.tree.unflatten(structure, [3, 4, 5]) == {"z": Pair(3, None), "a": [Layer(4, 5)]}
    assert_layer(nf.tree.map(lambda a, b: a - 3 * b, tree, tree)["a"][0], -2 * W, -4.0)


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True, "frozen": True}])
@pytest.mark.parametrize("compiled", [False, True])
def test_gradient_is_an_instance(options, compiled):
    cls = fresh(**options)
    gradient = nf.function(nf.grad(loss), strict=True) if compiled else nf.grad(loss)
    for scale in (1.0, 2.0, 3.0):
        p = cls(scale * W, scale)
        found = gradient(p)
        assert type(found) is cls
        assert_layer(found, *slopes(p))
        assert type(p.w) is np.ndarray


def test_other_derivatives():
    p = Layer(W, 2.0)
    assert_layer(nf.grad(nf.function(loss, strict=True))(p), *slopes(p))
    assert_layer(nf.vjp(loss, p)[1](1.0)[0], *slopes(p))
    assert np.isclose(nf.jvp(loss, (p,), (Layer(W, 1.0),))[1], W @ slopes(p)[0] + 12)
    assert np.isclose(nf.hessian(loss)(p).b.b, 12)
    assert_layer(nf.grad(nf.recompute_grad(loss))(p), *slopes(p))
    watched = nf.tree.map(nf.Variable, p)
    with nf.GradientTape() as tape:
        value = loss(watched)
    assert_layer(tape.gradient(value, watched), *slopes(p))


def test_check_gradients_looks_into_parameters_but_not_settings():
    def wrong(p):
        return np.sum(p.w * nf.stop_gradient(p.w))

    with pytest.raises(AssertionError):
        nf.check_gradients(lambda p, x: wrong(p) * x, Layer(W, 2.0), 1.0)
    nf.check_gradients(lambda x, p: wrong(p) * x, 1.0, Layer(W, 2.0))


def test_constructor_does_not_run_on_a_gradient():
    @dataclasses.dataclass
    class Scale:
        sigma: float
        terms: int = dataclasses.field(default=2, metadata={"static": True})

        def __post_init__(self):
            assert self.sigma > 0

        @functools.cached_property
        def variance(self):
            return self.sigma**2

    p = Scale(3.0)
    assert p.variance == 9
    found = nf.grad(lambda p: -sum(p.variance for _ in range(p.terms)))(p)
    assert (found.sigma, found.terms) == (-12, 2)


def test_batching():
    found = nf.vmap(nf.grad(loss), in_axes=(None, 0))(Layer(W, 2.0), ROWS)
    assert_layer(found, *slopes(Layer(W, np.full(4, 2.0)), ROWS))
    values = nf.vmap(loss, in_axes=(Layer(0, None),))(Layer(ROWS, 2.0))
    np.testing.assert_allclose(values, [loss(Layer(w, 2.0)) for w in ROWS])
    chosen = nf.vmap(lambda x: nf.cond(x[0] > 0.5, lambda: Layer(x, 1.0), lambda: Layer(-x, 2.0)))(ROWS)
    assert_layer(chosen, ROWS * [[-1], [-1], [1], [1]], [2, 2, 1, 1])


@pytest.mark.parametrize("wrap", [lambda f: f, functools.partial(nf.function, strict=True)])
def test_loops_carry_dataclasses(wrap):
    @wrap
    def run(w):
        (last,) = nf.while_loop(lambda p: p.b < 3, lambda p: (Layer(2 * p.w, p.b + 1),), (Layer(w, 0.0),))
        return last, nf.scan(lambda p, x: Layer(p.w + x, p.b + 1), ROWS, last)

    for w in (W, 2 * W):
        last, steps = run(w)
        assert_layer(last, 8 * w, 3)
        assert_layer(steps, 8 * w + np.cumsum(ROWS, 0), [4, 5, 6, 7])


def test_compiled_code_follows_fields_that_it_never_names():
    cls = fresh()
    doubled = nf.function(lambda p: nf.tree.map(lambda x: 2 * x, p), strict=True)
    for scale in (1.0, 2.0, 3.0, 4.0):
        assert_layer(doubled(cls(scale * W, scale)), 2 * scale * W, 2 * scale)
    assert doubled.experimental_get_tracing_count() <= 2
    assert nf.function(lambda p: nf.tree.leaves(p)[0] + 1).explain(fresh()(W, 1.0)).compiled


def test_settings_keep_their_identity():
    p, seen = Layer(W, 2.0), []
    nf.tree.leaves(p)

    def f(x, settings):
        seen.append(settings)
        return np.sum(x * settings.w)

    nf.grad(f)(W, p)
    nf.vmap(f, in_axes=(0, None))(ROWS, p)
    nf.grad(nf.recompute_grad(f))(W, p)
    nf.grad(nf.custom_op(f, gradient=lambda g, out, x, settings: g * settings.w))(W, p)
    nf.grad(nf.custom_gradient(lambda x, settings: (f(x, settings), lambda g: g * settings.w)))(W, p)
    seen.append(nf.cond(np.array(True), lambda: p, lambda: None))
    assert all(each is p for each in seen)


def test_registered_class_is_an_input_of_custom_rules():
    class Box:
        def __init__(self, content, label):
            self.content, self.label = content, label

    nf.tree.register(Box, lambda box: ([box.content], box.label), lambda label, parts: Box(*parts, label))
    cube = nf.custom_op(lambda box: box.content**3, lambda g, out, box: Box(3 * g * box.content**2, "x"))
    found = nf.grad(cube)(Box(W, "x"))
    assert found.label == "x"
    np.testing.assert_allclose(found.content, 3 * W**2)
    cls = nf.tree.register(fresh())
    ruled = nf.custom_gradient(lambda p: (loss(p), lambda g: cls(g * W, g * 7)))
    assert_layer(nf.grad(ruled)(cls(W, 1.0)), W, 7)


def test_ravel():
    p = {"layer": Layer(ROWS.astype(np.float32), 2.0), "c": W}
    vector, unravel = nf.tree.ravel(p)
    assert type(vector) is np.ndarray
    np.testing.assert_allclose(vector, [*ROWS.flat, 2, *W], rtol=1e-6)
    back = unravel(vector)
    assert back["layer"].w.dtype == np.float32 and not np.shares_memory(back["c"], vector)
    assert_layer(back["layer"], p["layer"].w, 2.0)
    gradient = nf.function(nf.grad(lambda v: np.sum(nf.tree.ravel(unravel(v)["c"])[0] ** 2)), strict=True)
    for scale in (1, 2):
        np.testing.assert_allclose(gradient(scale * vector), [*[0] * 13, *2 * scale * W])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nf.tree.ravel(W)[1](np.ones(4)), ValueError, r"shape \(3,\)"),
        (lambda: nf.tree.ravel(["text"]), TypeError, "tree of numbers"),
        (lambda: nf.tree.unflatten([1], nf.tree.flatten([1])[1]), TypeError, "then the leaves"),
        (lambda: nf.tree.map([1], abs), TypeError, "function and then"),
        (lambda: nf.tree.register(type("Plain", (), {})), TypeError, "flatten a Plain"),
        (lambda: nf.tree.register(dict, abs, abs), ValueError, "fixed meaning"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
