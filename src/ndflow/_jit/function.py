"""`function`, and what it returns as Python sees it: a callable that binds, pickles and explains itself."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, overload

from ndflow._jit.dispatcher import Dispatcher
from ndflow._jit.explanation import Explanation, explain_call
from ndflow._jit.profiling import Profile, profile_call
from ndflow._jit.signatures import Signature
from ndflow._jit.unpickling import reuse_compiled
from ndflow.frontend.arguments import Arguments
from ndflow.transforms.autodiff.functional import value_and_grad
from ndflow.transforms.pickling import Portable, portable


class CompiledFunction(Dispatcher, Portable):
    """What `function` and `jit` return."""

    __qualname__: str

    def __init__(
        self, function: Callable[..., Any], input_signature: Any, strict: bool, gives_numpy: bool = False
    ) -> None:
        signature = None if input_signature is None else Signature(function, input_signature)
        super().__init__(function, signature, strict, gives_numpy)
        self.__qualname__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self.input_signature = input_signature
        self._gradients: dict[Any, Dispatcher] = {}

    def __set_name__(self, owner: type, name: str) -> None:
        if self._signature is not None:
            self._signature.skipped, self._notes = 1, (name,)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def _unpickled(self, method_name: str | None = None) -> Any:
        if method_name is None:
            return reuse_compiled(self)
        self.__set_name__(object, method_name)
        return self

    def _value_and_grad(self, argnums: Any, has_aux: bool, args: Any, kwargs: dict[str, Any]) -> Any:
        """For `grad` around it: both passes as one compiled call. None where a tape serves as well."""
        key = (tuple(argnums) if isinstance(argnums, list) else argnums, has_aux)
        if self._signature is not None or not isinstance(key[0], (int, tuple)):
            return None
        if key not in self._gradients:
            self._gradients[key] = Dispatcher(value_and_grad(self.__wrapped__, *key))
        return self._gradients[key]._run_if_captured(Arguments.pack(args, kwargs))

    def __repr__(self) -> str:
        return f"<compiled function {self.__qualname__}>"

    @property
    def python_function(self) -> Callable[..., Any]:
        """The function as it was before it was compiled."""
        return self.__wrapped__

    def experimental_get_tracing_count(self) -> int:
        """How many times the function has been compiled."""
        return self._cache.insertion_count

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """A report on how a call with these arguments runs. It leaves them, and all state, as they were."""
        return explain_call(self, self._conform(*Arguments.pack(args, kwargs)))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Make a call with these arguments, and return a table of its time by line of source."""
        return profile_call(self, Arguments.pack(args, kwargs))


class _Bound(functools.partial[Any]):
    """A compiled method of one object."""

    func: CompiledFunction

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        return self.func.explain(*self.args, *args, **kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        return self.func.profile(*self.args, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("__get__", self.args[0]), (self.func,)

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":
            return self.func.__wrapped__.__get__(self.args[0])
        return self.args[0] if name == "__self__" else getattr(self.func, name)


@overload
def function(f: Callable[..., Any], **options: Any) -> CompiledFunction: ...
@overload
def function(f: None = None, **options: Any) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
@portable  # type: ignore[misc]
def function(
    f: Callable[..., Any] | None = None,
    *,
    input_signature: Any = None,
    strict: bool = False,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    autograph: bool = True,
) -> Any:
    """Compile a function or a method to machine code. Works as a decorator, with or without options.

    The first call compiles, and later calls reuse the machine code. It does what the undecorated function
    would, and returns ndflow's arrays; `jit` returns NumPy's. What cannot be compiled runs in Python with
    one `CompileWarning`, or raises `CompileError` if `strict`. `input_signature` holds a `TensorSpec` for
    each argument. TensorFlow's other three options have nothing to choose here.
    """
    if f is None:
        return functools.partial(function, input_signature=input_signature, strict=strict)
    if isinstance(f, (staticmethod, classmethod)):
        return type(f)(function(f.__func__, input_signature=input_signature, strict=strict))
    if not callable(f):
        raise TypeError(f"function compiles something callable, not {type(f).__name__}: write function(f)(x)")
    return CompiledFunction(f, input_signature, strict)


@overload
def jit(f: Callable[..., Any], *, strict: bool = False) -> CompiledFunction: ...
@overload
def jit(f: None = None, *, strict: bool = False) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
@portable
def jit(f: Callable[..., Any] | None = None, *, strict: bool = False) -> Any:
    """Compile a function or a method, and keep Python's conventions. Works as a decorator too.

    It is the compiler of `function`. Its results have the types that the undecorated function gives, such as
    `np.ndarray`, `np.float64` and `float`. Given ndflow's arrays, or under a transform, they are ndflow's.
    """
    if f is None:
        return functools.partial(jit, strict=strict)
    if isinstance(f, (staticmethod, classmethod)):
        return type(f)(jit(f.__func__, strict=strict))
    if not callable(f):
        raise TypeError(f"jit compiles something callable, not {type(f).__name__}: write jit(f)(x)")
    return CompiledFunction(f, None, strict, gives_numpy=True)
