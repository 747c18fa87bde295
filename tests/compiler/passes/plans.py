"""Plans compiled without a front end, checked against NumPy."""

import numpy as np

from ndflow.backends.cpu.plan import compile_program
from ndflow.core import trees
from ndflow.core.array import shared
from ndflow.core.dispatch import Interpreter
from ndflow.core.program import ProgramBuilder
from ndflow.transforms.conversion.entry import call_converted


class _Tracer(Interpreter):
    def __init__(self):
        self.builder = ProgramBuilder()

    def process(self, primitive, operands, params):
        result = self.below.process(primitive, operands, params)
        self.builder.append(primitive, [self.builder.find(x) for x in operands], operands, params, result)
        return result


def copy_arrays(arrays):
    return [array.copy(order="K") for array in arrays]


def trace_program(function, *arrays):
    tracer, inputs = _Tracer(), [shared(array) for array in copy_arrays(arrays)]
    for array in inputs:
        tracer.builder.add_input(array)
    tracer.push()
    try:
        results = trees.flatten(call_converted(function, *inputs))[0]
    finally:
        tracer.pop()
    program = tracer.builder.program
    program.outputs = [tracer.builder.find(result) for result in results]
    program.check()
    return program


def compile_and_check(function, *arrays, rtol=1e-12, atol=0):
    """The plan, once its results and its writes have been compared with NumPy's."""
    plan = compile_program(trace_program(function, *arrays))
    ours, theirs = copy_arrays(arrays), copy_arrays(arrays)
    found = [result.numpy() for result in plan.run([shared(array) for array in ours])]
    for actual, desired in zip(found + ours, trees.flatten(function(*theirs))[0] + theirs, strict=True):
        assert (actual.shape, actual.dtype) == (desired.shape, desired.dtype)
        np.testing.assert_allclose(actual, desired, rtol, atol)
    return plan
