"""`check_gradients`: derivatives against finite differences."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core import parameters, trees
from ndflow.core.array import Array
from ndflow.core.dispatch import Use, read
from ndflow.core.dtypes import is_inexact
from ndflow.core.errors import NoGradientError
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import constant, element
from ndflow.transforms.autodiff.finite_differences import (
    Data,
    basis,
    directional_difference,
    epsilon,
    inner,
    step_along,
)
from ndflow.transforms.autodiff.functional import jvp, vjp
from ndflow.transforms.conversion.entry import call_converted

#: From arrays to a list of arrays.
Flat = Callable[..., list[Array]]


def _plain(arrays: Any) -> Data:
    return [np.array(read(as_array(x), Use.DISPLAY)) for x in arrays]


def _fresh(data: Data) -> list[Array]:
    return [constant(value=x) if x.ndim else element(constant(value=x)) for x in data]


def _random_like(data: Data, generator: np.random.Generator) -> Data:
    def draw(shape: tuple[int, ...]) -> Any:
        return generator.uniform(0.5, 1.5, shape) * generator.choice((-1, 1), shape)

    return [
        np.asarray(draw(x.shape) + 1j * draw(x.shape) if x.dtype.kind == "c" else draw(x.shape), x.dtype)
        for x in data
    ]


def _compare(found: Data, expected: Data, noise: Data, rounding: float, what: str, names: list[str]) -> None:
    relative = max(1e-5, 30 * math.sqrt(rounding))
    worst, report = 1.0, None
    for name, ours, theirs, floor in zip(names, found, expected, noise, strict=True):
        if not ours.size:
            continue
        with np.errstate(all="ignore"):
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            excess = np.abs(ours - theirs) / (relative * (np.abs(theirs) + 0.01 * largest) + floor)
        excess = np.where(ours == theirs, 0, np.where(np.isnan(excess), np.inf, excess))
        place = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
        if excess[place] > worst:
            worst = excess[place]
            report = (
                f"{what} and finite differences disagree, most of all at entry {list(place)} of {name}: "
                f"{ours[place]:.8g} against {theirs[place]:.8g}"
            )
    if report is not None:
        raise AssertionError(report)


def _check(f: Flat, inputs: Data, names: list[str], order: int, generator: np.random.Generator) -> Flat:
    """Check the first derivatives of `f`, and return the function whose derivatives are its second."""

    def on_data(*data: Any) -> Data:
        return _plain(f(*_fresh(data)))

    values = on_data(*inputs)
    rounding = epsilon([*inputs, *values])
    weights = _random_like(values, generator)
    if len(values) == 1 and values[0].size == 1 and values[0].dtype.kind != "c":
        weights = [np.ones_like(values[0])]

    def gradient(*arrays: Array) -> list[Array]:
        return list(vjp(f, *arrays)[1](_fresh(weights)))

    def error_bound(size: Any, step: float) -> Any:
        return 10 * rounding * size / step + 10 * step**2

    size = sum(float(np.abs(y[np.isfinite(y)]).sum()) for y in values)
    expected = [np.zeros(x.shape, complex if x.dtype.kind == "c" else float) for x in inputs]
    noise = [np.zeros(x.shape) for x in inputs]
    for number, place, unit, directions in basis(inputs):
        step = step_along(inputs, directions, rounding)
        expected[number][place] += unit * inner(
            directional_difference(on_data, inputs, directions, step), weights
        )
        noise[number][place] = error_bound(size, step)
    found = _plain(gradient(*_fresh(inputs)))
    _compare(found, expected, noise, rounding, f"the reverse-mode derivative of order {order}", names)

    directions = _random_like(inputs, generator)
    try:
        found = _plain(jvp(f, _fresh(inputs), _fresh(directions))[1])
    except NoGradientError:
        # A rule that only serves reverse mode has been checked as far as it goes.
        return gradient
    step = step_along(inputs, directions, rounding)
    _compare(
        found,
        list(map(np.asarray, directional_difference(on_data, inputs, directions, step))),
        [error_bound(size, step)] * len(values),
        rounding,
        f"the forward-mode derivative of order {order}",
        [f"result {number}" for number in range(len(values))] if order == 1 else names,
    )
    return gradient


def _is_float(leaf: Any) -> bool:
    is_number = isinstance(leaf, (float, complex, Array, np.ndarray, np.generic))
    return is_number and is_inexact(as_array(leaf).dtype)


def check_gradients(f: Callable[..., Any], *args: Any, order: int = 1) -> None:
    """Raise `AssertionError`, naming the worst entry, where a derivative and finite differences disagree.

    It checks both modes up to `order`, in every float or complex argument, with two calls for each element.
    """
    if order < 1:
        raise ValueError(f"the order of a derivative is at least 1, not {order}")
    # Beside arrays, a dataclass after the first argument is taken for settings.
    if any(map(_is_float, trees.flatten(args)[0])):
        args = parameters.kept_whole((0, *[None] * (len(args) - 1)), args)
    leaves, structure = parameters.flatten(args)
    leaves = list(map(parameters.restored, leaves))
    names = [
        f"argument {number}" if structure.is_leaf() else f"array {position} of argument {number}"
        for number, (arrays, structure) in enumerate(map(parameters.flatten, args))
        for position in range(len(arrays))
    ]
    moving = [position for position, leaf in enumerate(leaves) if _is_float(leaf)]
    if not moving:
        raise TypeError("check_gradients needs at least one float or complex argument")

    def flat(*arrays: Array) -> list[Array]:
        given = dict(zip(moving, arrays, strict=True))
        filled = structure.unflatten([given.get(position, leaf) for position, leaf in enumerate(leaves)])
        result = call_converted(f, *filled)
        return [y for y in map(as_array, parameters.flatten(result)[0]) if is_inexact(y.dtype)]

    inputs, generator = _plain([leaves[position] for position in moving]), np.random.default_rng(0)
    function: Flat = flat
    for level in range(1, order + 1):
        function = _check(function, inputs, [names[position] for position in moving], level, generator)
