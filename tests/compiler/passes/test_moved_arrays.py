"""Arrays that a plan moves, to a back buffer or to another layout."""

import threading

import numpy as np
import pytest

import ndflow as nf
from tests.compiler.passes.plans import compile_and_check, copy_arrays


def random(*shape):
    return np.random.default_rng(sum(shape)).random(shape)


def smooth(u):
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def test_only_an_odd_step_of_a_stencil_is_copied_back():
    def relaxed(steps):
        return compile_and_check(lambda u: [smooth(u) for _ in range(steps)] and None, random(60, 70))

    assert relaxed(20).launches - relaxed(10).launches == 10
    assert relaxed(11).launches - relaxed(10).launches == 2


def test_columns_are_walked_in_a_transposed_copy():
    def orthogonalise(a):
        for k in range(a.shape[1]):
            for j in range(k):
                a[:, k] -= 0.01 * (a[:, k] @ a[:, j]) * a[:, j]

    by_columns, by_rows = random(200, 12), np.asfortranarray(random(200, 12))
    assert compile_and_check(orthogonalise, by_columns, rtol=1e-9).arena_bytes >= by_columns.nbytes
    assert compile_and_check(orthogonalise, by_rows, rtol=1e-9).arena_bytes < by_rows.nbytes


def _step(rng, rows, columns):
    """A random line of a program on `u` and `v`."""
    i, j, k = int(rng.integers(rows)), int(rng.integers(1, columns)), int(rng.integers(1, 4))
    x, y = rng.permutation(["u", "v"])
    return str(
        rng.choice(
            [
                f"smooth({x})",
                f"smooth({x}); smooth({x})",
                f"{x}[{k}:] = 0.5 * ({x}[{k}:] + {x}[:-{k}])",
                f"{x}[:, :-{k}] += 0.1 * ({x}[:, {k}:] - {y}[:, {k}:])",
                f"np.minimum({x}, {x}[:, {j}, None] + {x}[{i}], out={x})",
                f"{x}[:, {j}] = {y}[:, {j} - 1]",
                f"{x}[{i}] = {x}[{i} - 1] * 0.5",
                f"{x}[{i}, {j}] += 1",
                f"{x}[index] = {y}[index[::-1]]",
                f"{x}[index[0]] *= 0.5",
                f"total += {x}.sum() + np.trace({y})",
                f"total += ({x} @ {y}.T)[0, 1]",
                f"{x} = {x}.copy(); smooth({x}); smooth({x})",
                f"{x} = np.cumsum({x}, axis={k % 2}) / 100",
                f"for c in range(1, {j + 1}): {x}[:, c] = 0.5 * ({x}[:, c] + {x}[:, c - 1] * {y}[:, c])",
                f"for c in range(1, {columns}): {x}[1:, c] = 0.5 * ({x}[1:, c] + {x}[:-1, c - 1])",
                f"for c in range(3 * {columns}): total += {x}[:, c // 3] @ {x}[::-1, {j}]",
            ]
        )
    )


def _program_and_arguments(seed, size):
    rng = np.random.default_rng(seed)
    rows, columns = map(int, rng.integers(size, size + 12, 2))
    lines = ["total = 0.0 * u[0, 0]", *[_step(rng, rows, columns) for _ in range(12)], "return total, u + 0"]
    scope = {"np": np, "smooth": smooth}
    exec("def program(u, v, index):\n    " + "\n    ".join(lines), scope)
    u, v = rng.random((rows, columns)), rng.random((columns, rows)).T.copy(rng.choice(["C", "F"]))
    return scope["program"], u, v, rng.permutation(rows)[:5]


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_of_stencils_and_sweeps_match_numpy(seed):
    compile_and_check(*_program_and_arguments(seed, 36), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_their_compiled_gradients_match_the_eager_ones(seed):
    program, *arguments = _program_and_arguments(seed, 96)
    gradient = nf.grad(lambda *arrays: sum(np.sum(np.sin(x)) for x in program(*arrays)), (0, 1))
    compiled = nf.function(gradient, strict=True)
    expected = compiled(*copy_arrays(arguments))
    for ours, theirs in zip(compiled(*copy_arrays(arguments)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6 * np.abs(theirs).max())


def test_an_error_leaves_the_writes_before_it_in_the_argument():
    def program(u, index):
        for step in range(4):
            smooth(u)
            for column in range(1, 200):
                u[:, column % 50] += 0.1 * u[:, column % 50 - 1]
            u[0, :2] = u[1][index[step]]

    compiled, index = nf.function(program, strict=True), np.zeros((4, 2), int)
    compiled(random(50, 50), index)
    index[2] = 50
    ours, theirs = random(50, 50), random(50, 50)
    for function, u in (compiled, ours), (program, theirs):
        with pytest.raises(IndexError):
            function(u, index)
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)


@pytest.mark.parametrize("sweeps", [0, 8])
def test_elements_that_the_program_leaves_alone_are_not_written(sweeps):
    def program(u):
        for _ in range(100):
            smooth(u)
        for column in list(range(1, 199)) * sweeps:
            u[:, column] = 0.5 * (u[:, column] + u[:, column - 1])

    compiled, u, finished = nf.function(program, strict=True), random(200, 200), threading.Event()
    compiled(u)
    worker = threading.Thread(target=lambda: ([compiled(u) for _ in range(30)], finished.set()))
    u[100, 0] = count = 0
    worker.start()
    while not finished.is_set():
        u[100, 0] += 1
        count += 1
    worker.join()
    assert u[100, 0] == count
