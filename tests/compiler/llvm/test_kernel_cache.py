import gc
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

from ndflow.compiler.llvm import cache, jit
from ndflow.compiler.llvm.kernel import LoopNest, Node, Operand
from tests.compiler.llvm.launching import run

posix = pytest.mark.skipif(os.name != "posix", reason="needs modes, owners, pipes or fork")


def unary(op):
    nodes = (Node("load", "int16", operand=0), Node(op, "int16", (0,)), Node("store", "int16", (1,), 0))
    return LoopNest(1, (Operand("int16", "unit"),), nodes, held=7)


@pytest.fixture(autouse=True)
def nothing_kept_in_memory(monkeypatch):
    monkeypatch.setattr(jit, "RECENT_KERNELS", 0)


def negate():
    """Runs a kernel, and tells how many kernels that compiled and how many it read."""
    compiled, loaded = jit.statistics.compiled, jit.statistics.loaded_from_disk
    x = np.arange(5, dtype=np.int16)
    run(unary("negative"), x.shape, [x])
    assert x.tolist() == [0, -1, -2, -3, -4]
    return jit.statistics.compiled - compiled, jit.statistics.loaded_from_disk - loaded


def test_a_second_load_reads_the_disk_and_writes_no_ir(cache_directory, monkeypatch):
    assert negate() == (1, 0)
    monkeypatch.delattr(jit, "write_nest")
    assert negate() == (0, 1)
    (file,) = cache_directory.iterdir()
    if os.name == "posix":
        assert (cache_directory.stat().st_mode & 0o777, file.stat().st_mode & 0o777) == (0o700, 0o600)


def test_code_is_shared_while_it_lives_and_freed_after():
    (code,) = jit.load([unary("negative")])
    assert negate() == (0, 0)
    reference = weakref.ref(code)
    del code
    assert reference() is None


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_freed_code_is_unmapped():
    def holds_code(address):
        for line in Path("/proc/self/maps").read_text().splitlines():
            low, high = (int(bound, 16) for bound in line.split()[0].split("-"))
            if low <= address < high:
                # qemu lists code that follows constants as merely readable.
                return line.split()[1] in ("r-xp", "r--p")
        return False

    (code,) = jit.load([unary("negative")])
    address = code.address
    gc.collect()
    assert holds_code(address)
    del code
    assert not holds_code(address)


def test_recent_kernels_stay_in_memory(monkeypatch):
    monkeypatch.setattr(jit, "RECENT_KERNELS", 1)
    assert [negate(), negate()] == [(1, 0), (0, 0)]
    jit.load([unary("square")])
    monkeypatch.setattr(jit, "RECENT_KERNELS", 0)
    assert negate() == (0, 1)


POSIX_FAULTS = [pytest.param(fault, marks=posix) for fault in ("writable", "link", "pipe")]


@pytest.mark.parametrize("fault", ["empty", "truncated", "altered", "foreign", *POSIX_FAULTS])
def test_a_faulty_file_is_rebuilt(fault, cache_directory):
    negate()
    (file,) = cache_directory.iterdir()
    jit.load([unary("square")])
    (other,) = set(cache_directory.iterdir()) - {file}
    content = file.read_bytes()
    if fault == "writable":
        file.chmod(0o666)
    elif fault == "foreign":
        other.replace(file)
    elif fault == "link":
        file.replace(other)
        file.symlink_to(other)
    elif fault == "pipe":
        file.unlink()
        os.mkfifo(file, 0o600)
    else:
        altered = content[:100] + bytes([content[100] ^ 1]) + content[101:]
        file.write_bytes({"empty": b"", "truncated": content[:-1], "altered": altered}[fault])
    assert [negate(), negate()] == [(1, 0), (0, 1)]


@posix
def test_a_directory_that_others_can_write_is_ignored_and_mentioned_once(cache_directory):
    negate()
    cache_directory.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="can write to it.*NDFLOW_CACHE_DIR") as warned:
        assert [negate(), negate()] == [(1, 0), (1, 0)]
    assert len(warned) == 1 and str(cache_directory) in str(warned[0].message)


@pytest.mark.filterwarnings("error")
@posix
def test_a_directory_of_another_user_is_ignored_even_where_warnings_are_errors(monkeypatch):
    negate()
    somebody_else = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: somebody_else)
    assert negate() == (1, 0)


@pytest.mark.skipif(os.name != "nt", reason="elsewhere the owner is checked")
def test_on_windows_a_directory_outside_the_profile_is_ignored(monkeypatch, tmp_path):
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "profile"))
    with pytest.warns(RuntimeWarning, match="outside your profile"):
        assert [negate(), negate()] == [(1, 0), (1, 0)]


def test_a_directory_that_cannot_be_made_only_loses_the_caching(cache_directory):
    cache_directory.parent.write_text("a file")
    assert [negate(), negate()] == [(1, 0), (1, 0)]


def test_the_processor_is_part_of_the_key(target, monkeypatch):
    negate()
    if target is not None:
        monkeypatch.setenv("NDFLOW_CPU", target.cpu)
    assert negate() == ((0, 1) if target is None else (1, 0))


def test_an_unknown_processor_is_refused(monkeypatch):
    monkeypatch.setenv("NDFLOW_CPU", "z80")
    with pytest.raises(ValueError, match="z80"):
        negate()


def test_the_files_used_longest_ago_are_removed(cache_directory, monkeypatch):
    keys = [cache.make_key(number) for number in range(6)]
    for age, key in enumerate(keys[:5]):
        cache.write(key, b"code")
        os.utime(cache_directory / f"{key}.kernel", (age, age))
    (cache_directory / "notes.txt").write_text("not a kernel")
    cache.read(keys[0])
    monkeypatch.setattr(cache, "MAX_BYTES", 2 * 4096)
    monkeypatch.setattr(cache, "TRIM_INTERVAL", 1)
    cache.write(keys[5], b"code")
    assert [cache.read(key) for key in keys] == [b"code", None, None, None, b"code", b"code"]
    assert (cache_directory / "notes.txt").exists()


def test_threads_get_the_same_code():
    codes = []
    threads = [threading.Thread(target=lambda: codes.extend(jit.load([unary("sign")]))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(codes) == 4 and len(set(codes)) == 1


PROCESSES = """
import os, resource, signal, sys, threading
from ndflow.compiler.llvm import jit
from ndflow.compiler.llvm.kernel import Product

assert "llvmlite" not in sys.modules
signal.alarm(60)
kernels = [Product("float32", rows, 1) for rows in (1, 2, 3, 4)]
jit.vector_bytes()
thread = threading.Thread(target=jit.load, args=(kernels,))
thread.start()
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(0 if all(code.address for code in jit.load(kernels)) else 1)
thread.join()
assert os.waitpid(child, 0)[1] == 0

resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
assert jit.load([Product("float64", 1, 1)])[0].address
"""


@posix
def test_a_forked_child_fills_the_cache_too_and_a_full_disk_leaves_nothing(cache_directory):
    result = subprocess.run([sys.executable, "-B", "-c", PROCESSES], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert [cache.read(file.stem) is not None for file in cache_directory.iterdir()] == [True] * 4
