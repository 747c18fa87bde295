"""SciPy code as it stands: compiled calls against SciPy's own, and three gradients against JAX rewrites.

Each timed call gets the next of several sets of data.
"""

import itertools

import numpy as np
from scipy import fft, integrate, interpolate, linalg, ndimage, signal, sparse, special, stats
from scipy.sparse import linalg as sparse_linalg
from scipy.spatial import distance

import ndflow as nf
from benchmarks.checking import assert_close
from benchmarks.reporting import microseconds, table, times
from benchmarks.timing import in_turns

KNOTS, POINTS = np.linspace(0, 1, 200), np.random.default_rng(0).uniform(size=10_000)
LOW_PASS = signal.butter(4, 0.1)
CHAIN = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(64, 64))
LAPLACIAN = sparse.kronsum(CHAIN, CHAIN, format="csr")

#: Each call, with the shapes of its arguments.
CALLS = {
    "sum of `norm.logpdf`, 1,000": (lambda x, p: stats.norm.logpdf(x, p[0], p[1]).sum(), 1000, 2),
    "sum of `gamma.logpdf`, 1,000": (lambda x, p: stats.gamma.logpdf(x, p[0], scale=p[1]).sum(), 1000, 2),
    "sum of `t.logpdf`, 1,000": (lambda x, p: stats.t.logpdf(x, 4, p[0], p[1]).sum(), 1000, 2),
    "`logsumexp`, 300 x 300": (lambda x: special.logsumexp(x, axis=1), (300, 300)),
    "`gammaln`, 10,000": (lambda x: special.gammaln(x), 10_000),
    "`solve`, 200": (lambda a, b: linalg.solve(a, b), (200, 200), 200),
    "`eigh`, 100": (lambda a: linalg.eigh(a), (100, 100)),
    "`expm`, 50": (lambda a: linalg.expm(a), (50, 50)),
    "sparse product, 4,096": (lambda x: LAPLACIAN @ x, 4096),
    "`spsolve`, 4,096": (lambda b: sparse_linalg.spsolve(LAPLACIAN, b), 4096),
    "`rfft`, 4,096": (lambda x: fft.rfft(x), 4096),
    "`dctn`, 128 x 128": (lambda x: fft.dctn(x, norm="ortho"), (128, 128)),
    "`convolve`, 10,000 by 50": (lambda x, v: signal.convolve(x, v, "same"), 10_000, 50),
    "`convolve2d`, 128 x 128 by 3 x 3": (lambda x, v: signal.convolve2d(x, v, "same"), (128, 128), (3, 3)),
    "`fftconvolve`, 128 x 128 by 15 x 15": (lambda x, v: signal.fftconvolve(x, v), (128, 128), (15, 15)),
    "`lfilter`, 10,000": (lambda x: signal.lfilter(*LOW_PASS, x), 10_000),
    "`gaussian_filter`, 128 x 128": (lambda x: ndimage.gaussian_filter(x, 2.0), (128, 128)),
    "`uniform_filter`, 128 x 128": (lambda x: ndimage.uniform_filter(x, 5), (128, 128)),
    "`laplace`, 128 x 128": (lambda x: ndimage.laplace(x), (128, 128)),
    "`map_coordinates`, 10,000": (
        lambda x, at: ndimage.map_coordinates(x, 60 * at, order=1),
        (128, 128),
        (2, 10_000),
    ),
    "`cdist`, 300 x 300 in 3": (lambda a, b: distance.cdist(a, b), (300, 3), (300, 3)),
    "`pdist`, 300 in 20": (lambda x: distance.pdist(x), (300, 20)),
    "`interp1d`, 200 at 10,000": (lambda y: interpolate.interp1d(KNOTS, y)(POINTS), 200),
    "`CubicSpline`, 200 at 10,000": (lambda y: interpolate.CubicSpline(KNOTS, y)(POINTS), 200),
    "`simpson`, 10,001": (lambda y: integrate.simpson(y, dx=0.1), 10_001),
    "`solve_ivp`, 10 equations": (
        lambda k: integrate.solve_ivp(lambda t, y: np.sin(t) - k * y**3, (0, 20), k, rtol=1e-6).y[:, -1],
        10,
    ),
}


def gaussian_process(theta, x, y):
    kernel = theta[0] * np.exp(-0.5 * distance.cdist(x, x, "sqeuclidean") / theta[1] ** 2)
    factor = linalg.cho_factor(kernel + theta[2] * np.eye(len(x)), lower=True)
    return 0.5 * y @ linalg.cho_solve(factor, y) + np.sum(np.log(np.diag(factor[0])))


def hidden_markov(theta, y):
    moves, emissions = special.log_softmax(theta[1:], axis=1), stats.norm.logpdf(y[:, None], theta[0], 0.5)
    forward = emissions[0]
    for step in range(1, len(y)):
        forward = special.logsumexp(forward[:, None] + moves, axis=0) + emissions[step]
    return -special.logsumexp(forward)


def poisson(absorption, source):
    u = sparse_linalg.spsolve(LAPLACIAN + sparse.diags_array(absorption), source)
    return np.sum((u - 1) ** 2)


def rewrites():
    import jax
    import jax.numpy as jnp
    import jax.scipy as jsp
    from jax.experimental.sparse.linalg import spsolve

    def process(theta, x, y):
        squares = jnp.sum((x[:, None] - x) ** 2, -1)
        kernel = theta[0] * jnp.exp(-0.5 * squares / theta[1] ** 2)
        factor = jsp.linalg.cho_factor(kernel + theta[2] * jnp.eye(len(x)), lower=True)
        return 0.5 * y @ jsp.linalg.cho_solve(factor, y) + jnp.sum(jnp.log(jnp.diag(factor[0])))

    def markov(theta, y):
        moves, emissions = jax.nn.log_softmax(theta[1:], 1), jsp.stats.norm.logpdf(y[:, None], theta[0], 0.5)

        def step(forward, emission):
            return jsp.special.logsumexp(forward[:, None] + moves, 0) + emission, None

        return -jsp.special.logsumexp(jax.lax.scan(step, emissions[0], emissions[1:])[0])

    entries = LAPLACIAN.tocoo()
    diagonal = np.flatnonzero(entries.row == entries.col)

    def field(absorption, source):
        values = jnp.asarray(LAPLACIAN.data).at[diagonal].add(absorption)
        return jnp.sum((spsolve(values, LAPLACIAN.indices, LAPLACIAN.indptr, source) - 1) ** 2)

    return {gaussian_process: process, hidden_markov: markov, poisson: field}


MODELS = {
    "Gaussian process, 500 points": (gaussian_process, 3, (500, 2), 500),
    "Hidden Markov model, 8 states, 300 steps": (hidden_markov, (9, 8), 300),
    "Poisson problem, 64 x 64": (poisson, 4096, 4096),
}


def data_sets(shapes):
    rng = np.random.default_rng(1)
    return [[rng.uniform(0.5, 2, shape) for shape in shapes] for _ in range(4)]


def compare(ours, theirs, sets, convert=np.asarray):
    """The cells of a row: our time, and our speed against the peer, whose data `convert` makes."""
    converted = [list(map(convert, arrays)) for arrays in sets]
    for arrays, others in zip(sets, converted, strict=True):
        assert_close(nf.tree.leaves(ours(*arrays)), nf.tree.leaves(theirs(*others)), 1e-6)
    first, second = itertools.cycle(sets), itertools.cycle(converted)
    seconds = in_turns({"ours": lambda: ours(*next(first)), "theirs": lambda: theirs(*next(second))})
    return microseconds(seconds["ours"]), times(seconds["theirs"] / seconds["ours"])


def run(folder):
    calls = [
        [name, *compare(nf.jit(function, strict=True), function, data_sets(shapes))]
        for name, (function, *shapes) in CALLS.items()
    ]
    import jax

    jax.config.update("jax_enable_x64", True)
    models = []
    for name, (function, *shapes) in MODELS.items():
        ours = nf.jit(nf.value_and_grad(function), strict=True)
        jitted = jax.jit(jax.value_and_grad(rewrites()[function]))

        def theirs(*arrays, jitted=jitted):
            return jax.block_until_ready(jitted(*arrays))

        models.append([name, *compare(ours, theirs, data_sets(shapes), jax.numpy.asarray)])
    return "\n\n".join(
        [
            table(["Compiled call", "µs", "Speed against SciPy"], calls),
            table(["Value and gradient, float64", "µs", "Speed against a JAX rewrite"], models),
        ]
    )
