"""Loop rerolling: restores a Python loop over elements, which tracing unrolled.

    x[1] = f(x[0]); y[1] = g(x[1])
    x[2] = f(x[1]); y[2] = g(x[2])      =>      for i in range(1, n): x[i] = f(x[i - 1]); y[i] = g(x[i])
    ...

It runs after memory planning, and looks for scalar launches that repeat with evenly spaced addresses.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ndflow.compiler.kernel_ir import BufferKind, Failure, Launch, MemRef, Step
from ndflow.compiler.llvm.kernel import LoopNest, Node, Operand
from ndflow.compiler.passes.scalar_replacement import AffineAccess, forward_stores

#: With fewer scalar launches in a plan, another kernel is not worth its compile time.
_MIN_LAUNCHES = 512
_MIN_ITERATIONS = 6
_MAX_PERIOD = 12


def _is_scalar(step: Step) -> bool:
    return type(step) is Launch and type(step.kernel) is LoopNest and not step.kernel.rank


def _find_distances(first: Launch, second: Launch) -> list[int] | None:
    """Return the byte distance between corresponding operands, or None if the launches differ otherwise."""
    if first.kernel is not second.kernel or first.failures != second.failures:
        return None
    distances = []
    pairs: Any = zip(first.kernel_arguments, second.kernel_arguments, strict=True)
    for one, other in pairs:
        a, b = one.buffer, other.buffer
        if a is not b and not (a.kind is b.kind is BufferKind.SCRATCH):
            return None
        distances.append(b.offset + other.offset - a.offset - one.offset)
    return distances


def _count_iterations(launches: Sequence[Launch], start: int, period: int) -> tuple[int, list[list[int]]]:
    """Return the number of complete iterations from `start`, and the strides of each launch in the body."""
    strides: list[list[int]] = []
    index = start
    while index + period < len(launches):
        distances = _find_distances(launches[index], launches[index + period])
        if distances is None:
            break
        if len(strides) < period:
            strides.append(distances)
        elif distances != strides[(index - start) % period]:
            break
        index += 1
    return (index - start) // period + 1, strides


def _make_access(ref: MemRef, stride: int) -> AffineAccess:
    """Temporaries share the arena, so they count as one memory."""
    buffer, (_, offset) = ref.buffer, ref.address
    memory = BufferKind.SCRATCH if buffer.owner.kind is BufferKind.SCRATCH else buffer.owner
    origin = buffer if buffer.kind is BufferKind.DYNAMIC_VIEW else memory
    return AffineAccess(memory, origin, offset, stride, ref.dtype.itemsize)


class _Reroller:
    def __init__(self) -> None:
        self._kernels: dict[LoopNest, LoopNest] = {}

    def reroll(self, launches: Sequence[Launch]) -> list[Launch]:
        result, start = [], 0
        while start < len(launches):
            for period in range(1, min(_MAX_PERIOD, (len(launches) - start) // _MIN_ITERATIONS) + 1):
                iteration_count, strides = _count_iterations(launches, start, period)
                if iteration_count >= _MIN_ITERATIONS:
                    end = start + iteration_count * period
                    result.append(self._build_loop(launches[start:end], strides))
                    start = end
                    break
            else:
                result.append(launches[start])
                start += 1
        return result

    def _build_loop(self, launches: Sequence[Launch], strides: list[list[int]]) -> Launch:
        body, iteration_count = launches[: len(strides)], len(launches) // len(strides)
        kernel_arguments: list[int | MemRef] = [iteration_count]
        is_uniform: list[bool] = []
        accesses: list[AffineAccess] = []
        failures: dict[int, Failure] = {}
        node_count = 0
        for launch, launch_strides in zip(body, strides, strict=True):
            assert isinstance(launch.kernel, LoopNest)
            for ref, stride in zip(launch.kernel_arguments, launch_strides, strict=True):
                assert isinstance(ref, MemRef)
                is_uniform.append(not stride and ref.buffer.kind is BufferKind.CONSTANTS)
                kernel_arguments += (ref,) if is_uniform[-1] else (ref, stride)
                accesses.append(_make_access(ref, stride))
            failures |= {node_count + status: failure for status, failure in (launch.failures or {}).items()}
            node_count += len(launch.kernel.nodes)
        kernel = forward_stores(
            _concatenate_kernels([launch.kernel for launch in body], is_uniform), accesses, iteration_count
        )
        return Launch(
            [ref for launch in body for ref in launch.reads],
            [ref for launch in body for ref in launch.writes],
            cost=sum([launch.cost for launch in body]) * iteration_count,
            kernel=self._kernels.setdefault(kernel, kernel),
            kernel_arguments=kernel_arguments,
            extent=iteration_count,
            failures=failures or None,
            site=body[0].site,
        )


def _concatenate_kernels(kernels: Sequence[Any], is_uniform: Sequence[bool]) -> LoopNest:
    """A serial loop around the bodies of scalar kernels."""
    nodes: list[Node] = []
    dtypes: list[str] = []
    for kernel in kernels:
        first_node, first_operand = len(nodes), len(dtypes)
        for node in kernel.nodes:
            inputs = tuple([first_node + index for index in node.inputs])
            operand = node.operand + first_operand * (node.operand >= 0)
            nodes.append(node._replace(inputs=inputs, operand=operand))
        dtypes += [operand.dtype for operand in kernel.operands]
    operands = [
        Operand(dtype, "uniform" if uniform else "strided")
        for dtype, uniform in zip(dtypes, is_uniform, strict=True)
    ]
    return LoopNest(1, tuple(operands), tuple(nodes), serial=True)


def reroll_loops(steps: list[Step]) -> list[Step]:
    if sum(map(_is_scalar, steps)) < _MIN_LAUNCHES:
        return steps
    reroller, result = _Reroller(), list[Step]()
    for are_scalar, members in itertools.groupby(steps, _is_scalar):
        run: list[Any] = list(members)
        result += reroller.reroll(run) if are_scalar else run
    return result
