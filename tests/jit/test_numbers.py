"""Counters and the functions of `math` give Python's own answers, and record nothing new where they can."""

import math
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndflow as nf

CALLS = 12
STEPPER = """
import math, types
n = 0
class Scale:
    def __mul__(self, k): return 2 if type(k) is int else 3
class Stepper:
    def __init__(self): self.t, self.other, self.rate = 0, 0, 0.5
    def step(self, x):
        global n
        {body}
stepper = Stepper()
"""

# The body of a step, and how many recordings it takes. None: it cannot stay compiled.
BODIES = {
    "self.t += 1; return x": 1,
    "self.t += len(x); self.other += x.shape[0]; return x": 1,
    "self.t += 1; return x * max(self.t, 0) + 1": 1,
    "self.t += 1; return x * [0, self.t][1] + 1": 1,
    "self.t += 1; return 1 + x * np.arange(20)[self.t] + 1": 1,
    "n += 2; return x * n": 1,
    "self.t = self.t + 1; return x / self.t": 1,
    "self.t -= 1; return self.t * x + x.sum() / self.t": 1,
    "self.t += 1; return x * self.rate * math.sqrt(1 - 0.99**self.t) / (1 - self.rate**self.t)": 1,
    "self.t += 1; return x / (self.t + 1) + self.t / (self.t + self.rate * 2)": 1,
    "self.t += 1; self.other += 2; return x * (self.t / self.other)": 1,
    "self.t += 1; return x if self.t % 4 == 0 else -x": 2,
    "self.t += 1; return x if 5 < self.t else -x": 2,
    "self.t = (self.t + 1) % 7; return x * self.t": 1,
    "self.t += 1; return x[self.t % 2]": 1,
    "self.t += 1; return x[: self.t // 100 + 1]": 1,
    "self.t += 1; self.other = self.t & 1; return x[self.other]": 1,
    "self.t += 0.5; return x * self.t": 2,
    "self.t += 1; return x.astype(np.int8) * self.t": None,
    "self.t += 100; return x.astype(np.uint8) < self.t": None,
    "self.t += 1; y = x.copy(); y /= self.t; return y": 1,
    "self.t += 1; return np.array([1] * self.t)": None,
    "self.t += 1; return x * len('%d' % self.t)": None,
    "self.t += 1; return x * isinstance(self.t, int)": 1,
    "self.t += 1; return x * isinstance(vars(self)['t'], int)": 1,
    "self.t += 1; return x * (Scale() * self.t)": 1,
    "self.t += 1; return np.asarray(self.t + 1)": None,
}


@pytest.mark.parametrize("body", BODIES)
def test_a_counter(body):
    plain, state = ({"np": np, "__name__": "program"} for _ in range(2))
    for namespace in (plain, state):
        exec(STEPPER.format(body=body), namespace)
    compiled, x = nf.function(state["stepper"].step), np.array([1, 200], np.float32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(CALLS):
            assert_array_equal(np.asarray(compiled(x)), plain["stepper"].step(x), strict=True)
            numbers = [[each["n"], *vars(each["stepper"]).values()] for each in (state, plain)]
            assert list(map(type, numbers[0])) == list(map(type, numbers[1]))
            assert numbers[0] == numbers[1]
    if BODIES[body] is None:
        assert nf.CompileWarning in [each.category for each in caught]
    else:
        assert (compiled.experimental_get_tracing_count(), caught) == (BODIES[body], [])


class Counted:
    steps = 0


def test_a_counter_that_code_copies_unseen_is_a_plain_int():
    counted = Counted()
    counted.steps = 0

    @nf.function
    def f(x):
        counted.steps += 1
        return x * len(repr(pickle.loads(pickle.dumps(counted)).__reduce_ex__(2)[2]))

    with pytest.warns(nf.CompileWarning, match="pickle.dumps"):
        assert [float(f(np.ones(()))) for _ in range(3)] == [len("{'steps': 1}")] * 3
    assert counted.steps == 3


def density(x, sigma, root=math.sqrt):
    scale = root(2 * math.pi * sigma) * math.atan2(sigma, 2) + math.hypot(1, 2, 3)
    return x * scale * math.exp(-sigma) if math.isfinite(sigma) else x[: math.floor(1.5)]


def test_the_functions_of_math_take_run_time_floats():
    f, x = nf.function(density, strict=True), np.ones(2, np.float32)
    for sigma in (1.0, 2.5, 0.125):
        assert_array_equal(np.asarray(f(x, sigma)), density(x, sigma), strict=True)
    assert f.experimental_get_tracing_count() == 1
    assert f(x, math.inf).shape == (1,)
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        f(x, -1.0)
    assert density.__defaults__ == (math.sqrt,)
    assert math is __import__("math")
