"""Runs a script in a process of its own, for faults that would take the test run with them."""

import os
import subprocess
import sys
import textwrap

import pytest

_PRELUDE = "import numpy as np\nimport ndflow as nf\nimport ndflow.numpy as xp\n"
_PATIENCE_SECONDS = 120

#: Put before a script: `cap(n)` lets the process take n more bytes.
CAP = """
import resource

def cap(room):
    with open("/proc/self/statm") as status:
        used = int(status.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + room, resource.getrlimit(resource.RLIMIT_AS)[1]))
"""

measures_memory = pytest.mark.skipif(
    sys.platform != "linux" or "ASAN_OPTIONS" in os.environ,
    reason="reads /proc, and a sanitizer holds freed memory back",
)


def output_of(folder, *parts):
    """The words that the script prints. It must end well, and write nothing to stderr."""
    script = folder / "script.py"
    script.write_text(_PRELUDE + "".join(map(textwrap.dedent, parts)))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=_PATIENCE_SECONDS)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.split()
