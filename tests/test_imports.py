"""Importing ndflow loads only what arrays need. The rest loads on first use."""

import subprocess
import sys

import ndflow as nf
from ndflow import _transforms

SLOW = ["llvmlite", "ml_dtypes", "opt_einsum", "optree", "platformdirs", "scipy", "tensorflow"]
SLOW += ["jax", "torch"]


def loaded_by(program):
    """Which of the slow libraries and of ndflow's upper layers a new process holds after the program."""
    command = [sys.executable, "-c", f"{program}\nimport sys\nprint(*sys.modules)"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    return {*modules} & {
        *SLOW,
        "ndflow.compiler",
        "ndflow.frontend",
        "ndflow.transforms",
        "numpy.fft",
        "numpy.random",
    }


def test_arrays_need_no_slow_library_and_no_transform():
    assert loaded_by("import ndflow.numpy as tnp\ntnp.sin(tnp.arange(3.0)).sum()") == set()


def test_llvm_waits_for_the_first_compiled_call():
    assert "llvmlite" not in loaded_by("import ndflow as nf\nnf.function(abs)\nnf.grad(abs)(1.0)")


def test_names_that_load_late_are_listed_like_the_others():
    assert {*_transforms.__all__} <= {*nf.__all__} <= {*dir(nf)}
