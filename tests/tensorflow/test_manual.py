"""The Python snippets of the pages on TensorFlow and devices run as they stand."""

import pytest

from tests.test_manual import run_in, scripts


@pytest.mark.parametrize("text", scripts(need_a_process=True))
def test_snippets_run(text, tmp_path):
    run_in(tmp_path, text)
