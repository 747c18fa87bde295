"""`fuse_program` is usable alone: its groups can be inspected and interpreted without a schedule or LLVM."""

import numpy as np
import pytest

from ndflow.compiler.kernel_ir import BufferKind, Statement
from ndflow.compiler.llvm import jit
from ndflow.compiler.pipeline import fuse_program
from tests.compiler.passes.plans import trace_program

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def forbid_code_generation(monkeypatch):
    monkeypatch.setattr(jit, "load", lambda kernels: pytest.fail("fuse_program generated machine code"))


def interpret_groups(fused, arrays):
    """Run each statement in NumPy, writing to `arrays`, and return the results."""
    memory = dict(zip(fused.input_buffers, arrays, strict=True))
    memory[fused.constants.buffer] = fused.constants.contents

    def view(shape, ref):
        data = memory.setdefault(ref.buffer, bytearray(ref.buffer.size))
        return np.ndarray(shape, ref.dtype, data, ref.offset, ref.strides)

    for statement in (statement for group in fused.groups for statement in group):
        target, *sources = (view(statement.shape, r) for r in (statement.target, *statement.sources))
        if statement.op == "reduce":
            axes = tuple(axis for axis, stride in enumerate(statement.target.strides) if not stride)
            target[...] = getattr(np, statement.combine).reduce(sources[0], axes, keepdims=True)
        else:
            target[...] = sources[0] if statement.op == "cast" else getattr(np, statement.op)(*sources)
    return [
        np.ndarray(var.shape, var.dtype, memory[buffer], 0, var.strides)
        for var, buffer in zip(fused.results, fused.result_buffers, strict=True)
    ]


def fuse_and_check(function, *arrays):
    """Return the fused groups, after comparing their results and writes with NumPy's."""
    fused = fuse_program(trace_program(function, *arrays), {})
    actual_inputs, expected_inputs = ([array.copy() for array in arrays] for _ in range(2))
    actual = [*interpret_groups(fused, actual_inputs), *actual_inputs]
    for found, expected in zip(actual, [function(*expected_inputs), *expected_inputs], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12)
    assert all(type(statement) is Statement for group in fused.groups for statement in group)
    return fused.groups


def list_ops(groups):
    return [[statement.op for statement in group] for group in groups]


def test_a_pointwise_chain_fuses_with_its_reduction():
    groups = fuse_and_check(lambda a, b: np.exp(a * b).sum(), rng.random(100), rng.random(100))
    assert list_ops(groups) == [["multiply", "exp", "reduce"]]
    assert groups[0][-1].target.buffer.kind is BufferKind.OUTPUT


def test_a_reduction_ends_its_group():
    def softmax(x):
        e = np.exp(x)
        return e / e.sum(axis=1, keepdims=True)

    assert list_ops(fuse_and_check(softmax, rng.random((20, 30)))) == [["exp", "reduce"], ["divide"]]


def test_dead_stores_are_eliminated():
    def overwrite(x, y):
        np.tanh(x)
        y[1:] = 0
        y[1:] = x[1:]
        return -x

    assert list_ops(fuse_and_check(overwrite, rng.random(50), rng.random(50))) == [["cast"], ["negative"]]


def test_a_stencil_is_not_fused_with_the_write_that_overlaps_it():
    def smooth(u):
        for _ in range(2):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])
        return u.sum()

    # Double buffering would merge each pair of groups, but it belongs to the CPU schedule.
    assert list_ops(fuse_and_check(smooth, rng.random(4096))) == [["add", "multiply"], ["cast"]] * 2 + [
        ["reduce"]
    ]
