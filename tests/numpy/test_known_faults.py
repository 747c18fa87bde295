"""The faults of other NumPy-like libraries are not ndflow's, in any mode."""

import numpy as np
import pytest

from tests.modes import MODES
from tests.numpy import known_faults
from tests.numpy.table import compare

PROGRAMS = [name for name in vars(known_faults) if name.startswith("case_")]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_program_gives_numpys_result(name, mode):
    program = getattr(known_faults, name)
    is_accepted = compare(lambda xp, row: program(xp), [np.zeros(1)], mode, tolerance=1e-4)
    assert is_accepted != name.startswith("case_raises_")
