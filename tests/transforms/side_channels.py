"""Functions of a vector in which a differentiated value passes through code that ndflow does not convert."""

import array
import ast
import base64
import cmath
import copy
import csv
import ctypes
import datetime
import functools
import io
import json
import math
import os
import pickle
import pprint
import queue
import statistics
import string
import struct
import tempfile
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.interpolate
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg

import ndflow as nf

WEIGHTS = np.array([1.0, 2.0, 3.0])
BUFFER = np.zeros(3)
MATRIX = scipy.sparse.csr_array(np.eye(3))
BLOCK_MATRIX = scipy.sparse.bsr_array(np.eye(3))
REPLACED_MATRIX = scipy.sparse.csr_array(np.eye(3))
MASKED = np.ma.array(np.zeros(3))
SERIES = pd.Series(np.zeros(3))
SPLINE = scipy.interpolate.BSpline(np.array([0.0, 0, 1, 2, 2]), np.zeros(3), 1)
GRID = scipy.interpolate.RegularGridInterpolator(([0, 1, 2],), np.zeros(3))
STATE = types.SimpleNamespace(center=0.0)
compute_cached_exponential = functools.lru_cache(lambda value: math.exp(value))


class Quantity:
    def __init__(self, magnitude):
        self.magnitude = magnitude

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        operands = [item.magnitude if isinstance(item, Quantity) else item for item in inputs]
        return type(self)(getattr(ufunc, method)(*operands, **kwargs))

    def __array_function__(self, function, types, args, kwargs):
        return 2 * function(args[0].magnitude, **kwargs)


class MixinQuantity(Quantity, np.lib.mixins.NDArrayOperatorsMixin):
    pass


class Reflected:
    __array_ufunc__ = None

    def __rmul__(self, other):
        return other**2


class Prioritized:
    __array_priority__ = 10.0

    def __rmul__(self, other):
        return other**3

    def __array__(self, dtype=None, copy=None):
        return WEIGHTS


class Parabola:
    __slots__ = ("center",)

    def __init__(self, center):
        self.center = center

    def __call__(self, t):
        return (t - self.center) ** 2


class GlobalParabola:
    def __call__(self, t):
        return (t - STATE.center) ** 2


class Recorder:
    def __init__(self, scale):
        self.scale, self.values = scale, []

    def __call__(self, t):
        self.values.append(math.exp(self.scale))
        return t * t


class Worker(threading.Thread):
    def __init__(self, x):
        super().__init__()
        self.x = x

    def run(self):
        self.result = np.sum(self.x**2)


@dataclass
class Parameters:
    scale: object

    def apply_scale(self, a):
        return a * np.asarray(self.scale)


def find_minimum(function):
    return scipy.optimize.golden(function, tol=1e-12)


def make_operation(function):
    return nf.custom_op(function, gradient="numerical")


def write_then_read(write, read, name="values.txt"):
    with tempfile.TemporaryDirectory() as directory:
        write(os.path.join(directory, name))
        return read(os.path.join(directory, name))


def use_stream(stream, write, read):
    write(stream)
    stream.seek(0)
    return read(stream)


def print_to_file(path, value):
    with open(path, "w") as file:
        print(value, file=file)


def store_then_call(destination, x, function):
    destination[:] = x**2
    return function()


def set_then_call(owner, name, value, function):
    setattr(owner, name, value)
    return function()


def replace_matrix_data(x):
    original, REPLACED_MATRIX.data = REPLACED_MATRIX.data, x**2
    try:
        return (REPLACED_MATRIX @ WEIGHTS).sum()
    finally:
        REPLACED_MATRIX.data = original


def read_recorder(x):
    recorder = Recorder(float(x[0]))
    find_minimum(recorder)
    return recorder.values[0]


def run_worker(x):
    worker = Worker(x)
    worker.start()
    worker.join()
    return worker.result


def run_in_executor(function, *args):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function, *args).result()


def pass_through_queue(value):
    channel = queue.Queue()
    channel.put(value)
    return channel.get()


def ask_thread(x):
    requests, responses = queue.Queue(), queue.Queue()
    threading.Thread(target=lambda: responses.put(np.sum(requests.get(timeout=5) ** 2))).start()
    requests.put(x)
    return responses.get(timeout=5)


def execute_statement(x):
    namespace = {"value": float(x[0]), "math": math}
    exec("result = math.exp(value)", namespace)
    return namespace["result"]


def store_in_c_array(storage, x):
    storage[0] = x[0] ** 2
    return storage[0]


def pack_into_buffer(x):
    buffer = bytearray(8)
    struct.pack_into("d", buffer, 0, x[0])
    return struct.unpack("d", buffer)[0]


def store_text(x):
    buffer = np.zeros(1)
    buffer[0] = json.dumps(float(x[0]))
    return buffer[0]


def scale_by_float_closure(x):
    scale = float(x[0])
    return make_operation(lambda a: a * math.exp(scale))(x).sum()


def use_custom_gradient_closure(scale, x):
    return nf.custom_gradient(lambda a: (a * scale, lambda upstream: upstream * scale))(x).sum()


#: ndflow follows these, so their gradients are exact.
FOLLOWED = {
    "array_ufunc of the right operand": lambda x: (x * Quantity(WEIGHTS)).magnitude.sum(),
    "array_ufunc of the left operand": lambda x: (Quantity(x) * x).magnitude.sum(),
    "array_ufunc with a scalar": lambda x: (x[0] * Quantity(x)).magnitude.sum(),
    "array_ufunc in a call": lambda x: np.hypot(x, Quantity(WEIGHTS)).magnitude.sum(),
    "array_ufunc in a reduction": lambda x: np.add.reduce(Quantity(x * x), 0).magnitude,
    "array_ufunc with the mixin": lambda x: (float(x[0]) * MixinQuantity(x) * 2 + x).magnitude.sum(),
    "array_function": lambda x: np.sum(Quantity(x * x)),
    "array_ufunc is None": lambda x: (x * Reflected()).sum(),
    "array_priority": lambda x: (x * Prioritized()).sum(),
    "eval": lambda x: eval("math.exp(float(x[0])) + np.asarray(x).sum()"),
    "exec": execute_statement,
    "deepcopy": lambda x: copy.deepcopy({"x": x})["x"].prod() + copy.copy(float(x[0])),
    "sparse product": lambda x: store_then_call(MATRIX.data, x, lambda: (MATRIX @ WEIGHTS).sum()),
}

#: Each of these gives the exact gradient or raises `NoGradientError`.
UNFOLLOWED = {
    "f-string": lambda x: float(f"{x[0]:.17g}"),
    "f-string of a float": lambda x: float(f"value = {float(x[0])!r};".split("=")[1][:-1]),
    "str": lambda x: float(str(x[0])),
    "repr": lambda x: np.float64(repr(x.item(0))),
    "str method": lambda x: float(x[0].__str__()),
    "percent": lambda x: float("%.17e" % x[0]),  # noqa: UP031
    "format": lambda x: float(format(x[0], ".17g")),
    "format method": lambda x: float("{0[0]}".format(x)),  # noqa: UP030, UP032
    "template": lambda x: float(string.Template("$v").substitute(v=x[0])),
    "pformat": lambda x: sum(ast.literal_eval(pprint.pformat(x.tolist()))),
    "fromstring": lambda x: np.fromstring(" ".join(map(str, x)), sep=" ").sum(),
    "array of strings": lambda x: np.array([str(v) for v in x]).astype(float).sum(),
    "strings as floats": lambda x: np.array([str(v) for v in x], dtype=float).sum(),
    "astype str": lambda x: x.astype(str).astype(float).sum(),
    "array2string": lambda x: np.fromstring(np.array2string(x, precision=17)[1:-1], sep=" ").sum(),
    "positional": lambda x: float(np.format_float_positional(x[0])),
    "eval of text": lambda x: eval(f"2 * {x[0]}"),
    "hex": lambda x: float.fromhex(float(x[0]).hex()),
    "json": lambda x: json.loads(json.dumps({"x": x.tolist()}).strip() + " ")["x"][0],
    "csv": lambda x: float(
        use_stream(io.StringIO(), lambda s: csv.writer(s).writerow(x), lambda s: next(csv.reader(s)))[0]
    ),
    "struct": lambda x: struct.unpack("d", struct.pack("2d", x[0], x[1])[:8])[0],
    "bytes": lambda x: np.frombuffer(x.tobytes()[8:]).sum(),
    "pack_into": pack_into_buffer,
    "text stored in an array": store_text,
    "timedelta": lambda x: datetime.timedelta(days=float(x[0])) / datetime.timedelta(days=1),
    "product with a Fraction": lambda x: x[0] * Fraction(1, 3),
    "grid values": lambda x: store_then_call(GRID.values, x, lambda: GRID([0.5])[0]),
    "base64": lambda x: np.frombuffer(base64.b64decode(base64.b64encode(x.tobytes()).decode())).sum(),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)).sum(),
    "pickled object": lambda x: pickle.loads(pickle.dumps(Parameters(float(x[0])))).scale,
    "savetxt": lambda x: write_then_read(lambda path: np.savetxt(path, x), np.loadtxt).sum(),
    "save": lambda x: write_then_read(lambda path: np.save(path, x), np.load, "values.npy").sum(),
    "tofile": lambda x: write_then_read(x.tofile, np.fromfile).sum(),
    "save to a stream": lambda x: use_stream(io.BytesIO(), lambda s: np.save(s, x), np.load).sum(),
    "write_text": lambda x: write_then_read(lambda path: Path(path).write_text(str(x[0])), np.loadtxt),
    "print to a file": lambda x: write_then_read(lambda path: print_to_file(path, x[0]), np.loadtxt),
    "sparse method": lambda x: store_then_call(MATRIX.data, x, lambda: MATRIX.sum()),
    "sparse transpose": lambda x: store_then_call(MATRIX.data, x, lambda: (WEIGHTS @ MATRIX.T).sum()),
    "sparse element": lambda x: store_then_call(MATRIX.data, x, lambda: MATRIX[1, 1]),
    "sparse solve": lambda x: store_then_call(
        MATRIX.data, x, lambda: scipy.sparse.linalg.spsolve(MATRIX, WEIGHTS).sum()
    ),
    "block sparse": lambda x: store_then_call(
        BLOCK_MATRIX.data[:, 0, 0], x, lambda: (BLOCK_MATRIX @ WEIGHTS).sum()
    ),
    "replaced sparse data": replace_matrix_data,
    "masked data": lambda x: store_then_call(MASKED.data, x, lambda: MASKED.sum()),
    "masked function": lambda x: store_then_call(MASKED.data, x, lambda: np.mean(MASKED)),
    "masked operator": lambda x: store_then_call(MASKED.data, x, lambda: (MASKED * 2)[0]),
    "series store": lambda x: store_then_call(SERIES, x, lambda: SERIES.sum()),
    "rolling mean": lambda x: pd.Series(x).rolling(2).median().iloc[-1],
    "spline coefficients": lambda x: store_then_call(SPLINE.c, x, lambda: SPLINE(0.5)),
    "callable object": lambda x: find_minimum(Parabola(float(x[0]))),
    "callable object with an array": lambda x: find_minimum(Parabola(x[0])),
    "callable object with a global": lambda x: set_then_call(
        STATE, "center", float(x[0]), lambda: find_minimum(GlobalParabola())
    ),
    "store by a callable object": read_recorder,
    "cache": lambda x: compute_cached_exponential(float(x[0])),
    "cache with a tuple": lambda x: functools.cache(sum)(tuple(x.tolist())),
    "thread subclass": run_worker,
    "executor": lambda x: run_in_executor(np.sum, x * x),
    "executor with a closure": lambda x: run_in_executor(lambda: np.sum(x * x)),
    "executor with an object": lambda x: run_in_executor(Parabola(x[0]), 0.0),
    "executor with a global": lambda x: store_then_call(
        BUFFER, x, lambda: run_in_executor(lambda: BUFFER.sum())
    ),
    "queue": lambda x: pass_through_queue(x * x).sum(),
    "queue to a thread": ask_thread,
    "generator": lambda x: statistics.fmean(float(v) for v in x),
    "iterator": lambda x: statistics.fmean(iter(x.tolist())),
    "stdev": lambda x: statistics.stdev(x.tolist()),
    "fromiter": lambda x: np.fromiter((math.exp(v) for v in x), float).sum(),
    "array.array": lambda x: sum(array.array("d", map(float, x))),
    "array.array store": lambda x: store_in_c_array(array.array("d", [0.0]), x),
    "ctypes": lambda x: ctypes.c_double(float(x[0])).value,
    "ctypes store": lambda x: store_in_c_array((ctypes.c_double * 1)(), x),
    "ctypes pointer": lambda x: x.ctypes.data_as(ctypes.POINTER(ctypes.c_double))[0],
    "vectorize": lambda x: np.vectorize(math.exp)(x).sum(),
    "vectorized closure": lambda x: np.vectorize(lambda w: w * math.exp(x[0]))(WEIGHTS).sum(),
    "frompyfunc": lambda x: np.frompyfunc(math.exp, 1, 1)(x).sum(),
    "frompyfunc closure": lambda x: np.frompyfunc(lambda w: w * math.exp(x[0]), 1, 1)(WEIGHTS).sum(),
    "object array": lambda x: np.array(x.tolist(), dtype=object).astype(float).sum(),
    "Fraction": lambda x: float(Fraction(float(x[0])) ** 2),
    "Fraction of a scalar": lambda x: float(Fraction(x[0]) ** 2),
    "Decimal": lambda x: float(Decimal(float(x[0])).exp()),
    "Decimal of text": lambda x: float(Decimal(str(x[0])) * 2),
    "integer ratio": lambda x: np.divide(*float(x[0]).as_integer_ratio()),
    "complex": lambda x: abs(complex(x[0], x[1])),
    "cmath": lambda x: cmath.exp(1j * float(x[0])).real,
    "custom_op closure": lambda x: make_operation(lambda a: a * np.asarray(x))(x).sum(),
    "custom_op float closure": scale_by_float_closure,
    "custom_op dataclass": lambda x: make_operation(lambda a, p: a * p.scale)(x, Parameters(x * x)).sum(),
    "custom_op method": lambda x: make_operation(Parameters(x * x).apply_scale)(x).sum(),
    "custom_op global": lambda x: store_then_call(
        BUFFER, x, lambda: make_operation(lambda a: a * BUFFER)(x)[0]
    ),
    "custom_gradient closure": lambda x: use_custom_gradient_closure(x * x, x),
    "custom_gradient float closure": lambda x: use_custom_gradient_closure(float(x[0]), x),
    "custom_gradient buffer": lambda x: store_then_call(
        BUFFER, x, lambda: use_custom_gradient_closure(BUFFER, x)
    ),
    "custom_gradient result": lambda x: nf.custom_gradient(lambda a: (x, lambda upstream: upstream))(WEIGHTS)[
        0
    ],
}
