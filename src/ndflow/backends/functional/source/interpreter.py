"""The AST interpreter for arrays with no host memory, and for a program that may be differentiated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.backends.functional.source import list_stacking
from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.dispatch import Operands, Params
from ndflow.core.dtypes import kernel_dtype
from ndflow.core.errors import Site
from ndflow.core.layout import order_of
from ndflow.core.primitive import Primitive
from ndflow.core.sizes import UnknownSize, is_known
from ndflow.frontend.ast import numpy_calls, prelude
from ndflow.frontend.ast.externals import Externals, ShapeHistory
from ndflow.frontend.ast.interpreter import AstInterpreter, CaptureOptions
from ndflow.frontend.ast.values import BoundMethod, DynamicList, External, RandomStream, is_constant
from ndflow.ir import guards
from ndflow.ir.builder import MAX_SIZE
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.ops import WRITING
from ndflow.ir.proxies.arrays import ArrayEmitter, to_proxy
from ndflow.ir.proxies.numbers import make_number
from ndflow.ir.structured import Op, Origin, Value, View, dtype_name
from ndflow.numpy import random
from ndflow.numpy.random._streams import RandomCall
from ndflow.primitives.conversion import WeakScalar, as_array, is_weak, typed
from ndflow.runtime._native import wrap
from ndflow.transforms.autodiff.functional import stop_gradient

#: One of these marks the arrays and weights of TensorFlow, JAX and Keras.
_TENSOR_ATTRIBUTES = ("__tf_tensor__", "__jax_array__", "aval")
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Generator, random.RandomState)


def _may_share(first: View, second: View) -> bool:
    one, other = sorted((first.root, second.root), key=lambda root: root.origin.value)
    return one.origin is not Origin.FRESH or one is other or (one.escapes and other.origin is Origin.UNKNOWN)


def _make_stream(generator: Any, register: int) -> RandomStream:
    return RandomStream((External(generator, register, "a random generator"), 0))


class _BackendExternals(Externals):
    """Takes every array as it is, wherever its data is.

    If the program `is_reused`, guards say for which other calls it holds, and floats are among its inputs.
    """

    def __init__(self, reader: AstInterpreter, checks: guards.GuardProgram, is_reused: bool) -> None:
        super().__init__(reader, checks, ShapeHistory(), generalises=False)
        self._is_reused, self._outer_interpreter = is_reused, scopes.interpreter.get()
        #: What each of the program's inputs stands for, and by its identity the register of each array.
        self.input_values: dict[Any, Any] = {}
        self.registers: dict[int, int] = {}

    def take(self, value: Any, register: int) -> Any:
        cls = type(value)
        if cls is np.ndarray or issubclass(cls, Array):
            return self.guard_once(value, register, self._array)
        if cls in (float, complex) or issubclass(cls, (np.number, np.bool_)):
            return self._array(value, register) if self._is_reused else value
        if self._is_reused:
            return super().take(value, register)
        if issubclass(cls, UnknownSize):
            return make_number(self.reader, self._size(value), True)
        if issubclass(cls, WeakScalar) or any(hasattr(cls, name) for name in _TENSOR_ATTRIBUTES):
            return self.guard_once(value, register, self._array)
        if issubclass(cls, _GENERATORS):
            return self.guard_once(value, register, _make_stream)
        return super().take(value, register)

    def _add_input(self, term: Any, value: Any) -> Any:
        self.input_values[term] = value
        self.reader.program.inputs.append(term)
        return term

    def _size(self, size: Any) -> Any:
        if type(size) is int:
            return size
        known = [
            term for term, x in self.input_values.items() if isinstance(x, UnknownSize) and size.is_same(x)
        ]
        return known[0] if known else self._add_input(Value("int64", (0, MAX_SIZE)), size)

    def _array(self, value: Any, register: int) -> Any:
        reader = self.reader
        with scopes.setting(scopes.interpreter, self._outer_interpreter):
            try:
                # Outside its 64-bit mode, JAX holds a Python number in 32 bits.
                array = as_array(value, np.dtype(typed(value)[1]) if is_weak(value) else None)
            except TypeError as error:
                raise Unsupported(str(error)) from None
        if not kernel_dtype(array.dtype):
            raise Unsupported(f"{self.guards.name_of(register)} has dtype {array.dtype}")
        if self._is_reused:
            array = wrap(array._data) if array._literal else array
            self.registers[id(array)] = register
            if type(value) in (float, complex):
                self.guards.check(guards.GuardOpcode.TYPE, register, type(value))
            else:
                self.guards.check_array(register, value)
        dtype = dtype_name(array.dtype)
        if array._is_scalar:
            return make_number(reader, self._add_input(Value(dtype), array), is_weak(value))
        shape, data = list(map(self._size, array.shape)), array._data
        with reader.in_prologue():
            strides = reader.dense_strides(shape, order_of(data.shape, data.strides))
        if is_known(array.shape):
            strides = [stride // data.itemsize for stride in data.strides]
        view = self._add_input(View(dtype, shape, strides, Origin.INPUT), array)
        view.writeable = data.flags.writeable
        return to_proxy(reader, view)


class _BackendArrayEmitter(ArrayEmitter):
    builder: BackendInterpreter

    def _stop_gradient(self, *arguments: Any) -> None:
        """The primitive stays, since a derivative may be taken of the program."""

    def _host_call(self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params) -> Any:
        if not isinstance(params["call"], RandomCall):
            return None
        self.builder.effects += 1
        return self._in_python(primitive, terms, params, primitive.infer(*operands, **params))

    def _nonzero(self, primitive: Primitive, operands: Operands, terms: list[Any], params: Params) -> Any:
        """Uses of one mask share their indices, which shows that their elements lie alike."""
        path, (mask,) = self.builder, terms
        key = ("nonzero", mask, path.loop_depth)
        op: Any = path.known.get(key)
        if op not in path.valid_nonzero_ops:
            count = Value("int64", (0, path.bounds(path.product(mask.shape))[1]))
            views = [View("int64", (count,), (1,), Origin.FRESH) for _ in mask.shape]
            op = path.known[key] = path.emit("nonzero", terms, (count, *views))
            path.valid_nonzero_ops.add(op)
        for x in op.results[1:]:
            x.writeable = False
        return tuple(to_proxy(path, x) for x in op.results[1:])


class BackendInterpreter(AstInterpreter):
    reads_transforms = False

    def __init__(
        self, site: Site, inference: Any, checks: Any, options: CaptureOptions, is_reused: bool
    ) -> None:
        super().__init__(site, inference, checks, options)
        self.externals, self.tracer = _BackendExternals(self, checks, is_reused), _BackendArrayEmitter(self)
        #: The "nonzero" ops whose masks have not been written since.
        self.valid_nonzero_ops: set[Any] = set()

    def emit(self, name: str, operands: Sequence[Any], results: Sequence[Any] = (), **params: Any) -> Op:
        if name in WRITING:
            self.valid_nonzero_ops -= {
                op for op in self.valid_nonzero_ops if _may_share(op.operands[0], operands[0])
            }
        return super().emit(name, operands, results, **params)

    def _call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Draws and `stop_gradient` stay ndflow's own, and a list that is made an array needs no memory."""
        if type(function) is BoundMethod and isinstance(function.owner, RandomStream):
            name = getattr(function.function, "__name__", function.function)
            generator = random.adopted(function.owner[0].value)
            if name in ("seed", "spawn") or name.endswith("state"):
                raise Unsupported(f"it uses {name} of a random generator")
            return numpy_calls.call_composition(self, getattr(generator, name), args, kwargs)
        if function is np.random.default_rng or function is random.default_rng:
            # A constant seed promises NumPy's own numbers, which only a run of the Python can give.
            if len(args) != 1 or is_constant(args[0]) or self.depth:
                raise Unsupported("it seeds a generator with a constant, or inside a branch or a loop")
            return _make_stream(
                random.default_rng(self.fork_cases(lambda: numpy_calls.to_operand(self, args[0]))), 0
            )
        if (function is prelude.stack_list or function is np.stack) and args and type(args[0]) is DynamicList:
            rows = list_stacking.stack_list(self, args[0])
            if function is np.stack and kwargs.keys() - {"axis"}:
                raise Unsupported("it gives np.stack of a growing list other options than axis")
            axis = (*args[1:2], kwargs.get("axis", 0))[0] if function is np.stack else 0
            return numpy_calls.call_composition(self, np.moveaxis, (rows, 0, axis)) if axis != 0 else rows
        if function is stop_gradient:
            return numpy_calls.call_composition(self, function, args, kwargs)
        return super()._call(function, args, kwargs)
