"""Inside a transform the user's code has ndflow for NumPy. Nothing else does, and nothing is altered."""

import importlib
import sys
import threading
import types

import numpy as np
import pytest
from numpy import float32, ndarray, zeros
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
from ndflow.transforms import ownership
from ndflow.transforms.conversion.entry import call_converted

REAL = (np, zeros, norm, float32, ndarray)
SQUARES = "import numpy as np\ndef squares(x):\n    y = np.empty(2)\n    y[:] = x * x\n    return y.sum()\n"
X = np.array([3.0, 4.0])
calls = 0


def is_restored():
    return all(now is before for now, before in zip((np, zeros, norm, float32, ndarray), REAL, strict=True))


def test_names_imported_from_numpy_keep_the_gradient():
    def f(x):
        global calls
        calls += 1
        buffer = zeros(2, float32)
        buffer[:] = np.array([x[0], float32(x[1])])
        assert buffer.dtype == float32
        assert np.issubdtype(float32, np.floating)
        return norm(buffer)

    before = calls
    assert_allclose(nf.grad(f)(X), X / 5, rtol=1e-6)
    assert calls == before + 1
    assert is_restored()


def test_arrays_of_both_libraries_are_ndarrays():
    def f():
        ours = np.ndarray((2,))
        kinds = [isinstance(x, cls) for x in (ours, X, ours.sum()) for cls in (np.ndarray, ndarray)]
        return ours, kinds, type(ours) is np.ndarray

    ours, kinds, is_exactly = call_converted(f)
    assert (type(ours), kinds, is_exactly) == (nf.Array, [True] * 4 + [False] * 2, True)


def test_cells_and_the_globals_of_exec():
    import numpy as local

    namespace = {}
    exec(SQUARES, namespace)
    squares = namespace["squares"]

    def f(x):
        y = local.zeros(2)
        y += x
        return squares(y)

    assert_array_equal(nf.grad(f)(X), 2 * X)
    assert local is np is namespace["np"]


def imported(folder, name, monkeypatch):
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(SQUARES)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setitem(sys.modules, name, None)
    del sys.modules[name]
    return importlib.import_module(name)


def test_the_users_other_modules(tmp_path, monkeypatch):
    for name in ("first_module", "second_module"):
        module = imported(tmp_path, name, monkeypatch)
        assert_array_equal(nf.grad(lambda x, module=module: module.squares(x))(X), 2 * X)
        assert module.np is np
        del sys.modules[name]


def test_the_folder_of_a_package_does_not_matter(tmp_path, monkeypatch):
    package = imported(tmp_path / "site-packages", "installed_module", monkeypatch)
    assert_array_equal(nf.grad(lambda x: package.squares(x))(X), 2 * X)


def test_a_known_library_is_opaque_until_it_is_adopted(tmp_path, monkeypatch):
    package = imported(tmp_path, "seaborn", monkeypatch)
    with pytest.raises(nf.NoGradientError, match=r"seaborn\.squares"):
        nf.grad(lambda x: package.squares(x))(X)
    monkeypatch.setattr(ownership, "_adopted", set())
    nf.adopt(package)
    try:
        assert_array_equal(nf.grad(lambda x: package.squares(x))(X), 2 * X)
    finally:
        ownership._owns.cache_clear()
    with pytest.raises(ValueError, match="cannot be adopted"):
        nf.adopt(np)
    with pytest.raises(TypeError, match="module"):
        nf.adopt(3)


def test_other_threads_and_opaque_code_have_real_numpy():
    seen = []

    def look():
        import numpy
        from numpy import ones

        seen.extend([np.zeros(1), zeros(1), np.linalg.inv(np.eye(1)), numpy.zeros(1), ones(1)])
        return X

    def f():
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        nf.custom_op(lambda x: look())(X)
        look()

    call_converted(f)
    assert list(map(type, seen)) == [np.ndarray] * 10 + [nf.Array] * 5


UNTOUCHED = """
import math
import numpy as np
from numpy import exp
RATE, TABLE = 0.5, {"scale": 2.0, "w": np.ones(2)}
class Model:
    gain = 3.0
    def __init__(self):
        self.w, self.rate, self.steps, self.layers = np.ones(2), 0.25, 1, [np.ones(2), 1.5]
    def __call__(self, x, shift=0.5):
        import numpy
        return numpy.sum(x * self.w * self.layers[0]) * self.rate * self.gain * self.layers[1] + shift
def make(model, look):
    offset, zeros = np.ones(2), np.zeros
    def f(x):
        y = exp(x * RATE) * TABLE["scale"] * TABLE["w"] + offset + zeros(2)
        result = max(model(y), 0.0) * math.sqrt(RATE) * model.steps
        look(x)
        return result
    return f
"""


@pytest.mark.parametrize("transform", [nf.jit, nf.function, nf.grad, nf.vmap, lambda f: nf.jit(nf.grad(f))])
def test_the_users_module_closures_and_objects_stay_identical(transform):
    module, seen = types.ModuleType("untouched"), []
    exec(UNTOUCHED, vars(module))
    model = module.Model()

    def everything():
        functions = (f, module.make, module.Model.__call__)
        parts = [(each.__code__, each.__defaults__, each.__globals__) for each in functions]
        tables = (vars(module), vars(model), vars(module.Model), module.TABLE, dict(enumerate(model.layers)))
        cells = [cell.cell_contents for cell in f.__closure__]
        return [
            *sum(parts, ()),
            *cells,
            *[part for table in tables for pair in table.items() for part in pair],
        ]

    # The body of a custom operation runs as it is written, in the middle of the transform.
    f = module.make(model, nf.custom_op(lambda x: seen.append(everything()) or x))
    before = everything()
    transform(f)(np.ones((2, 2)))
    assert seen
    for now in (*seen, everything()):
        assert list(map(id, now)) == list(map(id, before))


def test_a_module_that_was_loaded_without_an_import():
    module = types.ModuleType("loose")
    exec(SQUARES, vars(module))
    assert_array_equal(nf.grad(lambda x: module.squares(x))(X), 2 * X)
    assert module.np is np


IMPORTS = [
    "import numpy as xp",
    "import numpy; xp = numpy",
    "import numpy.linalg; xp = numpy",
    "import os, numpy.linalg as la, numpy as xp; la.inv([[1.0]])",
    "from numpy import zeros, ma; xp = types.SimpleNamespace(zeros=zeros)",
    "from numpy.fft import fftfreq; xp = types.SimpleNamespace(zeros=lambda n: fftfreq(n) * 0)",
    "def inner():\n  import numpy\n  return numpy\n xp = inner()",
    "try: import numpy.absent as xp\n except ImportError: import numpy as xp",
    "; ".join(f"_ = {number}.5, x.T" for number in range(300)) + "; import numpy as xp",
]


@pytest.mark.parametrize("statement", IMPORTS, ids=lambda text: text[:40])
def test_an_import_inside_a_function(statement):
    namespace = {"types": types}
    exec(f"def f(x):\n {statement}\n y = xp.zeros(2)\n y[:] = x * x\n return y.sum()", namespace)
    f, code = namespace["f"], namespace["f"].__code__
    compiled = nf.function(f, strict=True)
    assert [float(compiled(X * scale)) for scale in (1, 2)] == [25, 100]
    assert_array_equal(nf.vmap(f)(np.array([X, 2 * X])), [25, 100])
    assert_array_equal([nf.grad(f)(X), nf.grad(compiled)(X)], [2 * X] * 2)
    assert compiled.experimental_get_tracing_count() == 1
    assert f.__code__ is code


def test_an_import_inside_a_function_of_another_module(tmp_path, monkeypatch):
    namespace = {"helper": imported(tmp_path, "importing_module", monkeypatch)}
    exec(SQUARES.replace("y = ", "import numpy as np; y = "), vars(namespace["helper"]))
    assert_array_equal(nf.grad(eval("lambda x: helper.squares(x)", namespace))(X), 2 * X)


@pytest.mark.parametrize("dividend", [7, 7.0])
def test_divmod_by_a_float_of_an_array_keeps_the_gradient(dividend):
    def f(x):
        return divmod(dividend, float(x))[1]

    assert nf.grad(f)(2.1) == nf.jit(nf.grad(f), strict=True)(2.1) == -3
    assert_allclose(nf.vmap(f)(X), [f(x) for x in X])


@pytest.mark.parametrize(
    ("convert", "result", "error"), [(float, 1, TypeError), (int, 1.5, TypeError), (len, -1, ValueError)]
)
def test_special_method_with_an_invalid_result_raises(convert, result, error):
    class Invalid:
        def __float__(self):
            return result

        __int__ = __len__ = __float__

    with pytest.raises(error):
        call_converted(lambda: convert(Invalid()))
