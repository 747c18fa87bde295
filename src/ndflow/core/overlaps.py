"""Which inputs of a program share memory with one that it writes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ndflow.runtime._native import address

#: For an input whose memory overlaps others: the index of the group's leader, and the byte offset from it.
Overlaps = dict[int, tuple[int, int]]


def _group_overlapping(arrays: Sequence[Any]) -> list[list[int]]:
    """Return the indices of the NumPy arrays, in groups whose address ranges overlap transitively."""
    spans = sorted(
        (*byte_bounds(data), index)
        for index, data in enumerate(arrays)
        if isinstance(data, np.ndarray) and data.size
    )
    groups: list[list[int]] = []
    reach = 0
    for low, high, index in spans:
        if low >= reach:
            groups.append([])
        groups[-1].append(index)
        reach = max(reach, high)
    return groups


def find_overlaps(arrays: Sequence[Any], written: Collection[int]) -> Overlaps:
    """The overlaps that matter: those of groups with a written member. Leaders have no entry."""
    return {
        index: (group[0], address(arrays[index]) - address(arrays[group[0]]))
        for group in (_group_overlapping(arrays) if written else ())
        if any(index in written for index in group)
        for index in group[1:]
    }
