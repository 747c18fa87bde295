"""Each measurement in a process of its own, so that one that fails or hangs costs only its row.

The processes are forks of one that has imported ndflow and compiled nothing, which saves starting Python.
"""

import compileall
import contextlib
import json
import multiprocessing
import os
import re
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import ndflow as nf

# As in an installed copy: the modules have their bytecode. Decorating is not part of a first call either.
compileall.compile_dir(Path(nf.__file__).parent, quiet=2)
nf.function(lambda: None)


def peak_megabytes():
    """The most memory that this process has had resident."""
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) / 1024


def forget_peak():
    Path("/proc/self/clear_refs").write_text("5")


def attempt(who, figures):
    """Pass on what a generator of figures yields. If it raises, that becomes the figure "`who` failed"."""
    yield {"running": who}
    try:
        yield from figures
    except Exception as error:
        traceback.print_exc(limit=-3)
        line = next((line for line in str(error).splitlines() if line.strip()), "")
        yield {f"{who} failed": f"{type(error).__name__}: {line[:200]}"}


def _serve(pipe, cache, figures):
    os.environ["NDFLOW_CACHE_DIR"] = cache
    warnings.simplefilter("ignore", nf.CompileWarning)
    warnings.simplefilter("ignore", RuntimeWarning)
    for some in attempt("ndflow", figures):
        pipe.send(some)


def isolated(title, figures, limit, cache=None):
    """Run a generator of dicts in a new process, and merge all that it yields within `limit` seconds.

    The kernel cache is empty unless its folder is given.
    """
    context, start, result = multiprocessing.get_context("fork"), time.monotonic(), {"running": "ndflow"}
    ours, theirs = context.Pipe(duplex=False)
    with contextlib.nullcontext(cache) if cache else tempfile.TemporaryDirectory() as folder, ours:
        process = context.Process(target=_serve, args=(theirs, folder, figures))
        process.start()
        theirs.close()
        try:
            while ours.poll(max(0, start + limit - time.monotonic())):
                result |= ours.recv()
            process.kill()
            problem = f"no answer in {limit} s"
        except EOFError:
            problem = None
        process.join()
    if problem or process.exitcode:
        result[f"{result['running']} failed"] = problem or f"ended with status {process.exitcode}"
    del result["running"]
    shown = {key: float(f"{x:.4g}") if isinstance(x, float) else x for key, x in result.items()}
    print(f"{title} ({time.monotonic() - start:.1f} s)", json.dumps(shown), file=sys.stderr)
    return result
