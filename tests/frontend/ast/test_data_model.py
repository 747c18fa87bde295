"""Objects behave as Python's data model says, whether the function compiles or falls back."""

import collections
import dataclasses
import enum
import io
import logging
import types
from typing import NamedTuple

import numpy as np
import pytest

import ndflow as nf
from tests.frontend.ast.comparing import agrees, assert_alike

SAMPLES = ([0.5, 2.5, -1.0], [3.5, 0.25, 1.5], [-2.0, -1.0, -3.0], [1.0, 4.0, 2.0, 0.5])


def assert_matches_python(function, make_arguments=tuple, observe=lambda result, *arguments: None):
    """Each call gets a new array and new objects. `observe` returns further values to compare."""
    compiled = nf.jit(function)
    for sample in SAMPLES * 2:
        outcomes = []
        for callee in (compiled, function):
            arguments = make_arguments()
            try:
                result = callee(np.array(sample), *arguments)
            except (LookupError, AttributeError) as error:
                result = (type(error), error.args if type(error) is KeyError else None)
            outcomes.append((result, arguments, observe(result, *arguments)))
        assert_alike(*outcomes)


@dataclasses.dataclass
class Rounded:
    value: float

    def __setattr__(self, name, value):
        super().__setattr__(name, float(round(value)))


@dataclasses.dataclass
class Length:
    metres: float
    calls: int = dataclasses.field(default=0, init=False)


class Doubled(Length):
    @property
    def metres(self):
        return self.stored

    @metres.setter
    def metres(self, value):
        self.stored = 2 * value

    def __post_init__(self):
        self.stored = 0.0


@dataclasses.dataclass
class Offset:
    value: float
    shift: dataclasses.InitVar[float] = 1.0

    def __post_init__(self, shift=0.0):  # noqa: RUF033
        self.value += shift


@dataclasses.dataclass(frozen=True)
class Frozen:
    values: np.ndarray


class Reversed(NamedTuple):
    first: float
    second: float

    def __getitem__(self, index):
        return self.first if index else self.second

    def count(self, value):
        return 7


Pair = collections.namedtuple("Pair", "left right")
Pair.__new__.__defaults__ = (5.0,)


class Base:
    scale = 1.0

    @classmethod
    def get_scale(cls):
        return cls.scale


class Derived(Base):
    scale = 3.0

    def apply(self, value):
        return super().get_scale() * value


@pytest.mark.parametrize(
    "evaluate",
    [
        lambda value: Rounded(value).value,
        lambda value: Length(value),
        lambda value: Doubled(value).metres,
        lambda value: Offset(value).value,
        lambda value: Reversed(value, 1.0)[0],
        lambda value: Reversed(value, 1.0).count(value),
        lambda value: Pair(value).right,
        lambda value: Derived().apply(value),
    ],
)
def test_classes_keep_their_hooks(evaluate):
    assert_matches_python(lambda x: evaluate(x[0]) if x[0] > 0 else None)


def test_augmented_assignment_to_a_frozen_field_raises():
    def shift(x, record):
        if x[0] > 0:
            record.values += 1.0

    assert_matches_python(shift, lambda: (Frozen(np.zeros(2)),))


def zero_selected(x, indices):
    x[indices] = 0.0
    return x


@pytest.mark.parametrize(
    "select",
    [
        lambda x, indices: x[indices],
        lambda x, indices: np.outer(x, x)[:, indices],
        lambda x, indices: np.take(x, indices),
        lambda x, indices: np.array(indices),
        zero_selected,
    ],
)
def test_a_list_of_indices_may_be_empty(select):
    def select_large(x):
        return select(x, [index for index in range(len(x)) if x[index] > 1.0])

    agrees(select_large, lambda rng: (rng.normal(size=4),), calls=8)


@pytest.mark.parametrize(
    "look_up",
    [lambda x, table: table[int(x[1])], lambda x, table: table["absent"], lambda x, table: table[1, 2]],
)
def test_a_key_error_holds_the_key(look_up):
    assert_matches_python(
        lambda x, table: look_up(x, table) if x[0] > 0 else 0.0, lambda: ({0: 1.0, 1: 2.0},)
    )


def test_the_keys_of_a_local_dict_may_depend_on_a_branch():
    def label(x):
        table = {}
        if x[0] > 1:
            table["high"] = x[1]
        else:
            table["low"] = x[2]
        return table.get("high", 0.0), table

    assert_matches_python(label)


@pytest.mark.parametrize("access", ["attribute", "property", "method"])
def test_the_state_of_an_enum_member_is_guarded(access):
    class Gas(enum.Enum):
        ARGON = 1

        @property
        def doubled(self):
            return 2 * self.mass

        def get_mass(self):
            return self.mass

    get_factor = {
        "attribute": lambda: Gas.ARGON.mass,
        "property": lambda: Gas.ARGON.doubled,
        "method": lambda: Gas.ARGON.get_mass(),
    }[access]

    def scale(x):
        return x * get_factor() * Gas.ARGON.value if x[0] > 0 else x

    compiled = nf.jit(scale, strict=True)
    for Gas.ARGON.mass in (4.0, 4.0, 9.0):
        assert_alike(compiled(np.ones(2)), scale(np.ones(2)))


def test_an_operator_of_an_enum_member_is_not_folded():
    calls = []

    class Sign(enum.Enum):
        PLUS = 1

        def __neg__(self):
            calls.append(None)
            return -1.0

    compiled = nf.jit(lambda x: x * -Sign.PLUS if x[0] > 0 else x)
    for sample in SAMPLES:
        compiled(np.array(sample))
    assert len(calls) == sum(sample[0] > 0 for sample in SAMPLES)


def record_signs(x, table):
    for value in x:
        if value > 1:
            table["large"] = value
        if value > 0:
            table["positive"] = value


def record_signs_as_attributes(x, record):
    for value in x:
        if value > 1:
            record.large = value
        if value > 0:
            record.positive = value


def test_new_keys_keep_their_insertion_order():
    assert_matches_python(record_signs, lambda: ({},))
    assert_matches_python(record_signs_as_attributes, lambda: (types.SimpleNamespace(),))


@pytest.mark.parametrize("first_is_aliased", [False, True])
def test_a_row_may_be_passed_beside_its_list_of_lists(first_is_aliased):
    def write_then_read(x, rows, row):
        total = 0.0
        for index in range(3):
            row[index] = float(x[index])
            total += rows[int(x[0] > 100)][index]
        return total

    compiled = nf.jit(write_then_read)
    for is_aliased in (first_is_aliased, True, False):
        rows = [[0.0] * 3 for _ in range(50)]
        assert compiled(np.ones(3), rows, rows[0] if is_aliased else [0.0] * 3) == 3.0 * is_aliased


def test_a_returned_row_is_the_callers_row():
    assert_matches_python(
        lambda x, rows: [row for row in rows if row[0] > x[0]],
        lambda: ([[float(index)] for index in range(50)],),
        lambda result, rows: result[-1] is rows[-1],
    )


@pytest.mark.parametrize(
    "describe",
    [lambda state: f"{state}", lambda state: str([state]), lambda state: "{0}".format(state)],  # noqa: UP030, UP032
)
def test_formatting_sees_earlier_stores(describe):
    def count_positive(x, state):
        for value in x:
            if value > 0:
                state.count += 1
        return describe(state)

    assert_matches_python(count_positive, lambda: (types.SimpleNamespace(count=0),))


def test_logging_sees_the_values_at_the_call():
    def collect_messages(decorate):
        logger, stream = logging.Logger("data_model"), io.StringIO()
        logger.addHandler(logging.StreamHandler(stream))

        @decorate
        def count_steps(x, counters):
            for _ in x:
                counters["steps"] += 1
                logger.warning("%s %s", "counters", (counters,))

        for sample in SAMPLES:
            count_steps(np.array(sample), {"steps": 0})
        return stream.getvalue()

    assert collect_messages(nf.jit) == collect_messages(lambda function: function)


def store_and_return(x, state):
    state.kept = kept = [value for value in x if value > 0]
    return kept


def store_twice(x, state):
    state.kept = state.other = [value for value in x if value > 0]
    return state.other


def store_on_one_path(x, state):
    kept, other = [value for value in x if value > 0], [x[0]]
    state.kept = kept if x[0] > 1 else other
    return kept


@pytest.mark.parametrize("function", [store_and_return, store_twice, store_on_one_path])
def test_a_stored_list_keeps_its_identity(function):
    assert_matches_python(
        function, lambda: (types.SimpleNamespace(),), lambda result, state: result is state.kept
    )


def test_a_dict_that_is_returned_twice_is_one_object():
    def repeat_summary(x):
        summary = {"peak": x[0] if x[0] > 0 else x[1]}
        return summary, summary

    assert_matches_python(repeat_summary, observe=lambda result: result[0] is result[1])


def test_a_logged_dict_sees_later_changes():
    def log_then_update(x, history):
        for value in x:
            entry = {"value": value}
            history.append(entry)
            if value > 0:
                entry["value"] = -value

    assert_matches_python(log_then_update, lambda: ([],))


def test_distinct_containers_still_compile():
    def partition(x, state, history):
        low, high = [], []
        for value in x:
            (low if value < 0 else high).append(value)
            entry = {"value": value, "sizes": [len(low), len(high)]}
            history.append(entry)
            state.last, state.total = value, value + 1
        state.low = low
        return high

    agrees(partition, lambda rng: (rng.normal(size=6), types.SimpleNamespace(), []))
