"""What ndflow leaves on a disk: pickles that later releases must open, and kernels that tell nothing."""

import pathlib
import pickle
import pickletools

import numpy as np
from numpy.testing import assert_array_equal

import ndflow as nf
from tests.faults.processes import output_of

#: Written by the first release, from `pickled_values`. Every later one has to open it.
RELEASED_PICKLE = pathlib.Path(__file__).parent / "variable_of_first_release.pickle"


def pickled_values():
    return nf.Variable([1, 2], False, name="bias", dtype="float32"), nf.function(abs, strict=True)


def test_a_released_variable_and_compiled_function_still_open():
    variable, compiled = pickle.loads(RELEASED_PICKLE.read_bytes())
    assert (type(variable), variable.name, variable.trainable) == (nf.Variable, "bias", False)
    assert_array_equal(compiled(-variable).numpy(), np.array([1, 2], "float32"), strict=True)


def test_the_released_functions_and_a_compiled_method_still_open():
    stream = RELEASED_PICKLE.with_name("functions_of_first_release.pickle").read_bytes()
    functions, tripled, explanation = pickle.loads(stream)
    assert len(functions) > 20 and all(each is getattr(nf, name) for name, each in functions.items())
    assert tripled(2.0) == 6.0 and tripled.explain(2.0).compiled and explanation.compiled


def test_the_values_of_the_second_release_still_open():
    stream = RELEASED_PICKLE.with_name("values_of_second_release.pickle").read_bytes()
    matrix, scalar, variable, compiled, gradient, explanation = pickle.loads(stream)
    assert_array_equal(matrix.numpy(), np.arange(6, dtype="int16").reshape(2, 3).T, strict=True)
    assert type(matrix) is nf.Array and type(scalar.numpy()) is np.float64 and scalar == 2.5
    assert (type(variable), variable.name, variable.trainable) == (nf.Variable, "bias", False)
    assert_array_equal(compiled(-variable).numpy(), np.array([1, 2], "float32"), strict=True)
    assert gradient(0.0) == 1.0 and explanation.compiled


def test_their_pickles_name_only_what_is_public():
    stream = pickle.dumps(pickled_values(), protocol=2)
    names = {argument for code, argument, _ in pickletools.genops(stream) if code.name == "GLOBAL"}
    assert {name for name in names if "ndflow" in name} == {"ndflow Variable", "ndflow function"}


PROGRAM = """
@nf.function(strict=True)
def {name}({name}_argument):
    return np.exp({name}_argument * 3).sum()

print([float({name}(np.zeros(4))) for _ in range(2)][1])
"""


def test_no_text_of_a_users_reaches_a_kernel(tmp_path, monkeypatch):
    caches = []
    for name in ("confidential", "other"):
        (folder := tmp_path / name).mkdir()
        monkeypatch.setenv("NDFLOW_CACHE_DIR", str(folder))
        assert output_of(folder, PROGRAM.format(name=name)) == ["4.0"]
        caches.append({file.name: file.read_bytes() for file in (folder / "kernels").iterdir()})
    assert caches[0]
    assert caches[0] == caches[1]
