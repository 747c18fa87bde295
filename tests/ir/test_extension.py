"""An op and a pass that are defined in this file alone are analysed, verified, compiled and run."""

import numpy as np
import pytest

import ndflow as nf
from ndflow.backends.cpu.structured import plan
from ndflow.backends.cpu.structured.registry import register_lowering
from ndflow.core.errors import Site
from ndflow.ir import ops
from ndflow.ir.ops import Effect, define_op
from ndflow.ir.passes.dce import eliminate_dead_code
from ndflow.ir.printer import format_program
from ndflow.ir.structured import Op, StructuredProgram, Value
from ndflow.ir.verifier import VerificationError

define_op("toy_square", Effect.PURE, "float64 -> float64")
define_op("toy_without_lowering", Effect.PURE, "float64 -> float64")


@register_lowering("toy_square")
def lower_square(f, op):
    (x,) = f.load_operands(op)
    return [(x * x,)]


def make_pass(name, operand_count=1):
    """The pass `x * x  =>  name(x)`, and the list that receives each program that it rewrites."""
    listings = []

    def rewrite_squares(program):
        for op in program.statements():
            is_product = type(op) is Op and op.params.get("function") == "multiply"
            if is_product and op.results[0].dtype == "float64" and op.operands[0] is op.operands[1]:
                op.name, op.operands, op.params = name, op.operands[:operand_count], {}
        listings.append(format_program(program))

    return rewrite_squares, listings


def iterate_quadratic_map(c):
    z, count = 0.0, 0
    while z < 2.0:
        z = z * z + c[0]
        count += 1
    return z, count


def test_new_op_and_new_pass_are_compiled_and_run(monkeypatch):
    rewrite_squares, listings = make_pass("toy_square")
    monkeypatch.setattr(plan, "PASSES", [*plan.PASSES, rewrite_squares])
    c = np.array([0.26])
    assert nf.jit(iterate_quadratic_map, strict=True)(c) == iterate_quadratic_map(c)
    assert "toy_square(" in listings[0]


def test_new_op_is_verified_after_a_new_pass(monkeypatch):
    monkeypatch.setattr(plan, "PASSES", [make_pass("toy_square", operand_count=2)[0]])
    with pytest.raises(VerificationError, match="after rewrite_squares: op 'toy_square'"):
        nf.jit(iterate_quadratic_map, strict=True)(np.array([0.26]))


def test_op_without_a_lowering_is_named_in_the_error():
    site = Site(iterate_quadratic_map.__code__, 1)
    op = Op("toy_without_lowering", (2.0,), (Value("float64"),), {}, site)
    with pytest.raises(NotImplementedError, match=r"'toy_without_lowering' at .* has no CPU lowering"):
        plan.StructuredPlan(StructuredProgram(body=[op]), [])


def test_analyses_know_the_effects_of_a_new_op():
    assert "toy_square" in ops.ARITHMETIC - ops.WRITING
    site = Site(iterate_quadratic_map.__code__, 1)
    program = StructuredProgram(body=[Op("toy_square", (2.0,), (Value("float64"),), {}, site)])
    eliminate_dead_code(program)
    assert not program.body


def test_op_cannot_be_defined_twice():
    with pytest.raises(ValueError, match="'load' is already defined"):
        define_op("load", Effect.PURE, "-> scalar")
