"""What the passes achieve, by counts: kernels, launches and bytes of scratch."""

import numpy as np
import pytest

import ndflow as nf
from tests.compiler.passes.plans import compile_and_check

rng = np.random.default_rng(0)


def test_a_pointwise_chain_and_its_reduction_need_no_memory():
    plan = compile_and_check(lambda x, y: np.sum(np.exp(-x) * y + 1, axis=1), *rng.random((2, 30, 50)))
    assert (plan.launches, plan.arena_bytes) == (1, 0)


def test_fusion_sees_through_transposes_and_reshapes():
    plan = compile_and_check(
        lambda x: np.tanh((x * 2).T[:, None].reshape(5, 2, 4) + 1).sum(), rng.random((8, 5)).T.copy().T
    )
    assert plan.launches == 1


def test_a_stencil_is_one_launch_a_step_between_two_buffers():
    def relax(u):
        for _ in range(20):
            u[1:-1, 1:-1] = 0.25 * ((u[2:, 1:-1] + u[:-2, 1:-1]) + (u[1:-1, 2:] + u[1:-1, :-2]))

    plan = compile_and_check(relax, rng.random((34, 34)))
    assert (plan.kernels, plan.launches, plan.arena_bytes) == (2, 21, 34 * 34 * 8 + 32)


def test_an_update_from_other_rows_and_columns_is_done_in_place():
    def eliminate(a):
        a[1:, 1:] -= a[1:, :1] * a[:1, 1:]

    plan = compile_and_check(eliminate, rng.random((40, 40)))
    assert (plan.launches, plan.arena_bytes) == (1, 0)


def test_a_loop_of_row_updates_is_one_kernel():
    def sweep(a, b):
        for i in range(1, 1001):
            a[i] = (1 - 1 / (i + 2)) * a[i - 1] + b[i]

    plan = compile_and_check(sweep, *rng.random((2, 1001, 16)))
    assert (plan.kernels, plan.launches) == (1, 1000)


def test_a_long_chain_is_cut_into_pieces_that_are_alike():
    def logistic(x):
        for _ in range(500):
            x = 2.5 * x * (1 - x)
        return x

    assert compile_and_check(logistic, rng.random(100)).kernels <= 3


def test_reductions_of_one_array_share_a_pass():
    plan = compile_and_check(
        lambda x: (x.sum(axis=1), (x * x).sum(axis=1), x.max(axis=1)), rng.random((64, 64))
    )
    assert (plan.launches, plan.arena_bytes) == (1, 0)


def test_unused_work_copies_and_fills_cost_nothing():
    def wasteful(x):
        np.exp(x)
        return x.copy()[::2] * np.ones(50) + np.arange(50)

    plan = compile_and_check(wasteful, rng.random(100))
    assert (plan.launches, plan.arena_bytes) == (1, 0)


def test_temporaries_share_the_arena():
    def smooth(x):
        for _ in range(30):
            x = np.concatenate([x[:1], (x[1:] + x[:-1]) / 2])
        return x

    assert compile_and_check(smooth, rng.random(1024)).arena_bytes <= 3 * 1024 * 8


@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_are_accurate_and_do_not_depend_on_the_threads(axis, dtype):
    x = rng.random((70, 90, 110)).astype(dtype)
    total = nf.function(lambda x: x.sum(axis=axis), strict=True)
    total(x)
    threads, results = nf.runtime._native.get_threads(), []
    try:
        for count in (1, 2, 5):
            nf.set_num_threads(count)
            results.append(total(x).numpy())
    finally:
        nf.set_num_threads(threads)
    assert "threaded" in str(total.explain(x))
    assert all(np.array_equal(result, results[0]) for result in results)
    exact = x.astype(np.longdouble).sum(axis=axis)
    assert (
        np.abs(results[0] - exact).max()
        <= np.abs(x.sum(axis=axis) - exact).max() + np.spacing(results[0]).max()
    )


def test_a_scaled_array_is_made_again_only_while_its_source_is_unchanged():
    def program(a, row):
        t = -a[1:]
        first = t.sum(axis=1)
        a[row] += 1
        return first, t.sum(axis=0)

    a = rng.random((200, 200))
    assert compile_and_check(lambda a: program(a, 0), a).arena_bytes < a.nbytes / 4
    compile_and_check(lambda a: program(a, 1), a)


def test_an_outer_product_is_made_again_from_copies_of_factors_that_change():
    def program(x):
        t = x[:, None] - x
        x *= t.sum(axis=1)
        return (t * x).max(axis=1)

    assert compile_and_check(program, rng.random(300), rtol=1e-9).arena_bytes < 300 * 300
