"""The programs of the benchmark suite, unmodified, through `wrap`."""

import subprocess
import sys

import jax
import jax.export
import numpy as np
import pytest

from benchmarks import gpu
from benchmarks.checking import assert_close
from benchmarks.xla import BY_NAME, copies_in_loops, through_wrap

pytestmark = pytest.mark.usefixtures("x64")


def arrays_of(arguments):
    return [x for x in arguments if isinstance(x, np.ndarray)]


@pytest.mark.parametrize("name", BY_NAME)
def test_it_exports_for_cuda(name):
    arguments = BY_NAME[name].make_arguments("tiny", 0)
    export = jax.export.export(through_wrap(BY_NAME[name], arguments), platforms=["cuda"])
    assert export(*arrays_of(arguments)).platforms == ("cuda",)


@pytest.mark.parametrize("name", ["wave_2d", "lu", "mandelbrot", "max_pool"])
def test_it_gives_numpys_answers(name):
    program = BY_NAME[name]
    compiled = through_wrap(program, program.make_arguments("tiny", 0))
    for seed in (0, 1):
        arguments = program.make_arguments("tiny", seed)
        found = jax.device_get(compiled(*[x.copy() for x in arrays_of(arguments)]))
        assert_close(found, program.outcome(program.function(*arguments), arguments), program.rtol)


@pytest.mark.parametrize("name", ["heat_1d", "cholesky", "edit_distance"])
def test_its_loops_write_in_place(name):
    arguments = BY_NAME[name].make_arguments("full", 0)
    text = through_wrap(BY_NAME[name], arguments).lower(*arrays_of(arguments)).compile().as_text()
    assert " while(" in text and not copies_in_loops(text)


def test_a_copy_in_a_loop_is_found():
    swap = jax.jit(lambda x, y: jax.lax.fori_loop(0, 9, lambda _, pair: (pair[1], pair[0] + 1), (x, y)))
    assert "f64[7]" in copies_in_loops(swap.lower(np.ones(7), np.ones(7)).compile().as_text())


def test_the_gpu_benchmark_says_when_there_is_no_gpu(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu"], cwd=gpu.ROOT, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "") and "no GPU here" in done.stderr
