"""`Generator` and `RandomState`: NumPy's classes, with methods that the transforms can see."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.errors import NotComposable
from ndflow.core.promotion import promotion
from ndflow.numpy.host_calls import call_on_host
from ndflow.numpy.random._distributions import compositions
from ndflow.numpy.random._streams import Reseeding, SeededStream, Seeding, Stream, leave_transforms
from ndflow.numpy.registry import Function
from ndflow.primitives.conversion import as_array, holds_arrays
from ndflow.primitives.host import host_call


def _split_seed(seed: Any) -> tuple[list[Array], Any]:
    """The seed as an operand if it can change from call to call, or else as a fixed value."""
    if isinstance(seed, (Array, np.ndarray)) or (isinstance(seed, (list, tuple)) and holds_arrays(seed)):
        return [as_array(seed)], None
    return [], copy.copy(seed)


def _seed(stream: Stream, seed: Any = None) -> None:
    operands, fixed = _split_seed(seed)
    host_call(*operands, call=Reseeding(stream, fixed))


class _BoundMethod(Function):
    __self__: Any

    def __reduce__(self) -> Any:
        is_global = self.__self__._stream.only() is np.random.mtrand._rand
        return self.__name__ if is_global else (getattr, (self.__self__, self.__name__))


def _graph_scope() -> AbstractContextManager[None] | None:
    for builder in scopes.graph_builders:
        if (scope := builder()) is not None:
            return scope
    return None


def _method(owner: Any, name: str) -> Function:
    stream: Stream = owner._stream
    compose = _seed if name == "seed" else compositions.get(name)

    def in_numpy(*args: Any, **kwargs: Any) -> Any:
        return getattr(stream.only(), name)(*args, **kwargs)

    def composition(*args: Any, **kwargs: Any) -> Any:
        is_eager = scopes.interpreter.get() is None
        if is_eager and name == "shuffle" and args and not isinstance(args[0], Array):
            return in_numpy(*args, **kwargs)
        if compose is not None:
            try:
                with _graph_scope() or nullcontext(), promotion("legacy"):
                    return compose(stream, *args, **kwargs)
            except NotComposable:
                pass
        leave_transforms(name)
        if name == "shuffle" or compose is None:
            return in_numpy(*args, **kwargs)
        with scopes.setting(scopes.interpreter, None):
            return call_on_host(in_numpy, args, kwargs)

    draw = in_numpy if isinstance(stream, SeededStream) else getattr(stream.only(), name)

    def direct(*args: Any, **kwargs: Any) -> Any:
        # NumPy's draw would be a constant of a graph that another library is building.
        return (draw if _graph_scope() is None else composition)(*args, **kwargs)

    # The C path would shuffle its own copy of a list of arrays, and a state is no array to compute on.
    function = _BoundMethod(None if name == "shuffle" or compose is None else direct, composition)
    functools.update_wrapper(function, getattr(super(_class_for(stream), owner), name), updated=())
    function.__self__, function.__module__ = owner, "ndflow.numpy.random"
    return function


def _with_methods(cls: Any) -> Any:
    """Override each public method of NumPy's class with one that is made when it is first used."""
    for name in dir(cls.__base__):
        if not name.startswith("_") and name not in vars(cls):
            method = functools.cached_property(lambda self, name=name: _method(self, name))  # type: ignore[misc]
            method.__set_name__(cls, name)
            method.__doc__ = getattr(cls.__base__, name).__doc__
            setattr(cls, name, method)
    cls.__module__ = "ndflow.numpy.random"
    return cls


def _stream_from(make: Callable[[Any], Any], seed: Any, is_legacy: bool) -> Stream:
    if (scope := _graph_scope()) is not None:
        with scope:
            return _stream_from(make, seed, is_legacy)
    has_state = isinstance(seed, (np.random.BitGenerator, np.random.RandomState))
    if has_state:
        leave_transforms(make.__name__)
    operands, fixed = ([], seed) if has_state else _split_seed(seed)
    if has_state or (scopes.interpreter.get() is None and not operands):
        return Stream(make(seed), is_legacy)
    stream = SeededStream(is_legacy)
    host_call(*operands, call=Seeding(stream, make, fixed))
    return stream


def _class_for(stream: Stream) -> Any:
    return RandomState if stream.is_legacy else Generator


def wrap_stream(stream: Stream) -> Any:
    cls = _class_for(stream)
    wrapper = cls.__new__(cls)
    wrapper._attach(stream)
    return wrapper


@_with_methods
class Generator(np.random.Generator):
    """NumPy's generator, with the same stream, giving ndflow arrays."""

    def __init__(self, bit_generator: Any) -> None:
        leave_transforms("Generator")
        self._attach(Stream(np.random.Generator(bit_generator), False))

    def _attach(self, stream: Stream) -> None:
        self._stream = stream
        # Compiled code elsewhere reaches past the methods, to the base class's own pointers.
        generators = stream.generators()[1]
        super().__init__(generators[-1].bit_generator if generators else np.random.PCG64())

    @property
    def bit_generator(self) -> Any:
        leave_transforms("Generator.bit_generator")
        return self._stream.only().bit_generator

    def spawn(self, n_children: int) -> list[Any]:
        """Independent generators that derive from this one's seed."""
        leave_transforms("Generator.spawn")
        return [adopted(child) for child in self._stream.only().spawn(n_children)]

    def __reduce__(self) -> Any:
        return adopted, (self._stream.only(),)


@_with_methods
class RandomState(np.random.RandomState):
    """NumPy's legacy generator, with the same stream, giving ndflow arrays."""

    def __init__(self, seed: Any = None) -> None:
        self._attach(_stream_from(np.random.RandomState, seed, True))

    def _attach(self, stream: Stream) -> None:
        self._stream = stream
        generators = stream.generators()[1]
        super().__init__(generators[-1]._bit_generator if generators else None)

    def __reduce__(self) -> Any:
        return adopted, (self._stream.only(),)


def adopted(generator: Any) -> Any:
    """The ndflow generator that shares the state of one of NumPy's. One of ndflow's is returned as it is."""
    if isinstance(generator, (Generator, RandomState)):
        return generator
    if not isinstance(generator, (np.random.Generator, np.random.RandomState)):
        raise TypeError(f"expected a Generator or a RandomState, not {type(generator).__name__}")
    return wrap_stream(Stream(generator, isinstance(generator, np.random.RandomState)))


def default_rng(seed: Any = None) -> Generator:
    """A generator from a seed. Inside a compiled function it starts from that seed on each call."""
    if isinstance(seed, np.random.Generator):
        return adopted(seed)
    return wrap_stream(_stream_from(np.random.default_rng, seed, False))
