"""Random programs with loops, branches and slices that depend on data agree with plain Python."""

import functools

import pytest

import ndflow as nf
from tests import random_control, random_transforms


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_does_what_python_does(seed):
    random_control.check(seed, functools.partial(nf.jit if seed % 2 else nf.function, strict=True))


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_is_differentiated_and_batched(seed):
    assert random_transforms.failure(random_transforms.generate(seed)) is None
