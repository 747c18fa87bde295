"""Large ints, copies and views, identity, and arguments of built-in functions, against plain Python."""

import bisect
import collections
import copy
import heapq
import itertools
import math
import operator
import typing
import warnings

import numpy as np
import pytest

import ndflow as nf
from ndflow._jit.policy import FrontEnd, force_front_end


def describe_call(function, args):
    try:
        result = function(*args)
    except nf.CompileError:
        raise
    except Exception as error:
        result = error
    with np.printoptions(precision=9):
        return repr((result, args))


def assert_matches(function, calls, strict=False):
    compiled = nf.jit(function, strict=strict)
    with force_front_end(FrontEnd.AST), warnings.catch_warnings(action="ignore"):
        for args in calls:
            assert describe_call(compiled, copy.deepcopy(args)) == describe_call(
                function, copy.deepcopy(args)
            )


LARGE_INTS = [2**53, 2**53 + 1, -(2**53) - 1, 2**62 + 1, 2**63 - 1, -(2**63), 2**63 - 513, 7]


def test_int_and_float_compare_exactly():
    def compare(integers, reals):
        a, b = int(integers[0]), float(reals[0])
        return (
            a == b,
            a != b,
            a < b,
            a <= b,
            b < a,
            b <= a,
            a == reals[0],
            max(a, b),
            a == 2.0**53,
            b < 2**53 + 1,
        )

    reals = [float(value) for value in LARGE_INTS] + [math.nan, math.inf, 0.5]
    assert_matches(compare, [(np.array([a]), np.array([b])) for a in LARGE_INTS for b in reals], strict=True)


def test_large_ints_divide_convert_and_hash_exactly():
    def compute(integers):
        a, b = int(integers[0]), int(integers[1])
        return a / b, b / a, a / 4, float(a), len({a, float(a)})

    divisors = [3, 2**53 + 3, 10**17 + 1]
    assert_matches(compute, [(np.array([a, b]),) for a in LARGE_INTS for b in divisors], strict=True)


CONVERSIONS = {
    "ascontiguousarray": lambda x: np.ascontiguousarray(x),
    "asfortranarray": lambda x: np.asfortranarray(x),
    "asarray": lambda x: np.asarray(x),
    "asarray in C order": lambda x: np.asarray(x, order="C"),
    "array": lambda x: np.array(x, copy=None, order="F"),
    "astype": lambda x: x.astype(float, order="C", copy=False),
    "require": lambda x: np.require(x, requirements="C"),
    "require writeable": lambda x: np.require(x, requirements="W"),
    "ravel": lambda x: x.ravel(),
    "ravel in memory order": lambda x: x.T.ravel("K"),
    "ravel in any order": lambda x: x.T.ravel("A"),
    "reshape": lambda x: x.reshape(-1),
    "reshape of a product": lambda x: (2 * x.T).reshape(-1),
    "squeeze": lambda x: np.squeeze(x),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_conversion_shares_memory_as_in_numpy_for_every_size(name):
    convert = CONVERSIONS[name]

    def increment(matrix, column_count):
        converted = convert(matrix[:, :column_count])
        converted += 1
        return converted

    sizes = [(3, 4, 2), (4, 5, 3), (5, 6, 4), (3, 4, 4), (1, 4, 2), (4, 3, 1), (4, 1, 1)]
    assert_matches(increment, [(np.arange(1.0 * m * n).reshape(m, n), count) for m, n, count in sizes])


@pytest.mark.parametrize("name", ["ascontiguousarray", "reshape", "ravel"])
def test_returned_conversion_is_a_view_where_numpy_returns_one(name):
    convert = CONVERSIONS[name]
    compiled = nf.jit(lambda matrix, column_count: convert(matrix[:, :column_count]))
    for column_count in (2, 3, 4, 2):
        matrix = np.ones((3, 4))
        assert np.shares_memory(compiled(matrix, column_count), matrix) == (column_count == 4)


@pytest.mark.parametrize("overlaps", [np.shares_memory, np.may_share_memory])
def test_overlap_is_tested_on_each_call(overlaps):
    def compare(a, b):
        return overlaps(a, b), overlaps(a, a[1:]), overlaps(a * 1, a), overlaps(a[::2], a[1::2])

    compiled = nf.jit(compare)
    with warnings.catch_warnings(action="ignore"):
        for start in (4, 4, 2, 0, 4):
            base = np.ones(8)
            args = base[:4], base[start : start + 4]
            assert compiled(*args) == compare(*args)


@pytest.mark.parametrize("container", ["list", "long list", "dict", "cell", "object", "log"])
def test_array_that_a_differentiated_function_saves_keeps_its_final_value(container):
    class Holder:
        pass

    def compute_state(x, log):
        states, table, holder, last = (
            [x] * (1 + (container == "long list" and int(x[0] > 0))),
            {},
            Holder(),
            x,
        )

        def simulate(initial):
            nonlocal last
            state = initial * 1.0
            for _ in range(5 + (state[0] > 100)):
                for index in range(len(state)):
                    state[index] += np.sin(state @ state)
            if container == "dict":
                table["state"] = state
            elif container == "cell":
                last = state
            elif container == "object":
                holder.state = state
            else:
                (log if container == "log" else states).append(state)
            return state.sum()

        nf.grad(simulate)(x)
        return holder.state if container == "object" else table.get("state", last) + states[-1]

    compiled = nf.jit(compute_state)
    for seed in range(2):
        x, logs = np.random.default_rng(seed).random(3), ([], [])
        np.testing.assert_allclose(compiled(x, logs[0]), np.asarray(compute_state(x, logs[1])), rtol=1e-6)
        np.testing.assert_allclose(np.asarray(logs[0]), np.asarray(logs[1]), rtol=1e-6)


def test_aliased_rows_stay_one_list():
    def make_grid(x):
        row = [value for value in x if value > 0]
        return [row if value > 0 else [value] for value in x]

    compiled = nf.jit(make_grid, strict=True)
    for scale in (1.0, 2.0):
        grid = compiled(scale * np.array([1.0, -1, 2]))
        assert grid == [[scale, 2 * scale], [-scale], [scale, 2 * scale]] and grid[0] is grid[2]


UNIT = "m"


class Length:
    def __init__(self, value):
        self.value = value

    def __repr__(self):
        return f"{self.value} {UNIT}"


def test_repr_of_a_new_object_reads_the_current_global_and_array(capsys):
    def show_in_feet(x):
        global UNIT
        UNIT = "ft"
        if x[0] > 0:
            print(Length(x[0]))
        UNIT = "m"

    def show_and_scale(x):
        count = 1
        while x[0] < 4:
            print(Length(x), count)
            x, count = np.multiply(x, 2, out=x), count * 3

    for function in (show_in_feet, show_and_scale):
        compiled = nf.jit(function)
        for start in (1.0, 2.0):
            with warnings.catch_warnings(action="ignore"):
                compiled(np.array([start]))
            actual = capsys.readouterr().out
            function(np.array([start]))
            assert actual == capsys.readouterr().out


@typing.runtime_checkable
class HasValue(typing.Protocol):
    value: float


class Celsius(float):
    def __add__(self, other):
        return -1.0


class Stack(list):
    def append(self, item):
        super().append(2 * item)


class Defaults(dict):
    def __missing__(self, key):
        return 5.0


def delete_key(table, key):
    del table[key]
    return table


def store_items(x):
    table = {}
    for key in (int(x[0]), float(x[0]), x[0] > 0, True):
        table[key] = key
    return table


def append_and_get(items, value):
    items.append(value)
    return items


def unpack_pair(items):
    first, second = items
    return first + second


def find_nan(x):
    items = x.tolist()
    return items[1] in items, items.count(items[1]), items.index(items[1]), items == list(items)


def extend_with_itself(x):
    queue = collections.deque([x[0]])
    queue.extend(queue)
    return queue


def overwrite_during_product(x):
    items, sums = x.tolist(), []
    for a, b in itertools.product(items, items):
        items[0] = 9.0
        sums.append(a + b)
    return sums


class Immutable:
    __iadd__ = None

    def __add__(self, other):
        return other


EXPRESSIONS = [
    extend_with_itself,
    overwrite_during_product,
    lambda x: operator.iadd(Immutable(), x[0]),
    lambda x: iter([x[0]]).__next__(),
    lambda x: hasattr(Length(...), "value"),
    lambda x: list(itertools.product(range(2), repeat=0)),
    lambda x: bisect.bisect_left(x, 2.5, 0, -1),
    lambda x: heapq.heappop([value for value in x if value > 9]),
    lambda x: float(np.float32(x[0] / 10)) in {np.float32(x[0] / 10)},
    lambda x: [hasattr(float(x[0]), name) for name in ("__call__", "__name__", "shape", "real", "__len__")],
    lambda x: [hasattr(x, "__call__"), hasattr(x[0], "__dict__"), getattr(x[0], "__name__", None)],  # noqa: B004
    lambda x: isinstance(Length(x[0]), HasValue),
    lambda x: int(str(int(x[0]) + 10), base=16),
    lambda x: math.gcd(x[0], 4),
    lambda x: {1: 2}.get(1, default=x[0]),
    lambda x: max(x[0], x[2], default=1),
    lambda x: collections.deque([x[0], x[2]]).pop(0),
    lambda x: collections.deque([x[0]]) == [x[0]],
    lambda x: collections.deque([x[0]]) * 2,
    lambda x: delete_key(collections.Counter([int(x[0])]), 9),
    lambda x: dict([(int(x[0]), 1, 2)]),
    store_items,
    find_nan,
    lambda x: [(a, 1) == (b, 1) for a in [x.tolist()] for b in [a]],
    lambda x: operator.eq(*[(items[1],) for items in [x.tolist()] * 2]),
    lambda x: sorted((value, index) for index, value in enumerate(x.tolist())),
    lambda x: sorted(range(len(x)), key=lambda index: x[index] > 1.5, reverse=True),
    lambda x: len({value for value in x.tolist()}),  # noqa: C416
    lambda x: list({int(value) for value in x if value > 0}),
    lambda x: dict(collections.Counter(bool(value > 1) for value in x)),
    lambda x: Celsius(x[0]) + 1,
    lambda x: append_and_get(Stack(), x[0]),
    lambda x: Defaults()[int(x[0])],
    lambda x: max(value for value in x if value > 9),
    lambda x: [value for value in x if value > 9].pop(),
    lambda x: collections.deque(value for value in x if value > 9).popleft(),
    lambda x: [value for value in x if value > 0].pop(7),
    lambda x: [value for value in x if value > 0].index(9.0),
    lambda x: [value for value in x if value > 0].remove(9.0),
    lambda x: (x[0], x[2])[int(x[0]) + 5],
    lambda x: unpack_pair([value for value in x if value > 2.5]),
    lambda x: unpack_pair(x),
    lambda x: x[int(x[0]) + 7],
    lambda x: 1 // (int(x[0]) - int(x[0])),
    lambda x: Length(x[0]).width if x[0] > 1 else 0,
]


@pytest.mark.parametrize("function", EXPRESSIONS, ids=lambda function: str(function.__code__.co_firstlineno))
def test_expression_has_the_result_or_the_exception_of_python(function):
    assert_matches(
        function, [(np.array(values),) for values in ([1.0, 2, 3], [2.0, math.nan, 1], [3.0, 1, 1])]
    )


def test_draws_follow_numpy():
    def draw(scale):
        np.random.seed(3)
        return np.random.sample(2), np.random.ranf(), np.random.normal(0, scale[0])

    assert_matches(draw, [(np.array([scale]),) for scale in (1.0, -0.0, -1.0, math.nan)], strict=True)


def test_broadcast_to_the_same_shape_is_read_only():
    compiled = nf.jit(lambda x: np.broadcast_to(x, x.shape))
    with force_front_end(FrontEnd.AST):
        assert not any(compiled(np.ones(2)).flags.writeable for _ in range(2))


def test_absent_attribute_of_numpy_is_guarded(monkeypatch):
    compiled = nf.jit(lambda x: x * getattr(np, "gain", 2))
    with force_front_end(FrontEnd.AST):
        assert compiled(np.ones(1)) == 2
        monkeypatch.setattr(np, "gain", 3, raising=False)
        assert compiled(np.ones(1)) == 3


def test_subclasses_of_built_in_types_keep_their_methods():
    def use(x, number, items, table):
        return (number + x[0], append_and_get(items, x[0]), table["absent"]) if x[0] > 0 else None

    assert_matches(use, [(np.array([start]), Celsius(start), Stack(), Defaults()) for start in (1.0, 2.0)])


def test_identity_and_attributes_of_a_float_argument():
    def inspect_float(x, a, b):
        return x * a, a is b, a is None, a is math.nan, hasattr(a, "shape"), hasattr(a, "__len__"), type(a)

    compiled = nf.jit(inspect_float)
    with warnings.catch_warnings(action="ignore"):
        for a in (1.5, 2.5, 3.5, math.nan, 4.5):
            for b in (a, a + 0.0):
                assert repr(compiled(np.ones(1), a, b)) == repr(inspect_float(np.ones(1), a, b))
