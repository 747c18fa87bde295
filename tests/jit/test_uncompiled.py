"""What cannot be compiled runs once a call, gives the right answer, and says why once."""

import itertools
import pickle
import random
import sys
import types
import warnings

import numpy as np
import optree
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
from ndflow.frontend.tracing import tracer

pytestmark = pytest.mark.usefixtures("without_source")


def calls_of(f, arguments, *matches):
    """The results of calls that together give exactly one warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [f(each) for each in arguments]
    assert [each.category for each in caught] == [nf.CompileWarning]
    assert all(match in str(caught[0].message) for match in matches)
    assert f"{__name__.rpartition('.')[2]}.py:" in str(caught[0].message)
    return results


def test_taking_memory_out_runs_uncompiled():
    runs = []

    def f(x):
        runs.append(1)
        x += 1
        return pickle.loads(pickle.dumps(x.numpy())) * 2, {"sum": x.sum()}

    inputs = [np.full(2, start) for start in (1.0, 2.0, 3.0)]
    results = calls_of(nf.function(f), inputs, f":{f.__code__.co_firstlineno + 3}")
    assert [(float(a[0]), float(b["sum"])) for a, b in results] == [(4, 4), (6, 6), (8, 8)]
    assert {type(leaf) for a, b in results for leaf in (a, b["sum"])} == {nf.Array}
    assert len(runs) == 3
    report = nf.function(f).explain(inputs[0])
    assert (report.compiled, report.kernels) == (False, 0)
    assert "pickle.dumps" in str(report)
    assert_array_equal(inputs[0], [2, 2])


def test_a_helper_after_an_opaque_call_still_has_ndflows_arrays():
    def helper(x):
        return x.numpy() * 2

    f = nf.function(lambda x: random.randint(1, 1) * helper(x))
    assert_array_equal(calls_of(f, np.eye(2), "randint"), 2 * np.eye(2))


def test_strict_raises_on_every_call():
    f = nf.function(lambda x: x * random.random(), strict=True)
    for _ in range(2):
        with pytest.raises(nf.CompileError, match="custom_op"):
            f(np.ones(2))


def test_an_array_from_a_library():
    stats = pytest.importorskip("scipy.stats")
    f = nf.function(lambda x: x @ stats.qmc.scale(np.eye(2), 1, 3))
    assert_allclose(calls_of(f, np.eye(2), "scipy.stats.scale"), [[3, 1], [1, 3]])


def test_a_counter_that_python_needs_gives_up_and_names_a_remedy_that_works():
    state = types.SimpleNamespace(steps=0)

    @nf.function
    def f(x):
        state.steps += 1
        return x * np.asarray(state.steps)

    results = calls_of(f, np.ones(20), "state.steps has another value", "np.zeros((), int)")
    assert list(map(float, results)) == [*range(1, 21)]
    assert f.experimental_get_tracing_count() == 8
    state.steps, f = np.zeros((), int), nf.function(f.python_function, strict=True)
    assert [float(f(x)) for x in np.ones(20)] == [*range(1, 21)]


def test_values_that_keep_changing_give_up():
    f = nf.function(lambda x: int(x) + 1)
    assert calls_of(f, np.arange(20.0), "depends on data") == [*range(1, 21)]
    assert f.experimental_get_tracing_count() == 8


@pytest.mark.parametrize("source", [random, random.Random()])
def test_pythons_random_numbers_do_not_freeze(source):
    results = calls_of(nf.function(lambda x: x + source.random()), np.zeros(3), "random")
    assert len(set(map(float, results))) == 3


def test_an_iterator_does_not_freeze():
    counter = itertools.count()
    results = calls_of(nf.function(lambda x: x + next(counter)), np.zeros(3), "counter is a count")
    assert list(map(float, results)) == [0, 1, 2]


def test_a_formatted_value_does_not_freeze():
    assert list(map(nf.function(lambda x: f"{x:.0f}", strict=True), np.arange(3.0))) == ["0", "1", "2"]


def test_printing_shows_values_and_still_compiles(capsys):
    @nf.function(strict=True)
    def f(x, rate):
        print(x, rate)
        return x * rate

    assert [float(f(np.ones(1), rate)[0]) for rate in (2.0, 3.0)] == [2, 3]
    assert capsys.readouterr().out == "[1.] 2.0\n[1.] 3.0\n"


def test_a_returned_closure_does_not_freeze():
    results = calls_of(nf.function(lambda x: lambda: x * 2), np.arange(3.0), "new function")
    assert [float(each()) for each in results] == [0, 2, 4]


def test_a_caught_error_is_not_assumed_to_recur():
    def f(i):
        try:
            return np.arange(3.0)[i]
        except IndexError:
            return np.float64(-1)

    assert list(map(float, calls_of(nf.function(f), np.array([7, 1]), "IndexError"))) == [-1, 1]


def test_a_recording_that_grows_too_long(monkeypatch):
    monkeypatch.setattr(tracer, "MAX_OPERATIONS", 50)

    def f(x):
        for _ in range(100):
            x = x + 1
        return x

    assert list(map(float, calls_of(nf.function(f), np.arange(2.0), "50 operations"))) == [100, 101]


def test_state_that_is_too_large():
    table = list(range(200_000))
    results = calls_of(nf.function(lambda x: x + sorted(table)[5]), np.arange(2.0), "Python values, in table")
    assert list(map(float, results)) == [5, 6]


def test_arguments_that_nest_too_deep():
    nested = ()
    for _ in range(5000):
        nested = (nested,)
    assert calls_of(nf.function(lambda x: len(x)), [nested] * 2, "nested more than") == [1, 1]


def test_a_result_that_holds_itself():
    def f(x):
        items = [x * random.randint(2, 2)]
        items += [items, [items]]
        return items

    for result in calls_of(nf.function(f), np.ones((2, 1)), "randint"):
        assert result[1] is result[2][0] is result[1][1]
        assert_array_equal(result[0], [2])


def test_opaque_code_that_closes_over_an_intermediate():
    def f(x):
        y = x * 2
        return nf.custom_op(lambda a: a + np.asarray(y))(x)

    assert_array_equal(calls_of(nf.function(f), np.eye(2), "opaque code reads"), 3 * np.eye(2))


def python_frames_of(call):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


def refused(x, scale=1):
    return x * random.randint(scale, scale)


def unsteady(x, scale=1):
    return x * int(x.sum()) * scale


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
@pytest.mark.parametrize("function", [refused, unsteady])
def test_nothing_runs_around_a_function_that_has_given_up(function):
    f, x = nf.function(function), np.full(2, 50.0)
    for start in range(12):
        f(np.full(2, float(start)), scale=2)
    assert python_frames_of(lambda: f(x, scale=2)).count(function.__name__) == 1
    assert python_frames_of(lambda: f(x, scale=2))[0] == function.__name__
    for given in (x, x[0]):
        result = f(given, scale=2)
        assert type(result) is nf.Array
        assert_array_equal(result, function(given, 2), strict=True)
    assert_array_equal(nf.grad(lambda x: f(x, scale=2).sum())(x), function(x, 2) / x)


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
def test_an_uncompiled_result_of_any_structure_holds_ndflows_arrays():
    f, x = nf.function(lambda x, pack: pack(x + random.random())), np.ones(2)
    for pack in (lambda y: (y, y[0], None, 1.5), lambda y: (y, [y[0], None], 1.5)):
        for _ in range(3):
            assert [type(leaf) for leaf in optree.tree_leaves(f(x, pack))] == [nf.Array, nf.Array, float]


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
def test_a_tape_knows_that_numpy_can_write_an_uncompiled_result():
    f, data, weights = (
        nf.function(lambda x: x[: 2 + int(random.random())]),
        np.ones(2),
        nf.Variable([1.0, 1.0]),
    )
    result = [f(data) for _ in range(4)][-1]
    with nf.GradientTape() as tape:
        product = weights * result
    data[:] = 7
    assert_array_equal(tape.gradient(product, weights), [1, 1])
