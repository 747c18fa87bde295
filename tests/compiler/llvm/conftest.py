import pytest

from ndflow.compiler.llvm import jit


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NDFLOW_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("NDFLOW_CPU", raising=False)
    return tmp_path / "cache" / "kernels"


@pytest.fixture(params=["host", "haswell", "x86-64"])
def target(request):
    """This machine, one without AVX-512, and one without FMA or float16 conversions either."""
    if request.param == "host":
        return None
    target = jit.Target(request.param)
    try:
        jit.vector_bytes(target)
    except ValueError as error:
        pytest.skip(str(error))
    return target
