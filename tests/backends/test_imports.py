"""A TensorFlow that is incompatible with the installed NumPy counts as absent."""

import subprocess
import sys

SCRIPT = """
import ndflow as nf

print(nf.config.list_physical_devices()[0].device_type)
try:
    nf.tensorflow.wrap(abs)
except ImportError as error:
    print(error)
"""


def test_the_host_is_listed_and_wrap_names_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text("len._tf_api_names = ()\n")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    finished = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert finished.stdout.startswith("CPU\n") and "numpy<2.6" in finished.stdout, finished.stderr
