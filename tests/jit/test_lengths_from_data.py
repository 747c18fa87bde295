"""Compiled functions whose arrays have lengths that depend on data, on several inputs."""

import numpy as np
import pytest

import ndflow as nf


def agrees_on_new_data(f):
    compiled, rng = nf.function(f), np.random.default_rng(0)
    for _ in range(6):
        x = rng.random(40)
        np.testing.assert_allclose(compiled(x), f(x), strict=False)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: len(np.where(x > 0.5)[0]),
        lambda x: np.nonzero(x > 0.5)[0].size,
        lambda x: len(np.flatnonzero(x > 0.5)),
        lambda x: np.argwhere(x > 0.5).shape[0],
    ],
)
def test_a_count_follows_the_data_though_the_indices_go_unused(f):
    agrees_on_new_data(f)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x > 0.5)[0],
        lambda x: np.unique(np.round(x * 30)),
        lambda x: np.median(x[x > 0.5]),
    ],
)
def test_a_result_of_another_length_is_no_error(f):
    agrees_on_new_data(f)
