"""The Python effects of a body happen once for each row or iteration, and in order."""

import bisect
import collections
import contextlib
import functools
import heapq
import io
import itertools
import logging
import operator
import random
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core.collector import pause_garbage_collection
from ndflow.transforms.speculation import state

pytestmark = pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")

WEIGHTS = np.ones(2)
global_count = 0


class State:
    """The objects that a body changes. Each test makes one for the transform and one for the loop."""

    def __init__(self):
        self.count, self.log, self.table, self.members = 0, [], {}, set()
        self.queue, self.counter = collections.deque(maxlen=7), collections.Counter()
        self.groups, self.stream = collections.defaultdict(list), io.StringIO()
        self.ticks, self.generator = itertools.count(), random.Random(5)
        self.squares, self.buffer = (index**2 for index in range(1000)), np.zeros(2)
        self.digits = iter([0, 1, 2, 3] * 5)
        self.namespace = types.SimpleNamespace(count=0)
        count = 0

        def increment_cell():
            nonlocal count
            count += 1
            return count

        self.increment_cell = increment_cell

    def get_snapshot(self):
        return [
            *(self.count, [float(item) for item in self.log], self.table, self.members, list(self.queue)),
            *(self.counter, self.groups, self.stream.getvalue(), next(self.ticks), self.generator.random()),
            *(next(self.squares), self.buffer.tolist(), self.namespace.count, self.increment_cell()),
        ]


def increment_attribute(state, x):
    state.count += 1
    return x * state.count


def increment_namespace(state, x):
    setattr(state.namespace, "count", state.namespace.count + 1)  # noqa: B010
    return x * state.namespace.count


def increment_global(state, x):
    global global_count
    global_count += 1
    return x * global_count


def increment_item(state, x):
    state.table["calls"] = state.table.get("calls", 0) + 1
    return x * state.table["calls"]


def increment_numpy_element(state, x):
    state.buffer[0] += 1
    return x * state.buffer[0]


def increment_numpy_view(state, x):
    view = state.buffer[1:]
    view += 2
    return x * state.buffer[1]


def extend_in_place(state, x):
    log = state.log
    log += [1]
    return x * len(log)


def append_in_finally(state, x):
    try:
        return 2 * x
    finally:
        state.log.append(1)


def append_under_bare_except(state, x):
    try:
        state.log.append(1)
    except:  # noqa: E722
        return -x
    return x


def append_in_manager(state, x):
    @contextlib.contextmanager
    def record_block():
        state.log.append(1)
        yield
        state.log.append(2)

    with record_block():
        return x * len(state.log)


def iterate_generator(state, x):
    for square in state.squares:
        return x * square


def append_through_local_list(state, x):
    logs = []
    logs.append(state.log)
    logs[0].append(1)
    return x


BODIES = {
    **{
        function.__name__: function
        for function in (
            *(increment_attribute, increment_namespace, increment_global, increment_item, extend_in_place),
            *(increment_numpy_element, increment_numpy_view, append_in_finally, append_under_bare_except),
            *(append_in_manager, iterate_generator, append_through_local_list),
        )
    },
    "append_constant": lambda state, x: state.log.append(1) or x,
    "append_row": lambda state, x: state.log.append(nf.stop_gradient(x)) or x,
    "append_unbound": lambda state, x: list.append(state.log, 1) or x,
    "append_partial": lambda state, x: functools.partial(state.log.append, 1)() or x,
    "append_mapped": lambda state, x: x * len(list(map(state.log.append, (1, 2)))),
    "increment_cell": lambda state, x: x * state.increment_cell(),
    "add_member": lambda state, x: state.members.add(len(state.members)) or x,
    "append_to_deque": lambda state, x: state.queue.append(len(state.queue)) or x,
    "update_counter": lambda state, x: state.counter.update("ab") or x,
    "insert_default": lambda state, x: x + len(state.groups[len(state.groups)]),
    "set_item": lambda state, x: operator.setitem(state.table, len(state.table), 1) or x,
    "push_to_heap": lambda state, x: heapq.heappush(state.log, -len(state.log)) or x,
    "insert_sorted": lambda state, x: bisect.insort(state.log, -len(state.log)) or x,
    "advance_iterator": lambda state, x: x * next(state.ticks),
    "slice_iterator": lambda state, x: x * sum(itertools.islice(state.ticks, 2)),
    "search_iterator": lambda state, x: x * (1 in state.digits) * (3 in state.digits),
    "call_method_by_name": lambda state, x: operator.methodcaller("append", 1)(state.log) or x,
    "draw_from_random": lambda state, x: x * state.generator.random(),
    "write_to_stream": lambda state, x: x * state.stream.write("ab"),
    "print_to_stream": lambda state, x: print("step", file=state.stream) or x,
}


def run_while_loop(body, xs):
    return nf.while_loop(
        lambda i, total: i < len(xs), lambda i, total: (i + 1, total + body(xs[i])), (0, 0.0)
    )[1]


def sum_in_loop(body, xs):
    return sum([body(x) for x in xs])


#: Each gives the sum of `body` over the elements of `xs`.
DRIVERS = {
    "vmap": lambda body, xs: nf.vmap(body)(xs).sum(),
    "nested_vmap": lambda body, xs: nf.vmap(nf.vmap(body))(xs.reshape(2, 2)).sum(),
    "scan": lambda body, xs: nf.scan(lambda total, x: total + body(x), xs, 0.0)[-1],
    "while_loop": run_while_loop,
    "map_fn_in_vmap": lambda body, xs: nf.vmap(lambda row: nf.map_fn(body, row))(xs.reshape(2, 2)).sum(),
    "cond_in_map_fn": lambda body, xs: nf.map_fn(
        lambda x: nf.cond(x > 9, lambda: body(-x), lambda: body(x)), xs
    ).sum(),
}
TRANSFORMS = {
    "eager": lambda function: function,
    "jit": nf.jit,
    "grad": lambda function: lambda xs, state: nf.value_and_grad(function)(xs, state)[0],
}


def generate_rows(seed):
    return np.random.default_rng(seed).uniform(-1, 1, 4)


def run_calls(function):
    """The results and the final states of three calls, of which two share their objects."""
    global global_count
    global_count, first, second = 0, State(), State()
    results = [
        float(function(generate_rows(seed), state)) for seed, state in enumerate([first, first, second])
    ]
    return results, [first.get_snapshot(), second.get_snapshot(), global_count]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("body", BODIES)
def test_effects_match_a_loop(body, driver, transform):
    def make_function(drive, body=BODIES[body]):
        return lambda xs, state: drive(lambda x: body(state, x), xs)

    expected_results, expected_states = run_calls(make_function(sum_in_loop))
    results, states = run_calls(TRANSFORMS[transform](make_function(DRIVERS[driver])))
    assert_allclose(results, expected_results)
    assert states == expected_states


@pytest.mark.parametrize("decorate", [nf.jit, nf.function], ids=["jit", "function"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_output_shows_each_value(driver, decorate, capsys, caplog):
    def report(x):
        print(f"{x:.3f}")
        logging.getLogger("rows").warning("row %.3f", x)
        return x

    compiled = decorate(lambda xs: DRIVERS[driver](report, xs))
    for xs in map(generate_rows, range(3)):
        caplog.clear()
        compiled(xs)
        assert capsys.readouterr().out.split() == [f"{x:.3f}" for x in xs]
        assert caplog.messages == [f"row {x:.3f}" for x in xs]


def test_each_row_warns():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        nf.vmap(lambda x: warnings.warn("slow", stacklevel=1) or x)(generate_rows(0))
    assert len(caught) == 4


@pytest.mark.parametrize("is_warm", [False, True])
def test_compiled_function_has_its_effects_in_each_row(is_warm):
    log = []
    compiled = nf.jit(lambda x: log.append(1) or 2 * x)
    for seed in range(3):
        xs = generate_rows(seed).reshape(2, 2)
        if is_warm:
            nf.grad(lambda x: compiled(x).sum())(xs[0])
        log.clear()
        assert_allclose(nf.vmap(compiled)(xs), 2 * xs)
        assert log == [1, 1]


def test_gradients_follow_a_counter():
    xs, first, second = generate_rows(0), State(), State()
    assert_allclose(nf.vmap(nf.grad(lambda x: increment_attribute(first, x)))(xs), [1, 2, 3, 4])
    gradient = nf.jit(nf.grad(lambda xs: nf.map_fn(lambda x: increment_attribute(second, x), xs).sum()))
    assert_allclose([gradient(xs), gradient(xs)], [[1, 2, 3, 4], [5, 6, 7, 8]])


def test_list_that_a_compiled_call_has_stored_is_an_existing_object():
    @nf.jit
    def restart_log(xs, state):
        state.log = []
        return nf.map_fn(lambda x: state.log.append(1) or x, xs)

    for seed in range(3):
        restart_log(generate_rows(seed), state := State())
        assert state.log == [1] * 4


@pytest.mark.parametrize("transform", ["eager", "jit"])
def test_branch_that_is_not_taken_raises_nothing(transform):
    def reject():
        raise ValueError("negative")

    function = TRANSFORMS[transform](nf.vmap(lambda x: nf.cond(x < -5, reject, lambda: 2 * x)))
    assert_allclose(function(generate_rows(0)), 2 * generate_rows(0))
    with pytest.raises(ValueError, match="negative"):
        function(np.array([1.0, -9, 2, 3]))


def test_zero_rows_have_no_effect(capsys):
    state = State()

    def record(x):
        print(x)
        state.log.append(x)
        return increment_attribute(state, x)

    assert nf.vmap(record)(np.zeros((0, 3))).shape == nf.map_fn(record, np.zeros((0, 3))).shape == (0, 3)
    assert (state.log, state.count, capsys.readouterr().out) == ([], 0, "")


class Accumulator:
    def __init__(self):
        self.total = 0.0


@functools.cache
def get_scale(exponent):
    return 2.0**exponent


def change_only_new_objects(x):
    parts, table, accumulator, count = [], collections.defaultdict(list), Accumulator(), 0

    def increment():
        nonlocal count
        count += 1

    for index in (step for step in range(3)):
        parts.append(x * index)
        parts += [x]
        table[index].append(x)
        accumulator.total += x
        increment()
    weights = 2 * WEIGHTS
    weights[0] += 1
    parts.append(weights[0])
    logging.getLogger("rows").debug("disabled %s", x)
    with np.errstate(all="ignore"), contextlib.suppress(KeyError):
        parts.append({}["missing"])
    return sum(parts) + accumulator.total * count + next(iter(table.values()))[0] * get_scale(2)


@pytest.mark.parametrize("driver", DRIVERS)
def test_body_that_changes_only_its_own_objects_runs_without_a_loop(driver, monkeypatch):
    instances = []
    monkeypatch.setattr(Accumulator, "__del__", lambda self: instances.append(1), raising=False)
    xs = generate_rows(0)
    expected = [sum_in_loop(change_only_new_objects, row) for row in (xs, -xs, 2 * xs)]
    instances.clear()
    actual = nf.vmap(lambda row: DRIVERS[driver](change_only_new_objects, row))(np.array([xs, -xs, 2 * xs]))
    assert_allclose(actual, expected)
    assert len(instances) <= 2


def test_augmented_assignment_to_an_array_attribute_is_compiled():
    @nf.function(strict=True)
    def accumulate(xs):
        state = Accumulator()
        state.total = tnp.zeros(2)

        def add_row(x):
            state.total += x
            return x

        nf.map_fn(add_row, xs)
        return state.total

    assert_allclose(accumulate(np.ones(2_000_000)), 2_000_000)


def test_a_body_that_changes_its_own_list_does_not_search_the_reachable_data(monkeypatch):
    searches = []
    monkeypatch.setattr(state, "find_reachable", lambda roots: searches.append(roots) or {})

    def sum_multiples(row):
        terms = []
        for factor in (1, 2):
            terms.append(row * factor)
        return sum(terms)

    rows = np.arange(6.0).reshape(3, 2)
    with pause_garbage_collection():
        np.testing.assert_array_equal(nf.vmap(sum_multiples)(rows), 3 * rows)
    assert not searches
