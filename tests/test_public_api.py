"""Public names and signatures stay as they were released, and the reference describes each of them."""

import importlib

import numpy as np
import pytest

import ndflow as nf
from tests import public_api


def test_no_public_name_or_signature_has_changed():
    held, found = public_api.LISTING.read_text().splitlines(), public_api.listing().splitlines()
    assert [line for line in held if line not in found] == [], "programs that use these may break"
    assert [line for line in found if line not in held] == [], f"to publish these, run {public_api.COMMAND}"


def test_the_reference_is_current():
    assert public_api.REFERENCE.read_text() == public_api.reference(), f"run {public_api.COMMAND}"


def test_each_public_name_has_a_docstring():
    entries = [entry for _, entries, _ in public_api.sections() for entry in entries]
    assert [entry.name for entry in entries if not public_api.description(entry)] == []


@pytest.mark.parametrize("name", ["", ".fft", ".linalg", ".random", ".lib.stride_tricks"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_each_name_of_the_installed_numpy_is_there(name):
    theirs, ours = importlib.import_module(f"numpy{name}"), importlib.import_module(f"ndflow.numpy{name}")
    expected = getattr(theirs, "__all__", [each for each in dir(theirs) if not each.startswith("_")])
    assert [each for each in expected if hasattr(theirs, each) and not hasattr(ours, each)] == []


def test_arrays_have_each_attribute_of_the_installed_numpy():
    expected = [
        name for name in dir(np.ndarray) if not name.startswith("_") and hasattr(np.ones((1, 1)), name)
    ]
    assert [name for name in expected if not hasattr(nf.Array, name)] == []


def test_the_aliases_are_the_same_objects():
    assert nf.Tensor is nf.Array is nf.numpy.ndarray
    assert nf.experimental.numpy is nf.numpy
    assert nf.bfloat16 is nf.numpy.bfloat16
    assert nf.newaxis is nf.numpy.newaxis is None
