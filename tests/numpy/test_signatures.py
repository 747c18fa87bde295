"""Functions and methods take each of NumPy's parameters, and `help` shows the ones that they take."""

import dis
import inspect
import operator
import pydoc
import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.numpy.methods import SAME_AS_FUNCTIONS
from ndflow.numpy.random._distributions import compositions
from ndflow.numpy.registry import Function
from tests.modes import composing

REQUIRED = {"choose": [[7, 8]], "dot": [2], "searchsorted": [1], "swapaxes": [0, 0]}
REQUIRED |= {name: [1] for name in ("argpartition", "repeat", "take")}


def test_help_shows_signatures():
    for each in (nf.Array.sum, tnp.ones(2).sum, tnp.sum):
        heading = pydoc.render_doc(each, renderer=pydoc.plaintext).splitlines()[2:]
        assert heading[0].startswith("sum(") and "keepdims" in "".join(heading)


@pytest.mark.parametrize("name", SAME_AS_FUNCTIONS)
def test_a_method_takes_the_keywords_that_it_shows(name):
    data = np.eye(2, dtype=int) if name in ("diagonal", "trace") else np.array([0, 1, 1])
    method, required = getattr(tnp.asarray(data), name), REQUIRED.get(name, [])
    optional = list(inspect.signature(method).parameters.values())[len(required) :]
    assert all(each.default is not each.empty for each in optional)
    known = [each for each in optional if each.default is not np._NoValue]
    found = method(*required, **{each.name: each.default for each in known})
    assert_array_equal(found, getattr(data, name)(*required))


#: The parameters that a composition accepts and does not read, and why that gives NumPy's result.
UNREAD = {
    "like": "NumPy dispatches on it, and the result is ndflow's array",
    "subok": "a subclass of NumPy's array is left to NumPy",
    "overwrite_input": "it permits a write, and does not require one",
    "assume_unique": "`isin` is correct with duplicates too",
    "check_bounds": "`as_strided` always checks",
}
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def collect_wrappers():
    """By name, NumPy's function or method and ndflow's. A ufunc takes its parameters from NumPy's own."""
    pairs = {name: tuple(map(operator.attrgetter(name), (np, tnp))) for name in nf.coverage()}
    pairs = {name: pair for name, pair in pairs.items() if isinstance(pair[1], Function)}
    pairs = {name: pair for name, pair in pairs.items() if not name.startswith("random.")}
    for name, method in inspect.getmembers(np.ndarray, callable):
        if not name.startswith("_"):
            pairs[f"ndarray.{name}"] = method, getattr(nf.Array, name)
    return pairs


def find_unhandled_parameters(original, wrapper):
    """The parameters of `original` that `wrapper` refuses, takes at another position, or never reads."""
    body = inspect.unwrap(wrapper)
    if body is inspect.unwrap(original):  # every argument goes to NumPy
        return []
    own = inspect.signature(wrapper).parameters
    positional = [each for each in own.values() if each.kind <= each.VAR_POSITIONAL]
    var_keyword = next((each for each in own.values() if each.kind is each.VAR_KEYWORD), None)
    read = {*body.__code__.co_cellvars}
    for instruction in dis.get_instructions(body):
        if "LOAD_FAST" in instruction.opname:
            read.update(np.atleast_1d(instruction.argval).tolist())
    # A method that is made from a function passes all its arguments on.
    forwards_all = "__signature__" in vars(body)
    unhandled = []
    for index, expected in enumerate(inspect.signature(original).parameters.values()):
        if expected.kind in _VARIADIC:
            continue
        receivers = []
        if expected.kind is not expected.KEYWORD_ONLY:
            is_variadic = positional and positional[-1].kind in _VARIADIC
            receivers.append(positional[index] if index < len(positional) else is_variadic and positional[-1])
        if expected.kind is not expected.POSITIONAL_ONLY:
            receivers.append(own.get(expected.name, var_keyword))
        is_accepted = (
            all(receivers) and len({each.name for each in receivers if each.kind not in _VARIADIC}) < 2
        )
        if not is_accepted or not (forwards_all or receivers[-1].name in read or expected.name in UNREAD):
            unhandled.append(expected.name)
    return unhandled


def test_each_parameter_of_numpy_is_implemented_or_forwarded():
    unhandled = {name: find_unhandled_parameters(*pair) for name, pair in collect_wrappers().items()}
    assert {name: parameters for name, parameters in unhandled.items() if parameters} == {}


@pytest.mark.parametrize("generator_class", [np.random.Generator, np.random.RandomState])
def test_each_parameter_of_a_distribution_is_accepted(generator_class):
    """A method that has no composition passes all its arguments to NumPy."""
    generator = tnp.random.adopted(generator_class(np.random.PCG64(0)))
    for name in compositions.keys() & vars(generator_class).keys():
        for parameter in list(inspect.signature(getattr(generator_class, name)).parameters.values())[1:]:
            if parameter.kind in _VARIADIC:
                continue
            try:
                with composing(), warnings.catch_warnings(action="ignore"):
                    getattr(generator, name)(**{parameter.name: 1})
            except (TypeError, ValueError) as error:
                assert not re.search("takes the arguments|unexpected keyword", str(error)), (name, parameter)


def test_a_new_parameter_is_detected():
    def future_sort(a, axis=-1, kind=None, order=None, *, stable=None, key=None): ...

    def ignore_key(a, axis=-1, kind=None, order=None, *, stable=None, **options):
        return tnp.sort(a, axis, kind, order, stable=stable)

    assert find_unhandled_parameters(future_sort, tnp.sort) == ["key"]
    assert find_unhandled_parameters(future_sort, ignore_key) == ["key"]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tnp.sort(x, unknown=1),
        lambda x: x.sum(unknown=1),
        lambda x: x.clip(0, 1, unknown=1),
        lambda x: tnp.add(x, x, unknown=1),
        lambda x: tnp.matmul(x, x, unknown=1),
        lambda x: tnp.add.outer(x, x, unknown=1),
        lambda x: tnp.pad(x, 1, unknown=1),
        lambda x: tnp.einsum("i->", x, unknown=1),
    ],
)
def test_an_unknown_keyword_is_an_error(call):
    with composing(), pytest.raises((TypeError, ValueError), match="unknown"):
        call(tnp.ones(2))
