"""Compiled code notices a change to any object that it has read, and repeats each change that it makes."""

import builtins
import math
import re

import numpy as np
import pytest

import ndflow as nf
from ndflow._jit.policy import FrontEnd, force_front_end

PRELUDE = """
import builtins, collections, collections.abc, dataclasses, enum, functools, inspect, logging, math, numbers
import operator, sys, types, typing
import numpy as np
class Material(enum.Enum):
    STEEL, WOOD = 1.5, 2.5
    def __init__(self, value): self.density, self.layers = 2.0, [1.0]
    @property
    def weight(self): return self.density * self.value
class Level(enum.IntEnum):
    LOW = 1
class Label(str): pass
class Length(float): pass
class Count(int): pass
class Pair(tuple): pass
class SlottedLength(float): __slots__ = ("scale",)
class Point(collections.namedtuple("Point", "x y")): pass
class CaselessLabel(str):
    def __eq__(self, other): return self.lower() == other.lower()
    __hash__ = str.__hash__
def tag(value, scale):
    value.scale = scale
    return value
@dataclasses.dataclass
class State:
    value: float = 0.0
class Settings:
    scale = 2.0
def model(x, rate=1.0, *, offset=2.0): return x
state, log, DEFAULT = State(), [], 0.25
logger = logging.Logger("guards")
logger.addHandler(logging.StreamHandler(sys.stdout))
"""

# Each case is the source that defines f, and a statement that runs before the fourth call.
ATTRIBUTE_CASES = {
    "enum float": ("def f(x): return x * Material.STEEL.density", "Material.STEEL.density = 3.0"),
    "enum list": ("def f(x): return x * Material.STEEL.layers[0]", "Material.STEEL.layers = [3.0]"),
    "enum property": ("def f(x): return x * Material.WOOD.weight", "Material.WOOD.density = 3.0"),
    "enum default": ("def f(x): return x * getattr(Level.LOW, 'gain', 1)", "Level.LOW.gain = 3"),
    "enum vars": ("def f(x): return x * vars(Material.WOOD)['density']", "Material.WOOD.density = 3.0"),
    "enum store": ("def f(x):\n Material.WOOD.density += 1\n return x * Material.WOOD.density", ""),
    "enum iteration": ("def f(x): return x * sum(m.density for m in Material)", "Material.WOOD.density = 5"),
    "enum name": ("def f(x): return Material(2.5).name, Material['STEEL'].value, Level.LOW + 1", ""),
    **{
        f"{action} {value}": (f"v = tag({value}, 2.0)\ndef f(x):\n {body}\n return x * v.scale, v", change)
        for value in (
            *("Label('m')", "Length(2.5)", "Count(3)", "SlottedLength(2.5)"),
            *("Pair((1, 2))", "Point(1.5, 2.5)"),
        )
        for action, body, change in (
            ("mutated", "pass", "v.scale = 3.0"),
            ("replaced", "pass", f"v = tag({value}, 3.0)"),
            ("stored to", "v.scale += 1", ""),
        )
    },
    "float subclass value": ("v = Length(2.0)\ndef f(x): return x * v + v * 2", "v = Length(3.0)"),
    "str subclass equality": ("v = CaselessLabel('a')\ndef f(x): return v + '!'", "v = CaselessLabel('A')"),
    "str subclass as a key": ("v = Label('a')\ndef f(x): return x * {'a': 2}.get(v, 3)", "v = Label('b')"),
    "str subclass among keys": (
        "v = {tag(Label('a'), 2.0): 1}\ndef f(x): return x * sum(key.scale for key in v)",
        "v = {tag(Label('a'), 3.0): 1}",
    ),
    "copied tuple subclass": (
        "import copy\nv = tag(Point(1.5, 2.5), 2.0)\ndef f(x): return x * copy.copy(v).scale",
        "v.scale = 3.0",
    ),
    "level of a logger": (
        "named = logging.getLogger('guards')\nnamed.setLevel(0)\n"
        "def f(x): return x * logging.getLogger('guards').level",
        "named.setLevel(10)",
    ),
    "registered overload": (
        "g = functools.singledispatch(lambda a: 1)\ndef f(x): return x * g(1)",
        "g.register(int, lambda a: 5)",
    ),
    "replaced generic function": (
        "g = functools.singledispatch(lambda a: 1)\ndef f(x): return x * g(1)",
        "g = functools.singledispatch(lambda a: 5)",
    ),
    "new tuple subclass": ("def f(x): return x * tag(Pair((1, 2)), x[0]).scale", ""),
    "record scalar": ("v = np.ones(1, [('a', float)])[0]\ndef f(x): return x * v['a']", "v['a'] = 3"),
    "function": ("model.gain = 2.0\ndef f(x): return x * model.gain", "model.gain = 3.0"),
    "function counter": ("model.calls = 0\ndef f(x):\n model.calls += 1\n return x * model.calls", ""),
    "function default": ("def f(x): return x * getattr(model, 'gain', 1)", "model.gain = 3"),
    "function name": ("def f(x): return model.__name__, model.__doc__", "model.__name__ = 'other'"),
    "method": (
        "def f(x): return x * getattr(m, 'gain', 1)\nm = types.MethodType(model, 1)",
        "model.gain = 3",
    ),
    "class": ("def f(x): return x * Settings.scale", "Settings.scale = 3.0"),
    "class vars": ("def f(x): return x * vars(Settings)['scale']", "Settings.scale = 3.0"),
    "class name": ("def f(x): return type(state).__name__", "State.__name__ = 'Other'"),
    "class default": ("def f(x): return x * getattr(Settings, 'gain', 1)", "Settings.gain = 3"),
    "class renamed attribute": (
        "def f(x): return x * getattr(Settings, 'gain', 1)",
        "del Settings.scale; Settings.gain = 3",
    ),
    "class counter": ("def f(x):\n Settings.scale += 1\n return x * Settings.scale", ""),
    "signature": (
        "def f(x): return x * inspect.signature(model).parameters['rate'].default",
        "model.__defaults__ = (3.0,)",
    ),
    "argument names": (
        "def f(x): return inspect.getfullargspec(State(1.0).__init__).args, inspect.getfullargspec(model)[0]",
        "def model(y): pass",
    ),
}
NUMBER_CASES = {
    "same float": ("a = b = 1.5\ndef f(x): return x * (a is b)", "b = float('1.5')"),
    "default float": ("a = DEFAULT\ndef f(x): return x * (a is not DEFAULT)", "a = float('0.25')"),
    "nan": ("a = np.nan\ndef f(x): return x * (a is np.nan)", "a = float('nan')"),
    "infinity": ("a = 2.0\ndef f(x): return x * (a is math.inf)", "a = math.inf"),
    "nan in a list": ("a = np.nan\ndef f(x): return x * (a in [np.nan, None])", "a = float('nan')"),
    "same int": ("a = b = 1000\ndef f(x): return x * (a is b)", "b = int('1000')"),
    "same string": ("a = b = 'a b'\ndef f(x): return x * (a is b)", "b = ' '.join('ab')"),
    "same tuple": ("a = b = (1, 2)\ndef f(x): return x * (a is b)", "b = tuple([1, 2])"),
    "same counter": ("n, k = 0, 5\ndef f(x):\n global n\n n += 1\n return x * (n is k)", ""),
    "id of a float": ("a = b = 1.5\ndef f(x): return x * len({id(a), id(b)})", "b = 2.5"),
    "float is not a bool": ("a = 1.0\ndef f(x): return a is True, a is None", ""),
    **{
        f"{kind} {name}": (f"a, n = 1.5, 0\ndef f(x):\n global n\n n += 1\n v = {value}\n return {test}", "")
        for kind, value in (("float", "a"), ("int", "n"), ("converted", "float(x[0])"))
        for name, test in {
            "hasattr": "[hasattr(v, k) for k in ('shape', 'value', 'array', 'dtype', '__array__', 'hex')]",
            "getattr": "getattr(v, 'value', 7), getattr(v, 'ndim', 7), getattr(v, 'array', 7), v.real",
            "type": "type(v), v.__class__, type(v).__name__, type(v) is float, np.isscalar(v), callable(v)",
            "isinstance": "[isinstance(v, c) for c in (numbers.Integral, numbers.Real, np.generic,"
            " collections.abc.Iterable, collections.abc.Sized, typing.SupportsIndex)]",
        }.items()
    },
}
MUTATION_CASES = {
    "appended dict": ("def f(x):\n row = {'a': x[0]}\n log.append(row)\n row['b'] = x[1]", ""),
    "appended list": (
        "def f(x):\n row = []\n log.append(row)\n row.append(x * 2)\n return row is log[-1]",
        "",
    ),
    "appended object": ("def f(x):\n new = State()\n log.append(new)\n new.value = x.sum()", ""),
    "appended array": ("def f(x):\n y = x * 2\n log.append(y)\n y += 1", ""),
    "appended twice": ("def f(x):\n row = [1]\n log.extend([row, row])\n log[-1].append(x[0])", ""),
    "stored and returned": ("def f(x):\n state.value = row = [x[0]]\n return row", "log.append(state.value)"),
    "printed list": ("def f(x):\n row = [1]\n print(row)\n row.append(x[0])\n print(row)", ""),
    "printed object": ("def f(x):\n print(state)\n state.value += 1\n print(f'{state}', [state])", ""),
    "printed caller's list": ("def f(x):\n print(log)\n log.append(1)", ""),
    "printed enum member": (
        "Material.__str__ = lambda member: str(member.density)\n"
        "def f(x):\n print(Material.WOOD)\n Material.WOOD.density += 1",
        "",
    ),
    "printed str subclass": ("v = Label('a')\ndef f(x): print(v, [v], f'{v:3}')", "v = Label('b')"),
    "printed set": ("def f(x):\n seen = {1}\n print(seen)\n seen.add(2)", ""),
    "logged dict": (
        "d = {'a': 0.0}\ndef f(x):\n d['a'] += 1\n logger.warning('%s %s', d, state)\n d['a'] += 1",
        "state.value = 2.0",
    ),
}
#: These need Python.
FALLBACK_CASES = {
    "printed view": ("def f(x):\n d = {'a': 1}\n print(d.keys())\n d['b'] = 2", ""),
    "printed deque": ("def f(x):\n d = collections.deque([1])\n print(d)\n d.append(2)", ""),
    "printed strings": ("def f(x):\n names = np.array(['a'])\n print(names)\n names[0] = 'b'", ""),
    "printed cycle": ("def f(x):\n row = [0]\n row.append(row)\n print(row)", ""),
    **{
        f"custom operation reads {target}": (
            f"import ndflow\nop = ndflow.custom_op(lambda a: a * np.asarray({target}))\n"
            f"def f(x):\n global DEFAULT\n {target} = x * x\n return np.asarray(op(x))",
            "",
        )
        for target in ("DEFAULT", "Settings.scale")
    },
    "printed bytes": ("def f(x):\n data = bytearray(1)\n print(data)\n data[0] = 65", ""),
    "new str with attributes": ("def f(x):\n log.append(tag(Label('a'), x[0]))\n return log[-1].scale", ""),
    "new tuple with attributes": ("def f(x): return tag(Pair((1, 2)), x[0])", ""),
    "subclasses": ("def f(x): return x * len(Settings.__subclasses__())", "class Child(Settings): pass"),
}
CASES = ATTRIBUTE_CASES | NUMBER_CASES | MUTATION_CASES | FALLBACK_CASES


def describe_value(value):
    if type(value) in (tuple, list):
        return list(map(describe_value, value))
    return re.sub(r"0x[0-9a-f]+", "", repr((type(value), value, getattr(value, "scale", None))))


def observe_calls(decorate, source, change, capsys, directory):
    namespace, path = {"__name__": "program"}, directory / "program.py"
    path.write_text(PRELUDE + source)  # the AST front end reads the file
    exec(compile(PRELUDE + source, path, "exec"), namespace)
    function, observations = decorate(namespace["f"]), []
    for index in range(6):
        exec(change if index == 3 else "", namespace)
        result = function(np.arange(2.0) + index)
        observations.append(describe_value([result, namespace["state"], namespace["log"]]))
        observations.append(capsys.readouterr().out)
    return observations


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
@pytest.mark.parametrize("front_end", FrontEnd)
@pytest.mark.parametrize("name", CASES)
def test_compiled_calls_match_python(name, front_end, capsys, tmp_path):
    source, change = CASES[name]
    is_strict = front_end is FrontEnd.TRACER and name not in FALLBACK_CASES
    expected = observe_calls(lambda function: function, source, change, capsys, tmp_path)
    with force_front_end(front_end):
        actual = observe_calls(nf.jit(strict=is_strict), source, change, capsys, tmp_path)
    assert actual == expected


def use_library_functions(x):
    return np.cos(x) * math.sqrt(4.0) + round(2.5) + np.linalg.norm(x) + np.euler_gamma


@pytest.mark.parametrize("front_end", FrontEnd)
@pytest.mark.parametrize(
    ("module", "name", "replacement"),
    [
        (np, "cos", np.sin),
        (np, "cos", lambda x: x * 3),
        (np, "euler_gamma", 0.5),
        (np.linalg, "norm", np.sum),
        (math, "sqrt", math.exp),
        (builtins, "round", math.ceil),
    ],
)
def test_patched_library_name_is_guarded(module, name, replacement, front_end, monkeypatch):
    compiled, x = nf.jit(use_library_functions, strict=True), np.arange(3.0)
    with force_front_end(front_end):
        for is_patched in (False, False, True, True, False):
            with monkeypatch.context() as patch:
                if is_patched:
                    patch.setattr(module, name, replacement)
                np.testing.assert_allclose(compiled(x), use_library_functions(x))
