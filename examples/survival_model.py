"""Fit a survival model that is written with `scipy.stats`, and get standard errors from the Hessian.

Lifetimes follow a Weibull distribution whose scale depends on a dose and on age. Some subjects outlive the
study, and count by their chance of lasting that long. Run it with `python examples/survival_model.py`.
"""

import numpy as np
from scipy import linalg, optimize, stats

import ndflow as nf

TRUTH = {"intercept": 1.0, "dose": 0.5, "age": -0.3, "log shape": 0.4}
STUDY_LENGTH = 5.0


def lifetimes(parameters, covariates):
    return stats.weibull_min(np.exp(parameters[-1]), scale=np.exp(covariates @ parameters[:-1]))


def simulate(count, seed):
    rng = np.random.default_rng(seed)
    covariates = np.column_stack([np.ones(count), rng.uniform(0, 2, count), rng.normal(size=count)])
    times = lifetimes(np.array([*TRUTH.values()]), covariates).rvs(random_state=rng)
    return covariates, np.minimum(times, STUDY_LENGTH), times < STUDY_LENGTH


def negative_log_likelihood(parameters, covariates, times, has_failed):
    model = lifetimes(parameters, covariates)
    return -np.sum(np.where(has_failed, model.logpdf(times), model.logsf(times)))


value_and_gradient = nf.jit(nf.value_and_grad(negative_log_likelihood), strict=True)
hessian = nf.jit(nf.hessian(negative_log_likelihood), strict=True)


def fit(data):
    """The estimates, and their standard errors from the inverse of the observed information."""
    start = np.zeros(len(TRUTH))
    best = optimize.minimize(value_and_gradient, start, data, "trust-exact", jac=True, hess=hessian).x
    return best, np.sqrt(np.diag(linalg.inv(hessian(best, *data))))


def main():
    data = simulate(500, seed=0)
    print(f"{data[2].sum()} of {len(data[2])} subjects failed during the study")
    print(f"{'':10} {'true':>6} {'fitted':>8} {'error':>7}")
    for (name, true), estimate, error in zip(TRUTH.items(), *fit(data), strict=True):
        print(f"{name:10} {true:6.2f} {estimate:8.3f} {error:7.3f}")


if __name__ == "__main__":
    main()
