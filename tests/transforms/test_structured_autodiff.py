"""The autodiff passes on programs that no front end captured, against finite differences of Python."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ndflow.backends.cpu.structured.plan import StructuredPlan
from ndflow.core import scopes
from ndflow.core.errors import Site
from ndflow.ir.checked_builder import CheckedBuilder, Unsupported
from ndflow.ir.proxies.arrays import (
    ArrayEmitter,
    add_array_parameters,
    declare_array,
    emit_fill,
    emit_pack,
    emit_unpack,
    load_element,
    make_array_spec,
    to_proxy,
)
from ndflow.ir.structured import (
    PYTHON_SCALAR,
    Block,
    BoxingSpec,
    If,
    Jump,
    Loop,
    MutableVariable,
    Origin,
    Value,
    View,
    get_dtype,
    make_call_spec,
)
from ndflow.ir.verifier import verify_program
from ndflow.runtime._native import tape_counts
from ndflow.transforms.autodiff.structured.jacobians import differentiate_jacobian
from ndflow.transforms.autodiff.structured.passes import Primal, differentiate_forward, differentiate_reverse
from tests.modes import numerical_gradient

SIZE, ITERATION_COUNT = 5, 40
FLOAT64 = np.dtype(np.float64)


class ProgramBuilder(CheckedBuilder):
    """Builds a whole program whose inputs are float64 scalars and vectors."""

    def __init__(self):
        super().__init__(Site(ProgramBuilder.__init__.__code__, 1))
        self.block, self.tracer, self.input_specs = self.program.body, ArrayEmitter(self), []

    def add_scalar_input(self):
        self.input_specs.append((len(self.input_specs), FLOAT64, PYTHON_SCALAR, False))
        self.program.inputs.append(value := Value("float64"))
        return value

    def add_vector_input(self, is_written=False, stride=1):
        self.input_specs.append((len(self.input_specs), FLOAT64, 1, is_written))
        reference, address, _ = add_array_parameters(1, self.program.inputs)
        return emit_pack(self, View("float64", [SIZE], [stride], Origin.INPUT), reference, address)

    def call_ufunc(self, name, *operands):
        return self.apply(name, "float64", *operands)

    def emit_loop(self, iteration_count, emit_body):
        """Its exit test falls through, and its counter relies on the initial value of a variable."""
        counter, loop = MutableVariable("int64"), Loop(self.site)
        self.block.append(end := Block([loop]))
        with self.insert_into(loop.body, dict(self.known)):
            index = self.get(counter)
            self.block.append(If(self.compare("greater_equal", index, iteration_count), [Jump(end)], []))
            emit_body(index)
            self.assign([counter], [self.add(index, 1)])
            self.block.append(Jump(loop))

    def compile_program(self, program, results):
        """A function from the inputs of `program` to the values of the terms in `results`."""
        verify_program(program)
        specs, operands = [], []
        with self.insert_into(program.body, {}):
            for term in results:
                if type(term) is View:
                    specs.append(make_array_spec(term.dtype, term.shape, term.strides, True))
                    operands += emit_unpack(self, term)
                else:
                    specs.append((int(BoxingSpec.SCALAR), FLOAT64, 1))
                    operands.append(term)
            callback = program.add_callback(make_call_spec(None, specs), None)
            self.emit(
                "host", operands, host=callback, slots=list(map(get_dtype, operands)), may_deoptimize=False
            )
        kernel = StructuredPlan(program, self.input_specs).kernel
        return lambda *arguments: kernel.run(arguments)[0]


def relax(x, rate):
    u, total = np.sin(x), 0.0
    for step in range(ITERATION_COUNT):
        i, j = step % SIZE, (step + 1) % SIZE
        if u[i] > u[j]:
            u[i] = math.tanh(u[i] * u[j] + rate)
        else:
            total = math.sin(total + u[i] * rate)
        u[1:] += 0.1 * np.cos(u[:-1])
    return total + np.sum(u * x), u


def build_relax(builder, x, rate):
    """The statements of `relax`. Returns the terms of its two results."""
    total, call = MutableVariable("float64"), builder.call_ufunc

    def emit_step(step):
        i, j = (builder.apply("remainder", "int64", builder.add(step, shift), SIZE) for shift in (0, 1))
        here, right = load_element(builder, u.term, [i]), load_element(builder, u.term, [j])

        def store_element():
            builder.emit("store", (u.term, i, call("tanh", call("add", call("multiply", here, right), rate))))

        def update_total():
            builder.assign(
                [total], [call("sin", call("add", builder.get(total), call("multiply", here, rate)))]
            )

        builder.emit_if(builder.compare("greater", here, right), store_element, update_total)
        u[1:] += 0.1 * np.cos(u[:-1])

    with scopes.setting(scopes.interpreter, builder.tracer):
        u = np.sin(to_proxy(builder, x))
        builder.emit_loop(ITERATION_COUNT, emit_step)
        return call("add", builder.get(total), np.sum(u * to_proxy(builder, x)).term), u.term


def make_inputs(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=SIZE), float(rng.uniform(0.2, 0.8))


def directional_difference(function, primals, tangents, step=1e-6):
    above, below = (
        function(*[x + sign * step * t for x, t in zip(primals, tangents, strict=True)]) for sign in (1, -1)
    )
    return [(a - b) / (2 * step) for a, b in zip(above, below, strict=True)]


@pytest.mark.parametrize("budget_megabytes", ["64", "0"])
def test_reverse_mode_matches_finite_differences(budget_megabytes, monkeypatch):
    monkeypatch.setenv("NDFLOW_GRADIENT_MEMORY", budget_megabytes)
    builder = ProgramBuilder()
    sources = builder.add_vector_input(), builder.add_scalar_input()
    loss, _ = build_relax(builder, *sources)
    program, gradients = differentiate_reverse(Primal.from_program(builder.program, sources), loss)
    run = builder.compile_program(program, [loss, *gradients])
    tape_counts()
    for x, rate in map(make_inputs, range(4)):
        value, x_gradient, rate_gradient = run(x, rate)
        assert_allclose(value, relax(x, rate)[0])
        assert_allclose(x_gradient, numerical_gradient(lambda x, rate=rate: relax(x, rate)[0], x), rtol=1e-5)
        assert_allclose(rate_gradient, directional_difference(relax, (x, rate), (0, 1))[0], rtol=1e-5)
    assert (tape_counts()[1] > 0) == (budget_megabytes == "0")


def test_forward_mode_matches_finite_differences():
    builder = ProgramBuilder()
    sources, tangents = ((builder.add_vector_input(), builder.add_scalar_input()) for _ in range(2))
    targets = build_relax(builder, *sources)
    derivative = differentiate_forward(Primal.from_program(builder.program, sources), tangents, targets)
    run = builder.compile_program(*derivative)
    for seed in range(4):
        primals, directions = make_inputs(seed), make_inputs(seed + 10)
        expected = directional_difference(relax, primals, directions)
        for actual, difference in zip(run(*primals, *directions), expected, strict=True):
            assert_allclose(actual, difference, rtol=1e-5, atol=1e-8)


def test_forward_mode_differentiates_the_result_of_reverse_mode():
    builder = ProgramBuilder()
    x, rate, direction = builder.add_vector_input(), builder.add_scalar_input(), builder.add_vector_input()
    loss, _ = build_relax(builder, x, rate)
    first = differentiate_reverse(Primal.from_program(builder.program, [x]), loss, allow_checkpoints=False)
    program, products = differentiate_forward(
        Primal.from_program(first.program, [x]), [direction], first.terms
    )
    run = builder.compile_program(program, [*first.terms, *products])
    arguments = *make_inputs(0), make_inputs(1)[0]
    expected = directional_difference(run, arguments, (arguments[2], 0, 0))[0]
    assert_allclose(run(*arguments)[1], expected, rtol=1e-5)


@pytest.mark.parametrize("target_index", [0, 1], ids=["by rows", "by columns"])
def test_a_jacobian_matches_finite_differences(target_index):
    builder = ProgramBuilder()
    x, rate = builder.add_vector_input(), builder.add_scalar_input()
    target = build_relax(builder, x, rate)[target_index]
    derivative = differentiate_jacobian(Primal.from_program(builder.program, [x]), [target])
    (jacobian,) = builder.compile_program(*derivative)(*make_inputs(0))
    columns = [
        directional_difference(relax, make_inputs(0), (unit, 0))[target_index] for unit in np.eye(SIZE)
    ]
    assert_allclose(jacobian, np.stack(columns, axis=-1), rtol=1e-5, atol=1e-8)


def test_reverse_mode_keeps_the_writes_to_an_input():
    def square_in_place(x):
        for i in range(1, SIZE):
            x[i] *= x[i] * x[i - 1]
        return x[-1]

    builder = ProgramBuilder()
    x = builder.add_vector_input(is_written=True)

    def emit_step(left):
        index = builder.add(left, 1)
        here, before = load_element(builder, x, [index]), load_element(builder, x, [left])
        product = builder.call_ufunc("multiply", here, builder.call_ufunc("multiply", here, before))
        builder.emit("store", (x, index, product))

    builder.emit_loop(SIZE - 1, emit_step)
    last = load_element(builder, x, [SIZE - 1])
    run = builder.compile_program(*differentiate_reverse(Primal.from_program(builder.program, [x]), last))
    actual, expected = np.linspace(0.5, 1.5, SIZE), np.linspace(0.5, 1.5, SIZE)
    expected_gradient = numerical_gradient(lambda x: square_in_place(x.copy()), expected)
    square_in_place(expected)
    assert_allclose(run(actual)[0], expected_gradient, rtol=1e-6)
    assert_allclose(actual, expected)


def test_invalid_sources_and_targets_are_rejected():
    builder = ProgramBuilder()
    x, strided = builder.add_vector_input(), builder.add_vector_input(stride=2)
    temporary = emit_fill(builder, declare_array(builder, "float64", [SIZE]), 0)
    with pytest.raises(ValueError, match="must be an input"):
        Primal.from_program(builder.program, [temporary])
    with pytest.raises(Unsupported, match="not in C order"):
        Primal.from_program(builder.program, [strided])
    with pytest.raises(TypeError, match="floating-point scalar, but is an array"):
        differentiate_reverse(Primal.from_program(builder.program, [x]), temporary)
