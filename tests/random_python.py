"""Random functions of ordinary Python, run compiled and undecorated while their state changes between calls.

    python -m tests.random_python FIRST_SEED COUNT

Each call also gets a new generator, instance, list and closure. The arithmetic is exact, so results,
exceptions, state and output have to be equal.
"""

import collections
import contextlib
import io
import linecache
import logging
import random
import re
import sys
import textwrap
import warnings
from unittest import mock

import numpy as np

import ndflow as nf
from ndflow._jit.graph_breaks import splitting

PRELUDE = """
import collections, contextlib, copy, dataclasses, enum, functools, heapq, json, logging, math, operator
import types, warnings
import numpy as np

class Mode(enum.Enum):
    FAST, SLOW = 1, 2

@dataclasses.dataclass(frozen=True)
class Boundary:
    kind: str
    width: int = 1

@dataclasses.dataclass
class Settings:
    rate: float
    steps: int

Pair = collections.namedtuple("Pair", "first second")

class Base:
    gain = 2.0
    def scaled(self, y):
        return y * self.gain
    def __str__(self):
        return f"{type(self).__name__}:{self.name}"

class Model(Base):
    made = 0
    def __init__(self, name):
        self.name, self.w, self.t, self._level, self.history = name, np.ones(2), 0, 1.0, []
    @property
    def level(self):
        return self._level + OFFSET
    @level.setter
    def level(self, value):
        self._level = value
    @functools.cached_property
    def first_level(self):
        return self._level
    def scaled(self, y):
        return super().scaled(y) + self.t
    @classmethod
    def count(cls):
        cls.made += 1
        return cls.made
    def __call__(self, y):
        return y + self.w
    def __len__(self):
        return len(self.name)
    def __lt__(self, other):
        return self._level * OFFSET < other._level * OFFSET

class Slotted:
    __slots__ = ("value", "spare")

class Fallback:
    def __getattr__(self, name):
        return TABLE.get(name, 3.0)

@contextlib.contextmanager
def doubled():
    global OFFSET
    OFFSET *= 2
    try:
        yield OFFSET
    finally:
        OFFSET /= 2

def make_counter():
    total = 0.0
    def add(amount):
        nonlocal total
        total += amount
        return total
    return add

@functools.lru_cache
def remembered(key):
    return len(NAME) + key

def helper(y, scale=2.0, *, shift=1.0):
    return y * scale + shift

def pairs():
    for key, value in TABLE.items():
        yield len(key) * value

def make_objects(seed):
    given = Model("given")
    given.w, given.rng = np.full(2, seed + 1.0), np.random.default_rng(seed + 100)
    total = make_counter()
    total(float(seed))
    GIVEN.append((np.random.default_rng(seed), given, [1.0, seed + 0.5], total))
    return GIVEN[-1]

GIVEN = []
OFFSET, COUNT, NAME, FLAG, MODE = 0.5, 3, "euler", True, Mode.FAST
W, TABLE, ITEMS, SEEN, LOG = np.arange(2.0), {"a": 1.0, "b": 2.0}, [1.0, 2.0, 4.0], {1}, []
QUEUE, GROUPS, PAIR = collections.deque([1.0], 3), collections.defaultdict(list), Pair(1.0, np.ones(2))
model, other, slotted, fallback = Model("heun"), Model("rk"), Slotted(), Fallback()
slotted.value = 1.0
edge, settings, space = Boundary("wall"), Settings(0.5, 10), types.SimpleNamespace(u=np.ones(2))
options, add = types.ModuleType("options"), make_counter()
ticks, logger = iter(range(10**6)), logging.getLogger("fuzz")
"""
_PRELUDE = compile(PRELUDE, "<random prelude>", "exec", dont_inherit=True)
linecache.cache["<random prelude>"] = (0, None, PRELUDE.splitlines(True), "<random prelude>")

NUMBERS = """
k ; n ; OFFSET ; COUNT ; len(NAME) ; model.level ; model.t ; model.first_level ; model.gain ; Model.count()
len(model) ; slotted.value ; getattr(slotted, "spare", 5) ; fallback.a ; fallback.c ; TABLE["a"]
TABLE.get("c", 7) ; ITEMS[0] ; ITEMS[-1] ; len(ITEMS) ; sum(ITEMS) ; max(ITEMS) ; sorted(ITEMS)[0] ; len(SEEN)
len(LOG) ; QUEUE[-1] ; PAIR.first ; PAIR._replace(first=k).first ; settings.rate
dataclasses.replace(settings, rate=k).steps ; getattr(options, "SCALE", 1) ; add(k) ; remembered(n)
sum(pairs()) ; MODE.value ; len(vars(space)) ; math.floor(k) ; float(x[0]) ; x.sum() ; len(f"{k}")
len(str(model)) ; len(repr(settings)) ; len("%s %d" % (NAME, COUNT)) ; copy.deepcopy(settings).rate
copy.copy(model).t ; dataclasses.asdict(settings)["steps"] ; len(json.dumps(TABLE))
sum(v for v in TABLE.values()) ; {Boundary("wall"): 1}.get(edge, 2) ; min(model, other)._level
abs(model.t - 2) ; functools.reduce(operator.add, ITEMS, 0) ; functools.partial(helper, shift=k)(1.0)
operator.attrgetter("t")(model) ; [*ITEMS, k][1] ; {**TABLE}["a"] ; len(GROUPS) ; (lambda: OFFSET + n)()
len(model.history) ; next(ticks) ; ITEMS.count(2.0)
"""
TESTS = """
FLAG ; not LOG ; k > 1 ; n % 2 ; model.t < 2 ; NAME == "euler" ; NAME.startswith("h") ; MODE is Mode.FAST
x is W ; edge == Boundary("wall") ; "c" in TABLE ; n in SEEN ; 2.0 in ITEMS ; hasattr(space, "v")
model is other ; x[0] > 1 ; isinstance(k, float) ; isinstance(x, np.ndarray) ; type(x.sum()) is np.float64
model < other ; ITEMS == [1.0, 2.0, 4.0] ; bool(model) ; (LOG or ITEMS) is ITEMS ; f"{model}" == "Model:heun"
f"{k:.1f}" == "1.5" ; helper is not np.sum and FLAG ; any(v > 2 for v in ITEMS) ; model in [other]
settings == Settings(0.5, 10) ; space.u is x
"""
ARRAYS = """
x ; y ; W ; model.w ; space.u ; PAIR.second ; model(y) ; model.scaled(x) ; helper(y) ; helper(x, NUMBER)
x * NUMBER ; y + NUMBER ; np.array(ITEMS[:2]) ; np.full(2, k) ; x + y
"""
STATEMENTS = """
y = ARRAY + ARRAY ; y = ARRAY * 1 ; s = NUMBER ; s = s + NUMBER ; y = ARRAY if TEST else y ; x[0] = NUMBER
W[1:] += 1 ; model.w = ARRAY + 1 ; model.t += 1 ; model.level = k ; other.t = model.t + 1 ; space.v = NUMBER
space.u = ARRAY ; slotted.spare = k ; settings.steps += 1 ; OFFSET = k ; COUNT += 1 ; FLAG = not FLAG
TABLE["c"] = k ; TABLE.pop("c", None) ; TABLE.setdefault("d", k) ; TABLE.update(a=k) ; del TABLE["b"]
del space.v ; ITEMS.append(k) ; ITEMS[0] = k ; ITEMS.reverse() ; ITEMS.sort() ; heapq.heappush(ITEMS, k)
ITEMS += [k] ; LOG.append(NUMBER) ; LOG.append((k, ARRAY * 2)) ; LOG.append("step")
LOG.append(f"{k} {x[0]:.1f}") ; model.history.append({"at": n, "y": y.sum()}) ; SEEN.add(n) ; SEEN.discard(1)
QUEUE.append(k) ; GROUPS[n % 2].append(k) ; setattr(options, "SCALE", k) ; print("step", NUMBER, ARRAY)
print(f"{model} {k!r} {y} {s}") ; print(settings, ITEMS, sep="|") ; print("plain") ; warnings.warn(f"at {k}")
logger.warning("%s of %s", k, x) ; s = Settings(k, n).rate ; LOG.append(Pair(k, n)) ; s = x[np.int64(n)]
s = np.linalg.inv(np.eye(2) * x[0])[0, 1] ; s = 1 / (k - 1)
"""
BLOCKS = [
    "if TEST:\nBLOCK",
    "if TEST:\nBLOCK\nelse:\nBLOCK",
    "for i in range(2):\nBLOCK",
    "for item in ITEMS[:2]:\n    s = s + item\n    if TEST:\n        break\nBLOCK",
    "try:\nBLOCK\n"
    "except (KeyError, IndexError, AttributeError, ZeroDivisionError, np.linalg.LinAlgError):\nBLOCK",
    "try:\nBLOCK\nfinally:\nBLOCK",
    "try:\nBLOCK\nexcept:\n    s = -1",
    "with doubled() as s:\nBLOCK",
    "with contextlib.suppress(LookupError):\nBLOCK",
    "if TEST:\n    raise ValueError(f'bad {k}')",
    "if TEST:\n    return y, s",
    "match edge:\n    case Boundary('wall', width):\n        s = width\n    case _:\n        s = 0",
    "with np.errstate(all='raise'):\n    y = y + 0 / x",
    "y = np.maximum(y * 2 - x, W) + np.minimum(y, x) * 2 - np.abs(y - W)\ns = next(ticks)\n"
    "y = np.abs(y - x * 2) + s - W * 2",
]
CHANGES = """
OFFSET += 1 ; COUNT += 1 ; NAME = "heun" ; FLAG = not FLAG ; MODE = Mode.SLOW ; W = W + 1 ; W[0] = 5
TABLE["a"] = 4.0 ; TABLE["c"] = 1.0 ; TABLE["b"] = 2 ; TABLE = dict(reversed(TABLE.items())) ; ITEMS[0] = 8.0
ITEMS.append(0.5) ; ITEMS = [2.0, 1.0] ; SEEN.add(2) ; LOG.clear() ; LOG.append(1) ; QUEUE.append(3.0)
PAIR = Pair(2.0, W) ; model.w = W ; model.t += 1 ; model.level = 4.0 ; model.name = "rk4" ; model.name = ""
model.gain = 3.0 ; Base.gain = 4.0 ; Model.gain = 5.0 ; other = model ; model = Model("new")
Model.__call__ = lambda self, y: -y ; Base.scaled = lambda self, y: y ; slotted.value = 2.0
slotted.spare = 1.0 ; space.v = 1.0 ; edge = Boundary("open") ; settings.rate = 2.0 ; settings.steps = 3
options.SCALE = 5 ; remembered.cache_clear() ; add(1.0) ; helper = lambda y, scale=1.0, shift=0.0: y + scale
helper.__defaults__ = (4.0,) ; len = lambda value: 2 ; add = make_counter()
"""


def _choices(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(" ; ")]


_KINDS = {"NUMBER": _choices(NUMBERS), "TEST": _choices(TESTS), "ARRAY": _choices(ARRAYS)}


def _filled(text, rng):
    for kind in ("ARRAY", "TEST", "NUMBER"):
        while kind in text:
            text = text.replace(kind, f"({rng.choice(_KINDS[kind])})", 1)
    return text


def _block(rng, depth):
    lines = []
    for _ in range(rng.randint(1, 4 - depth)):
        is_nested = depth < 2 and rng.random() < 0.25
        text = _filled(rng.choice(BLOCKS if is_nested else _choices(STATEMENTS)), rng)
        while "BLOCK" in text:
            text = text.replace("BLOCK", _block(rng, depth + 1), 1)
        lines.append(text)
    return textwrap.indent("\n".join(lines), "    ")


#: For each long-lived object, the arguments that can replace it.
_ARGUMENTS = {
    "model": ["given"],
    "ITEMS": ["values"],
    "add(": ["total("],
    "next(ticks)": ["int(rng.integers(8))", "int(given.rng.integers(8))"],
    "COUNT)": ["rng.integers(8))"],
    "LOG.append(": ["values.append(k) ; LOG.append(values) ; LOG.append("],
}
_REPLACEABLE = re.compile(rf"(?<![\w.])({'|'.join(map(re.escape, _ARGUMENTS))})")


def source_of(rng, uses_new_objects):
    body = f"{_block(rng, 0)}\n    return {_filled('y, s, NUMBER, TEST', rng)}\n"
    if uses_new_objects:
        # A generator of its own, so that a seed gives the same program and calls apart from these names.
        choose = random.Random(body).choice
        body = _REPLACEABLE.sub(lambda match: choose([match[0], *_ARGUMENTS[match[0]] * 2]), body)
    header = "def f(x, k, n, rng, given, values, total):\n    global OFFSET, COUNT, FLAG, ITEMS\n"
    return f"{header}    y, s = x, 0\n{body}"


def described(value, depth=0):
    """Something to compare: every type and number in a value."""
    cls = type(value)
    if isinstance(value, (np.ndarray, np.generic)):
        return (
            cls.__name__,
            str(value.dtype),
            repr((value + 0).tolist() if value.dtype != bool else value.tolist()),
        )
    if cls is float:
        return "float", repr(value + 0)
    if isinstance(value, (dict, list, tuple, collections.deque)) and depth < 6:
        return cls.__name__, [
            described(each, depth + 1) for each in (value.items() if isinstance(value, dict) else value)
        ]
    if cls.__name__ in ("Model", "Settings", "SimpleNamespace", "module") and depth < 6:
        return cls.__name__, described({k: v for k, v in vars(value).items() if k[:2] != "__"}, depth + 1)
    if cls is np.random.Generator:
        return value.bit_generator.state
    if cls.__name__ == "function":
        return described([cell.cell_contents for cell in value.__closure__], depth + 1)
    if cls.__name__ == "Slotted":
        return described([getattr(value, name, None) for name in cls.__slots__], depth + 1)
    return cls.__name__, repr(sorted(value) if cls is set else value)


_STATE = (
    "GIVEN OFFSET COUNT FLAG W TABLE ITEMS SEEN LOG QUEUE GROUPS model other slotted settings space options"
)


def _outcome(f, namespace, x, k, n):
    output, x = io.StringIO(), namespace["W"] if x is None else np.array(x)
    handler, logger = logging.StreamHandler(output), namespace["logger"]
    logger.addHandler(handler)
    with contextlib.redirect_stdout(output), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", nf.CompileWarning)
        warnings.showwarning = lambda message, *_: print("warning:", message)
        try:
            result = described(f(x, k, n, *namespace["make_objects"](len(namespace["GIVEN"]))))
        except Exception as error:
            result = "raises", type(error).__name__
    logger.removeHandler(handler)
    state = {name: described(namespace[name]) for name in _STATE.split()}
    hidden = (namespace["Model"].made, namespace["add"](0), namespace["ticks"].__length_hint__())
    return {
        "result": result,
        "output": output.getvalue(),
        "x": described(x),
        "hidden": described(hidden),
        **state,
    }


def difference(seed, calls=6, uses_new_objects=True):
    """None, or a report of the first call at which the compiled function differs from the plain one."""
    rng = random.Random(seed)
    source, name = source_of(rng, uses_new_objects), f"<random function {seed}>"
    sources = {name: (0, None, source.splitlines(True), name)} if seed % 4 else {}
    code = compile(source, name, "exec", dont_inherit=True)
    plain, other = ({"__name__": "random_function"} for _ in range(2))
    for namespace in (plain, other):
        exec(_PRELUDE, namespace)
        exec(code, namespace)
    compiled, history = nf.jit(other["f"]), []
    relevant = [each for each in _choices(CHANGES) if each.split(".")[0].split("[")[0].split()[0] in source]
    n = rng.randrange(3)
    # Arrays this small would never be worth a unit of their own.
    thresholds = (
        {"_CALL_COST_IN_C": -1, "_CALL_COST_IN_PYTHON": -1}
        if seed % 4 == 1
        else {"_CALL_COST_IN_C": splitting._CALL_COST_IN_C}
    )
    with mock.patch.multiple(splitting, **thresholds), mock.patch.dict(linecache.cache, sources):
        for _ in range(calls):
            for change in rng.sample(relevant + _choices(CHANGES)[:12], rng.choice((0, 0, 1, 2))):
                history.append(change)
                for namespace in (plain, other):
                    exec(change, namespace)
            x = (
                None
                if rng.random() < 0.05
                else [float(rng.choice((0, 1, 2, 2, 4))), float(rng.randrange(1, 9))]
            )
            k, n = rng.choice((0.5, 1.0, 1.5, 2.0, 3.0)), n if rng.random() < 0.8 else rng.randrange(3)
            history.append(f"f({x}, {k}, {n})")
            expected, found = _outcome(plain["f"], plain, x, k, n), _outcome(compiled, other, x, k, n)
            if found != expected:
                rows = [
                    f"{key}: {found[key]} for {expected[key]}"
                    for key in expected
                    if found[key] != expected[key]
                ]
                kinds = [type(each).__name__ for each in compiled._executables]
                return "\n".join([f"seed {seed}, {kinds}", source, "; ".join(history), *rows])
    return None


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    logging.getLogger("fuzz").propagate = False
    reports = 0
    for report in filter(None, map(difference, range(first, first + count))):
        reports += 1
        print(report, end="\n\n", flush=True)
    print(f"{reports} of {count} functions differ")
    sys.exit(bool(reports))
