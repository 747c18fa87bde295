"""The four promotion modes, cell for cell."""

import contextlib
import itertools
import json
import operator
import pathlib
import threading

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from tests.modes import composing

TABLE = json.loads((pathlib.Path(__file__).parent / "promotion.json").read_text())
PYTHON = {"py_bool": True, "py_int": 1, "py_float": 1.0, "py_complex": 1j}
CALLS = {
    "+": operator.add,
    "*": operator.mul,
    "add": tnp.add,
    "numpy.add": np.add,
    "maximum": tnp.maximum,
    "where": lambda a, b: tnp.where(True, a, b),
    "select": lambda a, b: (
        tnp.select([True], [a], b) if isinstance(a, nf.Array) else tnp.select([True], [b], a)
    ),
    "concatenate": lambda a, b: tnp.concatenate([a, b], axis=None),
    "result_type": lambda a, b: np.zeros(1, tnp.result_type(a, b)),
}


def operand(name):
    return PYTHON[name] if name in PYTHON else tnp.ones(2, getattr(tnp, name))


def outcome(call, a, b):
    try:
        return call(a, b).dtype.name
    except TypeError:
        return "error"


@pytest.mark.parametrize("context", [contextlib.nullcontext, composing])
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("mode", TABLE["modes"])
def test_each_cell(mode, call, context):
    wrong = {}
    for first, (column, second) in itertools.product(TABLE["modes"][mode], enumerate(TABLE["operands"])):
        if first in PYTHON and second in PYTHON and call in ("+", "*", "numpy.add"):
            continue
        # NumPy itself joins bfloat16 with few other dtypes outside its ufuncs.
        if mode == "legacy" and "bfloat16" in (first, second) and call not in ("+", "*", "add", "numpy.add"):
            continue
        a, b = operand(first), operand(second)
        with nf.promotion(mode), context():
            found = outcome(CALLS[call], a, b)
        if found != TABLE["modes"][mode][first][column]:
            wrong[first, second] = found, TABLE["modes"][mode][first][column]
    assert not wrong


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: tnp.stack([a, b]),
        lambda a, b: tnp.hstack([a, b]),
        lambda a, b: tnp.block([a, b]),
        lambda a, b: tnp.r_[a, b],
        lambda a, b: tnp.choose([0, 1], [a, b]),
        lambda a, b: tnp.linspace(a, b, 3),
        tnp.append,
        tnp.dot,
        operator.matmul,
    ],
)
def test_functions_of_two_arrays_obey_the_mode(call):
    a, b = tnp.ones(2, "int32"), tnp.ones(2, "float32")
    assert call(a, b).dtype == np.float64
    with nf.promotion("all"):
        assert call(a, b).dtype == np.float32
    with nf.promotion("off"), pytest.raises(TypeError, match="'off'"):
        call(a, b)


@pytest.mark.parametrize("mode", TABLE["modes"])
def test_prefer_float32_narrows_only_python_floats(mode):
    with nf.promotion(mode, prefer_float32=True):
        narrow = [
            tnp.asarray(1.0),
            tnp.add(1.0, 2.0),
            tnp.array([[1.0], [2]]),
            nf.constant(1.0),
            tnp.full(2, 0.5),
        ]
        wide = [tnp.zeros(2), tnp.random.randn(2), tnp.asarray(np.ones(2)), tnp.ones(2) * 2.0]
        wide += [tnp.asarray([np.float64(1)]), tnp.asarray(0.1, "float64")]
        assert tnp.asarray(1).dtype == np.int64
    assert [x.dtype for x in narrow] == [np.float32] * len(narrow)
    assert [x.dtype for x in wide] == [np.float64] * len(wide)
    assert wide[-1] == 0.1


def test_a_function_of_one_array_is_free_to_mix_dtypes_inside():
    with nf.promotion("off"):
        x = tnp.arange(4, dtype="int8")
        results = tnp.mean(x), tnp.linspace(0, 1, 3), tnp.mgrid[0:1:3j, :2], tnp.pad(x, 1, "mean"), tnp.tri(2)
    assert [each.dtype.name for each in results] == ["float64", "float64", "float64", "int8", "float64"]


def test_the_default_is_for_the_process_and_a_block_is_for_its_thread():
    a, b, seen = tnp.ones(2, "int32"), tnp.ones(2, "float32"), []

    def look():
        thread = threading.Thread(target=lambda: seen.append((a + b).dtype))
        thread.start()
        thread.join()

    with nf.promotion("all"):
        look()
    tnp.experimental_enable_numpy_behavior(dtype_conversion_mode="all")
    try:
        look()
        with nf.promotion("numpy"):
            seen.append((a + b).dtype)
    finally:
        tnp.experimental_enable_numpy_behavior()
    assert seen == [np.float64, np.float32, np.float64]


def test_an_unknown_mode_lists_the_known_ones():
    with pytest.raises(ValueError, match="'legacy'"):
        tnp.experimental_enable_numpy_behavior(dtype_conversion_mode="strict")
