"""Arguments, results, writes, and the choice of a recording."""

import collections
import dataclasses
import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
import ndflow.numpy as tnp
from ndflow._jit.policy import FrontEnd, force_front_end

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Box:
    value: object
    label: str


@nf.function
def doubled(x):
    """Twice the argument."""
    return x * 2


def count(compiled):
    return compiled.experimental_get_tracing_count()


def test_python_runs_once_and_later_calls_replay():
    runs = []

    @nf.function(strict=True)
    def f(x):
        runs.append(1)
        return x * 2

    for start in range(3):
        x = np.arange(3.0) + start
        result = f(tnp.asarray(x) if start == 2 else x)
        assert type(result) is nf.Array
        assert_array_equal(result, x * 2)
    assert (len(runs), count(f)) == (3, 1)


def test_shapes_dtypes_layouts_and_static_values_select_recordings():
    f = nf.function(lambda x, n, *, mode: x * n if mode == "scale" else x + n, strict=True)
    x = np.arange(4.0).reshape(2, 2)
    calls = [(x, 2, "scale"), (x.T, 2, "scale"), (x[0], 2, "scale"), (x, True, "scale"), (x, 1, "shift")]
    calls.append((x.astype(np.float32), 2, "scale"))
    for array, n, mode in calls * 2:
        expected = f.python_function(array, n, mode=mode)
        result = f(array, n, mode=mode)
        assert_array_equal(result, expected)
        assert result.dtype == expected.dtype
    assert count(f) == len(calls)


def test_many_shapes_keep_compiling_in_a_bounded_cache():
    f = nf.function(lambda x: x[::2], strict=True)
    for size in [*range(300), *np.repeat(range(300), 3)]:
        assert_array_equal(f(np.arange(size)), np.arange(size)[::2])
    assert len(f._executables) <= 128
    before = count(f)
    f(np.arange(299))
    assert count(f) == before


def test_nested_results_are_rebuilt():
    @nf.function(strict=True)
    def f(inputs):
        y = inputs["x"] * 2
        items = [y, None]
        return {"pair": Pair(y, 3), "box": Box(inputs["x"][1:], "tail"), "a": items, "b": items}

    for start in range(2):
        x = np.arange(3.0) + start
        result = f({"x": x})
        assert_array_equal(result["pair"].first, x * 2)
        assert result["pair"].second == 3
        assert result["a"] is result["b"]
        assert result["a"][0] is result["pair"].first
        assert result["box"].label == "tail"
        assert np.shares_memory(result["box"].value.numpy(), x)
    assert count(f) == 1


def test_results_of_separate_calls_share_no_memory():
    f = nf.function(lambda x: [np.zeros(3), x * 2, x * 2], strict=True)
    arrays = [array.numpy() for _ in range(3) for array in f(np.ones(3))]
    assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])


def test_writes_follow_each_way_of_overlapping():
    def shift(a, b):
        a += b
        b *= 2

    f = nf.function(shift, strict=True)
    for first, second in [(0, 4), (0, 1), (1, 0), (2, 2), (4, 0), (3, 4)] * 2:
        got, expected = np.arange(8.0), np.arange(8.0)
        assert f(got[first : first + 4], got[second : second + 4]) is None
        shift(expected[first : first + 4], expected[second : second + 4])
        assert_array_equal(got, expected)


def test_a_read_only_argument_is_not_written():
    f = nf.function(lambda x: x.fill(7), strict=True)
    f(np.zeros(3))
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        f(frozen)
    assert not frozen.any()


def test_a_replay_leaves_the_values_that_a_tape_saved():
    f = nf.function(lambda x: x.fill(7), strict=True)
    f(tnp.zeros(3))
    x = tnp.arange(3.0)
    with nf.GradientTape() as tape:
        tape.watch(x)
        y = x * x
    f(x)
    assert_array_equal(tape.gradient(y, x), [0, 2, 4])


def test_memory_mapped_arguments(tmp_path):
    mapped = np.memmap(tmp_path / "data", np.float64, "w+", shape=(3,))
    f = nf.function(lambda x: x.__iadd__(1), strict=True)
    for _ in range(3):
        assert type(f(mapped)) is nf.Array
    assert_array_equal(mapped, [3, 3, 3])
    assert count(f) == 1


def test_floats_are_run_time_values_and_stay_weak():
    def step(x, rate):
        assert isinstance(rate, float)
        return x * (1 - rate**2 / 3), -rate

    f = nf.function(step, strict=True)
    x = np.arange(3, dtype=np.float32)
    for rate in (0.1, 0.2, -7.0):
        result, negated = f(x, rate)
        assert result.dtype == np.float32
        assert_array_equal(result, step(x, rate)[0])
        assert type(negated) is float
        assert negated == -rate
    assert count(f) == 1


@pytest.mark.usefixtures("without_source")
def test_a_float_is_guarded_as_far_as_python_needs_it():
    compared = nf.function(lambda x, t: x * t if t > 0 else x * int(t), strict=True)
    rooted = nf.function(lambda x, t: x * float(t * t) ** 0.5, strict=True)
    for t in (1.0, 4.0, -2.5, -2.25, 4.0):
        assert_allclose(compared(np.ones(2), t), compared.python_function(np.ones(2), t))
        assert_allclose(rooted(np.ones(2), t), abs(t))
    assert (count(compared), count(rooted)) == (2, 1)


def test_float_arithmetic_keeps_pythons_errors_and_types():
    f = nf.function(lambda x, t: x * (1 / t) ** 0.5, strict=True)
    f(np.ones(2), 4.0)
    with pytest.raises(ZeroDivisionError):
        f(np.ones(2), 0.0)
    assert_allclose(f(np.ones(2), -4.0), 0.5j, atol=1e-15)


def test_numpy_scalars_are_run_time_values():
    f = nf.function(lambda x, i: x[i] * 2, strict=True)
    assert [float(f(np.arange(4.0), i)) for i in np.arange(4)] == [0, 2, 4, 6]
    assert count(f) == 1
    with pytest.raises(IndexError):
        f(np.arange(4.0), np.int64(4))


@pytest.mark.usefixtures("without_source")
def test_branches_on_data_get_a_recording_each_and_undo_their_writes():
    def f(x):
        x += 1
        return x * 2 if x[0] > 0 else x * 3

    compiled = nf.function(f, strict=True)
    for start in (1.0, -5.0, 2.0, -6.0, -7.0, 3.0):
        got, expected = np.full(2, start), np.full(2, start)
        assert_array_equal(compiled(got), f(expected))
        assert_array_equal(got, expected)
    assert count(compiled) == 2


def test_a_handler_in_the_function_still_catches():
    @nf.function(strict=True)
    def f(x, i):
        try:
            return x[i]
        except IndexError:
            return x[0]

    assert [float(f(np.arange(1.0, 4.0), np.int64(i))) for i in (2, 9, 1)] == [3, 1, 2]


def test_the_promotion_mode_is_guarded():
    f = nf.function(lambda a, b: a + b, strict=True)
    a, b = np.ones(2, np.int32), np.ones(2, np.float32)
    for _ in range(2):
        assert f(a, b).dtype == np.float64
        with nf.promotion("all"):
            assert f(a, b).dtype == np.float32
    assert count(f) == 2


def test_methods_partials_and_callable_objects():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @nf.function(strict=True)
        def apply(self, x):
            return x * self.factor

        def __call__(self, x):
            return x * self.factor

    for factor in (2.0, 3.0):
        assert_array_equal(Scaler(factor).apply(np.ones(2)), [factor] * 2)
    assert count(Scaler.apply) == count(Scaler(1.0).apply) == 1
    assert Scaler(1.0).apply.explain(np.ones(2)).compiled

    scaler, weights = Scaler(2.0), np.ones(2)
    functions = [scaler, scaler.__call__, functools.partial(lambda w, x, k: x * w * k, weights, k=weights)]
    compiled = [nf.function(each, strict=True) for each in functions]
    for value in (2.0, 5.0):
        scaler.factor, weights[:] = value**2, value
        assert [float(f(np.ones(2))[0]) for f in compiled] == [value**2] * 3
    assert list(map(count, compiled)) == [1, 1, 1]


def test_a_new_lambda_with_the_same_code_records_nothing():
    f = nf.function(lambda g, x: g(x), strict=True)

    def scaling(factor):
        return lambda x: x * factor

    for factor in (2.0, 3.0):
        assert_array_equal(f(scaling(factor), np.ones(2)), [factor] * 2)
    assert count(f) == 1


def test_it_looks_like_its_function_and_pickles_by_name():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice the argument.")
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(nf.function(abs)))(-2.0) == 2.0
    with pytest.raises(TypeError, match="callable"):
        nf.function(3)


def test_input_signature_checks_and_converts():
    f = nf.function(lambda x, k: x * k, input_signature=[nf.TensorSpec([None, 2]), nf.TensorSpec([])])
    for _ in range(2):
        result = f([[1, 2]], k=2)
        assert result.dtype == np.float32
        assert_array_equal(result, [[2, 4]])
    assert f(np.ones((3, 2), np.float32), 1.0).shape == (3, 2)
    for bad in (np.ones((3, 3), np.float32), np.ones((3, 2)), np.ones(2, np.float32)):
        with pytest.raises(TypeError, match="input_signature asks for"):
            f(bad, 1.0)


def test_input_signature_of_a_method_leaves_out_self():
    class Model:
        @nf.function(input_signature=[nf.TensorSpec([None], np.int32)])
        def apply(self, x):
            return x[1:]

    assert Model().apply([1, 2]).dtype == np.int32
    with pytest.raises(TypeError, match="float64"):
        Model().apply([1.5])


def test_a_spec_refuses_a_negative_size():
    with pytest.raises(ValueError, match="None"):
        nf.TensorSpec([-1])


@pytest.mark.parametrize("front_end", FrontEnd)
def test_explain_leaves_no_trace(front_end):
    rng, log = np.random.default_rng(0), []
    state = {"total": np.zeros(2)}

    @nf.function
    def f(x):
        x += rng.random(2) + np.random.rand(2)
        state["total"] = state["total"] + x
        log.append(1)

    x, total = np.ones(2), state["total"]
    np.random.seed(0)
    with force_front_end(front_end):
        report = f.explain(x)
    assert report.compiled
    assert report.kernels >= 1
    assert ("numpy.random" if front_end is FrontEnd.TRACER else "host calls: none") in str(report)
    assert_array_equal(x, [1, 1])
    assert state["total"] is total
    assert not log
    assert rng.random() == np.random.default_rng(0).random()
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert "x has another shape" in str(f.explain(np.ones((1, 2))))


def test_set_num_threads():
    before = nf.get_num_threads()
    try:
        nf.set_num_threads(3)
        assert nf.get_num_threads() == 3
        with pytest.raises(ValueError, match="at least 1"):
            nf.set_num_threads(0)
    finally:
        nf.set_num_threads(before)
