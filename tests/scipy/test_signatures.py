"""A rule implements each parameter of SciPy's function, or leaves a call that passes it to SciPy."""

import functools
import importlib
import types

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import ndflow as nf
from ndflow.scipy.registry import Rule, stand_ins
from tests.scipy import table
from tests.scipy.signatures import find_mismatches


def get_module(name):
    return importlib.import_module(f"scipy.{name.rpartition('.')[0]}")


def get_original(name):
    return getattr(get_module(name), name.rpartition(".")[2])


#: The rules of functions that are not ufuncs, by their names in `nf.coverage`.
RULES = {
    name: rule
    for name in nf.coverage("scipy")
    if type(rule := stand_ins[id(get_original(name))][1]) is Rule and not isinstance(rule.original, np.ufunc)
}
#: Differences that change no result.
ALLOWED_MISMATCHES = {
    "linalg.qr": ["lwork has another default"],  # SciPy ignores the value
    "fft.fftfreq": ["device is at another position"],
    "fft.rfftfreq": ["device is at another position"],
    "fft.dctn": ["orthogonalize is at another position"],
}
#: One case for each rule, among those that name SciPy's module in their own code.
CASES = {
    case.name: case
    for case in reversed(table.all_cases())
    if case.name in RULES
    and case.name.rpartition(".")[2] in case.function.__code__.co_names
    and any(value is get_module(case.name) for value in case.function.__globals__.values())
}


@pytest.mark.parametrize("name", RULES)
def test_parameters_have_scipys_names_positions_and_defaults(name):
    assert find_mismatches(RULES[name].body, RULES[name].original) == ALLOWED_MISMATCHES.get(name, [])


def call_with_new_option(function, *args, **kwargs):
    return function(*args, **kwargs, new_option=1)


def get_error_type(function, *args):
    try:
        function(*args)
    except Exception as error:
        return type(error)
    return None


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_an_unknown_option_is_not_ignored(case, monkeypatch):
    module, name = get_module(case.name), case.name.rpartition(".")[2]
    # Only the case's module sees the replacement, so a rule that calls SciPy still gets the original.
    replacement = types.SimpleNamespace(**vars(module))
    setattr(replacement, name, functools.partial(call_with_new_option, getattr(module, name)))
    for alias, value in list(case.function.__globals__.items()):
        if value is module:
            monkeypatch.setitem(case.function.__globals__, alias, replacement)
    arrays = case.draw(0)
    assert get_error_type(table.by_rules, case.function, *arrays) is get_error_type(case.expected, arrays)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: stats.norm.logpdf(x, new_option=1),
        lambda x: stats.gamma(x, new_option=1).cdf(1.0),
        lambda x: stats.gamma(x).cdf(1.0, new_option=1),
        lambda x: stats.poisson.pmf(1, x, new_option=1),
        lambda x: stats.multivariate_normal.pdf(x, new_option=1),
        lambda x: integrate.quad(lambda t: t * x, 0, 1, new_option=1)[0],
        lambda x: integrate.odeint(lambda y, t: y * x, [1.0], [0, 1], new_option=1).sum(),
        lambda x: optimize.brentq(lambda t: t - x, 0, 9, new_option=1),
        lambda x: optimize.fsolve(lambda t: t - x, 1.0, new_option=1).sum(),
    ],
)
def test_distributions_and_solvers_reject_an_unknown_option(function):
    for call in (function, nf.grad(function)):
        with pytest.raises(TypeError, match="new_option"):
            call(2.0)


def test_a_changed_signature_is_reported():
    def body(a, axis=0, order=1, removed=None): ...

    def original(a, inserted=None, axis=0, *, order=2): ...

    assert find_mismatches(body, original) == [
        "axis is at another position",
        "order is at another position",
        "order has another default",
        "removed is not a parameter of the library's function",
    ]
