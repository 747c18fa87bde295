"""How a back end's results are compared with the host's."""

import numpy as np

from ndflow.core import trees


def _leaves(tree):
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    return [leaf for item in tree for leaf in _leaves(item)] if isinstance(tree, (list, tuple)) else [tree]


def weighted_sum(results):
    """A real number that depends on every inexact element of the results."""
    inexact = [np.ravel(y) for y in trees.flatten(results)[0] if y.dtype.kind in "fc"]
    return sum((np.sum(np.real(y * (0.6 - 0.8j)) * np.cos(np.arange(y.size))) for y in inexact), np.zeros(()))


def assert_same(found, expected, tolerance=1e-9, note=""):
    found, expected = _leaves(found), _leaves(expected)
    for ours, theirs in zip(map(np.asarray, found), map(np.asarray, expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), note
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, note)
        else:
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=note)


def whatever_the_signs(name, function):
    """A decomposition's vectors have no fixed sign, and eigenvalues no fixed order."""

    def invariant(*arrays):
        sizes = [abs(y) for y in trees.flatten(function(*arrays))[0]]
        return [np.sum(y**3, axis=-1) for y in sizes] if name == "eig" else sizes

    return invariant if name in ("eig", "eigh", "svd") else function
