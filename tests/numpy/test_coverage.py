"""What `coverage()` claims is tested, and what is generated from it is current."""

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from tests.modes import composing
from tests.numpy import listings, table


def test_each_native_function_has_a_case():
    covered = {name for case in table.all_cases().values() for name in case.covers}
    # Draws depend on a stream, which the table has none of; test_random_numbers.py compares them.
    native = {
        name for name, how in nf.coverage().items() if how == "native" and not name.startswith("random.")
    }
    assert not native - covered


def test_only_files_dates_and_matrices_are_left_to_the_host():
    hosted = {name for name, how in nf.coverage().items() if how == "host"}
    files = {"load", "loadtxt", "genfromtxt", "save", "savetxt", "savez", "savez_compressed"}
    raw = {"frombuffer", "fromfile", "fromregex", "fromstring"}
    dates = {"busday_count", "busday_offset", "datetime_as_string", "is_busday", "isnat"}
    assert hosted <= files | raw | dates | {
        "asmatrix",
        "bmat",
        "nested_iters",
        "einsum_path",
    }


def test_using_a_host_ufunc_does_not_make_it_native():
    with composing():
        assert tnp.isnat(np.datetime64("NaT"))
    assert nf.coverage()["isnat"] == "host"


def test_generated_files_are_current():
    if listings.NOTICE not in (listings.ROOT / "docs/coverage.md").read_text():
        pytest.skip(f"they were generated for another version than {listings.NUMPY_VERSION}")
    stale = [path.name for path, text in listings.listings().items() if path.read_text() != text]
    assert not stale, "run python -m tests.numpy.listings"
