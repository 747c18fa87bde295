"""`ndflow.numpy.random` gives NumPy's stream: eager, composed, compiled, batched and differentiated."""

import copy
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.primitives.host import HostFunction, host_call
from tests.modes import composing, numerical_gradient, plain
from tests.numpy.table import assert_same, public_type

POSITIVE = np.array([0.6, 1.5, 2.5])
CHANCES = np.array([0.2, 0.3, 0.5])
MATRIX = np.arange(12.0).reshape(3, 4)

BOTH = [
    *[(name, ()) for name in ("random", "standard_normal", "standard_cauchy", "standard_exponential")],
    *[(name, ()) for name in ("normal", "uniform", "poisson", "exponential", "lognormal")],
    *[(name, (POSITIVE,)) for name in ("chisquare", "exponential", "pareto", "power", "rayleigh")],
    *[(name, (POSITIVE,)) for name in ("standard_gamma", "standard_t", "weibull", "poisson")],
    *[(name, (0.5, POSITIVE)) for name in ("beta", "f", "gamma", "gumbel", "laplace", "logistic")],
    *[(name, (0.5, POSITIVE)) for name in ("lognormal", "normal", "uniform", "vonmises", "wald")],
    ("normal", (POSITIVE[:, None], POSITIVE, (2, 3, 3))),
    ("normal", (np.array(1.0), 2.0, ())),
    ("noncentral_chisquare", (2.0, POSITIVE)),
    ("noncentral_f", (2.0, 3.0, POSITIVE)),
    ("triangular", (0.0, POSITIVE, 4.0)),
    ("binomial", (10, CHANCES)),
    ("negative_binomial", (10, 0.4, 3)),
    ("geometric", (CHANCES,)),
    ("logseries", (0.5, (2, 0))),
    ("zipf", (2.0,)),
    ("hypergeometric", (5, 6, np.array([2, 3]))),
    ("dirichlet", (POSITIVE, 2)),
    ("multinomial", (7, CHANCES)),
    ("multivariate_normal", (POSITIVE, np.diag(POSITIVE) + 0.1, (2, 2))),
    ("choice", (5,)),
    ("choice", (5, 3, False)),
    ("choice", (POSITIVE,)),
    ("choice", (POSITIVE, ())),
    ("choice", (POSITIVE, (2, 2), True, CHANCES)),
    ("permutation", (6,)),
    ("permutation", (MATRIX,)),
]
MODERN = [
    ("integers", (10,)),
    ("integers", (0, 2**64, 3, np.uint64)),
    ("integers", (1, np.array([5, 50]), (3, 2), np.int8, True)),
    ("random", (3, np.float32)),
    ("random", (None, np.float32)),
    ("standard_exponential", (3, np.float32, "inv")),
    ("choice", (MATRIX, (2, 5), True, None, 1)),
    ("permutation", (MATRIX, 1)),
    ("permuted", (MATRIX,)),
    ("permuted", (MATRIX.T,)),
    ("multinomial", (np.array([[3], [9]]), CHANCES)),
    ("multivariate_hypergeometric", (np.array([3, 4, 5]), 6, 2)),
]
LEGACY = [
    ("rand", ()),
    ("rand", (2, 3)),
    ("randn", (4,)),
    ("randint", (10,)),
    ("randint", (2, 9, (2, 2), np.uint8)),
    ("random_sample", (3,)),
    ("tomaxint", (2,)),
    ("uniform", (POSITIVE, 1.0)),
]
CALLS = [("default_rng", *call) for call in BOTH + MODERN] + [
    ("RandomState", *call) for call in BOTH + LEGACY
]
IDS = [f"{maker}-{name}" for maker, name, _ in CALLS]


def wrapped(arguments):
    return [tnp.array(each) if isinstance(each, np.ndarray) else each for each in arguments]


@pytest.mark.parametrize(("maker", "name", "arguments"), CALLS, ids=IDS)
def test_each_distribution_has_numpys_stream(maker, name, arguments):
    theirs, ours = getattr(np.random, maker)(7), getattr(tnp.random, maker)(7)

    def draw(*given):
        return getattr(ours, name)(*given)

    def composed(*given):
        with composing():
            return draw(*given)

    compiled = nf.function(draw, strict=True)
    for run in (draw, composed, compiled, compiled):
        expected, actual = getattr(theirs, name)(*arguments), run(*wrapped(arguments))
        assert isinstance(actual, nf.Array) or (run is draw and type(actual) is type(expected))
        assert_same(plain(actual), expected, tolerance=1e-3)
    assert compiled.experimental_get_tracing_count() == 1
    assert ours.random() == theirs.random()


@pytest.mark.parametrize(("maker", "name", "arguments"), CALLS, ids=IDS)
def test_rows_that_seed_their_own_generators_match_a_loop(maker, name, arguments):
    def draw(random, seed):
        return getattr(getattr(random, maker)(seed), name)(*arguments)

    seeds = np.array([3, 4, 3])
    expected = np.array([draw(np.random, seed) for seed in seeds])
    assert_same(nf.vmap(lambda seed: draw(tnp.random, seed))(seeds).numpy(), expected, tolerance=1e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda rng: rng.normal(0, -POSITIVE),
        lambda rng: rng.normal(POSITIVE, 1, 2),
        lambda rng: rng.normal(POSITIVE[:, None], 1, 3),
        lambda rng: rng.normal(size=-1),
        lambda rng: rng.normal(mean=1),
        lambda rng: rng.uniform(POSITIVE, np.inf),
        lambda rng: rng.uniform(POSITIVE, 0),
        lambda rng: rng.integers(3, 3),
        lambda rng: rng.integers(300, dtype=np.uint8),
        lambda rng: rng.random(dtype=int),
        lambda rng: rng.random(out=np.zeros(3, "float32")),
        lambda rng: rng.random(out=np.zeros(6)[::2]),
        lambda rng: rng.choice(3, 4, replace=False),
        lambda rng: rng.choice(POSITIVE, p=POSITIVE),
        lambda rng: rng.choice([]),
        lambda rng: rng.beta(1.0),
        lambda rng: rng.shuffle(np.broadcast_to(POSITIVE, (2, 3))),
    ],
)
def test_bad_arguments_raise_what_numpy_raises(call):
    with pytest.raises((ValueError, TypeError, OverflowError)) as refusal:
        call(np.random.default_rng(0))
    with composing(), pytest.raises(public_type(refusal.value)):
        call(tnp.random.default_rng(0))


def test_legacy_functions_share_numpys_global_state():
    np.random.seed(1)
    expected = [np.random.randn(), np.random.rand(2), np.random.randn(), np.random.ranf()]
    tnp.random.seed(1)
    actual = [np.random.randn(), tnp.random.rand(2), tnp.random.randn(), tnp.random.ranf()]
    assert isinstance(actual[1], nf.Array)
    np.testing.assert_equal(plain(actual), expected)
    state = tnp.random.get_state()
    first = tnp.random.bytes(5)
    tnp.random.set_state(state)
    assert np.random.bytes(5) == first


def test_writes_follow_numpy():
    def program(xp, a):
        rng, out = xp.random.default_rng(2), xp.zeros((2, 3), order="F")
        rng.shuffle(a[1:])
        rng.shuffle(a, axis=1)
        rng.permuted(a, axis=0, out=a)
        rng.standard_normal(out=out)
        xp.random.RandomState(3).shuffle(a[0])
        return out

    theirs = MATRIX.copy()
    expected = program(np, theirs)
    compiled = nf.function(lambda a: program(tnp, a), strict=True)
    for run in (lambda a: program(tnp, a), compiled, compiled, lambda a: nf.vmap(compiled)(a[None])[0]):
        ours = tnp.array(MATRIX)
        np.testing.assert_array_equal(run(ours), expected)
        np.testing.assert_array_equal(ours, theirs)


def test_a_list_of_arrays_is_shuffled_in_place():
    expected = list(range(8))
    np.random.default_rng(0).shuffle(expected)
    eager, composed = ([tnp.array([item]) for item in range(8)] for _ in range(2))
    tnp.random.default_rng(0).shuffle(eager)
    with composing():
        tnp.random.default_rng(0).shuffle(composed)
    assert [int(item[0]) for item in eager] == [int(item[0]) for item in composed] == expected


def test_seeding_inside_a_compiled_function_happens_on_each_call():
    def program(xp, x, seed):
        xp.random.seed(5)
        return x + xp.random.randn(3) + xp.random.default_rng(seed).random(3)

    compiled = nf.function(lambda x, seed: program(tnp, x, seed), strict=True)
    for seed in map(np.int64, (1, 1, 2)):
        expected, following = program(np, POSITIVE, seed), np.random.rand()
        np.testing.assert_allclose(compiled(POSITIVE, seed), expected)
        assert np.random.rand() == following
    assert compiled.experimental_get_tracing_count() == 1


def test_concurrent_calls_do_not_share_a_generator_that_they_seed():
    meeting = threading.Barrier(1)

    def after_meeting(x):
        return host_call(x, call=HostFunction("meeting", lambda x: (meeting.wait(10), (x,))[1]))[0]

    @nf.function(strict=True)
    def program(x):
        rng = tnp.random.default_rng(0)
        return after_meeting(x + rng.random(3)) + rng.random(3)

    expected, results = program(POSITIVE).numpy(), []
    meeting.__init__(2)
    threads = [threading.Thread(target=lambda: results.append(program(POSITIVE))) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_allclose(plain(results), [expected] * 2)


def test_a_replay_whose_guard_fails_leaves_the_stream_where_numpy_would():
    def program(rng, x):
        noise = rng.normal(size=3)
        return x + noise if x.sum() > 0 else x - noise

    theirs, ours = np.random.default_rng(0), np.random.default_rng(0)
    compiled = nf.function(program, strict=True)
    for x in (POSITIVE, POSITIVE, -POSITIVE, POSITIVE, -POSITIVE):
        np.testing.assert_allclose(compiled(ours, x), program(theirs, x))


def test_state_that_python_handles_is_not_compiled():
    def program(x):
        return x + tnp.random.Generator(tnp.random.PCG64(1)).random(3)

    compiled = nf.function(program)
    with pytest.warns(nf.CompileWarning):
        results = [compiled(POSITIVE) for _ in range(2)]
    np.testing.assert_array_equal(plain(results), [program(POSITIVE).numpy()] * 2)


def test_a_batch_makes_one_draw_for_all_rows():
    rng, shapes = tnp.random.default_rng(0), np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    actual = nf.vmap(nf.vmap(lambda a: rng.beta(a, 2.0, 4)))(shapes)
    np.testing.assert_array_equal(actual, np.random.default_rng(0).beta(shapes[..., None], 2.0, (3, 2, 4)))
    assert len(set(nf.vmap(lambda _: tnp.random.rand())(POSITIVE).numpy())) == 3
    assert len({*map(tuple, nf.vmap(lambda _: rng.permutation(20))(POSITIVE).numpy())}) == 3
    assert nf.vmap(lambda _: rng.random(2))(np.zeros(0)).shape == (0, 2)


def test_an_inner_batch_draws_from_the_generator_of_its_outer_row():
    def row(seed):
        rng = tnp.random.default_rng(seed)
        return nf.vmap(lambda _: rng.random(2))(POSITIVE)

    expected = [np.random.default_rng(seed).random((3, 2)) for seed in (4, 5)]
    np.testing.assert_array_equal(nf.vmap(row)(np.array([4, 5])), expected)


def test_each_row_may_reseed_a_shared_generator():
    draws = nf.vmap(lambda x: (tnp.random.seed(0), tnp.random.rand())[1])(POSITIVE)
    np.testing.assert_array_equal(draws, np.full(len(POSITIVE), np.random.RandomState(0).rand()))


def test_single_draws_promote_as_python_numbers():
    def program(xp, x, rate):
        rng = xp.random.default_rng(0)
        step = 1 - rate * rng.normal(0, rate)
        step += rng.poisson(3.0)
        return x * step, x + xp.random.RandomState(0).randint(5), x * rng.integers(5), x * xp.float64(step)

    x = POSITIVE.astype("float32")
    compiled = nf.function(lambda x, rate: program(tnp, x, rate), strict=True)
    for rate in (0.1, 0.2, 0.3):
        for actual, expected in zip(plain(compiled(x, rate)), program(np, x, rate), strict=True):
            assert_same(actual, expected)
    assert compiled.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, p: rng.normal(p[0], p, (2, 3)),
        lambda rng, p: rng.uniform(-p, p[1]),
        lambda rng, p: rng.lognormal(p[0], p[1]),
        lambda rng, p: rng.gamma(2.0, p),
        lambda rng, p: rng.choice(p, 5),
        lambda rng, p: rng.multivariate_normal(p, np.eye(3)),
    ],
)
def test_locations_and_scales_are_differentiable(draw):
    expected = numerical_gradient(lambda p: np.sum(draw(np.random.default_rng(0), p) ** 2), POSITIVE)
    actual = nf.grad(lambda p: tnp.sum(draw(tnp.random.default_rng(0), p) ** 2))(POSITIVE)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-8)


def test_other_parameters_have_no_gradient():
    with pytest.raises(nf.NoGradientError, match="beta"):
        nf.grad(lambda p: tnp.random.beta(p, 1.0).sum())(POSITIVE)


@pytest.mark.parametrize("maker", ["default_rng", "RandomState"])
def test_generators_are_adopted_and_copied_with_their_state(maker):
    real, expected = getattr(np.random, maker)(0), getattr(np.random, maker)(0).normal(size=3)
    ours = tnp.random.adopted(real)
    assert isinstance(ours, type(real)) and tnp.random.adopted(ours) is ours
    assert [ours.normal(), real.normal()] == list(expected[:2])
    for each in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), ours):
        assert copy.deepcopy(each.normal)() == each.normal(size=1).numpy() == expected[2]


def test_what_is_not_numbers_is_chosen_by_numpy():
    with composing():
        word = tnp.random.default_rng(0).choice(["a", "b", "c"])
    assert word == np.random.default_rng(0).choice(["a", "b", "c"])


def test_random_and_fft_are_imported_on_first_use():
    program = (
        "import sys, numpy, ndflow.numpy as tnp\n"
        "assert not {'numpy.random', 'numpy.fft', 'opt_einsum'} & sys.modules.keys()\n"
        "assert tnp.random is sys.modules['ndflow.numpy.random']\n"
        "import ndflow\n"
        "assert ndflow.grad(lambda x: numpy.fft.fft(x).real.sum())(numpy.ones(2))[0] == 2\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
