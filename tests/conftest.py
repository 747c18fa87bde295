import gc
import os
import signal
import tempfile

import pytest

# Set before ndflow loads, and inherited by parallel workers, so that a run shares one fresh kernel cache.
if "NDFLOW_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="ndflow-tests-")
    os.environ["NDFLOW_CACHE_DIR"] = _cache.name

# Two CPUs for JAX, so that there are devices to move between on any machine.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")


def pytest_configure():
    from ndflow.ir.passes.runner import _enable_verification

    _enable_verification()
    # A background job of a shell starts with SIGINT ignored, and the tests of Ctrl-C would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    # TensorFlow, JAX and PyTorch hold a million objects, which every full collection would visit.
    gc.freeze()


@pytest.fixture
def without_source(monkeypatch):
    """No function's source can be found, as after `exec`, so every call is recorded."""
    monkeypatch.setattr("ndflow.frontend.ast.source._definition", lambda code, text: None)


@pytest.fixture
def with_batching_errors():
    """`vmap` raises the error of a batching rule, and does not run the rows in a loop instead."""
    from tests.modes import expose_batching_errors

    with expose_batching_errors():
        yield


@pytest.fixture
def forced_threads():
    """Loops and array operations of any size are shared among threads, where that is allowed."""
    from ndflow.runtime._native import force_sharing

    before = force_sharing(True)
    yield
    force_sharing(before)
