"""Einstein summation, as diagonals, sums and matrix products of two operands at a time."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL, FLOAT32, is_inexact
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.numpy.arguments import DTypeLike, cast_to, check_cast, deliver, destination_of, order_for
from ndflow.numpy.products import permuted, shaped, strongly_promoted
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implements, native
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import cast, convert
from ndflow.primitives.products import matmul
from ndflow.primitives.reduction import reduce
from ndflow.primitives.views import expanded, index, restride, transpose

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

#: What a size that is only known at run time counts as, in the choice of an order of products.
_USUAL_SIZE = 256


class Term(NamedTuple):
    """An array with one label an axis."""

    array: Array
    labels: str

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.array.shape, strict=True))


def _spelled(sublist: Sequence[Any]) -> str:
    if any(entry is not ... and not 0 <= operator.index(entry) < len(_LETTERS) for entry in sublist):
        raise ValueError(f"einsum takes subscripts from 0 to {len(_LETTERS) - 1}, not {sublist}")
    return "".join("..." if entry is ... else _LETTERS[entry] for entry in sublist)


def _with_subscripts(operands: Sequence[Any]) -> tuple[Any, ...]:
    """The arguments in the form that starts with a string."""
    if len(operands) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    if isinstance(operands[0], (str, bytes)):
        return (operands[0].decode() if isinstance(operands[0], bytes) else operands[0], *operands[1:])
    output = "->" + _spelled(operands[-1]) if len(operands) % 2 else ""
    return (",".join(map(_spelled, operands[1::2])) + output, *operands[:-1:2])


def _labels(subscripts: str, broadcast: int) -> str:
    """One character an axis. The axes of an ellipsis get characters that no user can write."""
    before, dots, after = subscripts.partition("...")
    if not {*before, *after} <= {*_LETTERS}:
        raise ValueError(f"einsum takes letters and at most one '...' for an array, not {subscripts!r}")
    return before + "".join(chr(256 + axis) for axis in reversed(range(broadcast if dots else 0))) + after


def _parsed(subscripts: str, arrays: Sequence[Array]) -> tuple[list[Term], str]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(arrays):
        raise ValueError(f"einsum has {len(arrays)} operands for the subscripts {subscripts!r}")
    terms, broadcast = [], 0
    for text, array in zip(inputs.split(","), arrays, strict=True):
        unnamed = array.ndim - len(text.replace("...", ""))
        terms.append(Term(array, _labels(text, unnamed)))
        if len(terms[-1].labels) != array.ndim:
            raise ValueError(f"the einsum subscripts {text!r} do not fit shape {array.shape}")
        broadcast = max(broadcast, unnamed)
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if inputs.count(letter) == 1)
    if broadcast and "..." not in output:
        raise ValueError(f"the output of {subscripts!r} needs '...' for the axes that are broadcast")
    labels = _labels(output, broadcast)
    if len({*labels}) != len(labels) or not {*labels} <= {label for term in terms for label in term.labels}:
        raise ValueError(f"each output subscript of {subscripts!r} must occur once, and in an input too")
    return terms, labels


def _diagonal(term: Term) -> Term:
    """A view in which each label occurs once."""
    sizes = term.sizes
    if len(sizes) == len(term.labels):
        return term
    if term.array.shape != tuple(sizes[label] for label in term.labels):
        raise ValueError(f"einsum cannot take the diagonal {term.labels!r} of shape {term.array.shape}")
    moves = tuple(tuple(int(each == label) for each in term.labels) for label in sizes)
    writeable = term.array._data.flags.writeable
    return Term(
        restride(term.array, shape=(*sizes.values(),), moves=moves, writeable=writeable), "".join(sizes)
    )


def _without_broadcast_axes(terms: Sequence[Term]) -> list[Term]:
    """With the axes of size 1 dropped that are larger elsewhere, so that each label has one size."""
    sizes = {label: size for term in terms for label, size in term.sizes.items() if size != 1}
    fitted = []
    for term in terms:
        dropped = {label for label, size in term.sizes.items() if size != sizes.get(label, 1)}
        if any(term.sizes[label] != 1 for label in dropped):
            shapes = " and ".join(str(each.array.shape) for each in terms)
            raise ValueError(f"einsum gives one subscript to axes of different sizes, in shapes {shapes}")
        if dropped:
            key = (*[0 if label in dropped else slice(None) for label in term.labels], ...)
            term = Term(
                index(term.array, key=key), "".join(each for each in term.labels if each not in dropped)
            )
        fitted.append(term)
    return fitted


def _summed(term: Term, kept: Collection[str]) -> Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in kept)
    if not axes:
        return term
    combine = np.logical_or if term.array.dtype == BOOL else np.add
    total = reduce(term.array, combine=combine, axes=axes, keepdims=False)
    return Term(total, "".join(label for label in term.labels if label in kept))


def _arranged(term: Term, labels: str) -> Array:
    """A view with these axes, of size 1 where the term has none."""
    ordered = permuted(term.array, [term.labels.index(label) for label in labels if label in term.labels])
    return expanded(ordered, [axis for axis, label in enumerate(labels) if label not in term.labels])


def _product(a: Term, b: Term, kept: Collection[str]) -> Term:
    a, b = _summed(a, {*kept, *b.labels}), _summed(b, {*kept, *a.labels})
    stack = "".join(label for label in a.labels if label in b.labels and label in kept)
    inner = "".join(label for label in a.labels if label not in kept)
    rows = "".join(label for label in a.labels if label not in b.labels)
    columns = "".join(label for label in b.labels if label not in a.labels)
    if not (inner and rows + columns):
        labels = a.labels + columns
        return _summed(Term(_arranged(a, labels) * _arranged(b, labels), labels), kept)
    sizes = a.sizes | b.sizes

    def as_matrices(term: Term, first: str, second: str) -> Array:
        groups = [*stack, first, second]
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return shaped(_arranged(term, "".join(groups)), shape)

    product = matmul(as_matrices(a, rows, inner), as_matrices(b, inner, columns))
    labels = stack + rows + columns
    return Term(shaped(product, [sizes[label] for label in labels]), labels)


def _usual_shape(term: Term) -> tuple[int, ...]:
    return tuple([size if isinstance(size, int) else _USUAL_SIZE for size in term.array.shape])


@functools.lru_cache(maxsize=256)
def _best_path(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> Sequence[Sequence[int]]:
    import opt_einsum  # on first use, as few programs contract more than two arrays

    return opt_einsum.contract_path(subscripts, *shapes, shapes=True)[0]


def _contracted(terms: list[Term], output: str, optimize: Any) -> Term:
    path: Sequence[Sequence[int]]
    if isinstance(optimize, (list, tuple)) and optimize and optimize[0] == "einsum_path":
        path = optimize[1:]
    elif len(terms) > 2:
        subscripts = ",".join(term.labels for term in terms) + "->" + output
        path = _best_path(subscripts, tuple(map(_usual_shape, terms)))
    else:
        path = [range(len(terms))]
    for step in path:
        chosen = [terms.pop(position) for position in sorted(step, reverse=True)]
        result = chosen.pop()
        while chosen:
            other = chosen.pop()
            result = _product(result, other, output + "".join(term.labels for term in terms + chosen))
        terms.append(result)
    if len(terms) != 1:
        raise RuntimeError(f"the einsum path {optimize} leaves {len(terms)} operands, not one")
    return _summed(terms[0], output)


def _has_shared_axis(terms: list[Term]) -> bool:
    """Whether two terms have the same label on axes that are not known to have size 1."""
    labels = [
        label
        for term in terms
        for label, size in zip(term.labels, term.array.shape, strict=True)
        if type(size) is not int or size != 1
    ]
    return len(set(labels)) < len(labels)


def _promoted_operands(*operands: Any) -> tuple[Any, ...]:
    subscripts, *arrays = _with_subscripts(operands)
    return (subscripts, *strongly_promoted(*arrays))


def _in_numpy(*operands: Any, **options: Any) -> Any:
    try:
        return np.einsum(*operands, **options)
    except TypeError:
        # NumPy's einsum has no loop for bfloat16. Any other cause is raised again by the composition.
        return native[np.einsum]._composition(*operands, **options)


@implements(np.einsum, promotes=_promoted_operands, forward=_in_numpy)
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: DTypeLike = None,
    order: str | None = "K",
    casting: Any = "safe",
) -> Array:
    """The sum of products that the subscripts describe, in a good order whatever `optimize` says."""
    subscripts, *values = _with_subscripts(operands)
    arrays = [as_array(value) for value in values]
    terms, output = _parsed(subscripts, arrays)
    # Where it only rearranges one operand, NumPy 2.5 ignores `dtype`, and 2.6 does if `casting` forbids it.
    source = arrays[0].dtype
    is_cast = HAS_NUMPY_2_6 and dtype is not None and source != dtype and np.can_cast(source, dtype, casting)
    if len(terms) == 1 and out is None and not is_cast and {*output} == {*terms[0].labels}:
        view = _diagonal(terms[0])
        return scalar_if_single(transpose(view.array, axes=tuple(map(view.labels.index, output))))
    involved = arrays if out is None else [*arrays, destination_of(out)]
    dtype = np.result_type(*[x.dtype for x in involved]) if dtype is None else np.dtype(dtype)
    for array in arrays:
        check_cast(array.dtype, dtype, casting, "einsum")
    working = FLOAT32 if is_inexact(dtype) and dtype.itemsize < 4 else dtype
    terms = [_diagonal(Term(convert(cast_to(x, dtype), working), labels)) for x, labels in terms]
    result = convert(_arranged(_contracted(_without_broadcast_axes(terms), output, optimize), output), dtype)
    if out is not None:
        return deliver(result, out, casting, stretch=result.ndim == involved[-1].ndim)
    if order not in ("K", "k", None) and result.ndim:
        is_fortran = all(x._data.flags.f_contiguous for x in arrays)
        letter = ("F" if is_fortran else "C") if order in ("A", "a") else order
        return cast(result, dtype=dtype, order=order_for(letter, result.ndim))
    if optimize and not result.ndim and _has_shared_axis(terms):
        # NumPy then ends with a reshaped matrix product, which is a 0-d array.
        return cast(result, dtype=dtype, order=None)
    return scalar_if_single(result)
