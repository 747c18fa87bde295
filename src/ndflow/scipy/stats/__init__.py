"""`scipy.stats`: the densities of distributions, frozen or not, with their integrals and quantiles."""

from ndflow.scipy.stats import continuous, discrete, kernel_density, multivariate, summaries  # noqa: F401
