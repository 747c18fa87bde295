"""`custom_gradient`: a function of ndflow arrays that brings its own derivative."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ndflow.core import scopes, trees
from ndflow.core.array import Array, Spec
from ndflow.core.dispatch import Operands, Params, Use, active_interpreters, read
from ndflow.core.dtypes import is_inexact, is_numeric
from ndflow.core.errors import NoGradientError, NoValueError, user_site
from ndflow.core.primitive import Primitive
from ndflow.core.program import Program
from ndflow.primitives.conversion import as_array, foreign_array, is_weak
from ndflow.primitives.creation import cast, copy, element, layout_of, stop_gradient
from ndflow.runtime._native import next_serial
from ndflow.semantics.language import get_signature
from ndflow.transforms import replay
from ndflow.transforms.autodiff.reverse import Observer, Tape, only_tapes_are_active, tracked_form
from ndflow.transforms.batching.batcher import Batcher
from ndflow.transforms.conversion.entry import call_converted
from ndflow.transforms.custom.rules import Pull, check_shape, one_for_each_leaf, with_rule
from ndflow.transforms.custom.substitution import Substitution
from ndflow.transforms.pickling import portable
from ndflow.transforms.tracing import Tracer

#: A gradient function may call its own operation, so tracing has to stop at some order.
_HIGHEST_ORDER = 4
_order: ContextVar[int] = ContextVar("ndflow traced gradient order", default=0)


class _Lookout(Observer):
    """Notes the arrays that a function uses without being given them."""

    def __init__(self) -> None:
        self._first_serial = next_serial()
        self.variables: dict[int, Array] = {}
        self.others: dict[int, Array] = {}

    def record_use(self, x: Array) -> None:
        if x._root._exposed and (written := tracked_form(x)) is not None:
            x = written
        if x._root.trainable and is_inexact(x.dtype):
            self.variables[x._root._serial] = x._root
        elif x._root._serial < self._first_serial and is_inexact(x.dtype) and not x._literal:
            self.others[x._serial] = x

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        for x in operands if primitive.differentiable and not primitive.is_view else ():
            self.record_use(x)
        return self.below.process(primitive, operands, params)

    def read(self, array: Array, use: Use) -> Any:
        # The rule stands for whatever is done with a value that leaves ndflow here, so no gradient is lost.
        is_own = array._root._serial >= self._first_serial
        logs = [
            each for each in active_interpreters() if isinstance(each, Tape) and each.recording and is_own
        ]
        for log in logs:
            log.recording = False
        try:
            return self.below.read(array, use)
        finally:
            for log in logs:
                log.recording = True


def _is_array(leaf: Any) -> bool:
    if foreign_array(leaf) is not None:
        return True
    return isinstance(leaf, (Array, np.ndarray, np.generic)) and is_numeric(leaf.dtype)


def _own(array: Array) -> Array:
    return element(array) if array._is_scalar else copy(array)


def _takes_variables(function: Callable[..., Any]) -> bool:
    try:
        parameters = get_signature(function).parameters
    except (TypeError, ValueError):
        return False
    return "variables" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _traced(gradients: Callable[..., list[Array | None]], values: Sequence[Array]) -> tuple[list[Array], Any]:
    """The arrays that a gradient function closes over, and the same function with those as an argument."""
    if _order.get() >= _HIGHEST_ORDER:
        raise NoGradientError(
            f"batched or compiled, a custom gradient has derivatives up to order {_HIGHEST_ORDER}"
        )
    tracer, orders = Tracer(), [layout_of(x) for x in values] * 2
    given = [
        tracer.argument(Spec(x.shape, x.dtype), order) for x, order in zip([*values] * 2, orders, strict=True)
    ]
    with scopes.setting(_order, _order.get() + 1), tracer.active():
        found = gradients(given[: len(values)], given[len(values) :])
    outputs = [tracer.variable(g) for g in found if g is not None]
    program = Program(tracer.program.inputs, tracer.program.instructions, outputs)
    are_given = [g is not None for g in found]

    def replayed(
        cotangents: Sequence[Array], results: Sequence[Array], kept: Sequence[Array]
    ) -> list[Array | None]:
        arrays = [
            cast(x, dtype=x.dtype, order=order)
            for x, order in zip([*cotangents, *results], orders, strict=True)
        ]
        computed = iter(replay.run(program, [*arrays, *kept]))
        return [next(computed) if is_given else None for is_given in are_given]

    return list(tracer.captured.values()), replayed


def _in_lasting_form(name: str, gradients: Any, values: Sequence[Array]) -> tuple[list[Array], Any]:
    """A closure serves tapes. Batching and recording need to know what it reads, and so need a trace."""

    def closure(cotangents: Any, results: Any, kept: Any) -> Any:
        return gradients(cotangents, results)

    if only_tapes_are_active():
        return [], closure
    try:
        return _traced(gradients, values)
    except Exception as error:
        failure = error.with_traceback(None)
    stack = list(active_interpreters())
    if isinstance(failure, NoValueError):
        if any(isinstance(each, Tape) for each in stack) and not any(
            isinstance(each, (Batcher, Tracer)) for each in stack
        ):
            # Asking for memory makes a recording give up, and say so.
            read(stop_gradient(values[0]), Use.MEMORY)
            return [], closure
        failure = NoGradientError(f"the gradient of {name} cannot be batched or compiled: {failure}")

    def refuse(cotangents: Any, results: Any, kept: Any) -> Any:
        raise failure

    return [], refuse


def _apply(name: str, f: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    leaves, structure = trees.flatten(args)
    positions = [position for position, leaf in enumerate(leaves) if _is_array(leaf)]
    inputs = [as_array(leaves[position]) for position in positions]
    lookout = _Lookout()
    # The gradient function closes over these, and must not see what the caller later writes to its own.
    for position, array in zip(positions, inputs, strict=True):
        leaves[position] = _own(array)
    args = structure.unflatten(leaves)
    # Arrays that TensorFlow holds may be differentiated there, with no transform of ndflow's active.
    is_transformed = scopes.interpreter.get() is not None or any(x._backing is not None for x in inputs)
    if is_transformed:
        lookout.push()
    try:
        returned = call_converted(f, *args, **kwargs)
        if not (isinstance(returned, (tuple, list)) and len(returned) == 2 and callable(returned[1])):
            raise TypeError(f"{name} has a custom gradient, and so must return (value, gradient function)")
        values, result_structure = trees.flatten(trees.map_leaves(as_array, returned[0]))
    finally:
        if is_transformed:
            lookout.pop()
    if not is_transformed or not values:
        return result_structure.unflatten(values)

    for value in values:
        lookout.record_use(value)
    grad_fn, site = returned[1], user_site()
    variables, unruled = list(lookout.variables.values()), list(lookout.others.values())
    if not _takes_variables(grad_fn):
        variables, unruled = [], variables + unruled
    ruled = [*[leaves[position] for position in positions], *variables]

    def gradients(cotangents: Sequence[Array], results: Sequence[Array]) -> list[Array | None]:
        # Where the function reads its own value, the next derivative goes through this rule again.
        own = {
            value._serial: element(result) if value._is_scalar else result
            for value, result in zip(values, results, strict=True)
            if value._parent is None
            and value._serial >= lookout._first_serial
            and all(value is not x for x in ruled)
        }
        upstream = [copy(g) if g.ndim else element(g) for g in cotangents]
        substitution = Substitution(own)
        with substitution.active():
            given = call_converted(
                grad_fn, *upstream, **({"variables": list(variables)} if variables else {})
            )
            given, of_variables = given if variables else (given, [])
            if len(of_variables) != len(variables):
                raise ValueError(
                    f"{name} uses {len(variables)} variables, but gave {len(of_variables)} gradients for them"
                )
            numbers = one_for_each_leaf(given, args, _counts(given, args), name)
            found = [
                None if g is None else as_array(g)
                for g in [*[numbers[at] for at in positions], *of_variables]
            ]
        for number, (g, x) in enumerate(zip(found, ruled, strict=True)):
            if g is not None:
                check_shape(g, x, f"gradient {number} of {name}")
        return [None if g is None else substitution.resolved(g) for g in found]

    kept, compute = _in_lasting_form(name, gradients, values)
    pull = _refusing(name, str(site), len(ruled), len(unruled), compute)
    return result_structure.unflatten(with_rule(name, values, [*inputs, *variables, *unruled], kept, pull))


def _counts(given: Any, args: Sequence[Any]) -> Callable[[Any], bool]:
    """Python numbers are inputs if the rule has gradients for them, as it must in TensorFlow."""
    numeric = sum(any(_is_array(leaf) or is_weak(leaf) for leaf in trees.flatten(arg)[0]) for arg in args)
    if isinstance(given, (tuple, list)) and len(given) == numeric:
        return lambda leaf: _is_array(leaf) or is_weak(leaf)
    return _is_array


def _refusing(name: str, site: str, ruled: int, unruled: int, compute: Any) -> Pull:
    def pull(cotangents: Any, results: Any, kept: Any, wanted: Any) -> list[Array | None]:
        if any(wanted[ruled:]):
            raise NoGradientError(
                f"{name} uses a differentiated array that is none of its positional arguments (called at "
                f"{site}), so its rule gives no gradient for that.\nPass it as an argument or through "
                "ndflow.stop_gradient. For a Variable, the gradient function may take `variables=None`."
            )
        return [*compute(cotangents, results, kept), *[None] * unruled]

    return pull


@portable
def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Decorate a function that returns `(value, grad_fn)`, so that `grad_fn` serves as its derivative.

    `grad_fn(*upstream)` returns a gradient for each positional argument. If `f` reads variables,
    `grad_fn(*upstream, variables=None)` returns those and a list with one for each variable.
    `f` works on copies of its arguments.
    """
    if f is None:
        return custom_gradient
    name = getattr(f, "__name__", type(f).__name__)

    @functools.wraps(f, updated=())
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        return _apply(name, f, args, kwargs)

    return with_gradient
