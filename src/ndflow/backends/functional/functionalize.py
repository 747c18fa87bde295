"""Applies a primitive to values. This lies below every transform, as NumPy does on the host.

row = a[i]                  (nothing yet: a view is its parent and a step)
row += 1                    a = update(a, read(a, i) + 1, i)
loop(flag, a, b, body)      flag, a = while_loop(body, flag, a), if the body writes those two
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from ndflow.backends.functional.layouts import infer_result_order
from ndflow.backends.functional.protocol import Backend, Value, Values
from ndflow.backends.functional.storages import (
    DeviceStorage,
    attach_view,
    get_backend_value,
    get_view_steps,
    is_symbolic,
    set_value,
    wrap_value,
    wrap_value_like,
    write_view,
)
from ndflow.core import scopes
from ndflow.core.array import Array, ViewStep
from ndflow.core.devices import HOST, Device, device_of, may_mix
from ndflow.core.dispatch import EVALUATOR, Operands, Params, Use, on_host
from ndflow.core.errors import NoValueError, user_site
from ndflow.core.primitive import Primitive
from ndflow.primitives.control import Body, loop, when
from ndflow.transforms import replay

#: Storages older than this serial outlive the graph that is being built, so it must not write to them.
first_own_serial: ContextVar[int] = ContextVar("ndflow first serial of a graph", default=0)

#: Set while shape rules run. The library checks again at run time, so sizes that may be equal are.
is_inferring_shapes: ContextVar[bool] = ContextVar("ndflow validates shapes", default=False)


def select_device(operands: Iterable[Array]) -> Device:
    """The scope's device, or else the one that the operands are on."""
    device = scopes.device.get()
    if device is not None:
        return device
    device = HOST
    for other in map(device_of, operands):
        if device is HOST:
            device = other
        elif other is not HOST and other != device and not may_mix.get():
            raise ValueError(
                f"the operands are on two devices, {device} and {other} (at {user_site()}). "
                "Move one with to_device, or choose one with ndflow.device."
            )
    return device


def process(backend: Backend, primitive: Primitive, operands: Operands, params: Params) -> Any:
    if primitive.is_view and backend.lacks_layout(operands[0], params):
        # A transform that has only proxies gets such views here too.
        return _make_symbolic_view(backend, primitive, operands, params)
    for operand in operands:
        if operand._backing is not None and type(operand._backing) is not DeviceStorage:
            return operand._backing.process(primitive, operands, params)
    if primitive.is_view:
        return _make_view(backend, primitive, operands, params)
    if primitive is when or primitive is loop:
        _process_control_flow(backend, primitive, operands[0], operands[1:], params["body"])
        return ()
    device = select_device(operands)
    destination = operands[0]._root._backing if primitive.writes else None
    if destination is not None:
        backend, device = destination.backend, destination.device
    elif (primitive.writes or scopes.device.get() is HOST) and not backend.must_lower(
        primitive, operands, params
    ):
        return on_host(
            primitive, operands, params, [EVALUATOR.read(operand, Use.DISPLAY) for operand in operands]
        )
    return _lower_primitive(device.backend or backend, primitive, operands, params, device)


def _lower_primitive(
    backend: Backend, primitive: Primitive, operands: Operands, params: Params, device: Device
) -> Any:
    shapes = _infer_shapes(primitive, operands, params)
    with backend.placed(device):
        values, shapes = backend.compute(primitive, operands, params, shapes)
        if primitive.writes:
            store(backend, operands[0], values[0], device)
            return ()
    results = []
    for value, shape in zip(values, shapes or [None] * len(values), strict=True):
        order = infer_result_order(primitive, operands, params, len(value.shape if shape is None else shape))
        results.append(wrap_value(backend, value, device, shape, order, primitive.makes_scalars))
    return tuple(results) if primitive.multiple else results[0]


def _infer_shapes(primitive: Primitive, operands: Operands, params: Params) -> list[Any] | None:
    """The results' shapes by the primitive's own rule, which raises NumPy's errors. None if data decides."""
    if "call" in params:
        return None
    with scopes.setting(is_inferring_shapes, True):
        try:
            specs = primitive.infer(*operands, **params)
        except NoValueError:
            return None
    if primitive.writes:
        return [operands[0].shape]
    return [spec.shape for spec in specs] if primitive.multiple else [specs.shape]


def make_escape_error() -> ValueError:
    return ValueError(
        f"a symbolic tensor is written to an array that outlives its graph (at {user_site()}). "
        "Make the array inside the function, with ndflow.numpy or in a function given to wrap, "
        "and return it."
    )


def store(backend: Backend, destination: Array, value: Value, device: Device) -> None:
    """Give an array, which may be a view, a new value."""
    root = destination._root
    is_shared = root._exposed and root._backing is None
    if backend.is_symbolic(value) and (is_shared or root._serial < first_own_serial.get()):
        raise make_escape_error()
    if destination is not root:
        value = write_view(
            backend, get_backend_value(backend, root), get_view_steps(backend, destination), value
        )
    set_value(backend, root, value, device)


def _make_symbolic_view(backend: Backend, primitive: Primitive, operands: Operands, params: Params) -> Array:
    view = backend.new_array(*backend.view_layout(primitive, operands[0], params), is_symbolic_view=True)
    return attach_view(view, operands[0], ViewStep(primitive, operands[1:], params))


def _make_view(backend: Backend, primitive: Any, operands: Operands, params: Params) -> Array:
    parent, *indices = operands
    if any(map(is_symbolic, indices)):
        return _make_symbolic_view(backend, primitive, operands, params)
    numbers = [EVALUATOR.read(index, Use.DISPLAY) for index in indices]
    if parent._backing is None:
        return on_host(primitive, operands, params, [parent._data, *numbers])
    data = primitive.evaluate(parent._data, *numbers, **params)
    view = parent._backing.backend.new_array(data, data.shape)
    return attach_view(view, parent, ViewStep(primitive, tuple(indices), params))


def _run_body(body: Body, captured: Sequence[Array]) -> None:
    with scopes.setting(scopes.interpreter, None):
        replay.run(body, captured)


def _process_control_flow(
    backend: Backend, primitive: Primitive, head: Array, captured: Operands, body: Body
) -> None:
    """A branch or a loop. The arrays that its body writes are its state."""
    if not backend.is_tracing() or (primitive is when and not is_symbolic(head)):
        while EVALUATOR.read(head, Use.DECISION):
            _run_body(body, captured)
            if primitive is when:
                break
        return
    written, device = body.written_inputs(), select_device(captured)

    def advance(state: Values) -> Values:
        arrays = list(captured)
        for position, value in zip(written, state, strict=True):
            arrays[position] = wrap_value_like(backend, arrays[position], value, device)
        _run_body(body, arrays)
        return [get_backend_value(backend, arrays[position]) for position in written]

    with backend.placed(device):
        state = [get_backend_value(backend, captured[position]) for position in written]
        if primitive is when:
            state = backend.branch(get_backend_value(backend, head), advance, state)
        else:
            flag = [captured[position]._root is head._root for position in written].index(True)
            state = backend.repeat(flag, advance, state, body.iterations)
        for position, value in zip(written, state, strict=True):
            store(backend, captured[position], value, device)
