"""Only the callables on an allow-list count as pure, and compiled code repeats every other call."""

import decimal
import functools
import importlib
import inspect
import itertools
import re
import statistics
import sys
import warnings

import numpy as np
import pytest

import ndflow as nf
from ndflow.semantics import pure_callables
from ndflow.semantics.purity import is_pure, is_table_function
from ndflow.transforms.conversion.libraries import get_full_name

#: Entries that not every supported version of Python has.
RECENT_NAMES = re.compile(r"sentinel|frozendict|is_(not_)?none|heap\w+_max|prefixmatch|replace")


def list_entries(allow_list):
    for module_name, names in allow_list.items():
        module = importlib.import_module(module_name)
        for name in names.split():
            if sys.version_info >= (3, 15) or not RECENT_NAMES.fullmatch(name):
                yield f"{module_name}.{name}", functools.reduce(getattr, name.split("."), module)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("allow_list", "is_listed"),
    [
        (pure_callables.PURE_FUNCTIONS, is_pure),
        (pure_callables.PURE_CLASSES, is_pure),
        (pure_callables.TABLE_FUNCTIONS, is_table_function),
    ],
    ids=["functions", "classes", "tables"],
)
def test_each_entry_exists_and_is_recognized(allow_list, is_listed):
    names = {name: get_full_name(entry) for name, entry in list_entries(allow_list)}
    assert not {name: full_name for name, full_name in names.items() if not is_listed(full_name)}


def call_or_describe_error(function, args):
    try:
        return re.sub(r"0x[0-9a-f]+", "", repr(function(*args)))
    except Exception as error:
        return type(error).__name__


def test_each_entry_is_deterministic_and_silent(capsys):
    samples = "(), (3,), (3, 2), (0.5,), ('ab',), ('a', 'ab'), ([3.0, 1.0, 2.0],), ([1.0, 2.0], [3.0, 5.0])"
    entries = dict(list_entries(pure_callables.PURE_FUNCTIONS | {"logging": ""}))
    entries |= list_entries(pure_callables.PURE_CLASSES)
    del entries["builtins.id"], entries["builtins.object.__hash__"]  # they differ for equal arguments
    with warnings.catch_warnings(action="ignore"):
        for name, entry in entries.items():
            first, second = ([call_or_describe_error(entry, args) for args in eval(samples)] for _ in "12")
            assert first == second, name
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    "function",
    [
        *(statistics.NormalDist.samples, inspect.stack, inspect.currentframe, inspect.getsource, re.purge),
        *(decimal.getcontext, decimal.Decimal, open, input, __import__, type.__subclasses__),
        functools.cache(abs).cache_info,
    ],
    ids=get_full_name,
)
def test_callable_with_hidden_state_is_not_listed(function):
    assert not is_pure(get_full_name(function))


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
class TestUnlistedCallIsRepeated:
    def test_random_samples(self):
        compiled = nf.jit(lambda x: x[0] + statistics.NormalDist().samples(1)[0])
        assert len({compiled(np.ones(1)) for _ in range(4)}) == 4

    def test_stack_depth(self):
        compiled = nf.jit(lambda x: x * len(inspect.stack(0)))
        depths = [compiled(np.ones(1))[0] for _ in range(4)]
        assert (lambda: compiled(np.ones(1)))()[0] == depths[-1] + 1

    @pytest.mark.parametrize("numerator", [decimal.Decimal(1), 1])
    def test_decimal_context(self, numerator):
        denominator = decimal.Decimal(3)
        compiled = nf.jit(lambda x: x * float(numerator / denominator))
        for precision in (2, 2, 2, 4):
            with decimal.localcontext(prec=precision):
                assert compiled(np.ones(1))[0] == round(1 / 3, precision)

    @pytest.mark.parametrize("advance", [next, lambda counter: next(itertools.islice(counter, 1))])
    def test_global_iterator(self, advance):
        counter = itertools.count()
        compiled = nf.jit(lambda x: x * advance(counter))
        assert [compiled(np.ones(1))[0] for _ in range(4)] == [0, 1, 2, 3]

    def test_setting_of_scipy(self):
        import scipy.fft

        compiled = nf.jit(lambda x: x * scipy.fft.get_workers())
        for worker_count in (1, 1, 1, 2):
            with scipy.fft.set_workers(worker_count):
                assert compiled(np.ones(1))[0] == worker_count
