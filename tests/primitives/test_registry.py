"""Every primitive, in every mode."""

import importlib
import pkgutil

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core import trees
from ndflow.core.array import shared
from ndflow.core.dispatch import Interpreter
from ndflow.core.errors import NoValueError
from ndflow.core.primitive import registry
from tests import modes
from tests.primitive_samples import all_samples

for package in map(importlib.import_module, ("ndflow.primitives", "ndflow.transforms")):
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")

SAMPLES = all_samples()
# Rows for other libraries' ufuncs are made when they are first met.
NAMES = sorted(name for name in registry if not name.startswith("ufunc "))
USES = [
    pytest.param(name, function, inputs, id=f"{name}-{number}")
    for name, uses in sorted(SAMPLES.items())
    for number, (function, inputs) in enumerate(uses)
]


class ShapeChecker(Interpreter):
    """Holds each shape rule to what evaluation gives."""

    def __init__(self):
        self.seen = set()

    def process(self, primitive, operands, params):
        self.seen.add(primitive.name)
        result = self.below.process(primitive, operands, params)
        try:
            specs = primitive.infer(*operands, **params)
        except NoValueError:
            return result
        pairs = zip(specs, result, strict=True) if primitive.multiple else [(specs, result)]
        for spec, array in pairs:
            assert (spec.shape, spec.dtype) == (array.shape, array.dtype), primitive
        return result


def assert_same(found, expected):
    for ours, theirs in zip(trees.flatten(found)[0], trees.flatten(expected)[0], strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)


def test_every_primitive_has_a_sample():
    assert [name for name in NAMES if name not in SAMPLES] == []


@pytest.mark.parametrize(("name", "function", "inputs"), USES)
def test_values_and_shapes_agree_in_all_modes(name, function, inputs):
    expected = modes.eager(function, *inputs)
    if (ufunc := getattr(registry.get(name), "ufunc", None)) is not None and function is registry[name]:
        assert_same(expected, ufunc(*inputs))
    checker = ShapeChecker()
    checker.push()
    try:
        function(*[shared(x.copy()) for x in inputs])
    finally:
        checker.pop()
    assert name in checker.seen or name.startswith("ufunc ")
    assert_same(modes.compiled(function, *inputs), expected)
    assert_same(modes.batched(function, *inputs), expected)


@pytest.mark.parametrize(("name", "function", "inputs"), [use for use in USES if len(use.values[2]) > 1])
def test_any_one_operand_may_be_the_batched_one(name, function, inputs):
    expected = modes.eager(function, *inputs)
    for position, x in enumerate(inputs):
        axes = tuple(0 if at == position else None for at in range(len(inputs)))
        arguments = [
            tnp.array(np.stack([x] * 3) if at == position else each) for at, each in enumerate(inputs)
        ]
        rows = modes.plain(nf.vmap(function, axes)(*arguments))
        assert_same(trees.map_leaves(lambda leaf: leaf[2], rows), expected)


def has_gradient(name, inputs):
    stops = name in ("stop_gradient", "assign")
    return not stops and any(np.asarray(x).dtype.kind in "fc" for x in inputs)


@pytest.mark.parametrize(
    ("name", "function", "inputs"), [use for use in USES if has_gradient(*use.values[::2])]
)
def test_gradients_agree_with_finite_differences_in_all_modes(name, function, inputs):
    floats = tuple(at for at, x in enumerate(inputs) if np.asarray(x).dtype.kind in "fc")

    def loss(*arrays):
        total = tnp.zeros(())
        for leaf in trees.flatten(function(*arrays))[0]:
            if leaf.dtype.kind in "fc":
                weights = tnp.cos(tnp.arange(1.0, leaf.size + 1)).reshape(leaf.shape)
                total = total + tnp.sum(
                    tnp.real(leaf * weights * (0.6 - 0.8j if leaf.dtype.kind == "c" else 1))
                )
        return total

    gradient = nf.grad(loss, floats)
    found = modes.eager(gradient, *inputs)
    for position, g in zip(floats, found, strict=True):

        def varied(x, position=position):
            return modes.eager(loss, *inputs[:position], x, *inputs[position + 1 :])

        np.testing.assert_allclose(
            g, modes.numerical_gradient(varied, inputs[position]), rtol=1e-5, atol=1e-6
        )
    assert_same(modes.compiled(gradient, *inputs), found)
    assert_same(modes.batched(gradient, *inputs), found)
