"""Launches run a block of rows at a time only where that cannot change an answer."""

import numpy as np
import pytest

from ndflow.backends.cpu.schedule import tiling
from ndflow.compiler import chunking
from tests.compiler.passes.plans import compile_and_check
from tests.random_programs import generate

rng = np.random.default_rng(0)


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def test_temporaries_shrink_to_a_block():
    plan = compile_and_check(softmax, rng.random((1003, 300)))
    assert "pipelines: 1, which run 3" in plan.describe()
    assert plan.arena_bytes == 0


def test_products_join_by_rows_and_by_matrices():
    by_rows = compile_and_check(
        lambda x, w: softmax(np.tanh(x @ w) @ w), rng.random((1001, 40)), rng.random((40, 40)) / 40
    )
    by_matrices = compile_and_check(
        lambda q, k: softmax(q @ k.swapaxes(1, 2)) @ k, *rng.random((2, 9, 70, 20))
    )
    assert by_rows.arena_bytes == by_matrices.arena_bytes == 0


@pytest.mark.parametrize("order", "CF")
def test_a_matrix_between_two_vectors_is_read_once_and_in_its_own_order(order):
    a, (x, y) = np.array(rng.random((900, 900)), order=order), rng.random((2, 900))
    assert (
        "pipelines: 1, which run 2" in compile_and_check(lambda a, x, y: (a @ x, y @ a), a, x, y).describe()
    )


@pytest.mark.parametrize("order", "CF")
def test_a_sweep_is_shared_among_threads_across_its_direction(order):
    def sweep(a):
        for i in range(1, len(a)):
            a[i] = np.tanh(a[i] + 0.5 * a[i - 1])

    assert (
        "pipelines: 1" in compile_and_check(sweep, np.array(rng.random((60, 3001)), order=order)).describe()
    )


def test_rows_that_read_their_neighbours_are_not_pipelined():
    def diagonal_sweep(a):
        for i in range(1, len(a)):
            a[i, 1:] = np.tanh(a[i - 1, :-1] + a[i, 1:])

    def relax(u):
        u[1:-1] = np.tanh(u[2:] + u[:-2])

    assert "pipelines" not in compile_and_check(diagonal_sweep, rng.random((60, 3001))).describe()
    assert "pipelines" not in compile_and_check(relax, rng.random((600, 300))).describe()


@pytest.mark.parametrize("seed", range(2000, 2040))
def test_random_programs_cut_into_the_smallest_blocks_and_chunks(seed, monkeypatch):
    for name, value in {
        "_MIN_ROWS": 2,
        "_TILE_BYTES": 1,
        "_MIN_NANOSECONDS": 0,
        "_MIN_TILE_NANOSECONDS": 0,
    }.items():
        monkeypatch.setattr(tiling, name, value)
    monkeypatch.setattr(chunking, "_NANOSECONDS_PER_CHUNK", 1)
    program = generate(seed, length=20)
    function = program.function(np)
    compile_and_check(
        lambda *buffers: function(*program.arguments(buffers)),
        *program.buffers(0),
        rtol=program.tolerance,
        atol=program.tolerance,
    )


def test_a_sum_down_the_rows_shares_a_pipeline():
    def both_ways(a, x, y):
        left, right = y @ a, a @ x
        return left, right @ a, np.exp(a - right[:, None]).max(axis=0)

    draw = np.random.default_rng(0)
    plan = compile_and_check(both_ways, draw.random((1003, 700)), draw.random(700) / 700, draw.random(1003))
    assert "pipelines: 1," in plan.describe()
