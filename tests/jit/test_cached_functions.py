"""A function under `functools.lru_cache` is called as often from compiled code as from Python."""

import contextlib
import functools

import numpy as np
import pytest

import ndflow as nf

pytestmark = pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")

CALLERS = {
    "one key": lambda table, x, order: x * table(2)[0],
    "key from an argument": lambda table, x, order: x * table(order)[0],
    "two keys": lambda table, x, order: x * table(order)[0] + table(order + 1)[0] + table(order)[0],
    "keyword": lambda table, x, order: x * table(order=order)[0] + table(order)[0],
    "equal keys of two types": lambda table, x, order: x * table(2)[0] + table(2.0)[0],
    "loop": lambda table, x, order: sum(x * table(index)[0] for index in range(3)),
    "exception": lambda table, x, order: x * table(order - 2)[0],
    "print": lambda table, x, order: print("before") or x * table(order)[0],
    "statistics": lambda table, x, order: x * table(1)[0] + table.cache_info().hits,
}


def observe_calls(decorate, caller, options, capsys):
    arguments, observations = [], []

    @functools.lru_cache(**options)
    def make_table(order):
        arguments.append(order)
        print("miss")
        return np.full(2, len(arguments) / order)

    function = decorate(caller)
    for index, order in enumerate([1, 1, 1, 2, 2, 1, 3, 3, 1, 1, 1]):
        if index == 9:
            make_table.cache_clear()
        with contextlib.suppress(ZeroDivisionError):
            observations.append(function(make_table, np.arange(2.0) + index, order).tolist())
        observations.append((list(arguments), make_table.cache_info(), capsys.readouterr().out))
    return observations


@pytest.mark.parametrize(
    "options", [{"maxsize": None}, {"maxsize": 0}, {"maxsize": 1}, {"maxsize": 2}, {"typed": True}], ids=str
)
@pytest.mark.parametrize("name", CALLERS)
def test_calls_and_statistics_match_python(name, options, capsys):
    expected = observe_calls(lambda function: function, CALLERS[name], options, capsys)
    assert observe_calls(nf.jit, CALLERS[name], options, capsys) == expected


@pytest.mark.parametrize("max_size", [None, 8])
def test_coefficient_table_compiles(max_size):
    get_weights = functools.lru_cache(max_size)(lambda count: np.arange(float(count)))
    compiled = nf.jit(lambda x: x @ get_weights(len(x)), strict=True)
    for index in range(8):
        assert compiled(np.full(3, float(index))) == 3 * index
    assert compiled.experimental_get_tracing_count() <= 2
    assert get_weights.cache_info()[:2] == (7, 1)
    assert compiled.explain(np.ones(3)).compiled
