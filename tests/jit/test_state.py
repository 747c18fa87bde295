"""No stale results: a compiled function and its undecorated twin see the same changes to their state."""

import copy
import textwrap
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
import ndflow.numpy as tnp

MODEL = """
class Model:
    gain = 2.0
    def __init__(self):
        self.layers, self.steps, self.history = [{"w": np.ones(2)}], 1, []
    @property
    def first(self):
        return self.layers[0]["w"]
    def __call__(self, x):
        return x * self.first * self.gain * self.steps
model = Model()
def f(x): return model(x)
"""

# The source that defines f, what happens between calls, and how many recordings that may take.
CASES = {
    "global array": ("W = np.ones(2)\ndef f(x): return x * (W * 2)", ["W[0] = 3", "W = W + 1"], 1),
    "global float": ("k = 1.0\ndef f(x): return x * (k + 1)", ["k = 2.5", "k = 3"], 2),
    "global of a helper": (
        "k = 1\ndef g(): return k\ndef f(x): return x * g()",
        ["k = 2", "g = lambda: 5"],
        3,
    ),
    "shadowed built-in": ("def f(x): return abs(x)", ["abs = np.negative"], 2),
    "cell": (
        """
        def make():
            w = np.ones(2)
            def f(x): return x * w
            def put(value):
                nonlocal w
                w = value
            return f, put
        f, put = make()
        """,
        ["put(np.arange(2.0))", "put(2.0)"],
        2,
    ),
    "defaults": ("W = np.ones(2)\ndef f(x, w=W, *, v=W): return x * w * v", ["W += 1"], 1),
    "tuple": ("T = (np.ones(2), (2.0,))\ndef f(x): return x * T[0] * T[1][0]", ["T = (T[0] * 2, (3.0,))"], 1),
    "list": ("L = [np.ones(2)]\ndef f(x): return x * sum(L)", ["L[0] = L[0] * 2", "L.append(L[0] + 1)"], 2),
    "dict": ("D = {}\ndef f(x): return x * D.get('k', 1)", ["D['k'] = 2.0", "D['k'] = 3.0"], 2),
    "bound built-in": ("D = {'k': 2.0}\nget = D.get\ndef f(x): return x * get('k')", ["D['k'] = 3.0"], 1),
    "set": ("S = {1}\ndef f(x): return x * len(S)", ["S.add(2)"], 2),
    "attribute path": (MODEL, ["model.layers[0]['w'] = np.arange(2.0)", "model = Model()"], 1),
    "unread attribute": (MODEL, ["model.history.append(1)", "model.history = 3"], 1),
    "class attribute": (MODEL, ["Model.gain = 3.0", "model.gain = 4.0", "model.steps = 2"], 3),
    "patched method": (MODEL, ["Model.__call__ = lambda self, x: -x"], 2),
    "slots": (
        "class P: __slots__ = ('w',)\np = P()\np.w = np.ones(2)\ndef f(x):\n p.w = p.w + x\n return p.w",
        ["p.w = np.zeros(2)"],
        1,
    ),
    "getattr": (
        "import types\nn = types.SimpleNamespace(ab=1.0)\ndef f(x): return x * getattr(n, 'a' + str('b'))",
        ["n.ab = 2.0"],
        1,
    ),
    "module": (
        "import types\nm = types.ModuleType('settings')\nm.k = 1.0\ndef f(x): return x * m.k",
        ["m.k = 2.0"],
        1,
    ),
    "write to a global": ("W = np.ones(2)\ndef f(x):\n W[1:] += x[:1]\n return W", ["W[0] = 5"], 1),
    "stored global": ("W = np.ones(2)\ndef f(x):\n global W\n W = W - 0.5 * x\n return W", ["W *= 2"], 1),
    "stored float": ("t = 0.0\ndef f(x):\n global t\n t += 0.1\n return x * t", ["t = 7.0"], 1),
    "stored list": (
        "P = [np.ones(2), np.zeros(2)]\ndef f(x):\n global P\n P = [p + x for p in P]\n return P[1]",
        ["P[1] += 1"],
        1,
    ),
    "swapped buffers": (
        "B = [np.ones(2), np.zeros(2)]\ndef f(x):\n B[1][:] = B[0] + x\n B.reverse()\n return B[0]",
        ["B[0] += 1"],
        1,
    ),
    "toggled flag": ("on = True\ndef f(x):\n global on\n on = not on\n return x * on", ["on = True"], 2),
    "queue": (
        "Q = [np.ones(2)]\ndef f(x):\n Q.append(x * 2)\n return Q.pop(0)",
        ["Q[0] = Q[0] + 1"],
        1,
    ),
    "new key": ("D = {}\ndef f(x):\n D['y'] = D.get('y', 0) + x\n return D['y']", ["D.clear()"], 2),
    "generator": (
        "rng = np.random.default_rng(0)\ndef f(x): return x + rng.normal(size=2)",
        ["rng.random()"],
        1,
    ),
    "method of a generator": ("draw = np.random.RandomState(0).rand\ndef f(x): return x + draw()", [], 1),
    "generator made inside": ("def f(x): return x + np.random.default_rng(0).normal(size=2)", [], 1),
    "structure that holds itself": (
        "L = [2.0]\nL.append(L)\ndef f(x): return x * L[1][1][0]",
        ["L[0] = 3.0"],
        1,
    ),
    "custom operation": (
        """
        import itertools
        W, k, turns = np.ones(2), 2.0, itertools.count()
        def body(x):
            assert (type(W), type(k), type(np.ones(1))) == (type(x), float, type(x))
            return x * W * k + next(turns)
        op = nf.custom_op(body)
        def f(x): return op(x) + 1
        """,
        ["W = W + 1", "k = 3.0"],
        1,
    ),
    "float in opaque code": (
        "k = 2.0\ndef f(x): return nf.custom_op(lambda a: a * k + np.exp(k))(x)",
        ["k = 3.0"],
        1,
    ),
    "imported from numpy": (
        "from numpy import r_, s_, zeros\ndef f(x): return r_[x, zeros(1)][s_[1:]]",
        [],
        1,
    ),
    "numpy held as a value": (
        """
        held = {"xp": np, "act": np.tanh, "dtype": np.float32}
        def f(x, make=np.ones):
            y = x + held["xp"].ones(2) + make(2, held["dtype"])
            return y * 2 if held["act"] is np.tanh else y
        """,
        ["held['act'] = np.sin"],
        2,
    ),
    "type of a float": ("k = 2.0\ndef f(x): return x * k if type(k) is float else x", ["k = 3.0"], 1),
    "type in a message": ("k = 2.0\ndef f(x): return x * k * len(type(x.shape).__name__)", ["k = 3.0"], 1),
    "through grad": (
        "W = np.ones(2)\nf = nf.grad(lambda x: np.sum(x * x * W))",
        ["W += 1", "W = W * 2"],
        1,
    ),
    "through a compiled function": (
        "k = 1.0\ng = nf.function(lambda x: x * k)\ndef f(x): return g(x) + 1",
        ["k = 2.0"],
        1,
    ),
}


def kinds_of_values(value, depth=0):
    """The types in a state, where a stand-in that leaked would show."""
    if depth < 3 and isinstance(value, (list, tuple, dict)):
        parts = value.values() if isinstance(value, dict) else value
        return [kinds_of_values(part, depth + 1) for part in parts]
    return type(value).__module__, type(value).__name__


@pytest.mark.parametrize("name", CASES)
def test_a_replay_sees_what_the_undecorated_function_does(name):
    source, changes, recordings = CASES[name]
    plain, state = ({"np": np, "nf": nf, "__name__": "program"} for _ in range(2))
    for namespace in (plain, state):
        exec(textwrap.dedent(source), namespace)
    compiled = nf.function(state["f"], strict=True)
    for change in ["", *changes]:
        for namespace in (plain, state):
            exec(change, namespace)
        for start in range(3):
            x = np.arange(2.0) + start
            assert_allclose(compiled(x), plain["f"](x), rtol=1e-14)
    assert compiled.experimental_get_tracing_count() == recordings
    if name != "new key":
        assert kinds_of_values(state) == kinds_of_values(plain)


def test_a_training_step_stores_its_weights():
    class Model:
        def __init__(self):
            self.w, self.b, self.rate, self.losses = np.ones(2), tnp.zeros(2), 0.5, []

        def step(self, x):
            self.w = self.w - self.rate * x
            self.b = self.b - self.rate
            self.rate *= 0.5
            self.losses.append(self.rate)

    model, twin, step = Model(), Model(), nf.function(Model.step, strict=True)
    for _ in range(4):
        step(model, np.arange(2.0))
        twin.step(np.arange(2.0))
    assert_array_equal(model.w, twin.w)
    assert_array_equal(model.b, twin.b)
    assert (type(model.w), type(model.b), type(model.rate)) == (np.ndarray, nf.Array, float)
    assert [type(each) for each in model.losses] == [float] * 4
    assert model.losses == twin.losses
    assert step.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("make", [tnp.asarray, nf.Variable])
def test_weights_made_on_the_first_call_are_made_once_for_each_model(make):
    class Model:
        w = None

        def __call__(self, x):
            if self.w is None:
                self.w = make(np.random.randn(len(x)))
            return self.w * x

    f = nf.function(lambda model, x: model(x), strict=True)
    model = Model()
    results = [f(model, np.ones(2)) for _ in range(3)]
    assert all(np.array_equal(result, model.w) for result in results)
    assert f.experimental_get_tracing_count() == 2
    if make is tnp.asarray:
        other = Model()
        assert_array_equal(f(other, np.ones(2)), other.w)
        assert not np.array_equal(other.w, model.w)


def test_objects_that_become_one_are_recorded_again():
    def f(a, b):
        a[0].w = a[0].w + 1
        return b[0].w * 2

    compiled = nf.function(f, strict=True)
    first, second = (types.SimpleNamespace(w=np.ones(2)) for _ in range(2))
    for pair in ([first], [second]), ([first], [first]), ([first], [second]):
        twins = copy.deepcopy(pair)
        assert_array_equal(compiled(*pair), f(*twins))


def test_whether_a_variable_is_trainable_is_guarded():
    @nf.function(strict=True)
    def watched(v):
        with nf.GradientTape() as tape:
            v * 2
        return len(tape.watched_variables())

    arguments = [nf.Variable([1.0]), nf.Variable([1.0], trainable=False), tnp.ones(1)]
    assert [watched(v) for v in arguments * 2] == [1, 0, 0] * 2


def test_the_global_stream_is_drawn_from_on_each_call():
    f = nf.function(lambda: np.random.rand(2), strict=True)
    np.random.seed(3)
    assert_array_equal([f() for _ in range(3)], np.random.RandomState(3).rand(3, 2))


def test_an_exception_leaves_the_state_and_the_module_as_they_were():
    weights = np.ones(2)
    state = types.SimpleNamespace(w=weights, rate=0.5, last=0.0)

    @nf.function
    def f(x):
        state.last = state.rate * 2
        return (x * state.w)[5]

    with pytest.raises(IndexError):
        f(np.ones(2))
    assert state.w is weights
    assert (type(state.rate), type(state.last), state.last) == (float, float, 1.0)
    assert type(np) is types.ModuleType
    assert_array_equal(nf.function(lambda x: x * 2)(weights), [2, 2])
