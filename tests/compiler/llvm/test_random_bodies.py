"""Chains of operations, where LLVM could merge two steps into one that rounds differently."""

import numpy as np
import pytest

from ndflow.compiler.llvm.casts import DTYPES, FLOATS, INTEGERS, PARTS
from ndflow.compiler.llvm.elements import supports
from ndflow.compiler.llvm.kernel import LoopNest, Node, Operand
from ndflow.ir.analysis.cost import estimate_ufunc_cost
from tests.compiler.llvm.launching import run
from tests.compiler.llvm.test_operations_match_numpy import (
    DIVISIONS,
    EITHER_ZERO,
    UFUNCS,
    assert_same,
    edge_values,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")

SHAPE = (3, 45)
# Left out: results that may differ in a last bit, or in the sign of a zero or of a NaN.
EXACT = sorted(
    name
    for name in UFUNCS.keys() - EITHER_ZERO - {"signbit", "copysign"}
    if estimate_ufunc_cost(name) == 1 or name in DIVISIONS
)


def random_operand(rng, dtype):
    stepping = str(rng.choice(["uniform", "zero", "unit", "unit", "unit", "strided"]))
    shape = {"uniform": (), "zero": (SHAPE[0], 1)}.get(stepping, SHAPE)
    values = np.array(rng.choice(edge_values(dtype), shape), order="F" if stepping == "strided" else "C")
    return Operand(dtype, stepping), values


def random_step(rng, nodes, values):
    """A node that takes earlier ones, and its value."""
    while True:
        first = int(rng.integers(len(nodes)))
        source, dtype = nodes[first].dtype, str(rng.choice(sorted(DTYPES)))
        alike = [number for number, node in enumerate(nodes) if node.dtype == source]
        kind = rng.random()
        if kind < 0.2:
            if dtype not in INTEGERS or source not in (*FLOATS, *PARTS):
                return Node("cast", dtype, (first,)), values[first].astype(dtype)
        elif kind < 0.3:
            inputs = (int(rng.integers(len(nodes))), first, int(rng.choice(alike)))
            mask, yes, no = (values[number] for number in inputs)
            return Node("where", source, inputs), np.where(mask.astype(bool), yes, no)
        else:
            name = str(rng.choice(EXACT))
            inputs = (first, *rng.choice(alike, UFUNCS[name].nin - 1).tolist())
            if source in PARTS and name in ("multiply", "square", "absolute"):
                continue
            for result in (source, "bool"):
                if supports(name, (source,) * len(inputs), result):
                    value = UFUNCS[name](*(values[number] for number in inputs))
                    return Node(name, result, inputs), value.astype(result)


def check_random_body(seed, target):
    rng = np.random.default_rng(seed)
    dtypes = rng.choice(sorted(DTYPES), 2).tolist() * 2
    operands, arrays = map(list, zip(*(random_operand(rng, dtype) for dtype in dtypes), strict=True))
    nodes = [Node("load", dtype, operand=number) for number, dtype in enumerate(dtypes)]
    values = [np.broadcast_to(array, SHAPE).copy() for array in arrays]
    for _ in range(rng.integers(2, 25)):
        node, value = random_step(rng, nodes, values)
        nodes.append(node)
        values.append(value)
    used = {number for node in nodes for number in node.inputs}
    outputs = {number: np.zeros(SHAPE, values[number].dtype) for number in set(range(len(nodes))) - used}
    for number, output in outputs.items():
        nodes.append(Node("store", output.dtype.name, (number,), len(operands)))
        operands.append(Operand(output.dtype.name, "unit"))
    nest = LoopNest(2, tuple(operands), tuple(nodes), serial=seed % 7 == 0)
    assert run(nest, SHAPE, [*arrays, *outputs.values()], target) == 0
    for number, output in outputs.items():
        assert_same(output, values[number], f"node {number} of {nest}")


@pytest.mark.parametrize("seed", range(10))
def test_a_random_body_matches_numpy_bit_for_bit(seed, target):
    check_random_body(seed, target)
