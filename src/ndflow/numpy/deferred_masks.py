"""`x[mask]` put off, so that masked idioms need no shape that depends on data.

A selection keeps a lane for every place of its mask, selected or not. Arithmetic runs on all lanes, and a
reduction, or an assignment through the same mask, ignores those that are not selected. Any other use gathers
the selected lanes, and from then on the selection is an ordinary array.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndflow.core import dispatch, scopes
from ndflow.core.array import Array
from ndflow.core.dispatch import active_interpreters
from ndflow.core.dtypes import is_numeric
from ndflow.core.errors import NoValueError, user_site
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import is_weak
from ndflow.primitives.creation import convert, copy
from ndflow.primitives.host import nonzero
from ndflow.primitives.pointwise import where
from ndflow.primitives.reduction import reduce
from ndflow.primitives.views import expanded, index
from ndflow.primitives.writing import gather

#: NumPy's function -> its result for arguments with selections among them, or NotImplemented.
rules: dict[Any, Callable[..., Any]] = {}


class Mask:
    """The values that a boolean array had when it was used as an index."""

    def __init__(self, source: Array) -> None:
        self.values = copy(source)
        self._source = None if source._root._exposed else source
        self._writes_before = dispatch.writes_made

    def over(self, lanes: Array) -> Array:
        """The mask, made to broadcast with its lanes."""
        return expanded(self.values, range(self.values.ndim, lanes.ndim))

    def agrees_with(self, other: Mask) -> bool:
        """Whether both select the same places. Unless that is plain, it is checked on every run."""
        if self is other or (
            self._source is not None
            and self._source is other._source
            and self._writes_before == other._writes_before
        ):
            return True
        if self.values.shape != other.values.shape:
            return False
        same = self.values == other.values
        same = reduce(same, combine=np.logical_and, axes=tuple(range(same.ndim)), keepdims=False)
        try:
            return bool(same)
        except NoValueError:
            message = (
                f"arrays selected by two different masks meet (at {user_site()}), so a shape depends on "
                "data, which a batched function and the body of a loop cannot allow"
            )
            ensure(same, error=NoValueError, message=message)
            return True


class Pending(NamedTuple):
    #: The mask's axes, and then the trailing axes of the selection. Nothing writes to it.
    lanes: Array
    mask: Mask
    #: Why it could not be gathered at the last moment when that would have been right.
    failure: NoValueError | None = None


class Selection(Array):
    """An array that has not been gathered yet. Until it is, `_step` holds its `Pending`."""

    __slots__ = ()

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self._step.lanes.dtype

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return self._step.lanes.ndim - self._step.mask.values.ndim + 1

    def _gather(self) -> None:
        lanes, mask, failure = self._step
        if failure is not None:
            raise failure
        view = index(gather(lanes, *nonzero(mask.values)), key=(...,))
        self.__class__ = Array
        self._data, self._root, self._parent, self._step = view._data, view._root, view._parent, view._step

    def _settle(self) -> None:
        """Gather while the transforms that saw the indexing can still see that too."""
        try:
            self._gather()
        except NoValueError as failure:
            self._step = self._step._replace(failure=failure.with_traceback(None))

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Array:
        if not args and not kwargs and is_numeric(np.dtype(dtype)):
            return lanewise(lambda lanes: lanes.astype(dtype), [self])
        self._gather()
        return self.astype(dtype, *args, **kwargs)


def is_worth_deferring() -> bool:
    """Whether some active transform is hindered by a shape that depends on data."""
    return not all(interpreter.takes_any_shape for interpreter in active_interpreters())


def selected(lanes: Array, mask: Mask) -> Array:
    selection = Selection()
    selection._step = Pending(lanes, mask)
    interpreter = scopes.interpreter.get()
    if interpreter is None:
        selection._gather()
    else:
        interpreter.defer(selection)
    return selection


def _is_same_for_each_lane(value: Any, ndim: int) -> bool:
    if value is None or is_weak(value):
        return True
    if not (isinstance(value, (Array, np.generic)) or type(value) is np.ndarray):
        return False
    return is_numeric(value.dtype) and (value.ndim < ndim or (value.ndim == ndim and len(value) == 1))  # type: ignore[arg-type]


def lanewise(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """A pointwise function of selections by one mask, as another; NotImplemented if they are not such."""
    selections = [each for each in operands if type(each) is Selection]
    ndim, mask = selections[0].ndim, selections[0]._step.mask
    if not (
        all(each.ndim == ndim and each._step.failure is None for each in selections)
        and all(type(each) is Selection or _is_same_for_each_lane(each, ndim) for each in operands)
        and all(mask.agrees_with(each._step.mask) for each in selections)
    ):
        return NotImplemented
    lanes = [each._step.lanes if type(each) is Selection else each for each in operands]
    if function in _POWERS and type(operands[1]) is Selection and lanes[1].dtype.kind == "i":
        # A negative exponent is an error, even in a lane that is not selected.
        lanes[1] = where(mask.over(lanes[1]), lanes[1], 0)
    with np.errstate(all="ignore"):
        result = function(*lanes)
    return (
        tuple([selected(each, mask) for each in result]) if type(result) is tuple else selected(result, mask)
    )


def _gathered_first(name: str) -> property:
    def get(selection: Selection) -> Any:
        selection._gather()
        return getattr(selection, name)

    return property(get)


def _operator(function: Callable[..., Any], name: str, reflected: bool = False) -> Callable[..., Any]:
    def apply(selection: Selection, *others: Any) -> Any:
        result = lanewise(function, (*others, selection) if reflected else (selection, *others))
        return getattr(Array, name)(selection, *others) if result is NotImplemented else result

    return apply


def _augmented(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def apply(selection: Selection, other: Any) -> Any:
        result = lanewise(function, (selection, other))
        if result is not NotImplemented:
            before, after = selection._step.lanes, result._step.lanes
            if after.shape == before.shape and np.can_cast(after.dtype, before.dtype, "same_kind"):
                with np.errstate(all="ignore"):
                    selection._step = selection._step._replace(lanes=convert(after, before.dtype))
                return selection
        selection._gather()
        return getattr(selection, name)(other)

    return apply


_POWERS = (operator.__pow__, np.power)

# Every use of an array's elements, or of their number, goes through one of these.
for _name in ("_data", "_root", "_parent", "_backing", "_note", "_serial"):
    setattr(Selection, _name, _gathered_first(_name))
for _name in ("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert"):
    setattr(Selection, f"__{_name}__", _operator(getattr(operator, _name), f"__{_name}__"))
for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
):
    _function = getattr(operator, f"__{_name}__")
    setattr(Selection, f"__{_name}__", _operator(_function, f"__{_name}__"))
    setattr(Selection, f"__r{_name}__", _operator(_function, f"__r{_name}__", reflected=True))
    setattr(Selection, f"__i{_name}__", _augmented(_function, f"__i{_name}__"))
