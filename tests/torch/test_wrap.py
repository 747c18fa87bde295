"""NumPy code as a node of PyTorch's graph, with PyTorch's own functions and checker as the oracles."""

import numpy as np
import pytest
import scipy.special

import ndflow as nf
from ndflow.frontend.tracing.trace import Trace

torch = pytest.importorskip("torch")


def tensor(*shape, dtype=torch.float64, seed=0):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)).requires_grad_()


def smoothed(x, weights, steps=2):
    for _ in range(steps):
        x[1:-1] = np.tanh(x[2:] + x[:-2]) * weights["inner"]
    return {"field": x[::-1], "energy": np.sum(x**2), "peak": np.argmax(x), "name": "smoothed"}


def in_torch(x, inner):
    for _ in range(2):
        x = torch.cat([x[:1], torch.tanh(x[2:] + x[:-2]) * inner, x[-1:]])
    return x.flip(0), (x**2).sum()


def test_values_and_gradients_are_pytorchs_and_arguments_stay():
    wrapped = nf.torch.wrap(smoothed)
    for seed in range(4):
        x, inner = tensor(6, seed=seed), tensor(4, seed=seed + 9)
        before = x.detach().clone()
        found, expected = wrapped(x, {"inner": inner}), in_torch(x, inner)
        torch.testing.assert_close((found["field"], found["energy"], x), (*expected, before))
        assert (found["name"], found["peak"]) == ("smoothed", expected[0].flip(0).argmax())
        torch.testing.assert_close(
            torch.autograd.grad(found["field"][1] + found["energy"], (x, inner)),
            torch.autograd.grad(expected[0][1] + expected[1], (x, inner)),
        )


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_pytorchs_checker_passes_to_second_order(dtype):
    wrapped = nf.torch.wrap(lambda x, y: np.sin(x * y) * np.abs(x).sum())
    inputs = (tensor(2, dtype=dtype), tensor(2, dtype=dtype, seed=1))
    # A first call runs in NumPy and later ones as machine code, so the last bits may differ.
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(wrapped, inputs, nondet_tol=1e-13)


def test_later_calls_run_no_python_forward_or_backward(monkeypatch):
    calls, traces, create_trace = [], [], Trace.__init__
    monkeypatch.setattr(Trace, "__init__", lambda *args: traces.append(args[0]) or create_trace(*args))

    @nf.torch.wrap
    def loss(x):
        calls.append(None)
        return np.sum(np.sin(x))

    for seed in range(4):
        x = tensor(3, dtype=torch.float32, seed=seed)
        loss(x).backward()
        torch.testing.assert_close(x.grad, torch.cos(x))
    assert len(calls) == 4
    assert len([trace for trace in traces if trace.stores]) == 1


def test_a_compiled_call_copies_only_the_tensors_that_it_writes():
    def writing(a, v):
        a[0] = 0
        return np.tanh(a @ v) + a.sum()

    a, v = torch.ones(1000, 1000), torch.ones(1000)
    reading = nf.torch.wrap(lambda a, v: np.tanh(a @ v) + a.sum()).explain(a, v)
    assert reading.compiled and "copy" not in str(reading)
    assert "copy" in str(nf.torch.wrap(writing).explain(a, v))


def test_the_backward_pass_sees_the_draws_of_the_forward_one():
    rng = np.random.default_rng(0)
    dropout, masks = nf.torch.wrap(lambda x: x * (rng.random(x.shape) < 0.5)), set()
    for _ in range(3):
        x = torch.ones(40, requires_grad=True)
        y = dropout(x)
        y.sum().backward()
        assert torch.equal(x.grad, y)
        masks.add(tuple(y.tolist()))
    assert len(masks) == 3


def test_results_are_the_callers_to_change():
    table = np.arange(3.0)
    wrapped = nf.torch.wrap(lambda x: (x, (y := np.exp(x)), y, table))
    for _ in range(3):
        x = torch.zeros(3, dtype=torch.float64, requires_grad=True)
        same, first, second, constant = wrapped(x)
        for result in (same, first, constant):
            result += 5
        (first + second).sum().backward()
        assert (x.tolist(), second.tolist(), x.grad.tolist()) == ([0] * 3, [1] * 3, [2] * 3)
    assert table.tolist() == [0, 1, 2]


def test_strided_conjugated_and_bfloat16_tensors():
    double = nf.torch.wrap(lambda x: x + x)
    for x in (tensor(3, 4).T[::2], tensor(3, dtype=torch.complex64).conj(), tensor(3, dtype=torch.bfloat16)):
        torch.testing.assert_close(double(x), x + x)


def test_an_argument_that_changed_before_backward_is_an_error():
    x = tensor(3) * 1
    y = nf.torch.wrap(np.sin)(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_no_gradient_is_lost_silently():
    weights = tensor(3)
    with pytest.raises(RuntimeError, match="requires grad"):
        nf.torch.wrap(lambda x: np.multiply(x, weights))(tensor(3))
    with pytest.raises(nf.NoGradientError, match="struve"):
        nf.torch.wrap(lambda x: scipy.special.struve(1, x))(weights).sum().backward()


def test_other_devices_and_layouts_are_refused():
    for x in (torch.ones(2, device="meta"), torch.ones(2).to_sparse()):
        with pytest.raises(TypeError, match="dense CPU tensors"):
            nf.torch.wrap(np.sin)(x)
