"""Functions and arguments that every back end is tried on."""

import numpy as np
import scipy.special

import ndflow as nf

X = np.array([[-1.0, 0.0, 4.0], [0.25, 0.25, -3.0]])


@nf.custom_gradient
def clipped_gradient(x):
    return x * 3, lambda upstream: np.clip(upstream, -0.1, 0.1) * x


def newton_root(x):
    target = np.abs(x) + 1
    step = lambda root: (root + target / root) / 2  # noqa: E731
    return nf.while_loop(lambda root: np.max(np.abs(root * root - target)) > 1e-12, step, target)


DIFFERENTIATED = {
    "guarded branch": lambda x: np.where(x > 0, np.log(x) * np.sqrt(x), x),
    "norm at zero": lambda x: np.sqrt(np.sum((x * 0) ** 2)) + np.sqrt(np.maximum(x, -0.0) ** 2),
    "ties": lambda x: (np.maximum(x, 0), x.max(axis=1), np.abs(x)),
    "stopped": lambda x: x * nf.stop_gradient(x),
    "custom gradient": clipped_gradient,
    "recomputed": nf.recompute_grad(lambda x: np.sin(x) * x),
    "special": lambda x: x * scipy.special.ndtr(x) + scipy.special.erf(x) * scipy.special.expit(x),
    "cond": lambda x: nf.cond(x.sum() > 0, lambda: np.sin(x), lambda: np.sqrt(x)),
    "scan": lambda x: nf.scan(lambda total, row: np.tanh(total * row + 1), x),
    "compiled": nf.function(lambda x: np.cumsum(x * x, axis=1)),
}


#: For each distribution that needs some.
ARGUMENTS = {
    **dict.fromkeys(("uniform", "normal", "laplace", "gumbel", "logistic", "lognormal", "gamma"), (1.5, 2.5)),
    **dict.fromkeys(("beta", "f", "integers", "randint"), (3, 7)),
    **dict.fromkeys(("exponential", "rayleigh", "standard_t", "standard_gamma", "chisquare"), (2.5,)),
    **dict.fromkeys(("pareto", "power", "weibull", "poisson", "choice"), (3,)),
    **dict.fromkeys(("binomial", "negative_binomial"), (6, 0.3)),
    "geometric": (0.3,),
    "triangular": (0, 1, 4),
    "dirichlet": ([1, 2, 3],),
    "multivariate_normal": ([1, -1], [[2, 1], [1, 3]]),
}


def whole(program):
    """From the buffers to the results and the buffers' last values."""
    function, orders = program.function(np), [order for _, _, order in program.inputs.layouts]

    def run(*given):
        buffers = [np.array(buffer, order=order) for buffer, order in zip(given, orders, strict=True)]
        return [*function(*program.arguments(buffers)), *buffers]

    return run
