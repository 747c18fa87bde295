"""The primitive that gives values a derivative rule of the user's, and keeps it in a recorded program.

`custom_rule(*values, *inputs, *kept, rule=)` returns copies of the values. Their gradient goes to the
inputs by the rule, which may read the results and what is kept, and none goes back to the values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ndflow.core import trees
from ndflow.core.array import Array, Spec
from ndflow.core.primitive import RESULT, Primitive
from ndflow.primitives.views import all_batched
from ndflow.transforms.batching.batcher import run_batched

#: `pull(cotangents, results, kept, wanted)`: a gradient, or None, for each input.
Pull = Callable[[Sequence[Array], Sequence[Array], Sequence[Array], Sequence[bool]], Sequence[Array | None]]


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    name: str
    #: How many values, and how many inputs, lead the operands.
    values: int
    inputs: int
    pull: Pull

    def __repr__(self) -> str:
        return self.name


class _CustomRule(Primitive):
    multiple = True

    def label(self, params: dict[str, Any]) -> str:
        return params["rule"].name

    def evaluate(self, *data: Any, rule: Rule) -> tuple[Any, ...]:
        return tuple([x.copy(order="K") if x.ndim else x[()] for x in data[: rule.values]])

    def infer(self, *operands: Any, rule: Rule) -> tuple[Spec, ...]:
        return tuple([Spec(x.shape, x.dtype) for x in operands[: rule.values]])

    def batch(self, size: int, operands: Any, batched: Any, *, rule: Rule) -> tuple[Array, ...]:
        count = rule.values

        def pull(cotangents: Any, results: Any, kept: Any, wanted: Any) -> Any:
            return run_batched(
                lambda *row: rule.pull(row[:count], row[count : 2 * count], row[2 * count :], wanted),
                size,
                [*cotangents, *results, *kept],
                [*[True] * (2 * count), *batched[count + rule.inputs :]],
            )

        values = all_batched(size, operands[:count], batched[:count])
        return self(*values, *operands[count:], rule=replace(rule, pull=pull))

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return (*range(params["rule"].values + params["rule"].inputs, len(wanted)), RESULT)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any, *, rule: Rule) -> list[Array | None]:
        start, stop = rule.values, rule.values + rule.inputs
        gradients: list[Array | None] = [None] * len(operands)
        if any(wanted[start:stop]):
            gradients[start:stop] = rule.pull(g, out, operands[stop:], wanted[start:stop])
        return gradients


custom_rule = _CustomRule("custom_rule")


def with_rule(
    name: str, values: Sequence[Array], inputs: Sequence[Array], kept: Sequence[Array], pull: Pull
) -> tuple[Array, ...]:
    return custom_rule(*values, *inputs, *kept, rule=Rule(name, len(values), len(inputs), pull))


def one_for_each_leaf(given: Any, args: Sequence[Any], counts: Callable[[Any], bool], name: str) -> list[Any]:
    """The gradients that a user's rule returned, as one entry for each leaf of the positional arguments.

    The rule gives one for each argument. It may leave out all that hold no leaf that `counts`.
    """
    chosen = [any(map(counts, trees.flatten(arg)[0])) for arg in args]
    entries = list(given) if isinstance(given, (tuple, list)) else [given]
    if sum(chosen) == 1 and isinstance(args[chosen.index(True)], (tuple, list)):
        only = args[chosen.index(True)]
        if len(entries) == len(only) and not any(isinstance(entry, (tuple, list)) for entry in entries):
            entries = [given]
    if len(entries) != len(args):
        if len(entries) != sum(chosen):
            raise ValueError(
                f"the gradient of {name} must return {sum(chosen)}, one for each input, not {len(entries)}"
            )
        remaining = iter(entries)
        entries = [next(remaining) if is_chosen else None for is_chosen in chosen]
    found: list[Any] = []
    for entry, arg in zip(entries, args, strict=True):
        leaves, structure = trees.flatten(arg)
        if entry is None or not any(map(counts, leaves)):
            found += [None] * len(leaves)
            continue
        try:
            found += structure.flatten_up_to(
                type(arg)(entry) if {type(arg), type(entry)} == {list, tuple} else entry
            )
        except ValueError:
            raise ValueError(
                f"the gradient of {name} does not have the structure of its input, {structure}"
            ) from None
    return found


def check_shape(found: Any, expected: Any, what: str) -> None:
    if found.shape != expected.shape:
        raise ValueError(f"{what} has shape {found.shape}, but must have shape {expected.shape}")
