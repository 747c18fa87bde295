import pytest

pytest.importorskip("jax")

from tests.scipy import listings


def test_the_page_of_coverage_is_current():
    if listings.NOTICE not in (text := listings.PAGE.read_text()):
        pytest.skip(f"it was generated for other versions than {listings.VERSIONS}")
    assert text == listings.page(), "run python -m tests.scipy.listings"
