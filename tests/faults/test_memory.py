"""Memory stays flat, goes with its owner, and runs out as a `MemoryError`."""

import gc
import sys
import weakref

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as xp
from ndflow.compiler.llvm import jit
from tests.faults.processes import CAP, measures_memory, output_of


def _growth(step, times):
    """How many more of Python's blocks, and of the process's bytes, are in use after that many steps."""

    def in_use():
        gc.collect()
        with open("/proc/self/statm") as status:
            return np.array([sys.getallocatedblocks(), int(status.read().split()[1]) * 4096])

    for _ in range(100):
        step()
    before = in_use()
    for _ in range(times):
        step()
    return in_use() - before


def _compiled_step():
    f, x = nf.function(lambda x, rate: (x * rate - np.mean(x), np.sum(x)), strict=True), np.ones(300)
    return lambda: f(x, 0.5)


def _callback_step():
    double = nf.custom_op(lambda x: x * 2)
    f, x = nf.function(lambda x: double(x + 1) + 1, strict=True), np.ones(300)
    return lambda: f(x)


def _failing_step():
    f, x = nf.function(lambda x, at: x[at] * x, strict=True), np.ones(300)
    f(x, np.int64(0))

    def step():
        with pytest.raises(IndexError):
            f(x, np.int64(300))

    return step


def _gradient_step():
    w = nf.Variable(1.0)

    def step():
        with nf.GradientTape() as tape:
            loss = w * w
        w.assign_sub(tape.gradient(loss, w))

    return step


def _eager_step():
    x, at = xp.ones((20, 20)), xp.arange(3)

    def step():
        x[at] = xp.concatenate([x[:1], x[1:3].T.T]) * (x[at] == x[0])
        return xp.split(x.reshape(-1), 2), bool(x[0, 0]), xp.asarray(x)

    return step


@measures_memory
@pytest.mark.parametrize(
    ("make", "times"),
    [
        (_compiled_step, 100_000),
        (_gradient_step, 10_000),
        (_callback_step, 3000),
        (_failing_step, 3000),
        (_eager_step, 3000),
    ],
)
def test_memory_is_flat(make, times):
    blocks, resident_bytes = _growth(make(), times)
    assert blocks < 500
    assert resident_bytes < 2 << 20


def test_operands_get_their_references_back():
    x, at = xp.ones((2, 2)), xp.arange(2)
    f = nf.function(lambda x, at: np.sort(x)[at], strict=True)

    def counts():
        f(x, at)
        x[at] = xp.stack([x[0]] * 2 + [x[at][0]] * 30)[at] < x
        x[at, at.sum() :] = x[at, at.sum() :]
        gc.collect()
        return [sys.getrefcount(each) for each in (x, at, x._data, at._data)]

    assert counts() == counts() == counts()


def test_kernels_and_constants_are_freed_with_their_function(monkeypatch):
    monkeypatch.setattr(jit, "RECENT_KERNELS", 0)
    before = set(jit._alive)
    f = nf.function(lambda x: np.tanh(x) * x - np.abs(x) / (x + x * x), strict=True)
    result = f(np.ones(5, np.float32))
    kernels = [weakref.ref(code) for key, code in jit._alive.items() if key not in before]
    assert kernels
    del f
    gc.collect()
    assert [each() for each in kernels] == [None] * len(kernels)
    assert result.shape == (5,)


@measures_memory
def test_a_failed_allocation_is_a_memory_error(tmp_path):
    script = """
    x = np.broadcast_to(1.0, 300 << 17)
    output = nf.function(lambda x: x + 1, strict=True)
    temporary = nf.function(lambda x: np.sum(np.cumsum(x)[::-1]), strict=True)
    eager, taped = lambda x: xp.asarray(x) + 1, nf.grad(lambda x: np.sum(x * x))
    for f in (output, temporary):
        f(x)
        f(x[:4])
    cap(200 << 20)
    for f in (output, temporary, eager, taped, nf.function(lambda x: x * 2)):
        try:
            f(x)
        except MemoryError:
            print(int(np.sum(f(x[:4]))))

    # What the pool keeps gives way to what is needed now.
    cap(200 << 20)
    for megabytes in (150, 120, 180):
        print(int(xp.empty(megabytes << 20, np.int8).size) >> 20)
    """
    assert output_of(tmp_path, CAP, script) == ["8", "10", "8", "8", "8", "150", "120", "180"]
