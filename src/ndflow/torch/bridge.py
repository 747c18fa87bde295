"""A compiled call as one node of PyTorch's graph. An ndflow tape around the call is its backward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ndflow._jit.function import function
from ndflow.core import scopes, trees
from ndflow.core.array import Array
from ndflow.primitives.creation import copy
from ndflow.runtime._native import next_serial
from ndflow.torch.exchange import array_from, tensor_from
from ndflow.transforms.autodiff.tape import GradientTape
from ndflow.transforms.conversion.entry import call_converted


class _Work(NamedTuple):
    """Arrays that were computed from others, while `tape` watched if a gradient may be asked for."""

    tape: GradientTape | None
    inputs: Sequence[Array]
    results: Sequence[Array]
    #: Storages older than this serial belong to somebody else.
    first_serial: int

    def tensors(self) -> list[Any]:
        tensors, taken = [], set()
        for result in self.results:
            root = result._root
            is_free = root._serial >= self.first_serial and not root._exposed and root._serial not in taken
            taken.add(root._serial)
            tensors.append(tensor_from(result, may_share=is_free))
        return tensors


class _Node(torch.autograd.Function):
    """Joins finished work to the tensors that its inputs came from."""

    @staticmethod
    def forward(ctx: Any, work: _Work, *tensors: Any) -> tuple[Any, ...]:
        ctx.work = work
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(work.tensors())

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        # Reading them is what raises if one was changed in place since the call.
        tensors, (tape, inputs, results, _) = ctx.saved_tensors, ctx.work
        wanted = ctx.needs_input_grad[1:]
        sources = [x for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
        targets = [y for y, g in zip(results, upstream, strict=True) if g is not None]
        given = [g for g in upstream if g is not None]
        if not given:
            return (None,) * (1 + len(tensors))
        weights, first_serial = list(map(array_from, given)), next_serial()
        with scopes.setting(scopes.interpreter, None):
            if torch.is_grad_enabled():
                # The same tape follows its own backward pass, so higher orders see the same random draws.
                with tape:
                    tape.watch(weights)
                    found = tape.gradient(targets, sources, weights)
            else:
                found = tape.gradient(targets, sources, weights)
            work = _Work(tape, [*inputs, *weights], found, first_serial)
            gradients = iter(_Node.apply(work, *tensors, *given))
        return (None, *[next(gradients) if is_wanted else None for is_wanted in wanted])


def _own(leaf: Any) -> Any:
    return copy(leaf) if isinstance(leaf, Array) and not leaf._is_scalar else leaf


def _replaced(leaves: Sequence[Any], kind: type, others: Sequence[Any]) -> list[Any]:
    remaining = iter(others)
    return [next(remaining) if isinstance(leaf, kind) else leaf for leaf in leaves]


def _with_arrays(tree: Any) -> tuple[Any, list[Any], list[Array]]:
    """The structure with arrays for its tensors, and lists of both."""
    leaves, structure = trees.flatten(tree)
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    arrays = list(map(array_from, tensors))
    return structure.unflatten(_replaced(leaves, torch.Tensor, arrays)), tensors, arrays


def wrap(f: Callable[..., Any]) -> Callable[..., Any]:
    def on_copies(*args: Any, **kwargs: Any) -> Any:
        # The compiler reads through each copy that is not written to.
        args, kwargs = trees.map_leaves(_own, (args, kwargs))
        return call_converted(f, *args, **kwargs)

    compiled = function(on_copies)
    compiled.__name__ = getattr(f, "__name__", type(f).__name__)

    @functools.wraps(f, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        (args, kwargs), tensors, inputs = _with_arrays((args, kwargs))
        first_serial = next_serial()
        watched = [x for x, tensor in zip(inputs, tensors, strict=True) if tensor.requires_grad]
        tape = None
        with scopes.setting(scopes.interpreter, None):
            if watched and torch.is_grad_enabled():
                with GradientTape(persistent=True, watch_accessed_variables=False) as tape:
                    tape.watch(watched)
                    outcome, result_structure = trees.flatten(compiled(*args, **kwargs))
            else:
                outcome, result_structure = trees.flatten(compiled(*args, **kwargs))
            results = [leaf for leaf in outcome if isinstance(leaf, Array)]
            found = _Node.apply(_Work(tape, inputs, results, first_serial), *tensors)
        return result_structure.unflatten(_replaced(outcome, Array, found))

    def explain(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _with_arrays((args, kwargs))[0]
        return compiled.explain(*args, **kwargs)

    wrapped.explain = explain  # type: ignore[attr-defined]
    return wrapped
