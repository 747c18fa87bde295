"""A compiled function does what its Python does: results, state, output and exceptions, on every call."""

import logging
import os
import subprocess
import sys
import traceback
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndflow as nf
from tests import random_python

PRELUDE = """
import collections, copy, dataclasses, functools, itertools, json, os, pathlib, threading, time, types
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
import numpy as np
@dataclasses.dataclass(frozen=True)
class Key:
    kind: str
class Box:
    def __init__(self, **fields): vars(self).update(fields)
s, log = Box(n=0, k=1.0, w=np.ones(3), name="a"), []
"""

# The source that defines f, and what changes between calls. These compile whole.
COMPILED = {
    "list times a NumPy integer": ("def f(x): return np.array([1.0] * np.sum(x > -9))", ""),
    "isinstance of a scalar": (
        "def f(x): return x * isinstance(x.sum(), float) * isinstance(x[0], np.floating)",
        "",
    ),
    "type of a scalar": ("def f(x): return type(x[0])(3) * x * (x.dtype.type is np.float64)", ""),
    "function as a key": (
        "T = {np.add: 1.0}\ndef f(x): return x + T.get(np.multiply, 9) + T[np.add]",
        "T[np.multiply] = 2.0",
    ),
    "dataclass equality": ("b = Key('a')\ndef f(x): return x * (b == Key('b'))", "b = Key('b')"),
    "dataclass as a key": ("b = Key('a')\ndef f(x): return x * {Key('a'): 2}.get(b, 3)", "b = Key('b')"),
    "replaced field": (
        "@dataclasses.dataclass\nclass S:\n a: float\n b: int\nc = S(1.0, 2)\n"
        "def f(x): return dataclasses.replace(c, a=c.a / 2).b",
        "c.b = 3",
    ),
    "formatted float": ("def f(x): return x * len(f'run{s.k}.npy')", "s.k = 1.25"),
    "formatted result": (
        "def f(x): return f'{s.name}: {x.sum():.2f}' + ' of %s' % x, '{}'.format(s.k)",
        "s.k = 2.5",
    ),
    "str of an object": (
        "Box.__str__ = lambda self: self.name\ndef f(x): return x * len(str(s))",
        "s.name = 'abc'",
    ),
    "operator that reads a global": (
        "k = 1\nBox.__eq__ = lambda a, b: k > 1\ndef f(x): return x * ([s] == [0])",
        "k = 2",
    ),
    "identity of arrays": ("v = s.w.copy()\ndef f(x): return x * (v is s.w)", "v = s.w"),
    "cache": ("g = functools.cache(lambda: s.w.copy())\ndef f(x): return s.w - g() + x", "s.w += 1"),
    "cleared cache": (
        "g = functools.cache(lambda: s.k)\ndef f(x): return x * g()",
        "s.k = 2.0; g.cache_clear()",
    ),
    "environment": (
        "def f(x): return x * float(os.environ.get('NDFLOW_TEST_SCALE', 1))"
        " * ('NDFLOW_TEST_SCALE' in os.environ)",
        "os.environ['NDFLOW_TEST_SCALE'] = '2'",
    ),
    "optional setting": ("m = types.ModuleType('m')\ndef f(x): return x * getattr(m, 'k', 1)", "m.k = 5"),
    "thread-local setting": ("m = threading.local()\ndef f(x): return x * getattr(m, 'k', 1)", "m.k = 5"),
    "weak reference": ("r = weakref.ref(s)\ndef f(x): return x * r().k", "s.k = 2.0"),
    "fraction and path": (
        "q, p = Fraction(1, 2), pathlib.Path('a.b')\ndef f(x): return x * float(q * 2) * len(p.suffix)",
        "q, p = Fraction(3, 2), pathlib.Path('a.bc')",
    ),
    "history": (
        "def f(x):\n s.w = s.w * 2\n log.append(s.w.sum())\n return len(log), log[-1]",
        "log.append(0)",
    ),
    "set and deque": (
        "S, Q = set(), collections.deque([], 2)\ndef f(x):\n S.add(len(x))\n Q.append(x * 2)\n"
        " return [*Q], S",
        "",
    ),
    "count in a dict": ("D = {'n': 0}\ndef f(x):\n D['n'] += 1\n return x * D['n']", "D['n'] = 70"),
    "order of keys": (
        "D = {'a': 1, 'b': 2}\ndef f(x):\n D['a'] = D.pop('a')\n return list(D)",
        "D = dict(b=1, a=2)",
    ),
    "prints": ("def f(x):\n print('at', s.k, x)\n x += 1\n print(x, end='!')\n print('done')", "s.k = 2.0"),
    "stores before an error": (
        "def f(x):\n s.n += 1\n s.w += 1\n print(s.n)\n return np.linalg.inv(np.diag(x - 3))",
        "",
    ),
    "handler after a write": (
        "def f(x):\n s.w += 1\n try: return np.linalg.cholesky(np.diag(2.5 - x + [0, 1, 2]))\n"
        " except np.linalg.LinAlgError: return s.w * 2",
        "",
    ),
    "class of its own": (
        "def f(x):\n class A:\n  k = 2\n  def m(a): return x * a.k * s.k\n return A().m()",
        "s.k = 3.0",
    ),
    "table of a library's": (
        "from scipy import signal\ndef f(x): return x * signal.windows.hann(3 + s.n)[:3]",
        "s.n = 2",
    ),
    "enum by value": ("import enum\nE = enum.Enum('E', 'a b')\ndef f(x): return E(1 + s.n).name", "s.n = 1"),
    "mapped tree": ("import ndflow\ndef f(x): return ndflow.tree.map(lambda a: a * s.k, [x])", "s.k = 3.0"),
    "ordered dict": (
        "D = collections.OrderedDict(a=1, b=2)\ndef f(x):\n D.move_to_end([*D][0])\n return [*D]",
        "",
    ),
    "value of an enum": (
        "import enum\nE = enum.Enum('E', {'a': [1.0]})\ndef f(x): return x * E.a.value[0]",
        "E.a.value[0] = 2.0",
    ),
    "message of an error": (
        "def f(x):\n try: raise KeyError(s.k, x)\n except KeyError as e: return str(e)",
        "",
    ),
    "polynomial": ("p = np.polynomial.Polynomial([1, 2.0])\ndef f(x): return p(x)", "p.coef[0] = 5"),
    "deep copy": ("def f(x):\n t = copy.deepcopy(s)\n t.w += x\n return t.w * t.k", "s.k = 3.0"),
    "setting of NumPy's": (
        "def f(x):\n old = np.seterr(all='ignore')\n y = x / 0\n np.seterr(**old)\n return y",
        "",
    ),
}
# These have something that runs in Python.
IN_PYTHON = {
    "iterator": ("turns = itertools.count()\ndef f(x): return x + next(turns)", ""),
    "sampler": (
        "import scipy.stats\nd = scipy.stats.norm()\nd.random_state = 0\ndef f(x): return x + d.rvs()",
        "",
    ),
    "refitted model": (
        "from sklearn.dummy import DummyRegressor\nm = DummyRegressor().fit([[1]], [1])\n"
        "def f(x): return x * m.predict([[1]])[0]",
        "m.fit([[1]], [5])",
    ),
    "errstate": (
        "def f(x):\n with np.errstate(all='raise'):\n  try: return 1 / (x - 3)\n"
        "  except FloatingPointError: return x",
        "",
    ),
    "thread pool": (
        "def f(x):\n y = np.zeros(3)\n"
        " with ThreadPoolExecutor(2) as p: list(p.map(lambda k: y.__setitem__(k, x[k]), range(3)))\n"
        " return y",
        "",
    ),
    "array of objects": ("def f(x):\n a = np.empty(2, object)\n a[0], a[1] = x, x * 2\n return a.sum()", ""),
    "masked array": ("def f(x): return np.ma.masked_where(x > 2, x).sum() * 1.0 if x[0] < 3 else 0", ""),
    "resized array": ("def f(x):\n y = x.copy()\n y.resize(2, 3, refcheck=False)\n return y", ""),
    "effects before an opaque call": (
        "rng = np.random.default_rng(0)\ndef f(x):\n s.w += rng.random()\n log.append(1)\n"
        " print(s.w)\n try: time.time()\n finally: s.n += 1",
        "",
    ),
    "error in a finally clause": (
        "def f(x):\n s.n += 1\n try: time.time()\n finally: raise np.linalg.LinAlgError",
        "",
    ),
    "bare except around an opaque call": (
        "def f(x):\n while True:\n  try: return x + (time.time() > 0)\n  except: pass",
        "",
    ),
    "opaque call after a custom operation": (
        "import ndflow\nop = ndflow.custom_op(lambda a: log.append(s.n) or a)\ndef f(x):\n"
        " s.n += 1\n op(x)\n time.time()\n s.k += 1\n s.w = s.w + x\n log.append((s.k, [x * 2]))",
        "",
    ),
}


def assert_alike(source, change, strict, capsys):
    plain, twin = ({"__name__": "program"} for _ in range(2))
    for namespace in (plain, twin):
        exec(PRELUDE + source, namespace)
    compiled = nf.jit(twin["f"], strict=strict)
    for call in range(12):
        seen = []
        for f, namespace in ((plain["f"], plain), (compiled, twin)):
            exec(change if call == 2 else "", namespace)
            x = np.arange(3.0) + call % 4
            try:
                result = f(x)
            except np.linalg.LinAlgError as error:
                result = repr(error)
            seen.append(random_python.described([result, x, vars(namespace["s"]), namespace["log"]]))
            seen.append(capsys.readouterr().out)
        assert seen[2:] == seen[:2]


@pytest.mark.parametrize("name", COMPILED)
def test_what_compiles_is_never_stale(name, capsys, monkeypatch):
    monkeypatch.setenv("NDFLOW_TEST_SCALE", "")
    monkeypatch.delenv("NDFLOW_TEST_SCALE")
    assert_alike(*COMPILED[name], True, capsys)


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
@pytest.mark.parametrize("name", IN_PYTHON)
def test_what_cannot_compile_runs_on_every_call(name, capsys):
    assert_alike(*IN_PYTHON[name], False, capsys)


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_functions_do_what_their_python_does(first):
    assert not next(filter(None, map(random_python.difference, range(first, first + 20))), None)


@pytest.mark.parametrize("seed", [131, 3419, 4422, 5639, 8891, 20118, 20346, 102250, 116294, 200099, 213026])
def test_random_functions_that_once_differed(seed):
    assert random_python.difference(seed, uses_new_objects=False) is None


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
def test_a_store_keeps_its_gradient_in_a_call_that_could_not_be_undone():
    state, same = types.SimpleNamespace(h=np.zeros(2)), nf.custom_op(lambda a: a)

    def loss(x):
        state.h = state.h * 0 + same(np.ones(2))
        os.getpid()
        state.h = x * x
        return state.h.sum()

    assert_array_equal(nf.jit(nf.grad(loss))(np.array([1.0, 2.0])), [2, 4])


def test_a_constant_is_printed_and_appended_on_every_call(capsys):
    for decorate in (nf.function, nf.jit):
        log = []
        f = decorate(lambda x, log=log: (log.append("traced"), print("traced"), x * 2)[-1], strict=True)
        for start in range(3):
            f(np.full(2, float(start)))
        assert log == capsys.readouterr().out.split() == ["traced"] * 3


def test_warnings_and_log_records_come_from_the_users_line(caplog):
    @nf.function(strict=True)
    def f(x):
        warnings.warn(f"sum {x.sum()}", stacklevel=1)
        logging.getLogger("model").warning("first %.1f", x[0])

    with pytest.warns(UserWarning, match="sum") as caught:
        [f(np.full(2, start)) for start in (1.0, 2.0)]
    line = f.python_function.__code__.co_firstlineno + 2
    assert [(str(each.message), each.lineno) for each in caught] == [("sum 2.0", line), ("sum 4.0", line)]
    assert [(each.getMessage(), each.lineno) for each in caplog.records] == [
        (f"first {k}.0", line + 1) for k in (1, 2)
    ]


def test_the_callers_errstate_raises():
    f = nf.jit(lambda x: 1 / x, strict=True)
    f(np.ones(2))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        f(np.zeros(2))
    with np.errstate(divide="ignore"):
        assert np.isinf(f(np.zeros(2))).all()


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
@pytest.mark.parametrize(
    ("save", "load"),
    [
        (np.save, lambda path: np.load(path, mmap_mode="r")),
        (np.savez, lambda path: dict(np.load(path))["arr_0"]),
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_file_is_read_anew(tmp_path, save, load):
    path = str(tmp_path / ("a.npy" if save is np.save else "a.npz"))
    f = nf.function(lambda x: x * load(path).sum())
    for k in (1.0, 1.0, 3.0):
        save(path, [k, k])
        assert_array_equal(f(np.ones(2)), [2 * k] * 2)


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
@pytest.mark.parametrize("edit", ["def act(x): return x * {}.5", "k = {}"])
def test_edits_in_a_notebook_never_leave_it_uncompiled(edit):
    notebook = {"np": np, "k": 1, "act": abs}
    exec("def model(x): return np.sum(act(x)) * k", notebook)
    model = nf.function(notebook["model"])
    for number in range(10):
        exec(edit.format(number), notebook)
        model(np.ones(2))
    for _ in range(200):
        model(np.ones(2))
    assert model.explain(np.ones(2)).compiled


@pytest.mark.parametrize("transform", [nf.jit, nf.grad, nf.vmap, lambda f: nf.function(nf.grad(f))])
def test_a_traceback_has_few_frames_of_ndflow(transform):
    with pytest.raises(ValueError, match=r"matmul|broadcast|shape") as caught:
        transform(lambda w: np.sum(np.ones((2, 5)) @ w))(np.ones((3, 3)))
    files = [frame.filename for frame in traceback.extract_tb(caught.tb)]
    assert files.count(__file__) >= 2
    assert len(files) - files.count(__file__) <= 5


def test_the_environment_keeps_the_whole_traceback():
    script = "import ndflow as nf, numpy as np; nf.grad(lambda w: np.ones((2, 5)) @ w)(np.ones(3))"
    counts = [
        subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | {"NDFLOW_FULL_TRACEBACKS": flag},
            capture_output=True,
        ).stderr.count(b"File")
        for flag in ("", "1")
    ]
    assert counts[0] < counts[1]
