"""The verifier rejects each kind of malformed program, and its error names the op, the site and the pass."""

import re

import numpy as np
import pytest

import ndflow as nf
from ndflow.core.errors import Site
from ndflow.ir.ops import OP_TABLE
from ndflow.ir.passes import runner
from ndflow.ir.structured import (
    REFERENCE,
    Assign,
    Block,
    Exit,
    If,
    Jump,
    Loop,
    MutableVariable,
    Op,
    Origin,
    StructuredProgram,
    Subroutine,
    Value,
    View,
)
from ndflow.ir.verifier import VerificationError, verify_program

SITE = Site(compile("", "model.py", "exec"), 7)
X, Y, FLAG = Value("int64"), Value("int64"), Value("bool")
BLOCK = Block()


def make_op(name, operands=(), results=(), **params):
    return Op(name, operands, results, params, SITE)


def define(value):
    return make_op("exact", (1, 2), (value,), function="add")


def use(value):
    return make_op("row", (value,))


def make_loop(make_body):
    """`make_body` takes the jumps that continue the loop and that break out of it."""
    loop = Loop(SITE)
    block = Block([loop])
    loop.body = make_body(Jump(loop), Jump(block))
    return block


def make_block(make_body):
    block = Block()
    block.body = make_body(Jump(block))
    return block


def make_call(body, operands=(1,)):
    return make_op("call", operands, routine=Subroutine([Value("int64")], body))


MALFORMED = {
    "unknown op": ([make_op("frobnicate")], "not in the op table; declare it with"),
    "operand count": ([make_op("row", (1, 2))], "expected operands (int64), but found (int64, int64)"),
    "variadic operand count": ([make_op("append", slots=[])], "expected operands (reference, scalar*)"),
    "operand dtype": ([make_op("row", (1.5,))], "but found (float64)"),
    "operand kind": ([make_op("enrol", (1,))], "expected operands (array)"),
    "operand type": ([make_op("row", ("text",))], "but found ('text')"),
    "result count": ([make_op("enrolled")], "expected results (int64), but found ()"),
    "result dtype": ([make_op("tape_is_full", (), (X,))], "expected results (bool)"),
    "constant result": ([make_op("enrolled", (), (3,))], "neither a Value nor a View"),
    "missing attribute": ([make_op("exact", (1, 2), (X,))], "'function' is missing"),
    "unknown attribute": ([make_op("row", (1,), colour=1)], "'colour' is not in the op table"),
    "attribute type": ([make_op("exact", (1, 2), (X,), function=np.add)], "'function' to be <class 'str'>"),
    "two definitions": ([define(X), define(X)], "defined twice"),
    "no definition": ([use(X)], "no definition dominates"),
    "use before definition": ([use(X), define(X)], "no definition dominates"),
    "use of its own result": ([make_op("wrap", (X, 1), (X,))], "no definition dominates"),
    "definition in one branch": ([If(FLAG, [define(X)], []), use(X)], "no definition dominates"),
    "definition in the other branch": ([If(FLAG, [define(X)], [use(X)])], "no definition dominates"),
    "definition after a jump": (
        [make_block(lambda leave: [If(FLAG, [leave], []), define(X)]), use(X)],
        "no definition dominates",
    ),
    "definition after a break": (
        [make_loop(lambda repeat, leave: [If(FLAG, [leave], []), define(X), repeat]), use(X)],
        "no definition dominates",
    ),
    "undefined size": (
        [make_op("allocate", (), (View("float64", (X,), (1,), Origin.FRESH),))],
        "no definition dominates",
    ),
    "undefined condition": ([If(Value("bool"), [], [])], "no definition dominates"),
    "constant condition": ([If(True, [], [])], "expected a Value of dtype bool"),
    "jump to a finished block": ([BLOCK, Jump(BLOCK)], "does not enclose"),
    "jump out of a routine": ([make_block(lambda leave: [make_call([leave])])], "does not enclose"),
    "call argument dtype": ([make_call([], (1.5,))], "expected operands (int64), but found (float64)"),
    "undefined value in a routine": ([make_call([use(X)]), define(X)], "no definition dominates"),
    "assignment dtype": ([Assign([MutableVariable("float64")], [1])], "expected operands (float64)"),
    "assignment count": ([Assign([MutableVariable("int64")], [1, 2])], "expected operands (int64)"),
    "unterminated loop": ([make_loop(lambda repeat, _: [If(FLAG, [repeat], [])])], "neither a jump nor"),
    "not a statement": ([None], "not a statement"),
}
WELL_FORMED = {
    "use after a loop": [make_loop(lambda repeat, leave: [define(X), If(FLAG, [repeat], [leave])]), use(X)],
    "use after a branch that exits": [If(FLAG, [define(X)], [Exit.DEOPTIMIZED]), use(X)],
    "use after a branch that raises": [If(FLAG, [make_op("fail", (0, 0), host=0)], [define(X)]), use(X)],
    "null reference": [Assign([MutableVariable(REFERENCE)], [0])],
    "free value in a routine": [define(X), make_call([use(X)])],
}


@pytest.mark.parametrize(("body", "message"), MALFORMED.values(), ids=MALFORMED)
def test_malformed_program_is_rejected(body, message):
    with pytest.raises(VerificationError, match=re.escape(message)):
        verify_program(StructuredProgram([FLAG], body))


@pytest.mark.parametrize("body", WELL_FORMED.values(), ids=WELL_FORMED)
def test_well_formed_program_is_accepted(body):
    verify_program(StructuredProgram([FLAG], body))


def test_epilogue_uses_only_values_defined_before_every_error():
    body = [define(X), If(FLAG, [Exit.RAISED], []), define(Y)]
    verify_program(StructuredProgram([FLAG], body, [use(X)]))
    with pytest.raises(VerificationError, match="no definition dominates"):
        verify_program(StructuredProgram([FLAG], body, [use(Y)]))


def remove_first_statement(program):
    del program.body[0]


def test_error_names_the_pass_the_op_and_the_site():
    with pytest.raises(VerificationError, match=r"after remove_first_statement: op 'row' at model\.py:7"):
        runner.run_passes(StructuredProgram(body=[define(X), use(X)]), [remove_first_statement])


def test_input_of_a_pass_is_verified():
    with pytest.raises(VerificationError, match="before remove_first_statement"):
        runner.run_passes(StructuredProgram(body=[use(X)]), [remove_first_statement])


def test_program_that_a_pass_returns_is_verified():
    with pytest.raises(VerificationError, match="after <lambda>"):
        runner.structured_pass(lambda program: StructuredProgram(body=[use(X)]))(StructuredProgram())


def test_passes_run_unverified_when_verification_is_off(monkeypatch):
    monkeypatch.setattr(runner, "_verify", None)
    runner.run_passes(program := StructuredProgram(body=[define(X), use(X)]), [remove_first_statement])
    assert len(program.body) == 1


def test_output_of_the_front_end_is_verified(monkeypatch):
    def halve_until_small(x):
        while x.sum() > 1:
            x = x / 2
        return x

    monkeypatch.delitem(OP_TABLE, "reduce")
    with pytest.raises(VerificationError, match=r"before \w+: op 'reduce' at .*test_verifier\.py"):
        nf.jit(halve_until_small)(np.ones(3))
