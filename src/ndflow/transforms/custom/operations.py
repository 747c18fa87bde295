"""`custom_op`: opaque code on NumPy arrays, as an operation that every transform can use."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndflow.core import scopes, trees
from ndflow.core.array import Array, Spec
from ndflow.core.dispatch import EVALUATOR, Interpreter, Operands, Params, Use
from ndflow.core.dtypes import is_inexact, is_numeric
from ndflow.core.errors import NoGradientError, NotComposable, NoValueError, user_site
from ndflow.core.primitive import Primitive
from ndflow.core.specs import TensorSpec
from ndflow.primitives.conversion import WeakScalar, as_array, foreign_array
from ndflow.primitives.host import HostFunction, host_call
from ndflow.runtime._native import next_serial
from ndflow.transforms.autodiff.escapes import capture_reads
from ndflow.transforms.autodiff.finite_differences import directional_difference, transposed
from ndflow.transforms.autodiff.reverse import Observer, is_tape_recording
from ndflow.transforms.conversion.numbers import TracedFloat
from ndflow.transforms.conversion.reachability import find_reachable, find_tracked
from ndflow.transforms.conversion.scope import current, unconverted
from ndflow.transforms.custom.rules import check_shape, one_for_each_leaf, with_rule
from ndflow.transforms.pickling import portable

Data = Sequence[Any]


class _Seal(Observer):
    """Hides the transforms from opaque code, but tells them when it takes an array from around it."""

    def __init__(self, hidden: Interpreter) -> None:
        self.below = EVALUATOR
        self._hidden = hidden
        self._first_serial = next_serial()

    def _report(self, array: Array) -> None:
        if array._root._serial < self._first_serial and not array._literal:
            with scopes.setting(scopes.interpreter, self._hidden):
                self._hidden.read(array, Use.NUMBER)

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        for operand in operands:
            self._report(operand)
        return self.below.process(primitive, operands, params)

    def read(self, array: Array, use: Use) -> Any:
        self._report(array)
        return self.below.read(array, use)


@contextmanager
def _opaque() -> Iterator[None]:
    hidden = scopes.interpreter.get()
    with (
        scopes.setting(scopes.interpreter, None if hidden is None else _Seal(hidden)),
        scopes.setting(scopes.device, None),
        unconverted(),
    ):
        yield


class _Opaque(HostFunction):
    def __init__(self, name: str, function: Callable[..., Data], specs: Callable[..., Sequence[Any]]) -> None:
        def sealed(*data: Any) -> Data:
            with _opaque():
                return [x if x.ndim else x[()] for x in function(*data)]

        super().__init__(name, sealed)
        self._specs = specs

    def infer(self, *operands: Any) -> tuple[Spec, ...]:
        return tuple([Spec(each.shape, each.dtype) for each in self._specs(*operands)])


@dataclass(frozen=True)
class _Definition:
    name: str
    function: Callable[..., Any]
    gradient: Any
    jvp: Callable[..., Any] | None
    result: Callable[..., Any] | None


def _is_operand(leaf: Any) -> bool:
    if issubclass(type(leaf), WeakScalar):
        return True
    return isinstance(leaf, (Array, np.ndarray, np.generic)) and is_numeric(leaf.dtype)


def _numbers_as_array(arg: Any) -> Any:
    if not issubclass(type(arg), WeakScalar) and (array := foreign_array(arg)) is not None:
        return array
    try:
        is_numbers = type(arg) is list and not any(map(_is_operand, trees.flatten(arg)[0]))
        return as_array(arg) if is_numbers else arg
    except (NotComposable, ValueError):
        return arg


class _Call:
    """One call of an operation: its arrays are operands, and its other arguments are fixed.

    The methods that take `inputs` work on NumPy data. Its gradients and tangents are for `moving` operands.
    """

    def __init__(self, definition: _Definition, args: Any, kwargs: Any) -> None:
        self._definition = definition
        self.name = definition.name
        self._leaves, self._structure = trees.flatten((tuple(map(_numbers_as_array, args)), kwargs))
        self._positions = [position for position, leaf in enumerate(self._leaves) if _is_operand(leaf)]
        # A float that was made from an array has a gradient too.
        self._leaves = [x.array if issubclass(type(x), TracedFloat) else x for x in self._leaves]
        self._weak = [issubclass(type(self._leaves[at]), WeakScalar) for at in self._positions]
        positional = len(self._leaves) - len(trees.flatten(kwargs)[0])
        self.moving = [
            number
            for number, at in enumerate(self._positions)
            if at < positional and not self._weak[number] and is_inexact(self._leaves[at].dtype)
        ]
        self.result_structure: Any = None
        #: What a trace was told of the results, which each run must bear out.
        self._promised: list[Spec] | None = None

    def take_operands(self) -> list[Array]:
        operands = [as_array(self._leaves[position]) for position in self._positions]
        for position in self._positions:
            self._leaves[position] = None
        return operands

    def find_hidden_inputs(self) -> list[Array]:
        """The differentiated values within the function's reach whose numbers it can take unobserved."""
        if (scope := current.get()) is None or not is_tape_recording():
            return []
        reachable = find_reachable([self._definition.function, self._leaves]).values()
        unobserved = [item for item in reachable if not issubclass(type(item), Array)]
        return find_tracked(unobserved) + scope.find_taint_sources(unobserved)

    def _filled(self, operands: Data, fixed: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
        leaves = list(map(fixed, self._leaves))
        for position, operand in zip(self._positions, operands, strict=True):
            leaves[position] = operand
        return self._structure.unflatten(leaves)

    def _arguments(self, inputs: Data) -> Any:
        # Copies, since the code may use its arguments as scratch space, or keep them.
        return self._filled(
            [float(x) if is_weak else np.array(x) for x, is_weak in zip(inputs, self._weak, strict=True)]
        )

    def _declared(self, operands: Data) -> list[Spec]:
        assert self._definition.result is not None
        unknown = [size for x in operands for size in x.shape if not isinstance(size, int)]
        specs = [
            TensorSpec([size if isinstance(size, int) else None for size in x.shape], x.dtype)
            for x in operands
        ]
        args, _ = self._filled(specs, lambda leaf: TensorSpec((), float) if type(leaf) is float else leaf)
        leaves, self.result_structure = trees.flatten(self._definition.result(*args))
        for leaf in leaves:
            if getattr(leaf, "shape", None) is None or (None in leaf.shape and not unknown):
                raise TypeError(
                    f"`result` of {self.name} must give TensorSpecs with known shapes, not {leaf!r}"
                )
        return [
            Spec(tuple([unknown[0] if size is None else size for size in leaf.shape]), leaf.dtype)
            for leaf in leaves
        ]

    def specs(self, *operands: Any) -> list[Spec]:
        if self._definition.result is not None:
            return self._declared(operands)
        if self._promised is None:
            try:
                with np.errstate(all="ignore"), _opaque():
                    results = self.forward(*[np.ones(x.shape, x.dtype) for x in operands])
            except Exception as error:
                raise NoValueError(
                    f"{self.name} failed on arrays of ones, which were to show the shape of its result "
                    f"({error!r}). Give custom_op a `result` function."
                ) from error
            self._promised = [Spec(x.shape, x.dtype) for x in results]
        return self._promised

    def forward(self, *inputs: Any) -> Data:
        args, kwargs = self._arguments(inputs)
        returned = self._definition.function(*args, **kwargs)
        is_one = type(returned) is list and all(type(item) in (int, float) for item in returned)
        leaves, result_structure = trees.flatten(np.array(returned) if is_one else returned)
        results = [np.asarray(leaf) for leaf in leaves]
        if not results or not all(is_numeric(x.dtype) for x in results):
            raise TypeError(f"{self.name} must return arrays of numbers, not {returned!r}")
        promised = self._promised if self._definition.result is None else self._declared(inputs)
        self.result_structure = result_structure
        if promised is None:
            return results
        if [x.shape for x in results] != [spec.shape for spec in promised]:
            raise ValueError(
                f"{self.name} returned shapes {[x.shape for x in results]} in place of "
                f"{[spec.shape for spec in promised]}, which its `result` function, or a run on ones, gave"
            )
        return [x.astype(spec.dtype, copy=False) for x, spec in zip(results, promised, strict=True)]

    def _call_rule(self, rule: Any, first: Any, results: Data, inputs: Data) -> Any:
        args, kwargs = self._arguments(inputs)
        return rule(
            first, self.result_structure.unflatten(list(map(np.array, results))), *args, **kwargs
        ), args

    def _checked(self, given: Data, models: Data, role: str) -> Data:
        arrays = [
            np.zeros_like(x) if each is None else np.asarray(each)
            for each, x in zip(given, models, strict=True)
        ]
        for number, (array, x) in enumerate(zip(arrays, models, strict=True)):
            check_shape(array, x, f"{role} {number} of {self.name}")
        return [
            (a if x.dtype.kind == "c" else a.real).astype(x.dtype)
            for a, x in zip(arrays, models, strict=True)
        ]

    def backward(self, cotangents: Data, results: Data, inputs: Data) -> Data:
        models = [inputs[number] for number in self.moving]
        if not callable(self._definition.gradient):
            return transposed(lambda tangents: self.tangent(tangents, results, inputs), models, cotangents)
        upstream = self.result_structure.unflatten(list(map(np.array, cotangents)))
        given, args = self._call_rule(self._definition.gradient, upstream, results, inputs)
        entries = one_for_each_leaf(given, args, _is_operand, self.name)
        return self._checked([entries[self._positions[number]] for number in self.moving], models, "gradient")

    def tangent(self, tangents: Data, results: Data, inputs: Data) -> Data:
        if self._definition.jvp is None and callable(self._definition.gradient):
            return transposed(
                lambda cotangents: self.backward(cotangents, results, inputs), results, tangents
            )
        directions = [np.zeros_like(x) for x in inputs]
        for number, direction in zip(self.moving, tangents, strict=True):
            directions[number] = np.array(direction)
        if self._definition.jvp is None:
            return self._checked(directional_difference(self.forward, inputs, directions), results, "tangent")
        first, _ = self._filled(
            directions, lambda leaf: type(leaf)(0) if type(leaf) in (int, float) else None
        )
        given, _ = self._call_rule(self._definition.jvp, first, results, inputs)
        try:
            entries = self.result_structure.flatten_up_to(tuple(given) if type(given) is list else given)
        except ValueError:
            raise ValueError(f"the jvp of {self.name} must return one tangent for each result") from None
        return self._checked(entries, results, "tangent")


def _linear(call: _Call, is_backward: bool, vectors: Data, results: Data, inputs: Data) -> Sequence[Array]:
    """The derivative, or its transpose, applied to arrays. Each is the other's rule."""
    first, second = len(vectors), len(vectors) + len(results)
    apply = call.backward if is_backward else call.tangent
    host = _Opaque(
        f"the {'gradient' if is_backward else 'jvp'} of {call.name}",
        lambda *data: apply(data[:first], data[first:second], data[second:]),
        lambda *operands: (
            [operands[second + at] for at in call.moving] if is_backward else operands[first:second]
        ),
    )
    site = user_site()

    def pull(cotangents: Any, _: Any, kept: Any, wanted: Any) -> list[Array | None]:
        if any(wanted[first:]):
            raise NoGradientError(
                f"{call.name} has no second derivative, as its rules are opaque (needed at {site}).\n"
                "Put ndflow.custom_gradient around it, with a gradient function that works on ndflow arrays."
            )
        found = _linear(call, not is_backward, cotangents, kept[: second - first], kept[second - first :])
        return [*found, *[None] * len(kept)]

    operands = [*vectors, *results, *inputs]
    return with_rule(host.name, host_call(*operands, call=host), operands, operands[first:], pull)


def _depend_on_captured(name: str, values: Sequence[Array], captured: Sequence[Array]) -> Sequence[Array]:
    """The same values, whose gradient raises if it is needed for one of `captured`."""
    site, count = user_site(), len(values)

    def pull(cotangents: Any, results: Any, kept: Any, wanted: Any) -> list[Array | None]:
        if any(wanted[count:]):
            raise NoGradientError(
                f"{name} uses a differentiated value from a closure, a global or an object (called at "
                f"{site}), so its rule gives no gradient for that.\nPass it as an array argument, register "
                "the object's class with ndflow.tree.register, or pass it through ndflow.stop_gradient."
            )
        return [*cotangents, *[None] * len(captured)]

    return with_rule(name, values, [*values, *captured], [], pull)


def _apply(definition: _Definition, args: Any, kwargs: Any) -> Any:
    call = _Call(definition, args, kwargs)
    operands, site = call.take_operands(), user_site()
    with capture_reads() as captured:
        values = host_call(*operands, call=_Opaque(call.name, call.forward, call.specs))
    captured += call.find_hidden_inputs()
    if call.result_structure is None:
        call.specs(*operands)

    def pull(cotangents: Any, results: Any, inputs: Any, wanted: Any) -> list[Array | None]:
        if any(is_wanted and number not in call.moving for number, is_wanted in enumerate(wanted)):
            raise NoGradientError(
                f"{call.name} has no gradient for a keyword argument (called at {site}): pass it by position"
            )
        found = dict(zip(call.moving, _linear(call, True, cotangents, results, inputs), strict=True))
        return [found.get(number) for number in range(len(inputs))]

    has_rule = definition.gradient is not None or definition.jvp is not None
    # Arrays that another library holds may be differentiated there, with no transform of ndflow's active.
    if has_rule and (scopes.interpreter.get() is not None or any(x._backing is not None for x in values)):
        values = with_rule(call.name, values, operands, operands, pull)
    if captured:
        values = _depend_on_captured(call.name, values, captured)
    return call.result_structure.unflatten(values)


@portable
def custom_op(
    f: Callable[..., Any] | None = None,
    gradient: Callable[..., Any] | str | None = None,
    jvp: Callable[..., Any] | None = None,
    result: Callable[..., Any] | None = None,
) -> Any:
    """Make an operation of a function on real NumPy arrays. Without `f` this returns a decorator.

    `gradient(upstream, out, *inputs)` returns one gradient for each input, and `jvp(tangents, out, *inputs)`
    the tangent of the result; either serves for both modes, and "numerical" for `gradient` takes finite
    differences. `result(*specs)` gives the `TensorSpec` of the result, where `f` cannot be run on ones.
    """
    if not (
        gradient is None or callable(gradient) or (isinstance(gradient, str) and gradient == "numerical")
    ):
        raise ValueError(f"gradient is a function, 'numerical' or None, not {gradient!r}")
    for role, given in (("f", f), ("jvp", jvp), ("result", result)):
        if given is not None and not callable(given):
            raise TypeError(f"custom_op needs a function for {role}, not {given!r}")
    if f is None:
        return functools.partial(custom_op, gradient=gradient, jvp=jvp, result=result)
    definition = _Definition(getattr(f, "__name__", type(f).__name__), f, gradient, jvp, result)

    @functools.wraps(f, updated=())
    def operation(*args: Any, **kwargs: Any) -> Any:
        return _apply(definition, args, kwargs)

    return operation
