"""Built-in functions and methods as Python source, which the AST interpreter inlines and nothing runs."""

from __future__ import annotations

import math
import operator
from collections import Counter, deque
from typing import Any

import numpy as np


def deoptimize() -> None:
    """An intrinsic that deoptimizes: the call runs again in Python."""


def raise_unsupported(reason: str) -> None:
    """An intrinsic that ends the capture with `reason`."""


def is_same_item(a: Any, b: Any) -> Any:
    """An intrinsic for `a is b or a == b`."""


def any_true(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


def all_true(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def find_extremum(is_max: bool, iterable: Any, key: Any = None, default: Any = ...) -> Any:
    best: Any = ...
    for item in iterable:
        rank = item if key is None else key(item)
        if best is ... or (rank > best[0] if is_max else rank < best[0]):
            best = (rank,) if key is None else (rank, item)
    if best is not ...:
        return best[-1]
    if default is ...:
        raise ValueError("max() iterable argument is empty" if is_max else "min() iterable argument is empty")
    return default


def is_none(value: Any, /) -> bool:
    return value is None


def is_not_none(value: Any, /) -> bool:
    return value is not None


def enumerate_items(iterable: Any, count: int) -> Any:
    for item in iterable:
        yield count, item
        count += 1


def map_items(function: Any, *iterables: Any, strict: bool = False) -> Any:
    if len(iterables) == 1:
        return (function(item) for item in iterables[0])
    return (function(*items) for items in zip(*iterables, strict=strict))


def filter_items(function: Any, iterable: Any) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))


def _nest_loops(iterables: Any) -> Any:
    if len(iterables) == 1:
        return ((item,) for item in iterables[0])
    return ((item, *rest) for item in iterables[0] for rest in _nest_loops(iterables[1:]))


def _snapshot_lists(iterables: Any) -> Any:
    if not iterables:
        return ()
    first = iterables[0]
    return (list(first) if isinstance(first, (list, deque)) else first, *_snapshot_lists(iterables[1:]))


def product(*iterables: Any, repeat: int = 1) -> Any:
    if not iterables * repeat:
        raise_unsupported("it takes the product of no iterables")
    return _nest_loops(_snapshot_lists(iterables) * repeat)


def ndindex(*shape: Any) -> Any:
    sizes = shape[0] if isinstance(shape[0], tuple) else shape
    return product(*[range(size) for size in sizes])


def ndenumerate(array: Any) -> Any:
    return ((index, array[index]) for index in ndindex(array.shape))


def count_up(start: Any = 0, step: Any = 1) -> Any:
    while True:
        yield start
        start = start + step


def chain(*iterables: Any) -> Any:
    for iterable in iterables:
        for item in iterable:  # noqa: UP028
            yield item


def pairwise(iterable: Any) -> Any:
    last: Any = ()
    for item in iterable:
        if last:
            yield last[0], item
        last = (item,)


def _choose(items: Any, start: int, count: int, gap: int) -> Any:
    if count == 0:
        yield ()
    else:
        for index in range(start, len(items)):
            for rest in _choose(items, index + gap, count - 1, gap):
                yield (items[index], *rest)


def combinations(gap: int, iterable: Any, r: int) -> Any:
    return _choose(iterable if isinstance(iterable, range) else list(iterable), 0, r, gap)


def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    total = initial
    if initial is not None:
        yield total
    for item in iterable:
        total = item if total is None else total + item if func is None else func(total, item)
        yield total


def reduce_items(function: Any, iterable: Any, /, initial: Any = ...) -> Any:
    total = initial
    for item in iterable:
        total = item if total is ... else function(total, item)
    if total is ...:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def take_first(iterator: Any, default: Any = ...) -> Any:
    for item in iterator:
        return item
    if default is ...:
        raise StopIteration
    return default


class Cursor:
    """What `iter` gives for a sequence."""

    items: Any
    position: int

    def advance(self, default: Any = ...) -> Any:
        if self.position < len(self.items):
            self.position += 1
            return self.items[self.position - 1]
        if default is ...:
            raise StopIteration
        return default

    def __iter__(self) -> Any:
        while self.position < len(self.items):
            yield self.advance()


def compute_distance(p: Any, q: Any) -> float:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    total = 0.0
    for a, b in zip(p, q):  # noqa: B905
        total = math.hypot(total, float(a) - float(b))
    return total


def from_iterable(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter)
    if count >= 0 and count != len(items):
        deoptimize()
    return np.array(items, dtype)


def vectorize(pyfunc: Any, otypes: Any = None) -> Any:
    def vectorized(*args: Any) -> Any:
        given = np.broadcast_arrays(*args)
        flat = tuple([item.flatten() for item in given])
        if given[0].size == 0:
            deoptimize()
        dtype = np.asarray(pyfunc(*[item[0] for item in flat])).dtype if otypes is None else otypes[0]
        results = np.empty(given[0].size, dtype)
        for index in range(len(results)):
            results[index] = pyfunc(*[item[index].item() for item in flat])
        return results.reshape(given[0].shape)

    return vectorized


def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any) -> Any:
    lines = np.moveaxis(np.asarray(arr), axis, -1)
    if lines.ndim != 2:
        raise_unsupported("apply_along_axis is given an array that is no matrix")
    if len(lines) == 0:
        deoptimize()
    head = np.asarray(func1d(lines[0], *args))
    results = np.empty((len(lines), *head.shape), head.dtype)
    results[0] = head
    for index in range(1, len(lines)):
        results[index] = func1d(lines[index], *args)
    return np.moveaxis(results, 0, -1) if axis % 2 == 0 else results


def unravel_flat_index(array: Any, position: int) -> Any:
    if not -array.size <= position < array.size:
        raise IndexError("index is out of bounds for the size of the array")
    position = position + array.size if position < 0 else position
    return _unravel_index(position, array.shape)


def _unravel_index(position: int, shape: Any) -> Any:
    return (
        (position,)
        if len(shape) == 1
        else (*_unravel_index(position // shape[-1], shape[:-1]), position % shape[-1])
    )


def compare_strings(first: Any, second: Any, answer_if_equal: bool) -> bool:
    return lists_are_equal(first, second) == answer_if_equal


def contains(iterable: Any, expected: Any) -> bool:
    return any(is_same_item(item, expected) for item in iterable)


def array_contains(array: Any, expected: Any) -> Any:
    return (array == expected).any()


def gcd(a: Any, b: Any) -> int:
    a, b = abs(operator.index(a)), abs(operator.index(b))
    while b:
        a, b = b, a % b
    return a


def bit_length(x: int) -> int:
    x, count = abs(x), 0
    while x:
        x, count = x >> 1, count + 1
    return count


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    a, b = float(a), float(b)
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    return a == b or (abs(a - b) < np.inf and bool(abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)))


# Lists


def make_list(iterable: Any = ()) -> list[Any]:
    return [item for item in iterable]  # noqa: C416


def to_list(array: Any) -> Any:
    return [to_list(row) for row in array] if array.ndim else array.item()


def list_extend(items: Any, iterable: Any) -> None:
    for item in list(iterable) if isinstance(iterable, (list, deque)) else iterable:
        items.append(item)


def list_join(first: Any, second: Any) -> list[Any]:
    joined = list(first)
    for item in second:
        joined.append(item)
    return joined


def list_repeat(items: Any, count: int) -> list[Any]:
    return [item for _ in range(count) for item in items]


def list_slice(items: Any, first: int, count: int, step: int) -> list[Any]:
    return [items[first + position * step] for position in range(count)]


def list_splice(items: Any, first: int, count: int, iterable: Any) -> None:
    rest = list(iterable) + items[first + count :]
    while len(items) > first:
        items.pop()
    items.extend(rest)


def list_clear(items: Any) -> None:
    for _ in range(len(items)):
        items.pop()


def list_insert(items: Any, index: int, item: Any) -> None:
    count = len(items)
    index = max(index + count, 0) if index < 0 else min(index, count)
    items.append(item)
    for position in range(count, index, -1):
        items[position] = items[position - 1]
    items[index] = item


def list_appendleft(items: Any, item: Any) -> None:
    list_insert(items, 0, item)


def list_take(items: Any, index: int) -> Any:
    if not -len(items) <= index < len(items):
        raise IndexError("pop index out of range" if len(items) else "pop from empty list")
    item = items[index]
    for position in range(index + len(items) if index < 0 else index, len(items) - 1):
        items[position] = items[position + 1]
    items.pop()
    return item


def delete(items: Any, index: Any) -> None:
    if isinstance(index, slice):
        items[index] = []
    elif isinstance(items, Counter):
        items.pop(index, 0)
    else:
        items.pop(index)


def _find_item(items: Any, expected: Any, method: str) -> int:
    for position, item in enumerate(items):
        if is_same_item(item, expected):
            return position
    name = "tuple" if isinstance(items, tuple) else "list" if isinstance(items, list) else "deque"
    raise ValueError(name + "." + method + "(x): x not in " + name)


def list_index(items: Any, expected: Any) -> int:
    return _find_item(items, expected, "index")


def list_remove(items: Any, expected: Any) -> None:
    list_take(items, _find_item(items, expected, "remove"))


def list_count(items: Any, expected: Any) -> int:
    return sum(1 for item in items if is_same_item(item, expected))


def list_reverse(items: Any) -> None:
    last = len(items) - 1
    for position in range(len(items) // 2):
        items[position], items[last - position] = items[last - position], items[position]


def lists_are_equal(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(is_same_item(a, b) for a, b in zip(first, second))  # noqa: B905


def _has_nan(rank: Any) -> bool:
    if isinstance(rank, (tuple, list)):
        return any(_has_nan(part) for part in rank)
    return isinstance(rank, (float, np.floating)) and bool(rank != rank)


def list_sort(items: Any, *, key: Any = None, reverse: bool = False) -> None:
    """A merge sort from the bottom up, which is stable as Python's is."""
    ranks = list(items) if key is None else [key(item) for item in items]
    if any(_has_nan(rank) for rank in ranks):
        # Where NaNs end up depends on the method.
        deoptimize()
    count, width = len(ranks), 1
    order, merged = np.arange(count), np.arange(count)
    while width < count:
        for start in range(0, count, 2 * width):
            left, right = start, min(start + width, count)
            middle, end = right, min(right + width, count)
            for index in range(start, end):
                if left < middle and right < end:
                    a, b = ranks[order[left]], ranks[order[right]]
                    takes_right = bool(a < b if reverse else b < a)
                else:
                    takes_right = left == middle
                merged[index] = order[right if takes_right else left]
                left, right = left + (not takes_right), right + takes_right
        order, merged, width = merged, order, width * 2
    before = list(items)
    for index in range(count):
        items[index] = before[order[index]]


def sort_items(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(iterable)
    items.sort(key=key, reverse=reverse)
    return items


def _sift_down(heap: Any, top: int, index: int, item: Any) -> None:
    while index > top:
        parent = (index - 1) >> 1
        above = heap[parent]
        if not item < above:
            break
        heap[index] = above
        index = parent
    heap[index] = item


def _sift_up(heap: Any, top: int, item: Any) -> None:
    """Down to a leaf and then up again, which leaves the list as `heapq` leaves it."""
    count, index = len(heap), top
    while 2 * index + 1 < count:
        child = 2 * index + 1
        if child + 1 < count and not heap[child] < heap[child + 1]:
            child += 1
        heap[index] = heap[child]
        index = child
    _sift_down(heap, top, index, item)


def heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    _sift_down(heap, 0, len(heap) - 1, item)


def heappop(heap: Any) -> Any:
    if not heap:
        raise IndexError("index out of range")
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heapreplace(heap: Any, item: Any) -> Any:
    least = heap[0]
    _sift_up(heap, 0, item)
    return least


def heappushpop(heap: Any, item: Any) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: Any) -> None:
    for top in reversed(range(len(heap) // 2)):
        _sift_up(heap, top, heap[top])


def bisect(is_right: bool, a: Any, x: Any, lo: int = 0, hi: Any = None) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    hi = len(a) if hi is None or hi == -1 else hi
    while lo < hi:
        middle = (lo + hi) >> 1
        if not x < a[middle] if is_right else a[middle] < x:
            lo = middle + 1
        else:
            hi = middle
    return lo


def insort(is_right: bool, a: Any, x: Any) -> None:
    a.insert(bisect(is_right, a, x), x)


def fill_with_numbers(items: Any, cls: type, array: Any) -> None:
    for value in array:
        items.append(cls(value))


def fill_with_rows(items: Any, cls: type, array: Any, row_cls: type, lengths: Any, width: int = 0) -> None:
    start = 0
    for length in lengths:
        if row_cls is tuple:
            items.append(tuple([cls(array[start + offset]) for offset in range(width)]))
        else:
            items.append([cls(value) for value in array[start : start + length]])
        start += length


def stack_list(items: Any, dtype: Any, is_mixed: bool) -> Any:
    """`np.array` of a list in memory."""
    if len(items) == 0:
        return np.empty(0)
    shape = np.shape(items[0])
    array, is_widest = np.empty((len(items), *shape), dtype), not is_mixed
    for position in range(len(array)):
        row = np.asarray(items[position])
        if row.shape != shape:
            raise ValueError("setting an array element with a sequence: the items have different shapes")
        is_widest = is_widest or row.dtype == dtype
        array[position] = row
    if not is_widest:
        deoptimize()
    return array


# Random draws


def draw_array(draw: Any, size: Any, dtype: Any) -> Any:
    array = np.empty(size, dtype)
    flat = array.reshape(array.size)
    for position in range(len(flat)):
        flat[position] = draw()
    return array


def choice(generator: Any, a: Any, p: Any, is_legacy: bool) -> Any:
    pool = np.asarray(a)
    count = len(pool) if pool.ndim else int(a)
    if count <= 0:
        raise ValueError("a cannot be empty, or less than 1")
    if p is None:
        position = int(generator.randint(count) if is_legacy else generator.integers(count))
    else:
        weights = np.asarray(p, np.float64)
        total = weights.sum()
        if weights.shape != (count,) or (weights < 0).any() or not abs(total - 1) <= 1.4e-8:
            deoptimize()
        steps = weights.cumsum()
        position = int(np.searchsorted(steps / steps[-1], generator.random(), side="right"))
    return pool[position] if pool.ndim else position


def choose_item(generator: Any, seq: Any) -> Any:
    if not len(seq):
        raise IndexError("Cannot choose from an empty sequence")
    return seq[generator.randrange(len(seq))]


def shuffle(generator: Any, items: Any, is_python: bool) -> None:
    if is_python:
        for index in range(len(items) - 1, 0, -1):
            other = generator.randrange(index + 1)
            items[index], items[other] = items[other], items[index]
    else:
        before = list(items)
        for index, source in enumerate(generator.permutation(len(items))):
            items[index] = before[source]


# Transforms


def get_row(array: Any, index: int) -> Any:
    return array[index]


def sum_elements(value: Any) -> Any:
    return np.float64(np.sum(value))


def widen_to_float(value: Any) -> Any:
    """A result that is an int on some paths and a float on others, as a float."""
    return value * np.float64(1)


def map_rows(on_row: Any, count: int, results: Any) -> None:
    for row in range(count):
        for result, value in zip(results, on_row(row)):  # noqa: B905
            result[row] = value


def repeat_while(test: Any, body: Any, variables: Any, limit: Any, carry: Any) -> Any:
    iterations = 0
    while (limit is None or iterations < limit) and test(*variables):
        variables = carry(variables, body)
        iterations += 1
    return variables
