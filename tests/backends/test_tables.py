"""Every back end can compute every primitive."""

import contextlib
import importlib
import math
import pkgutil

import numpy as np
import pytest

import ndflow as nf
from ndflow.backends.functional.protocol import loaded_backends
from ndflow.core.primitive import registry

for package in ("ndflow.primitives", "ndflow.transforms"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


@pytest.mark.parametrize("name", ["JAX", "TensorFlow"])
def test_the_table_has_no_hole(name):
    pytest.importorskip(name.lower())
    getattr(nf, name.lower()).wrap(abs)
    (backend,) = [each for each in loaded_backends if each.name == name]
    # Branches and loops are the shared pass's own. A host call, or another library's ufunc, is a callback.
    lowered = {*backend.lowerings, *backend.view_reads, "when", "loop", "host_call", "tensorflow_call"}
    # Neither library has a multiply-add that rounds once, so that is a callback too.
    lowered.add("fma")
    assert [
        each for each in [*registry, "noise"] if each not in lowered and not each.startswith("ufunc ")
    ] == []


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_fma_rounds_once(name):
    library = pytest.importorskip(name)
    wrapped = getattr(nf, name).wrap(lambda x: math.fma(x[0], x[0], -1.0) * 2.0**60)
    x = np.array([1 + 2.0**-30])
    with library.enable_x64(True) if name == "jax" else contextlib.nullcontext():
        compiled = library.jit(wrapped) if name == "jax" else library.function(wrapped)
        assert float(compiled(x)) == 2.0**31 + 1
