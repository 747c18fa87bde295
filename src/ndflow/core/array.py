"""The array: a NumPy array or scalar, and what the transforms need to know about its storage."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Complex, Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndflow.core import scopes
from ndflow.core.dtypes import kind
from ndflow.runtime import _native
from ndflow.runtime._native import wrap

if TYPE_CHECKING:
    from ndflow.core.members import Members as _Base
    from ndflow.core.primitive import Primitive
else:
    _Base = _native.ArrayBase

Shape = tuple[int, ...]


class Array(_Base):
    """An n-dimensional array that behaves as NumPy's does, and that ndflow's transforms can see.

    Make one with `ndflow.numpy.asarray`, which shares a NumPy array's memory, or with any other function
    of `ndflow.numpy`. It has the methods of `numpy.ndarray`, and `numpy()` gives its data back uncopied.
    """

    # `ndflow.numpy` installs the methods. The private fields live in C:
    #
    # _data            a NumPy array, or a NumPy scalar where NumPy would return one
    # _root            the array that stands for the storage: itself, unless this is a view
    # _parent, _step   how a view was made; read them with `views.step_of`
    # _backing         of the storage: None, or what has the numbers, while `_data` gives only the layout.
    #                  It has a `device`, and an interpreter's `process`; its `fetch(array, use)` reads them
    # _exposed         of a root: NumPy can write this memory unseen
    # _pins            of a root: how many tapes and nodes hold values from it that a write must not destroy
    # _serial          a number that is never reused, and is larger for a later array
    # _literal         a scalar written in the program's text
    # _note            the variable that names this array in the program being recorded

    __slots__ = ()
    __module__ = "ndflow"
    __array_priority__ = 100.0

    #: Whether tapes watch it unasked.
    trainable = False

    @property
    def __class__(self) -> type:
        """What `isinstance` asks after the type, so that a scalar counts among `numbers.Real` and its kin."""
        return _NUMBER_CLASSES.get(kind(self.dtype), type(self)) if self._is_scalar else type(self)

    @__class__.setter
    def __class__(self, cls: type) -> None:
        vars(object)["__class__"].__set__(self, cls)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


_NUMBER_CLASSES: dict[str, type] = {
    letter: category.register(type("Array", (Array,), {"__slots__": (), "__module__": "ndflow"}))
    for letter, category in zip("iufc", (Integral, Integral, Real, Complex), strict=True)
}


class ViewStep(NamedTuple):
    """What made a view from its parent. `indices` are integer scalars that are only known at run time."""

    primitive: Primitive
    indices: tuple[Array, ...]
    params: dict[str, Any]


class Spec(NamedTuple):
    """The shape and dtype of an array, for rules that need no more."""

    shape: Shape
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)


def literal(scalar: np.generic) -> Array:
    array = wrap(scalar)
    array._literal = True
    return array


def shared(data: np.ndarray[Any, Any]) -> Array:
    """An array over memory that its NumPy owner can still write."""
    array = wrap(data)
    array._exposed = True
    return array


#: What each operator calls when the C fast path does not apply, by its name without underscores.
operators: dict[str, Callable[..., Any]] = {}

#: For the operators that are one primitive on floats: what C may do in place of that call.
decisions: dict[str, _native.Decision] = {}
#: The subclasses that compute none of their fields, and so may take the fast paths under a transform.
plain_classes: list[type] = []

_native.configure(
    Array, plain_classes, (scopes.interpreter, scopes.policy, scopes.device), operators, decisions
)
