"""Branches and loops give what plain Python gives, in every mode and under every transform."""

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core import trees
from ndflow.core.errors import NoValueError
from tests import modes

pytestmark = pytest.mark.usefixtures("with_batching_errors")

ROWS = np.array([[0.3, 1.1, 0.7, 1.6], [1.9, 0.4, 1.3, 0.8], [-0.6, 0.9, 0.2, 1.4]])
MIXING = np.random.default_rng(0).uniform(-0.5, 0.5, (4, 4))


class Plain:
    """The four functions, as Python on NumPy arrays."""

    @staticmethod
    def cond(pred, true_fn, false_fn):
        return true_fn() if pred else false_fn()

    @staticmethod
    def while_loop(cond, body, loop_vars, maximum_iterations=10**9):
        loop_vars = trees.map_leaves(np.copy, loop_vars)
        while maximum_iterations and cond(*loop_vars):
            loop_vars, maximum_iterations = body(*loop_vars), maximum_iterations - 1
        return loop_vars

    @staticmethod
    def scan(fn, elems, initializer=None, reverse=False):
        rows = list(elems)[:: -1 if reverse else 1]
        states = [rows.pop(0)] if initializer is None else []
        state = trees.map_leaves(np.copy, states[0] if states else initializer)
        for row in rows:
            state = fn(state, row)
            states.append(trees.map_leaves(np.copy, state))
        return trees.map_leaves(lambda *leaves: np.stack(leaves[:: -1 if reverse else 1]), *states)

    @staticmethod
    def map_fn(fn, elems):
        return np.stack([fn(row) for row in elems])


def guarded_root(flow, xp, x):
    return flow.cond(x[0] > 0, lambda: xp.sqrt(x * x[0]) @ xp.outer(x, x), lambda: xp.log(-x[0]) * x)


def branches_that_write(flow, xp, x):
    y = x * 1

    def scale():
        y[1:] *= y[:-1]

    def scatter():
        y[xp.asarray([0, 2])] = x[1] ** 2

    flow.cond(x[0] > 1, scale, scatter)
    return y


def bad_index_in_untaken_branch(flow, xp, x):
    at = (x[0] * 9).astype(int)
    return flow.cond((at >= 0) & (at < 4), lambda: x[at] * x, lambda: x * x)


def recurrent_cell(flow, xp, x):
    weights = xp.outer(x, x) * MIXING
    return flow.scan(lambda h, row: xp.tanh(weights.T @ h + row), xp.outer(xp.arange(6.0), x) / 5, x)


def reversed_products(flow, xp, x):
    return flow.scan(lambda total, row: total * row + 1, x, reverse=True)


def swapping_pair(flow, xp, x):
    first, second = flow.scan(lambda pair, row: (pair[1], pair[0] * row + pair[1]), x, (x, x[::-1]))
    return first * second


def mapped_with_tally(flow, xp, x):
    tally = xp.ones(2)

    def visit(row):
        tally[1] += row * tally[0]
        tally[0] = xp.sin(tally[1])
        return row * tally

    return flow.map_fn(visit, x) + tally


def growing_until_large(flow, xp, x):
    return flow.while_loop(lambda y: xp.sum(y) < 12, lambda y: (y + 0.3 * xp.sqrt(y * y + x * x),), (x,))[0]


def limited_iterations(flow, xp, x):
    return flow.while_loop(lambda y: y[0] < 2, lambda y: (y * 1.3 + x / 9,), (x,), maximum_iterations=3)[0]


def filling_in_place(flow, xp, x):
    def step(i, y):
        y[i] = y[i - 1] * xp.cos(y[i])
        return i + 1, y

    return flow.while_loop(lambda i, y: i < 4, step, ((x[0] > 1).astype(int) + 1, x))[1]


def overlapping_captures(flow, xp, x):
    y = x * 1
    left, right = y[:-1], y[1:]

    def step(row):
        right[...] += xp.sin(left) * row
        return left[1]

    return flow.map_fn(step, x) + y


def branch_in_scan(flow, xp, x):
    return flow.scan(
        lambda s, row: flow.cond(row > 1, lambda: s * xp.log(row - 1), lambda: s + row**2), x, x[1]
    )


def while_in_scan(flow, xp, x):
    def step(total, row):
        return flow.while_loop(lambda s: s < 3 * row, lambda s: (s * 1.2 + row * row,), (total / 2,))[0]

    return flow.scan(step, x, x[1])


def loop_that_ends_only_where_taken(flow, xp, x):
    def doubled():
        return flow.while_loop(lambda s: s < 5, lambda s: (s * (1 + x[1]),), (x[0],))[0] * x

    return flow.cond(x[0] > 0, doubled, lambda: x * x)


def scan_in_scan(flow, xp, x):
    return flow.scan(lambda h, row: flow.scan(lambda s, v: xp.sin(s * row + v), h, row), x, x)


def complex_state(flow, xp, x):
    return xp.abs(flow.scan(lambda z, row: z * xp.exp(1j * row) + row, x, x[0] + 1j))


PROGRAMS = [
    *(guarded_root, branches_that_write, bad_index_in_untaken_branch, recurrent_cell, reversed_products),
    *(swapping_pair, mapped_with_tally, growing_until_large, limited_iterations, filling_in_place),
    *(overlapping_captures, branch_in_scan, while_in_scan, loop_that_ends_only_where_taken, scan_in_scan),
    complex_state,
]
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)


def ours(program):
    return lambda x: program(nf, tnp, x)


def loss_of(program):
    return lambda x: tnp.sum(tnp.sin(program(nf, tnp, x)))


def expected_values(program):
    return np.stack([program(Plain, np, x) for x in ROWS])


def expected_gradients(program):
    return np.stack(
        [modes.numerical_gradient(lambda x: np.sin(program(Plain, np, x)).sum(), x) for x in ROWS]
    )


def assert_close(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-5, atol=1e-6)


def on_each_row(function):
    return np.stack([np.asarray(function(tnp.array(x))) for x in ROWS])


def traced(function):
    return lambda x: modes.composed(function, np.asarray(x))


def compiled_once(function):
    fast = nf.function(function, strict=True)
    fast(tnp.array(ROWS[0]))
    found = on_each_row(fast)
    assert fast.experimental_get_tracing_count() == 1
    return found


@each_program
def test_values(program):
    expected = expected_values(program)
    assert_close(on_each_row(ours(program)), expected)
    assert_close(on_each_row(traced(ours(program))), expected)
    assert_close(nf.vmap(ours(program))(ROWS), expected)
    assert_close(nf.vmap(nf.vmap(ours(program)))(np.stack([ROWS, ROWS[::-1]])), [expected, expected[::-1]])


@each_program
def test_gradients(program):
    expected, loss = expected_gradients(program), loss_of(program)
    assert_close(on_each_row(nf.grad(loss)), expected)
    assert_close(on_each_row(traced(nf.grad(loss))), expected)
    assert_close(nf.vmap(nf.grad(loss))(ROWS), expected)
    assert_close(nf.grad(lambda rows: nf.vmap(loss)(rows).sum())(ROWS), expected)


@each_program
def test_compiled_values_and_gradients_need_one_recording(program):
    def both(x):
        value, gradient = nf.value_and_grad(loss_of(program))(x)
        return tnp.append(gradient, value)

    found = compiled_once(both)
    assert_close(found[:, :-1], expected_gradients(program))
    assert_close(found[:, -1], [np.sin(value).sum() for value in expected_values(program)])


@each_program
def test_forward_mode_and_second_derivatives_of_traced_bodies(program):
    x, direction, loss = ROWS[1], ROWS[0], loss_of(program)
    assert_close(
        traced(lambda x: nf.jvp(loss, (x,), (direction,))[1])(x), expected_gradients(program)[1] @ direction
    )
    assert_close(traced(nf.hessian(loss))(x), np.asarray(nf.hessian(loss)(x)))


@pytest.mark.parametrize("program", [recurrent_cell, guarded_root, growing_until_large])
def test_one_persistent_tape_differentiates_a_traced_body_twice(program):
    def second(x):
        with nf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            first = tape.gradient(loss_of(program)(x), x)
        return tape.gradient(first, x)

    assert_close(traced(second)(ROWS[1]), np.asarray(nf.hessian(loss_of(program))(ROWS[1])).sum(0))


def test_a_compiled_gradient_stays_right_for_far_more_iterations_than_it_first_saw():
    def decayed(rate, iterations):
        return nf.while_loop(lambda i, y: i < iterations, lambda i, y: (i + 1, y * rate), (0, 1.0))[1]

    gradient = nf.function(nf.grad(decayed), strict=True)
    for iterations in (3, 0, 1024, 1025, 5000):
        assert_close(
            gradient(tnp.array(0.9999), tnp.array(iterations)), iterations * 0.9999 ** (iterations - 1)
        )
    assert gradient.experimental_get_tracing_count() == 1


def test_a_long_scan_is_traced_once_and_not_unrolled():
    totals = nf.function(lambda rows: nf.scan(lambda total, row: total + row, rows), strict=True)
    np.testing.assert_array_equal(totals(tnp.arange(100_000.0)), np.cumsum(np.arange(100_000.0)))
    assert totals._executables[0].operation_count < 20


def test_only_the_taken_branch_runs_eagerly():
    taken = []
    nf.cond(tnp.array(2) > 1, lambda: taken.append("yes"), lambda: taken.append("no"))
    assert taken == ["yes"]


@pytest.mark.parametrize("mode", modes.MODES.values(), ids=modes.MODES)
class TestInEveryMode:
    def test_structures_are_kept(self, mode):
        def run(x):
            chosen = nf.cond(x[0] > 0, lambda: {"a": x, "b": (0, None)}, lambda: {"a": -x, "b": (1, None)})
            grown = nf.while_loop(lambda i: i < 3, lambda i: i + 1, [chosen["b"][0]])
            return chosen["a"], grown, nf.map_fn(lambda pair: {"sum": pair[0] + pair[1]}, (x, x))

        first, grown, mapped = mode(run, ROWS[2])
        assert_close(first, -ROWS[2])
        assert grown == [3]
        assert_close(mapped["sum"], 2 * ROWS[2])

    def test_an_integer_start_widens(self, mode):
        assert_close(mode(lambda x: nf.scan(lambda s, row: s + row, x, 0), ROWS[0]), ROWS[0].cumsum())

    def test_a_python_float_start_takes_the_dtype_of_the_rows(self, mode):
        assert mode(lambda x: nf.scan(tnp.add, x, 0.0), ROWS[0].astype(np.float32)).dtype == np.float32

    def test_a_body_may_print(self, mode, capsys):
        call_count = 2 if mode in (modes.compiled, modes.batched) else 1
        mode(lambda x: nf.map_fn(lambda row: print(f"row {row:.1f}") or row, x), ROWS[0])
        assert capsys.readouterr().out.splitlines() == [f"row {row:.1f}" for row in ROWS[0]] * call_count

    def test_no_rows_and_one_row(self, mode):
        assert mode(lambda x: nf.map_fn(lambda row: row[:2], x[:0]), ROWS).shape == (0, 2)
        assert mode(lambda x: nf.scan(tnp.add, x[:0], x[0]), ROWS).shape == (0, 4)
        assert_close(mode(lambda x: nf.scan(tnp.add, x[:1]), ROWS), ROWS[:1])

    def test_loop_variables_are_copies(self, mode):
        def run(x):
            def halve(y):
                y *= 0.5
                return (y,)

            return nf.while_loop(lambda y: y[1] > 0.5, halve, (x,))[0], x

        assert_close(mode(run, ROWS[0]), [ROWS[0] / 4, ROWS[0]])

    def test_the_output_signature_gives_dtypes_and_checks_shapes(self, mode):
        signature = (nf.float32, nf.TensorSpec([None], nf.float64))
        found = mode(lambda x: nf.map_fn(lambda row: (row[0], row), x, fn_output_signature=signature), ROWS)
        assert [each.dtype for each in found] == [np.float32, np.float64]
        with pytest.raises(ValueError, match="fn_output_signature"):
            mode(lambda x: nf.map_fn(lambda row: row, x, fn_output_signature=nf.TensorSpec([3])), ROWS)

    def test_a_bad_index_in_an_iteration_that_runs_raises(self, mode):
        with pytest.raises(IndexError):
            mode(
                lambda x: nf.while_loop(lambda i, s: i < 9, lambda i, s: (i + 1, s + x[i]), (0, 0.0)),
                np.ones(7),
            )

    def test_a_gradient_may_be_taken_inside_a_body(self, mode):
        def descend(x):
            slope = nf.grad(lambda y: tnp.sum((y - x) ** 2))
            return nf.while_loop(
                lambda y: abs(y - x).max() > 1e-9, lambda y: (y - 0.3 * slope(y),), (0 * x,)
            )[0]

        assert_close(mode(descend, ROWS[0]), ROWS[0])


def test_a_failing_check_in_an_inactive_row_is_not_raised():
    def factor(matrix):
        return nf.cond(matrix[0, 0] > 0, lambda: tnp.linalg.cholesky(matrix), lambda: matrix)

    assert_close(nf.vmap(factor)(np.stack([4 * np.eye(2), -np.eye(2)])), [2 * np.eye(2), -np.eye(2)])


def test_a_compiled_body_that_needs_a_value_runs_as_python():
    @nf.function
    def positive_part(x):
        return nf.map_fn(lambda row: row if row > 0 else 0 * row, x)

    for x in ROWS:
        assert_close(positive_part(x), np.maximum(x, 0))


def test_each_iteration_draws_anew_and_its_gradient_uses_the_same_draw():
    def noisy(x):
        return nf.while_loop(lambda i, y: i < 6, lambda i, y: (i + 1, y * tnp.random.uniform(1, 2)), (0, x))[
            1
        ]

    def scanned(x):
        return nf.scan(lambda y, row: y * tnp.random.uniform(1, 2), tnp.ones(6), x)[-1]

    for function in (noisy, scanned):
        fast = nf.function(nf.value_and_grad(function), strict=True)
        for seed in (0, 1):
            np.random.seed(seed)
            expected = np.random.uniform(1, 2, 6).prod()
            np.random.seed(seed)
            assert_close(fast(tnp.array(2.0)), [2 * expected, expected])


def test_a_condition_that_draws_keeps_to_numpys_stream():
    def count(x):
        return nf.while_loop(lambda n: tnp.random.uniform() < 0.9, lambda n: n + x, 0)

    np.random.seed(3)
    expected = (np.random.uniform(size=99) < 0.9).argmin()
    np.random.seed(3)
    assert modes.composed(count, np.array(1.0)) == expected > 0


def test_a_batch_of_loops_may_be_empty():
    counting = nf.vmap(lambda x: nf.while_loop(lambda y: y < 3, lambda y: y + 1, x))
    assert counting(np.zeros(0)).shape == (0,)


def test_batched_branches_must_agree():
    with pytest.raises(NoValueError, match=r"float64\[4\] and float64\[3\]"):
        nf.vmap(lambda x: nf.cond(x[0] > 0, lambda: x, lambda: x[1:]))(ROWS)


def test_an_array_that_escapes_from_a_body_has_its_value():
    escaped = []
    nf.vmap(lambda x: nf.map_fn(lambda row: escaped.append(row * 2) or row, x))(ROWS)
    assert_close(np.array(escaped), 2 * ROWS.ravel())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nf.cond(tnp.ones(2) > 0, int, int), ValueError, "one truth value"),
        (lambda: nf.cond(True, 1, 2), TypeError, "functions"),
        (lambda: nf.scan(tnp.add, tnp.ones(0)), ValueError, "initializer"),
        (lambda: nf.map_fn(sum, (tnp.ones(2), tnp.ones(3))), ValueError, "one leading size"),
        (lambda: nf.while_loop(lambda a, b: a < 1, lambda a, b: (a,), (0, 0)), ValueError, "variables are"),
        (lambda: nf.while_loop(bool, abs, (0,), maximum_iterations=1.5), TypeError, "one integer"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("mode", [modes.eager, modes.composed, modes.compiled])
def test_a_body_may_pause_the_tape_around_it(mode):
    def gradient(x):
        def step(row):
            with tape.stop_recording():
                fixed = row * 1
            return row * fixed

        with nf.GradientTape() as tape:
            tape.watch(x)
            y = nf.map_fn(step, x)
        return tape.gradient(y, x)

    assert_close(mode(gradient, ROWS[0]), ROWS[0])


def test_a_compiled_loop_may_write_arguments_that_overlap():
    @nf.function(strict=True)
    def accumulate(before, after):
        def step(i):
            after[i] += before[i]
            return (i + 1,)

        nf.while_loop(lambda i: i < len(after), step, (0,))

    for scale in (1.0, 2.0):
        x = scale * np.arange(9.0)
        accumulate(x[:-1], x[1:])
        assert_close(x, scale * np.arange(9.0).cumsum())
