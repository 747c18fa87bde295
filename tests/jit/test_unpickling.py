"""A function that is unpickled for each task is compiled once, and has each task's own state."""

import pickle
import sys
import textwrap
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf

cloudpickle = pytest.importorskip("cloudpickle")

X = np.array([1.0, 2.0])


def cubed(x):
    return x**3


def test_a_function_that_comes_by_name_keeps_its_recordings():
    sent = pickle.dumps(nf.function(nf.grad(cubed)))
    for scale in (1, 2, 3):
        assert_allclose(pickle.loads(sent)(scale * X), 3 * (scale * X) ** 2)
    assert pickle.loads(sent).experimental_get_tracing_count() == 1
    assert pickle.loads(pickle.dumps(nf.function(cubed))).experimental_get_tracing_count() == 0


@pytest.fixture
def script(monkeypatch, tmp_path):
    """Runs source as the main module, whose functions cloudpickle sends by value."""

    def run(source):
        path = tmp_path / "script.py"
        path.write_text("import numpy as np\nimport ndflow as nf\n" + textwrap.dedent(source))
        module = types.ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", module)
        exec(compile(path.read_text(), path, "exec"), vars(module))
        return module

    return run


def sent(value):
    return pickle.loads(cloudpickle.dumps(value))


SCALED = """
    DATA, SCALE = np.ones(2), 1.0

    def weighted(x):
        return DATA * x

    @nf.function(strict=True)
    def scaled(x):
        return weighted(x) * SCALE

    def rescale(value):
        global SCALE
        SCALE = value
"""


def test_a_function_that_comes_by_value_is_recorded_once_and_reads_its_own_globals(script):
    main, tasks = script(SCALED), []
    for number in (1.0, 2.0, 3.0):
        main.DATA, main.SCALE = np.full(2, number), number
        tasks.append((sent(main.scaled), number**2 * X))
    for task, expected in 2 * tasks:
        assert_allclose(task(X), expected)
    assert sent(main.scaled).experimental_get_tracing_count() == 1
    assert sent(main.scaled).explain(X).compiled
    assert main.scaled.experimental_get_tracing_count() == 0
    assert_allclose(sent(tasks[1][0])(X), 4 * X)


def test_it_sees_what_the_rest_of_its_task_changes(script):
    main = script(SCALED)
    for scale in (2.0, 3.0):
        scaled, rescale, data = sent((main.scaled, main.rescale, main.DATA))
        assert_allclose(scaled(X), X)
        rescale(scale)
        data += 1
        assert_allclose(scaled(X), 2 * scale * X)
        assert_allclose(nf.grad(scaled)(X), [2 * scale] * 2)


def test_a_redefined_helper_is_another_function(script):
    main = script(SCALED)
    assert_allclose(sent(main.scaled)(X), X)
    main.weighted = script("def weighted(x): return -x").weighted
    assert_allclose(sent(main.scaled)(X), -X)


def test_what_it_writes_goes_to_its_own_task(script):
    main = script("""
        TOTAL, LAST = np.zeros(2), 0.0

        @nf.function
        def add(x):
            TOTAL[:] += x

        @nf.function
        def remember(x):
            global LAST
            LAST = x

        @nf.function
        def after(callback, x):
            callback(x)
            return LAST

        def forget(x):
            global LAST
            LAST = -x

        def state():
            return [*TOTAL, float(LAST)]
    """)
    for x in (1.0, 2.0, 3.0):
        add, remember, after, forget, state = sent(
            (main.add, main.remember, main.after, main.forget, main.state)
        )
        add(x * X)
        remember(x)
        assert state() == [x, 2 * x, x]
        assert after(forget, x) == -x


def test_closures_defaults_recursion_and_nested_transforms(script):
    main = script("""
        def make(offset, factor):
            @nf.custom_op(gradient=lambda upstream, out, x: offset * upstream)
            def shifted(x):
                return x + offset

            @nf.function
            def power(x, n, *, factor=factor):
                return factor * shifted(x) if n == 0 else x * power(x, n - 1)

            return power, nf.function(nf.grad(shifted))
    """)
    for offset, factor in (1.0, 2.0), (3.0, 5.0), (7.0, 11.0):
        power, slope = sent(main.make(offset, factor))
        assert_allclose(power(X, 2), factor * (X + offset) * X**2)
        assert_allclose(slope(X), [offset, offset])
    assert power.experimental_get_tracing_count() == 1


def test_methods_of_a_scripts_class(script):
    main = script("""
        class Model:
            scale = 2.0

            @nf.function(input_signature=[nf.TensorSpec([None], nf.float64)])
            def checked(self, x):
                return x * self.scale

            @nf.function
            def free(self, x):
                return x + self.scale
    """)
    model = sent(main.Model())
    assert_allclose(model.checked([1, 2]), 2 * X)
    assert_allclose(sent(model.free)(X), 2 + X)


def test_the_standard_pickler_still_takes_a_scripts_function_by_name(script):
    main = script(SCALED)
    assert pickle.loads(pickle.dumps(main.scaled)) is main.scaled


def test_a_worker_reads_a_scripts_loops_from_its_file(script, tmp_path):
    main = script("""
        @nf.jit(strict=True)
        def halvings(x):
            count = 0
            while x.max() > 1:
                x, count = x / 2, count + 1
            return count
    """)
    main.__file__ = str(tmp_path / "script.py")
    assert [sent(main.halvings)(2.0**n * np.ones(2)) for n in range(12)] == list(range(12))
    assert sent(main.halvings).experimental_get_tracing_count() == 1
