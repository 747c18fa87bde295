"""A compiled function draws from the generator that each call gives it."""

import functools
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ndflow as nf
import ndflow.numpy as tnp

X = np.array([0.5, 0.7, 1.1])
CALL_COUNT = 12
GLOBAL_RNG = None


class Sampler:
    def __init__(self, rng):
        self.rng = rng

    def add_noise(self, x):
        return x + self.rng.normal(size=3)


def add_noise(x, rng):
    return x + rng.normal(size=3)


def add_global_noise(x):
    return x + GLOBAL_RNG.normal(size=3)


def rebind_global(rng):
    globals()["GLOBAL_RNG"] = rng
    return (X,)


def run_chain(x, rng):
    for _ in range(3):
        x = np.where(rng.random(3) < 0.5, x + rng.normal(size=3), x)
    return x


def scan_noise(x, rng):
    return nf.scan(lambda total, value: total + value * rng.normal(), x, 0.0)


# The function, and its arguments for a generator.
CASES = {
    "argument": (add_noise, lambda rng: (X, rng)),
    "attribute": (Sampler.add_noise, lambda rng: (Sampler(rng), X)),
    "global": (add_global_noise, rebind_global),
    "item": (lambda x, state: add_noise(x, state["rngs"][0]), lambda rng: (X, {"rngs": [rng]})),
    "namespace": (lambda x, state: add_noise(x, state.rng), lambda rng: (X, types.SimpleNamespace(rng=rng))),
    "closure": (lambda x, draw: x + draw(), lambda rng: (X, lambda: rng.normal(size=3))),
    "bound method": (lambda x, draw: x + draw(size=3), lambda rng: (X, rng.normal)),
    "partial": (lambda x, draw: x + draw(), lambda rng: (X, functools.partial(rng.normal, size=3))),
    "permutation": (lambda x, rng: x[rng.permutation(3)] + rng.choice(x), lambda rng: (X, rng)),
    "chain": (run_chain, lambda rng: (X, rng)),
    "scan": (scan_noise, lambda rng: (X, rng)),
    "gradient": (nf.grad(lambda x, rng: np.sum(add_noise(x, rng) ** 2)), lambda rng: (X, rng)),
}


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize("make_rng", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("name", CASES)
def test_each_call_draws_from_its_own_generator(name, make_rng, has_source, request):
    if not has_source:
        request.getfixturevalue("without_source")
    function, make_arguments = CASES[name]
    compiled = nf.jit(function, strict=True)
    for seed in range(CALL_COUNT):
        actual_rng, expected_rng = make_rng(seed), make_rng(seed)
        assert_allclose(compiled(*make_arguments(actual_rng)), function(*make_arguments(expected_rng)))
        assert actual_rng.random() == expected_rng.random()
    assert compiled.experimental_get_tracing_count() <= 2


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
@pytest.mark.parametrize(
    ("function", "make_rng"),
    [
        (add_noise, tnp.random.default_rng),
        (lambda x, rng: x + type(rng).normal(rng, size=3), np.random.default_rng),
        (lambda x, rng: add_noise(x, np.random.default_rng(rng)), np.random.default_rng),
        (lambda x, rng: x + stats.norm.rvs(size=3, random_state=rng), np.random.default_rng),
        (lambda x, rng: add_noise(x, rng.spawn(1)[0]), np.random.default_rng),
        (lambda x, bits: add_noise(x, np.random.Generator(bits)), np.random.PCG64),
        (lambda x, seeds: add_noise(x, np.random.default_rng(seeds)), np.random.SeedSequence),
    ],
)
def test_indirect_use_of_a_generator_follows_each_call(function, make_rng):
    compiled = nf.jit(function)
    for seed in range(CALL_COUNT):
        assert_allclose(compiled(X, make_rng(seed)), function(X, make_rng(seed)))


def test_generator_arguments_may_alias_in_some_calls_only():
    def subtract_draws(first, second):
        return first.normal(size=3) - second.normal(size=3)

    compiled = nf.jit(subtract_draws, strict=True)
    for seed in range(6):
        results = []
        for function in (compiled, subtract_draws):
            first = np.random.default_rng(seed)
            results.append(function(first, first if seed % 2 else np.random.default_rng(seed + 100)))
        assert_allclose(*results)


def test_threads_draw_from_their_own_generators():
    compiled = nf.jit(run_chain)
    compiled(X, np.random.default_rng(0))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: compiled(X, np.random.default_rng(seed)), range(200)))
    assert_allclose(results, [run_chain(X, np.random.default_rng(seed)) for seed in range(200)])
