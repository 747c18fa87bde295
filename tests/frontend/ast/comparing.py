"""Holds a compiled function to its Python: results, their types, exceptions, and the arguments afterwards."""

import copy
import warnings

import numpy as np

import ndflow as nf


def assert_alike(found, expected):
    assert type(found) is type(expected), f"{found!r} for {expected!r}"
    if isinstance(expected, np.random.Generator):
        assert found.bit_generator.state == expected.bit_generator.state
    elif isinstance(expected, dict):
        assert_alike(list(found.items()), list(expected.items()))
    elif isinstance(expected, (tuple, list)):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, (np.ndarray, np.inexact, float, complex)):
        dtype = np.asarray(expected).dtype
        error = 1e-4 if dtype in (np.float32, np.complex64) else 1e-9
        np.testing.assert_allclose(found, expected, rtol=error, atol=error / 10, strict=True)
    elif hasattr(expected, "__dict__") and not callable(expected) and not isinstance(expected, Exception):
        assert_alike(vars(found), vars(expected))
    elif not isinstance(expected, Exception):
        assert found == expected


def outcome(function, arguments, seed):
    np.random.seed(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            result = function(*arguments)
        except nf.CompileError:
            raise
        except Exception as error:
            result = error
    return result, arguments, np.random.random(), np.random.randn()


def agrees(function, make, calls=4, most_recordings=2):
    """`make(rng)` gives the arguments of each call. Returns the compiled function."""
    compiled = nf.jit(function, strict=True)
    for seed in range(calls):
        arguments = make(np.random.default_rng(seed))
        expected = outcome(function, copy.deepcopy(arguments), seed)
        found = outcome(compiled, arguments, seed)
        if isinstance(found[0], Exception) and type(found[0]) is not type(expected[0]):
            raise found[0]
        assert_alike(found, expected)
    assert compiled.experimental_get_tracing_count() <= most_recordings
    return compiled


def table():
    """A list of pairs of a function and what makes its arguments, and the decorator that adds to it."""
    cases = []

    def case(make):
        return lambda function: (cases.append((function, make)), function)[1]

    return cases, case
