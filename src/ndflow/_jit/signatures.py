"""`input_signature`: checks a call's arguments against specs, and converts Python values to their dtypes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core import parameters as trees
from ndflow.core.array import Array
from ndflow.core.specs import TensorSpec
from ndflow.primitives.conversion import as_array, holds_arrays, is_weak
from ndflow.semantics.language import get_signature


class SignatureError(TypeError, ValueError):
    """Arguments do not fit an `input_signature`. TensorFlow has raised each of the two for that."""


class Signature:
    def __init__(self, function: Callable[..., Any], specs: Any) -> None:
        if not isinstance(specs, (list, tuple)):
            raise TypeError(f"input_signature is a list or tuple with an entry an argument, not {specs!r}")
        leaves, structure = trees.flatten(tuple(specs))
        self._structure: Any = structure
        if not all(hasattr(leaf, "shape") and hasattr(leaf, "is_compatible_with") for leaf in leaves):
            raise TypeError(f"input_signature may hold only TensorSpecs, but it is {specs!r}")
        self._specs = [TensorSpec(leaf.shape, leaf.dtype) for leaf in leaves]
        self._count = len(specs)
        self._parameters = get_signature(function)
        #: How many leading arguments it says nothing about: `self`, for a method.
        self.skipped = 0

    def conform(self, *args: Any, **kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments to call with. Arrays that fit are passed on as they are."""
        end = self.skipped + self._count
        if len(args) < end:
            bound = self._parameters.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        try:
            leaves = self._structure.flatten_up_to(args[self.skipped : end])
        except ValueError as error:
            raise SignatureError(f"the arguments are not nested as input_signature is: {error}") from None
        converted = self._structure.unflatten(map(_convert_to_spec, leaves, self._specs))
        return (*args[: self.skipped], *converted, *args[end:]), kwargs

    def open_axes(self, args: tuple[Any, ...]) -> dict[int, set[int]]:
        """The axes whose size is None, by the id of each argument that conforms."""
        leaves = self._structure.flatten_up_to(args[self.skipped : self.skipped + self._count])
        return {
            id(value): {
                axis for axis in range(np.ndim(value)) if spec.shape is None or spec.shape[axis] is None
            }
            for value, spec in zip(leaves, self._specs, strict=True)
        }


def _convert_to_spec(value: Any, spec: TensorSpec) -> Any:
    if type(value) in (bool, int, float, complex) or (
        isinstance(value, (list, tuple)) and not holds_arrays(value)
    ):
        inferred = np.asarray(value)
        fits = (
            np.can_cast(inferred.dtype, spec.dtype, "same_kind")
            or inferred.dtype.kind + spec.dtype.kind == "iu"
        )
        value = (np.array(value, spec.dtype) if fits else inferred)[()]
    elif is_weak(value) or isinstance(value, (list, tuple)):
        value = as_array(value, spec.dtype)
    array = value if isinstance(value, (Array, np.ndarray, np.generic)) else as_array(value)
    if not spec.is_compatible_with(array):
        raise SignatureError(
            f"input_signature asks for {spec}, "
            f"but the argument has shape {array.shape} and dtype {array.dtype}: "
            "convert the argument, or change the TensorSpec (its dtype is float32 unless one is given)"
        )
    return value
