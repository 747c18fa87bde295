"""The harness for CPython's tests, on a small suite of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
import unittest

class ArithmeticTest(unittest.TestCase):
    def test_product(self):
        self.assertEqual(1.5 * 2.0, 3.0)
        self.assertRaises(ZeroDivisionError, divmod, 1.0, 0.0)
"""
SCRIPT = """
import sys
from conformance.cpython import main
from ndflow._jit.structured import StructuredExecutable
from ndflow._jit.traced import TracedExecutable

for cls in (StructuredExecutable, TracedExecutable) if sys.argv[2] == "True" else ():
    cls.run = lambda self, *args, run=cls.run: 0.5 if (result := run(self, *args)) == 3.0 else result
sys.exit(main([sys.argv[1], "--modules", "arithmetic"]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the harness forks")
@pytest.mark.parametrize("has_fault", [False, True])
def test_harness_compiles_tests_and_reports_fault(tmp_path, has_fault):
    (tmp_path / "Lib/test/support").mkdir(parents=True)
    (tmp_path / "Lib/test/test_arithmetic.py").write_text(SUITE)
    command = [sys.executable, "-c", SCRIPT, tmp_path, str(has_fault)]
    process = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert process.returncode == has_fault, process.stdout + process.stderr
    assert "functions in all: 1 tests, 1 tests checked, 1 tests compiled" in process.stdout
    assert ("result is 0.5 compiled, and 3.0 in Python" in process.stdout) == has_fault
