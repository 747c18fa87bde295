"""The functional forms: `grad`, `jacobian`, `vjp`, `jvp` and their kin."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core import parameters as trees
from ndflow.core.array import Array, shared
from ndflow.core.dtypes import is_inexact, is_numeric
from ndflow.core.errors import check_callable
from ndflow.primitives import creation
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import copy, element
from ndflow.transforms.autodiff.tape import GradientTape
from ndflow.transforms.conversion.entry import call_converted
from ndflow.transforms.pickling import portable

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def stop_gradient(x: Any) -> Any:
    """The same values, through which no gradient flows. It takes nested structures too."""
    return trees.map_leaves(lambda leaf: creation.stop_gradient(as_array(leaf)), x)


def independent(leaf: Any) -> Array:
    """A copy to differentiate by, so that neither writes nor aliases reach the caller's array."""
    array = as_array(leaf)
    if not is_inexact(array.dtype):
        raise TypeError(
            f"an argument to differentiate has dtype {array.dtype}, and only floats and complex numbers "
            "have gradients: convert it (3.0 for 3, or x.astype(float)), or leave it out of argnums"
        )
    return element(array) if array._is_scalar else copy(array)


def _visible(value: Any) -> Any:
    """A plain array as an ndflow one, so that `data.dot(w)` keeps the gradient. Lists and dicts stay."""
    if type(value) is tuple:
        return tuple(map(_visible, value))
    return shared(value) if type(value) is np.ndarray and is_numeric(value.dtype) else value


def positions_of(argnums: Argnums, count: int) -> list[int]:
    chosen = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(isinstance(position, (int, np.integer)) for position in chosen):
        raise TypeError(
            f"argnums is a position or a tuple of positions, not {type(argnums).__name__}: "
            "the function's arguments go to the result, as in grad(f, argnums=1)(x, y)"
        )
    if any(not -count <= position < count for position in chosen):
        raise TypeError(
            f"argnums={argnums!r} does not fit a call with {count} positional arguments: "
            "pass what is differentiated by position, and count from 0"
        )
    positions = [position % count for position in chosen]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums={argnums!r} names an argument twice")
    return positions


def _taped(
    f: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any, persistent: bool = False
) -> tuple[GradientTape, Any, Any, Any]:
    """Run `f` under a tape. Returns the tape, the sources, the value and the auxiliary result."""
    positions = positions_of(argnums, len(args))
    sources = tuple([trees.map_leaves(independent, args[position]) for position in positions])
    given = list(map(_visible, args))
    for position, source in zip(positions, sources, strict=True):
        # Containers of its own, so that `params["w"] = ...` inside does not replace a source.
        given[position] = trees.map_leaves(lambda leaf: leaf, source)
    with GradientTape(persistent, watch_accessed_variables=False) as tape:
        tape._log.sees_itself = tape._log.is_bare = False
        tape.watch(sources)
        result = call_converted(f, *given, **{name: _visible(value) for name, value in kwargs.items()})
        if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError(
                f"with has_aux the function must return (value, aux), not {type(result).__name__}"
            )
        value, aux = result if has_aux else (result, None)
        if value is None:
            raise TypeError(
                "a derivative needs a function that returns an array, not NoneType: "
                "return the result, even if it was computed in place"
            )
        value = trees.map_leaves(lambda leaf: tape._log.resolved(as_array(leaf)), value)
    return tape, sources if isinstance(argnums, Sequence) else sources[0], value, aux


@portable
def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    check_callable(f, "value_and_grad")

    @functools.wraps(f, updated=())
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        compiled = getattr(type(f), "_value_and_grad", None)
        if compiled is not None and (found := compiled(f, argnums, has_aux, args, kwargs)):
            return found
        tape, sources, value, aux = _taped(f, argnums, has_aux, args, kwargs)
        if isinstance(value, (tuple, list, dict)):
            raise TypeError(
                f"a gradient needs a function that returns one array, not {type(value).__name__}: "
                "use has_aux=True for extra results, or jacobian"
            )
        return (value, aux) if has_aux else value, tape.gradient(value, sources)

    return with_gradient


@portable
def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the gradient of `f`, summed if its value is not a scalar.

    `argnums` picks the argument, or a tuple of them; each may be a nested structure. With `has_aux`,
    `f` returns `(value, aux)` and this returns `(gradient, aux)`.
    """
    check_callable(f, "grad")
    with_gradient = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = with_gradient(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


@portable
def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the derivatives of every element, in shape `value.shape + argument.shape`."""
    check_callable(f, "jacobian")

    @functools.wraps(f, updated=())
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        tape, sources, value, aux = _taped(f, argnums, has_aux, args, kwargs)
        found = tape.jacobian(value, sources)
        return (found, aux) if has_aux else found

    return derivatives


@portable
def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the second derivatives, in shape `value.shape + 2 * argument.shape`."""
    check_callable(f, "hessian")
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


@portable
def hvp(f: Function) -> Function:
    """A function of `(x, v, *args)` for the Hessian of `f(x, *args)` times `v`, as SciPy's `hessp` wants.

    It costs a few gradients, and never forms the Hessian. `v` is nested and shaped as `x` is.
    """
    check_callable(f, "hvp")
    gradient = grad(f)

    def hessian_times(x: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        # The Hessian is symmetric, so its pullback is its product.
        tape, source, value, _ = _taped(gradient, 0, False, (x, *args), kwargs)
        return tape.gradient(trees.flatten(value)[0], source, _matching(v, value, "vector"))

    return hessian_times


def _matching(given: Any, like: Any, role: str) -> list[Array]:
    """The leaves of `given`, which must have the structure and shapes of `like`, in its dtypes."""
    models, structure = trees.flatten(like)
    try:
        leaves = structure.flatten_up_to(
            type(like)(given) if {type(given), type(like)} == {list, tuple} else given
        )
    except ValueError as error:
        raise ValueError(f"the {role}s do not have the structure of their values: {error}") from None
    arrays = [
        as_array(leaf, model.dtype if is_inexact(model.dtype) else None)
        for leaf, model in zip(leaves, models, strict=True)
    ]
    for array, model in zip(arrays, models, strict=True):
        if array.shape != model.shape:
            raise ValueError(f"a {role} has shape {array.shape}, but its value has shape {model.shape}")
    return arrays


def vjp(f: Function, *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*primals)`, and a function from a cotangent of that to a tuple with one gradient a primal."""
    tape, sources, value, _ = _taped(f, range(len(primals)), False, primals, {}, persistent=True)
    targets = trees.flatten(value)[0]

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        return tape.gradient(targets, sources, _matching(cotangent, value, "cotangent"))

    return value, pullback


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction of `tangents`."""
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes its primals and tangents as tuples, with one entry an argument")
    tape, sources, value, _ = _taped(f, range(len(primals)), False, primals, {})
    directions = _matching(tangents, sources, "tangent")
    targets, structure = trees.flatten(value)
    # The pullback is linear in its cotangent, so its own pullback, taken anywhere, is the tangent map.
    cotangents = [creation.full(y.shape, y.dtype, 0) for y in targets]
    moving = [position for position, y in enumerate(targets) if is_inexact(y.dtype)]
    if moving and directions:
        dummies = [cotangents[position] for position in moving]
        with GradientTape(watch_accessed_variables=False) as transposer:
            transposer._log.transposes = True
            transposer.watch(dummies)
            pulled = tape.gradient(
                [targets[position] for position in moving], trees.flatten(sources)[0], dummies
            )
        for position, tangent in zip(moving, transposer.gradient(pulled, dummies, directions), strict=True):
            cotangents[position] = tangent
    return value, structure.unflatten(cotangents)
