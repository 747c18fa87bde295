"""Random keys read and write as in NumPy."""

import numpy as np
import pytest

from tests.numpy.table import compare


def random_entry(rng, sizes):
    """One part of a key, and how many of the axes `sizes` it uses up."""
    size, kind = sizes[0] if sizes else 2, rng.integers(9)
    reach = size + (rng.random() < 0.05)
    if kind == 0:
        return int(rng.integers(-reach, max(reach, 1))), 1
    if kind in (1, 2):
        start, stop = (None if rng.random() < 0.4 else int(rng.integers(-5, 6)) for _ in range(2))
        return slice(start, stop, rng.choice([None, 1, 2, -1, -2])), 1
    if kind == 3:
        return rng.choice([None, None, ..., ..., True, False]), 0
    if kind == 4:
        count = rng.integers(1, 3)
        return rng.random(sizes[:count]) < 0.5, count
    positions = np.array(rng.integers(-reach, max(reach, 1), [(), (2,), (3, 1), (1,)][kind - 5]))
    return positions.tolist() if rng.random() < 0.3 else positions, 1


def random_call(seed):
    """The operands (the array first), and the function that builds the key from the others."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([0, 1, 2, 3, 4], rng.integers(5), p=[0.04, 0.16, 0.3, 0.3, 0.2]).tolist())
    entries, used = [], 0
    for _ in range(rng.integers(len(shape) + 2)):
        entry, count = random_entry(rng, shape[used:])
        entries.append(entry)
        used += count

    def key_of(arrays):
        given = iter(arrays)
        key = tuple(next(given) if isinstance(entry, np.ndarray) else entry for entry in entries)
        return key[0] if len(key) == 1 else key

    return [
        np.array(rng.normal(size=shape)),
        *[each for each in entries if isinstance(each, np.ndarray)],
    ], key_of


def accepted(seeds, mode, action):
    count = 0
    for seed in range(seeds):
        arrays, key_of = random_call(seed)
        has_mask = any(np.asarray(each).dtype == bool for each in np.index_exp[key_of(arrays[1:])])
        if mode == "batched" and (has_mask or not arrays[0].ndim):
            continue
        try:
            count += compare(lambda xp, a, *rest, key_of=key_of: action(xp, a, key_of(rest)), arrays, mode)
        except Exception as error:
            error.add_note(f"seed {seed}: shape {arrays[0].shape}, key {key_of(arrays[1:])}")
            raise
    return count


def read(xp, a, key):
    return a[key]


def write_scalar(xp, a, key):
    a[key] = 7


def write_array(xp, a, key):
    region = a[key]
    a[key] = xp.arange(region.size).reshape(region.shape)


def augment(xp, a, key):
    a[key] *= 2


@pytest.mark.parametrize("action", [read, write_scalar, write_array, augment])
@pytest.mark.parametrize(
    ("mode", "seeds"), [("eager", 200), ("composed", 800), ("batched", 200), ("compiled", 16)]
)
def test_random_keys(mode, seeds, action):
    assert accepted(seeds, mode, action) > seeds // 5


@pytest.mark.parametrize("mode", ["eager", "composed"])
@pytest.mark.parametrize(
    "key", [1.5, "a", [0.5], (0, 0, 0), (..., ...), slice(0.5), slice(None, None, 0), 2**70]
)
def test_bad_keys_are_refused(mode, key):
    assert not compare(lambda xp, a: a[key], [np.ones((2, 2))], mode)
