"""A seeded sample of the calls in NumPy's own tests, and the calls that have differed from NumPy's."""

import pickle
import re
import shutil
import subprocess

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from conformance import numpy_calls
from conformance.numpy_calls_replay import Call, compare_values, replay_call
from ndflow._jit.policy import FrontEnd
from tests.modes import composed, numerical_gradient

inf, nan = np.inf, np.nan
POINTS = np.array([-inf, -1, 0, 0.5, 1, 2, 3, inf, nan])
MATRIX = np.array([[1.0, -2.0], [5.0, 6.0]])
SIGNAL = np.arange(8.0) ** 2


def make_call(name, *args, **kwargs):
    return pytest.param(Call(name, pickle.dumps((args, kwargs))), id=name)


CALLS = [
    make_call("numpy.interp", POINTS, np.array([-inf, 0, inf]), np.array([1.0, 2, 3])),
    make_call("numpy.interp", POINTS, np.array([-inf, inf]), np.array([0.0, 1])),
    make_call("numpy.interp", POINTS, np.array([-inf, 0, 1]), np.array([inf, 1, 1])),
    make_call("numpy.interp", POINTS, np.array([0.0, 1, 2]), np.array([1j, inf, 2])),
    make_call("numpy.tri", 2.5),
    make_call("numpy.tri", 3, 2.5, 0.5),
    make_call("numpy.broadcast_arrays", POINTS[:2], MATRIX),
    make_call("numpy.broadcast_arrays", 2.0, MATRIX),
    make_call("numpy.digitize", 2**54, [2**54 + 1, 2**54 - 1]),
    *[
        make_call("numpy.linalg.cond", np.array([MATRIX, MATRIX * inf, MATRIX * nan, MATRIX * 0]), p)
        for p in (-2, "nuc")
    ],
    make_call("numpy.hanning", np.longdouble(3)),
    make_call("numpy.isin", np.arange(3), np.array([-1, 2**63 - 1]), kind="table"),
    make_call("numpy.nanmedian", np.full(3, complex(nan, 0))),
    make_call("numpy.frexp", SIGNAL, out=np.zeros(8)),
    make_call("numpy.quantile", SIGNAL, 0.5, weights=np.ones(8), method="inverted_cdf"),
    make_call("numpy.stack", (SIGNAL, SIGNAL), dtype=SIGNAL.dtype.newbyteorder()),
    make_call("numpy.divmod", 1, 2, out=(np.zeros(()), ...)),
    make_call("scipy.signal.csd", SIGNAL, SIGNAL, nperseg=4, average="median"),
    make_call("numpy.einsum", "ab,ba", MATRIX, MATRIX, optimize="greedy"),
    make_call("numpy.einsum", "a,b->", SIGNAL, SIGNAL, optimize="greedy"),
    make_call("numpy.concatenate", [SIGNAL, SIGNAL], casting="same_value"),
    make_call("numpy.real", 1),
    make_call("numpy.imag", 2.5),
    make_call("numpy.kaiser", np.longdouble(3), 1),
    make_call("numpy.insert", POINTS, np.array([]), []),
    make_call("numpy.nanquantile", POINTS[1:], 0.5, weights=np.ones(8), method="inverted_cdf"),
    make_call("scipy.linalg.norm", MATRIX, 1),
    make_call("scipy.linalg.norm", SIGNAL.astype(np.float32)),
    make_call("scipy.linalg.norm", np.arange(3)),
    make_call("scipy.spatial.distance.euclidean", SIGNAL, -SIGNAL),
    make_call("scipy.ndimage.convolve1d", SIGNAL * 1j, [1, 2], output=np.zeros(8)),
    make_call("scipy.signal.csd", SIGNAL, SIGNAL, nperseg=4),
]


def can_disable_network():
    command = ["unshare", "-r", "-n", "true"]
    return shutil.which("unshare") and subprocess.run(command, capture_output=True).returncode == 0


def test_seeded_sample_has_no_difference(tmp_path, capsys):
    if not can_disable_network():
        pytest.skip("unshare cannot create a network namespace")
    modules = ["lib.tests.test_twodim_base", "lib.tests.test_ufunclike"]
    status = numpy_calls.main(["--sample-size=40", f"--cache-directory={tmp_path}", "--modules", *modules])
    report = capsys.readouterr().out
    assert status == 0, report
    compiled_counts = [int(count) for count in re.findall(r"compiled \(\w+\): (\d+)", report)]
    assert len(compiled_counts) == 2 and min(compiled_counts) >= 20, report


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.float64(1), 1.0),
        (np.array(1.0), np.float64(1)),
        (np.ones(2, np.float32), np.ones(2)),
        (np.array([1, 1 + 1e-9]), np.ones(2)),
        (np.array([complex(nan, nan)]), np.array([complex(nan, 0)])),
        ([1], (1,)),
    ],
)
def test_comparison_reports_a_difference(actual, expected):
    assert compare_values(actual, expected, "result") is not None


@pytest.mark.parametrize("front_end", FrontEnd)
@pytest.mark.parametrize("call", CALLS)
def test_call_has_no_difference(call, front_end):
    pytest.importorskip(call.name.rpartition(".")[0])
    assert replay_call(call, front_end)[1] is None


@pytest.mark.parametrize("bound", [-1, 3, 300])
def test_comparison_with_a_casting_rule_accepts_any_python_int(bound):
    x = np.array([1, 200], np.uint8)
    actual = composed(lambda x: tnp.less(x, bound, casting="safe"), x)
    np.testing.assert_array_equal(actual, np.less(x, bound, casting="safe"))


def test_gradient_of_broadcast_arrays_sums_over_repeats():
    def compute_loss(x):
        rows, columns = np.broadcast_arrays(x[:, None], x[:2])
        return np.sum(np.sin(rows) * columns)

    x = np.array([0.5, 1.0, 2.0])
    for gradient in (nf.grad(compute_loss), nf.jit(nf.grad(compute_loss))):
        for _ in range(2):
            np.testing.assert_allclose(gradient(x), numerical_gradient(compute_loss, x), rtol=1e-6)
