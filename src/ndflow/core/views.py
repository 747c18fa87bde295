"""The steps that lead from a storage to a view of it."""

from __future__ import annotations

import contextvars
from collections.abc import Iterable
from typing import Any

from ndflow.core.array import Array, ViewStep
from ndflow.core.array import operators as _operators
from ndflow.core.dispatch import bind
from ndflow.core.sizes import UnknownSize, is_known
from ndflow.runtime._native import wrap_view


def step_of(view: Array) -> tuple[Array, ViewStep]:
    """A view's parent, and the primitive that made the view from it.

    The C fast paths note only the call that made a view. The first time that a transform asks, the
    call is made again as a composition, outside all transforms, and its steps are adopted.
    """
    if type(view._step) is not ViewStep:
        if view._step_is_key:
            function, args, kwargs = _operators["getitem"], (view._step,), {}
        else:
            function, args, kwargs = view._step
        twin = contextvars.Context().run(function, view._parent, *args, **kwargs)
        if twin is view._parent:
            twin = contextvars.Context().run(_operators["getitem"], twin, ...)
        if twin._root is not view._root:
            raise RuntimeError(f"{function.__name__} made a view in NumPy, but a copy in ndflow")
        view._parent, view._step = step_of(twin)
    assert view._parent is not None
    return view._parent, view._step


def path_of(array: Array) -> list[tuple[Array, ViewStep]]:
    """Each step from the root to this array, with the array that it starts from."""
    path = []
    while array._parent is not None:
        array, step = step_of(array)
        path.append((array, step))
    path.reverse()
    return path


def _ranges(parent: Array, step: ViewStep) -> list[range] | None:
    """What a step keeps of each axis, if it only slices."""
    key = step.params["key"] if step.primitive.name == "index" else (None,)
    if (
        key[-1] is not ...
        or any(type(entry) is not slice for entry in key[:-1])
        or not is_known((key, parent.shape))
    ):
        return None
    return _sliced(list(map(range, parent.shape)), key)


def _sliced(ranges: list[range], key: Any) -> list[range]:
    return [each[key[axis]] if axis < len(key) - 1 else each for axis, each in enumerate(ranges)]


def shorten(array: Array, path: list[tuple[Array, ViewStep]]) -> None:
    """Make each slice of a slice on a path one slice, so that a loop of `x = x[1:]` takes linear time."""
    for view in [*[parent for parent, _ in path[2:]], array]:
        parent, step = step_of(view)
        if parent._parent is None or _ranges(parent, step) is None:
            continue
        base, first = step_of(parent)
        if (kept := _ranges(base, first)) is not None:
            kept = _sliced(kept, step.params["key"])
            key = [slice(x.start, None if x.stop < 0 else x.stop, x.step) if x else slice(0) for x in kept]
            view._parent, view._step = base, ViewStep(step.primitive, (), {"key": (*key, ...)})


def previewed(primitive: Any, operands: tuple[Array, ...], params: dict[str, Any]) -> Array:
    """The view that a primitive makes of a stand-in, found from the layout alone."""
    executor = UnknownSize.executor
    if executor is not None and not is_known((operands[0].shape, *params.values())):
        return executor(primitive, operands, params)
    data = primitive.preview(operands[0]._data, **params)
    return wrap_view(data, operands[0], ViewStep(primitive, operands[1:], params))


def replay(array: Array, steps: Iterable[ViewStep]) -> Array:
    """The view of `array` that the steps lead to."""
    for step in steps:
        array = bind(step.primitive, (array, *step.indices), step.params)
    return array
