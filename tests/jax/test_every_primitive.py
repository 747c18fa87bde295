"""Every primitive's lowering has ndflow's values and gradients on XLA's CPU."""

import itertools

import jax
import numpy as np
import pytest
import scipy.special

import ndflow as nf
from ndflow.jax.elementwise import SPECIAL
from ndflow.jax.table import lowerings
from ndflow.primitives.pointwise import rows
from tests import modes
from tests.backends.comparing import assert_same, weighted_sum, whatever_the_signs
from tests.jax.running import jit, with_gradients
from tests.primitive_samples import all_samples

pytestmark = pytest.mark.usefixtures("x64")
SAMPLES = all_samples()
UFUNCS = {row.name: ufunc for ufunc, row in rows.items() if not row.name.startswith("ufunc ")}


@pytest.mark.parametrize("name", sorted(SAMPLES))
def test_values_and_gradients_agree_with_the_host(name):
    functions = [whatever_the_signs(name, sample) for sample, _ in SAMPLES[name]]
    arguments = [list(map(np.asarray, inputs)) for _, inputs in SAMPLES[name]]
    each = [with_gradients(nf.jax.wrap(function)) for function in functions]
    found = jit(lambda given: [both(*inputs) for both, inputs in zip(each, given, strict=True)])(arguments)
    for number, (function, inputs) in enumerate(zip(functions, arguments, strict=True)):
        floats = tuple(at for at, x in enumerate(inputs) if x.dtype.kind in "fc")
        gradient = nf.grad(lambda *arrays, f=function: weighted_sum(f(*arrays)), floats)
        expected = modes.eager(function, *inputs), modes.eager(gradient, *inputs) if floats else ()
        assert_same(found[number], expected, 1e-8, f"use {number}")


AWKWARD = {
    "d": [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 700, np.inf, -np.inf, np.nan],
    "b": [0, 1, -1, 2, -7, 9, 127, -128],
    "L": [0, 1, 2, 64, 70, 2**63, 2**64 - 1],
    "?": [False, True],
    "D": [0, 1, 2j, 0.5 - 2j, 0.5 + 3j, -3 + 1j],
}


@pytest.mark.parametrize("letter", AWKWARD)
def test_ufuncs_at_awkward_values(letter):
    pairs = np.array(list(itertools.product(AWKWARD[letter], repeat=2)), letter).T
    names = [
        name for name, ufunc in UFUNCS.items() if f"{letter * ufunc.nin}->" in [t[:-1] for t in ufunc.types]
    ]

    def operands(name, x, y):
        return (x, y & 127 if name == "power" and letter == "b" else y)[: UFUNCS[name].nin]

    found = jit(
        nf.jax.wrap(
            lambda x, y: {name: UFUNCS[name](*operands(name, x, y)) for name in names if name in np.__all__}
        )
    )(*pairs)
    assert len(found) > 15 and {*found} <= {*lowerings}
    for name, ours in jax.device_get(found).items():
        with np.errstate(all="ignore"):
            theirs = UFUNCS[name](*operands(name, *pairs))
        # XLA flushes subnormals, and the reciprocal of an integer zero is whatever the processor gives.
        matters = (
            pairs[0] != 0 if name in ("reciprocal", "spacing") else np.isfinite(theirs) | (letter != "D")
        )
        assert_same(ours[matters], theirs[matters], 1e-12, name)


def test_special_functions_are_scipys_with_no_callback():
    def everything(x, y):
        ufuncs = {name: getattr(scipy.special, name) for name in SPECIAL}
        return {name: ufunc(*(x, y)[: ufunc.nin]) for name, ufunc in ufuncs.items()}

    pairs = np.meshgrid(*[[-30, -3.5, -0.3, 0, 1e-8, 0.3, 1, 2.5, 30, np.nan]] * 2)
    lowered = jit(nf.jax.wrap(everything)).lower(*pairs)
    assert "callback" not in lowered.as_text()
    assert_same(lowered.compile()(*pairs), everything(*pairs), 1e-10)
