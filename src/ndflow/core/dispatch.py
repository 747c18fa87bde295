"""The one way to apply a primitive, and the one way for Python to read an array's numbers.

Each active transform is an interpreter. A primitive enters the innermost, which records or rewrites
it and hands it to the one below, until it is evaluated.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ndflow.core import saving, scopes
from ndflow.core.array import Array, ViewStep
from ndflow.core.sizes import UnknownSize, is_known
from ndflow.runtime._native import Decision, Forwarder, evaluate_data, next_serial, wrap, wrap_view

if TYPE_CHECKING:
    from ndflow.core.primitive import Primitive

Operands = tuple[Array, ...]
Params = dict[str, Any]

#: Grows with every write, so that an array is known to be unchanged while this is.
writes_made = 0


class Use(enum.Enum):
    """Why Python wants an array's numbers."""

    DISPLAY = "printing"
    DECISION = "a branch, a size or an index"
    NUMBER = "conversion to a Python number"
    MEMORY = "conversion to a NumPy array"


class Interpreter:
    """A transform in progress. This base class evaluates, and lies below all others."""

    below: Interpreter
    #: The serial of the first array that was made while it was active.
    entered_at = 0
    #: Whether a shape that depends on data costs it nothing.
    takes_any_shape = False
    _deferred: weakref.WeakValueDictionary[int, Array] | None = None

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        result = NotImplemented
        # With no other device's scope and no unknown size, only an operand can send the work elsewhere.
        device = scopes.device.get()
        if (device is None or device.executor is None) and (UnknownSize.executor is None or not params):
            result = evaluate_data(primitive, operands, params)
        if result is NotImplemented:
            return _placed(primitive, operands, params)
        return (
            _wrapped(primitive, operands, params, result)
            if primitive.is_view or primitive.multiple
            else wrap(result)
        )

    def read(self, array: Array, use: Use) -> Any:
        """The array's NumPy data. A transform may warn, guard or refuse before it asks the one below."""
        return array._data if array._backing is None else array._backing.fetch(array, use)

    def follows(self, array: Array) -> bool:
        """Whether it may have to see what is done with an array."""
        return True

    def differentiates(self, array: Array) -> bool:
        return False

    def preserves(self, root: Array) -> bool:
        """Whether a write to this storage happens now, so that saved values must be copied first."""
        return self is EVALUATOR or self.below.preserves(root)

    def defer(self, array: Array) -> None:
        """Note an array whose making is put off. Its `_settle` runs before the active transforms change."""
        if self._deferred is None:
            self._deferred = weakref.WeakValueDictionary()
        self._deferred[id(array)] = array

    @contextmanager
    def active(self) -> Iterator[None]:
        self.push()
        try:
            yield
        finally:
            self.pop()

    def push(self) -> None:
        self.entered_at = next_serial()
        self.below = scopes.interpreter.get() or EVALUATOR
        if self.below._deferred:
            settle_deferred()
            self.below = scopes.interpreter.get() or EVALUATOR
        scopes.interpreter.set(self)

    def pop(self) -> None:
        """Leave the stack. Tapes may do so in another order than they joined it."""
        try:
            settle_deferred()
        finally:
            if scopes.interpreter.get() is self:
                scopes.interpreter.set(None if self.below is EVALUATOR else self.below)
            else:
                for above in active_interpreters():
                    if above.below is self:
                        above.below = self.below


EVALUATOR = Interpreter()


def active_interpreters() -> Iterator[Interpreter]:
    """The transforms in progress, innermost first."""
    interpreter = scopes.interpreter.get() or EVALUATOR
    while interpreter is not EVALUATOR:
        yield interpreter
        interpreter = interpreter.below


def settle_deferred() -> None:
    """Make the arrays that were put off and are still in use."""
    interpreter = scopes.interpreter.get()
    if interpreter is not None and interpreter._deferred:
        waiting, interpreter._deferred = interpreter._deferred, None
        for array in list(waiting.values()):
            if type(array) is not Array:
                array._settle()


def _placed(primitive: Primitive, operands: Operands, params: Params) -> Any:
    """Evaluate wherever the operands, the device scope and the sizes ask for."""
    for operand in operands:
        if operand._backing is not None:
            return operand._backing.process(primitive, operands, params)
    device = scopes.device.get()
    if device is not None and device.executor is not None:
        return device.executor(primitive, operands, params)
    if UnknownSize.executor is not None and params and not is_known(params.values()):
        return UnknownSize.executor(primitive, operands, params)
    return on_host(primitive, operands, params, [operand._data for operand in operands])


def on_host(primitive: Primitive, operands: Operands, params: Params, data: list[Any]) -> Any:
    return _wrapped(primitive, operands, params, primitive.evaluate(*data, **params))


def _wrapped(primitive: Primitive, operands: Operands, params: Params, result: Any) -> Any:
    if primitive.is_view:
        return wrap_view(result, operands[0], tuple.__new__(ViewStep, (primitive, operands[1:], params)))
    return tuple(map(wrap, result)) if primitive.multiple else wrap(result)


def bind(primitive: Primitive, operands: Operands, params: Params) -> Any:
    interpreter = scopes.interpreter.get() or EVALUATOR
    if primitive.writes:
        global writes_made
        writes_made += 1
        for position in primitive.written(params):
            root = operands[position]._root
            if root._pins and interpreter.preserves(root):
                saving.preserve(root)
    return interpreter.process(primitive, operands, params)


def with_shortcut(
    on_data: Callable[..., Any],
    composition: Callable[..., Array],
    inputs: int,
    decision: Decision | None = None,
) -> Forwarder:
    """A step of a rule that writes nothing. With no transform active, it is one call on NumPy's arrays."""
    function = Forwarder(on_data, composition)
    function._read_inputs, function._decision = inputs, decision
    return function


def read(array: Array, use: Use, exposes: bool = True) -> Any:
    """The NumPy array or scalar that holds the numbers, with the consent of every active transform.

    A caller that only copies the memory passes `exposes=False`.
    """
    data = (scopes.interpreter.get() or EVALUATOR).read(array, use)
    if use is Use.MEMORY and exposes and not array._is_scalar:
        root = array._root
        if root._pins:
            saving.preserve(root)
            # A storage whose memory a tensor shares has now moved.
            data = array._data if array._backing is None else data
        root._exposed = True
    return data
