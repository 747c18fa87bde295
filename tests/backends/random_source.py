"""Random programs with control on data, as the primitives that a back end is given, run on the host.

python -m tests.backends.random_source 0 500
"""

import collections
import sys
import warnings

import numpy as np

import ndflow as nf
from ndflow.backends.functional.source.capture import CapturedCall
from ndflow.ir.checked_builder import Unsupported
from ndflow.transforms import replay
from tests import random_control
from tests.random_control_expressions import FEATURES

#: Arguments of `wrap` never overlap, and most uses of the rest need Python at run time.
ALLOWED = tuple(set(FEATURES) - {"aliases", "lists", "resizing", "comprehensions"})


def run_from_source(function, arguments):
    owned = [nf.constant(x) if isinstance(x, np.ndarray) else x for x in arguments]
    tracer, build = CapturedCall(function, owned, None).trace(set(map(id, owned)))
    return build(replay.run(tracer.program, [tracer.captured[var] for var in tracer.program.inputs]))


def check(seed):
    """Why the program is refused, or None if it gives Python's results and errors."""
    program = random_control.generate(seed, ALLOWED)
    for call in (0, 1):
        expected_outcome = random_control.outcome(program.function(), program.arguments(call))
        with warnings.catch_warnings(action="ignore"):
            try:
                actual_outcome = run_from_source(program.function(), program.arguments(call))
            except Unsupported as reason:
                return str(reason)
            except Exception as error:
                if isinstance(error, OverflowError) and "needs Python itself" in str(error):
                    return "an int outgrows 64 bits"
                if not isinstance(expected_outcome, Exception) or not isinstance(
                    error, type(expected_outcome)
                ):
                    raise
                continue
        assert not isinstance(expected_outcome, Exception), f"Python raises {expected_outcome!r}"
        for actual, expected in zip(
            *[nf.tree.leaves(outcome) for outcome in (actual_outcome, expected_outcome)], strict=True
        ):
            assert np.shape(actual) == np.shape(expected)
            np.testing.assert_allclose(np.asarray(actual, complex), np.asarray(expected, complex), 1e-5, 1e-5)
    return None


if __name__ == "__main__":
    verdicts = collections.defaultdict(list)
    for seed in range(*map(int, sys.argv[1:])):
        try:
            verdicts[(check(seed) or "right")[:100]].append(seed)
        except Exception as error:
            verdicts[f"FAULT {type(error).__name__}: {' '.join(str(error).split())[:100]}"].append(seed)
    for verdict, seeds in sorted(verdicts.items()):
        print(len(seeds), verdict, seeds[:4])
