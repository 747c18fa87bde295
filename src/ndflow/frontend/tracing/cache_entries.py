"""The entries of a `functools.lru_cache`, read without calling the cached function.

Guards may run any number of times for one call, so they must neither fill a cache nor change its statistics.
The wrapper has no method that reads an entry, but it lists its table and its results for the cycle collector.
"""

from __future__ import annotations

import functools
import gc
from typing import Any

from ndflow.ir.guards import ABSENT

#: After its type, a bounded cache lists the key, the result and the type of each node of its linked list.
_REFERENTS_PER_NODE = 3


def _get_table(function: Any) -> dict[Any, Any]:
    """The dict that maps each key to its result, or to a list node if the cache is bounded."""
    attributes = vars(function)
    return next(x for x in reversed(gc.get_referents(function)) if type(x) is dict and x is not attributes)


def _make_key(is_typed: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The key that `lru_cache` itself builds for these arguments."""
    probe = functools.lru_cache(None, is_typed)(lambda *args, **kwargs: None)
    probe(*args, **kwargs)
    return next(iter(_get_table(probe)))


class CacheEntry:
    """The entry of the cached `function` for one call's arguments. It may be absent."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.call = function, functools.partial(function, *args, **kwargs)
        max_size = function.cache_info().maxsize
        self.is_retained, self._is_bounded = max_size != 0, max_size is not None
        self._table = _get_table(function)
        self._key = _make_key(function.cache_parameters()["typed"], args, kwargs)
        #: The node, the cache's miss count and the result at the latest scan of a bounded cache.
        self._latest_scan: tuple[Any, int, Any] = (ABSENT, 0, ABSENT)

    def peek(self) -> Any:
        """Return the cached result, or `ABSENT`."""
        node = self._table.get(self._key, ABSENT)
        if node is ABSENT or not self._is_bounded:
            return node
        # Only a miss reuses a node for another result.
        miss_count, scan = self.function.cache_info().misses, self._latest_scan
        if node is not scan[0] or miss_count != scan[1]:
            self._latest_scan = scan = (node, miss_count, self._scan_nodes(type(node)))
        return scan[2]

    def _scan_nodes(self, node_type: type) -> Any:
        referents = gc.get_referents(self.function)
        keys, results, types = (referents[start::_REFERENTS_PER_NODE] for start in (1, 2, 3))
        nodes = zip(keys, results, types, strict=False)
        return {key: result for key, result, cls in nodes if cls is node_type}.get(self._key, ABSENT)

    def count_hit(self) -> None:
        """Update the cache's statistics and eviction order, as the undecorated call does."""
        if self._key in self._table:
            self.call()
