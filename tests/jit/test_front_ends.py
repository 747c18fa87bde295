"""The tables of cases give Python's answers under either front end, which may fall back to Python."""

import linecache
import textwrap

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from ndflow._jit.policy import FrontEnd, force_front_end
from tests import random_python
from tests.frontend.ast import test_control, test_idioms
from tests.frontend.ast.comparing import assert_alike, outcome
from tests.jit import test_fidelity, test_state

pytestmark = pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")

FUNCTIONS = [*test_control.CASES, *test_idioms.CASES]
# A program that defines `f`, and the changes to make to its globals between calls.
PROGRAMS = {
    **{name: (textwrap.dedent(source), changes) for name, (source, changes, _) in test_state.CASES.items()},
    **{
        name: (source, [change])
        for name, (source, change) in (test_fidelity.COMPILED | test_fidelity.IN_PYTHON).items()
    },
}


def count_positive(x):
    count = 0
    for value in x:
        count += 1 if value > 0 else 0
    return count


@pytest.mark.parametrize("front_end", FrontEnd)
@pytest.mark.parametrize("function", [count_positive, np.sum, lambda x: x * 2])
def test_switch_selects_the_front_end(function, front_end):
    compiled = nf.jit(function, strict=True)
    with force_front_end(front_end):
        assert_alike(compiled(np.ones(3)), function(np.ones(3)))
    assert [entry.is_traced for entry in compiled._cache.entries] == [front_end is FrontEnd.TRACER]


def test_forced_ast_front_end_does_not_fall_back_to_the_tracer(without_source):
    with force_front_end(FrontEnd.AST), pytest.raises(nf.CompileError, match="source"):
        nf.jit(lambda x: x * 2, strict=True)(np.ones(3))


@pytest.mark.parametrize(
    ("function", "make"), FUNCTIONS, ids=[function.__name__ for function, _ in FUNCTIONS]
)
def test_tracer_agrees_with_python_on_the_cases_of_the_ast_front_end(function, make):
    compiled = nf.jit(function)
    # Repeated data makes a trace run again, whatever it depends on.
    for seed in (0, 0, 1, 2, 1):
        expected = outcome(function, make(np.random.default_rng(seed)), seed)
        with force_front_end(FrontEnd.TRACER):
            assert_alike(outcome(compiled, make(np.random.default_rng(seed)), seed), expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_ast_front_end_agrees_with_python_on_the_cases_of_the_tracer(name, capsys, monkeypatch):
    source, changes = PROGRAMS[name]
    source = f"{test_fidelity.PRELUDE}\nimport ndflow as nf\n{source}\n"
    monkeypatch.setitem(
        linecache.cache, "<program>", (len(source), None, source.splitlines(True), "<program>")
    )
    monkeypatch.setenv("NDFLOW_TEST_SCALE", "")
    monkeypatch.delenv("NDFLOW_TEST_SCALE")
    plain, other = ({"__name__": "program"} for _ in range(2))
    for namespace in (plain, other):
        exec(compile(source, "<program>", "exec"), namespace)
    functions = plain["f"], nf.jit(other["f"])
    for change in ["", *changes]:
        for call in range(3):
            observed = []
            for function, namespace in zip(functions, (plain, other), strict=True):
                exec(change * (call == 0), namespace)
                x = np.arange(2.0 if name in test_state.CASES else 3.0) + call
                with force_front_end(FrontEnd.AST):
                    result = outcome(function, (x,), call)[0]
                state = [getattr(namespace["s"], "__dict__", None), namespace["log"]]
                result = repr(result) if isinstance(result, Exception) else result
                # Eager transforms return ndflow's arrays, and compiled code returns NumPy's.
                result = np.asarray(result) if isinstance(result, tnp.ndarray) else result
                observed.append((random_python.described([result, x, *state]), capsys.readouterr().out))
            assert observed[1] == observed[0]
