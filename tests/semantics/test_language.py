"""Features of Python 3.12 to 3.15 compile and differentiate, in both front ends."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
from tests.frontend.ast.comparing import assert_alike

HEADER = """
import copy, dataclasses, functools, math, operator, warnings
import numpy as np
import ndflow as nf
"""
LOOP = """
def loop(x):
    total = 0.0
    for value in x:
        if value > 0.5:
            total += f(value)
    return total
"""
# Each defines `f` of one number.
FEATURES = {
    "placeholder": """
        rate = functools.partial(lambda a, b, c: a + 10 * b + 100 * c * c, functools.Placeholder, 2.0)
        def f(v): return rate(v, 2 * v)
    """,
    "undefined annotation": """
        @dataclasses.dataclass
        class State:
            position: Undefined
        def f(v: Undefined): return State(v).position ** 2
    """,
    "type parameters": "def f[T](v: T) -> T: return v * v",
    "is_none": "def f(v): return v * v if operator.is_not_none(v) and operator.is_none(None) else 0.0",
    "map strict": "def f(v): return sum(map(lambda a, b: a * b, (v, 1.0), (v, v), strict=True))",
    "reduce initial": "def f(v): return functools.reduce(operator.mul, (v, v), initial=3.0)",
    "except without parentheses": """
        def f(v):
            try:
                return v * v
            except KeyError, IndexError:
                return 0.0
    """,
}
if sys.version_info >= (3, 15):
    FEATURES |= {
        "frozendict": """
            P = frozendict(gain=2.0, weights=np.ones(2))
            def scale(v, gain, weights): return gain * v * weights.sum()
            def f(v):
                extra = sum(len(key) for key, _ in P.items()) + len(P) + ("gain" in P)
                return P["gain"] * v * P.get("absent", v) + scale(v, **P) + extra
        """,
        "new frozendict": "def f(v): return frozendict(a=v * v)['a'] + isinstance(frozendict(), dict)",
        "sentinel": """
            MISSING = sentinel("MISSING")
            def f(v, scale=MISSING): return v * v if scale is MISSING else 0.0
        """,
        "unpacking in a list": "def f(v): return np.sum([*(k * v, v * v) for k in range(3)])",
        "unpacking in a generator": "def f(v): return sum(*[v * v] * k for k in (1, 2))",
        "unpacking in a dict": "def f(v): return {**{'a': k * v * v} for k in (1, 2)}['a']",
        "lazy module": "lazy import colorsys, statistics as unused\nlazy import scipy.special\n"
        "def f(v): return scipy.special.erf(v) * colorsys.ONE_THIRD",
        "lazy flag": "lazy from sys import quiet_flag\nimport sys\nsys.quiet_flag = False\n"
        "def f(v): return 0.0 if quiet_flag else v * v",
    }


def load_module(source, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(HEADER + textwrap.dedent(source) + LOOP)
    namespace = {"__name__": "program"}
    exec(compile(path.read_text(), path, "exec"), namespace)
    return namespace


@pytest.mark.parametrize("front_end", ["AST", "tracer"])
@pytest.mark.parametrize("name", FEATURES)
def test_feature_compiles_and_differentiates(name, front_end, tmp_path, request, monkeypatch):
    monkeypatch.setattr(sys, "quiet_flag", None, raising=False)
    module = load_module(FEATURES[name], tmp_path)
    if front_end == "tracer":
        request.getfixturevalue("without_source")
    function = module["loop"] if front_end == "AST" else lambda x: module["f"](x[0])
    compiled, gradient = nf.jit(function, strict=True), nf.jit(nf.grad(function), strict=True)
    for seed in range(4):
        x = np.random.default_rng(seed).random(6)
        assert_alike(compiled(x), function(x))
        expected = [(function(x + 1e-6 * e) - function(x - 1e-6 * e)) / 2e-6 for e in np.eye(6)]
        assert_allclose(gradient(x), expected, atol=1e-5)
    assert compiled.experimental_get_tracing_count() == gradient.experimental_get_tracing_count() == 1


def test_undefined_annotation_does_not_stop_a_signature_or_a_custom_gradient(tmp_path):
    source = """
        @nf.custom_gradient
        def triple(x: Undefined): return 3 * x, lambda upstream: 3 * upstream
        @nf.function(input_signature=[nf.TensorSpec([], np.float64)])
        def f(x: Undefined): return nf.grad(triple)(x)
    """
    assert load_module(source, tmp_path)["f"](1.0) == 3.0


def test_replace_and_warning_filters_compile(tmp_path):
    source = """
        @dataclasses.dataclass(frozen=True)
        class State:
            position: float
            gain: float
        def f(x, state):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                moved = copy.replace(state, position=x)
            return moved.position * moved.gain
    """
    module = load_module(source, tmp_path)
    compiled = nf.jit(module["f"], strict=True)
    assert [compiled(np.ones(1), module["State"](0.0, gain))[0] for gain in (2.0, 3.0, 4.0)] == [2, 3, 4]
    assert compiled.experimental_get_tracing_count() == 1


needs_3_15 = pytest.mark.skipif(sys.version_info < (3, 15), reason="new in Python 3.15")


@needs_3_15
def test_frozendict_is_an_argument_a_result_and_a_tree_of_parameters():
    make = frozendict  # noqa: F821

    def update(parameters):
        gradient = nf.grad(lambda p: np.sum(p["w"] ** 2) * p["b"])(parameters)
        return make({key: value - gradient[key] for key, value in parameters.items()})

    compiled = nf.jit(update, strict=True)
    for bias in (1.0, 2.0, 3.0):
        result = compiled(make(w=np.full(2, bias), b=bias))
        assert type(result) is make and type(result["w"]) is np.ndarray
        assert_allclose([*result["w"], result["b"]], [bias - 2 * bias**2] * 3)
    assert compiled.experimental_get_tracing_count() == 1


def run_python(*options, stdin=None):
    done = subprocess.run(
        [sys.executable, *options], input=stdin, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


PROMPT_INPUT = f"""{HEADER}
def f(v): return v

{LOOP}
compiled = nf.jit(nf.grad(loop), strict=True)
print(sum(compiled(np.ones(size)).sum() for size in range(2, 20)), compiled.experimental_get_tracing_count())
"""


def test_source_given_to_the_command_line_is_compiled():
    assert run_python("-c", PROMPT_INPUT) == ["189.0", "2"]


def test_source_typed_at_the_prompt_is_compiled():
    assert run_python("-i", "-q", stdin=PROMPT_INPUT) == ["189.0", "2"]


@needs_3_15
def test_package_works_when_every_import_is_lazy():
    program = PROMPT_INPUT + (
        "import scipy.integrate, scipy.special\n"
        "integrate_exp = lambda a: scipy.integrate.quad(lambda t: np.exp(t), 0, a)[0]\n"
        "print(nf.grad(lambda a: integrate_exp(a) + scipy.special.expit(a))(0.0))"
    )
    assert run_python("-X", "lazy_imports=all", "-c", program) == ["189.0", "2", "1.25"]


def test_scalar_matches_no_sequence_pattern():
    def measure_length(value):
        match value:
            case [x, y]:
                return np.hypot(x, y)
            case other:
                return 3 * other

    x = np.array([3.0, 4.0])
    assert nf.jit(lambda x: measure_length(x[0]))(x) == 9.0
    assert_allclose(nf.grad(lambda x: measure_length(x[0]) + measure_length((x[0], x[1])))(x), [3.6, 0.8])
