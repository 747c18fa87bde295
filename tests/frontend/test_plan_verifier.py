"""A plan may hold a mutable Python object only if a guard identifies it, or the call has made it."""

import functools
import types

import numpy as np
import pytest

import ndflow as nf
from ndflow._jit.policy import FrontEnd, force_front_end
from ndflow.core.collector import pause_garbage_collection
from ndflow.frontend.ast.externals import Externals
from ndflow.frontend.guard_builder import GuardBuilder, ValueKind
from ndflow.frontend.plan_verifier import verify_plan
from ndflow.frontend.tracing.call_hooks import TracingConversion
from ndflow.frontend.tracing.output_specs import ConstantSpec, SpecBuilder
from ndflow.ir.guards import GuardOpcode, GuardProgram


class Sampler:
    pass


class IdentityBuilder(GuardBuilder):
    def make_proxy(self, kind, value, register):
        return value

    def exceed_limit(self, cause, remedy):
        raise AssertionError(cause)


HOLDERS = {
    "constant": ConstantSpec,
    "closure": lambda value: lambda: value,
    "default": lambda value: lambda kept=value: None,
    "partial": lambda value: functools.partial(print, end=value),
    "method": lambda value: types.MethodType(print, value),
    "parameters": lambda value: {"call": [value]},
}
FACTORIES = {"list": list, "instance": Sampler, "generator": lambda: np.random.default_rng(0)}


@pytest.mark.parametrize("make_object", FACTORIES.values(), ids=FACTORIES)
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_object_needs_a_source_unless_it_is_new(hold, make_object):
    with pause_garbage_collection():
        existing, builder = make_object(), IdentityBuilder(GuardProgram(["argument"]), 10)
        assert verify_plan(builder, [hold(make_object())]) is None
        assert "no guard identifies" in verify_plan(builder, [hold(existing)])
        builder.guard_value(ValueKind.OBJECT, existing, 0)
        assert verify_plan(builder, [hold(existing)]) is None
    assert builder.guards.steps[-1] == (GuardOpcode.IS, 0, 0, existing)


def test_trace_that_holds_an_unguarded_object_is_rejected(monkeypatch):
    history = []
    build_spec = SpecBuilder.build_spec
    monkeypatch.setattr(
        SpecBuilder,
        "build_spec",
        lambda *args, **kwargs: (build_spec(*args, **kwargs)[0], ConstantSpec(history)),
    )
    with (
        force_front_end(FrontEnd.TRACER),
        pytest.raises(nf.CompileError, match="list that no guard identifies"),
    ):
        nf.jit(lambda x: x * 2, strict=True)(np.ones(2))


def test_capture_that_holds_an_unguarded_object_is_rejected(monkeypatch):
    history, finish = [], Externals.finish

    def finish_with_callback(externals):
        externals.reader.program.add_callback((history.append,))
        finish(externals)

    monkeypatch.setattr(Externals, "finish", finish_with_callback)
    with force_front_end(FrontEnd.AST), pytest.raises(nf.CompileError, match="list that no guard identifies"):
        nf.jit(lambda x: x * 2, strict=True)(np.ones(2))


def test_generator_that_a_trace_holds_gets_an_identity_guard(monkeypatch):
    monkeypatch.delattr(TracingConversion, "wrap_generator")
    compiled = nf.jit(lambda rng: rng.normal(size=2))
    with force_front_end(FrontEnd.TRACER):
        for seed in range(3):
            expected = np.random.default_rng(seed).normal(size=2)
            np.testing.assert_array_equal(compiled(np.random.default_rng(seed)), expected)
