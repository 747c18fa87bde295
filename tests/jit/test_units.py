"""A function with an opaque call runs that in Python on every call, and the rest in compiled units."""

import itertools
import os
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
from ndflow.frontend.tracing import tracer

pytestmark = pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
#: Each `next` is an opaque call.
turns = itertools.count()
SIZE = 2000


def tick():
    return next(turns) * 0


def smooth(u):
    return u + 0.1 * (np.roll(u, 1) - 2 * u + np.roll(u, -1))


def time_loop(u, steps=20):
    frames = np.zeros((steps, len(u)))
    for t in range(steps):
        u = smooth(u) * 0.99
        frames[t] = u
        next(turns)
    return frames, t


def opaque_iterable(u):
    for t in itertools.islice(turns, 20):
        u = smooth(u) + (t < 0)
    return u


def rare_branch(u):
    seen = []
    for t in range(20):
        u = smooth(smooth(u))
        if t % 7 == 0:
            seen.append((t, next(turns) >= 0))
        if t == 17:
            break
    return u, seen


def step(u):
    v = smooth(u)
    return smooth(v) + tick()


def in_a_callee(u):
    for _ in range(20):
        u = step(u)
    return u


def in_an_argument(u):
    for _ in range(20):
        u = np.add(smooth(u) * 2, next(turns) * 0) / 2
    return u


def with_a_handler(u):
    for t in range(20):
        try:
            u = smooth(u)
            next(turns)
            u = smooth(u) + [0.0][t % 2]
        except IndexError:
            u = u * 0.5
    return u


def with_a_closure(u):
    def latest():
        return u[0] + next(turns) * 0

    total = 0.0
    for _ in range(20):
        u = smooth(u)
        total += latest()
    return u, total


def in_the_result(u):
    for _ in range(3):
        u = smooth(u)
    return iter([u])


class Simulation:
    def __init__(self):
        self.t, self.energies = 0, []

    def __call__(self, u):
        return self.run(u), self.t, self.energies

    def run(self, u):
        self.t, self.energies = 0, []
        for _ in range(20):
            u = smooth(smooth(smooth(u)))
            self.t += 1
            self.energies.append(np.sum(u * u))
            next(turns)
        return u


def calls_of_smooth(call):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        result = call()
    finally:
        sys.setprofile(None)
    return result, names.count("smooth")


@pytest.mark.parametrize(
    "function",
    [
        *(
            time_loop,
            opaque_iterable,
            rare_branch,
            in_a_callee,
            in_an_argument,
            with_a_closure,
            in_the_result,
        ),
        *(with_a_handler, Simulation().__call__, Simulation()),
    ],
)
def test_the_array_work_around_an_opaque_call_is_compiled(function):
    compiled, rng = nf.jit(function), np.random.default_rng(0)
    for _ in range(3):
        u, before = rng.random(SIZE), next(turns)
        expected, between = nf.tree.leaves(list(function(u))), next(turns)
        found, in_python = calls_of_smooth(lambda u=u: compiled(u))
        assert next(turns) - between == between - before
        found = nf.tree.leaves(list(found))
        assert list(map(type, found)) == list(map(type, expected))
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-12)
    assert in_python == 0


def test_a_function_with_nothing_to_gain_runs_as_it_is():
    def elements(x):
        for i in range(len(x)):
            x[i] = x[i] * 2 + 1
            x[i] += next(turns) * 0
        return x

    compiled = nf.jit(elements)
    assert compiled(np.ones(50)).tolist() == [3] * 50
    assert compiled._python is elements


def long_loop_first(x):
    for i in range(1, len(x)):
        x[i] = 0.5 * x[i - 1] + x[i]
    return x, os.getpid()


def test_a_long_loop_before_an_opaque_call_is_not_recorded_to_its_end(monkeypatch):
    monkeypatch.setattr(tracer, "MAX_OPERATIONS", 4000)
    compiled, x = nf.jit(long_loop_first), np.ones(20_000)
    with pytest.warns(nf.CompileWarning, match="getpid"):
        assert_allclose(compiled(x.copy())[0], long_loop_first(x)[0])
    assert "compiled |         x[i] =" in str(compiled.explain(x))


def test_a_variable_that_was_never_assigned_raises_as_in_python():
    def f(u, n):
        next(turns)
        for _ in range(n):
            v = smooth(u)
        return smooth(v)

    compiled = nf.jit(f)
    assert_allclose(compiled(np.ones(SIZE), 2), 1)
    with pytest.raises(UnboundLocalError):
        compiled(np.ones(SIZE), 0)


def test_strict_refuses_on_the_first_call():
    with pytest.raises(nf.CompileError, match=r"turns is a count.*test_units\.py:\d+"):
        nf.jit(time_loop, strict=True)(np.ones(3))


def test_explain_lists_each_line():
    compiled, u = nf.jit(time_loop), np.ones(SIZE)
    compiled(u)
    before, report = next(turns), compiled.explain(u)
    assert next(turns) == before + 1
    rows = {
        row.partition("|")[2].split("<-")[0].strip(): row for row in str(report).splitlines() if "|" in row
    }
    assert (report.compiled, report.kernels > 0) == (False, True)
    assert "compiled |" in rows["frames[t] = u"]
    assert "Python |" in rows["for t in range(steps):"]
    assert "turns is a count" in rows["next(turns)"]
    assert "compiled |     return u + 0.1" in str(nf.jit(smooth).explain(u))


@pytest.mark.parametrize("function", [time_loop, smooth])
def test_profile_makes_the_call_and_names_the_lines_that_ran(function):
    compiled, u = nf.jit(function), np.linspace(0, 1, SIZE)
    compiled(u)
    profile = compiled.profile(u)
    assert_allclose(profile.result[0], function(u)[0])
    first = function.__code__.co_firstlineno
    assert (__file__, first + (5 if function is time_loop else 1)) in profile.lines
    assert {file for file, _ in profile.lines} == {__file__}
    assert "test_units.py:" in str(profile)


def test_graph_break_keeps_qualified_names_of_nested_definitions():
    def describe(x):
        class Local:
            def method(self):
                pass

        os.getpid()
        for _ in range(20):
            x = np.sin(x) + 1
        return x, Local.__qualname__, Local.method.__qualname__

    compiled, expected = nf.jit(describe), describe(np.ones(1000))[1:]
    with pytest.warns(nf.CompileWarning, match="partly"):
        assert [compiled(np.ones(1000))[1:] for _ in range(3)] == [expected] * 3
