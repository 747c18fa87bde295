"""Devices where TensorFlow plays no part."""

import subprocess
import sys

import pytest

import ndflow as nf
import ndflow.numpy as tnp

WITHOUT_TENSORFLOW = """
import sys
import ndflow as nf, ndflow.numpy as tnp
with nf.device("CPU:0"):
    nf.grad(lambda x: tnp.sum(x * x))(tnp.ones(2)).to_device("cpu:0")
assert "tensorflow" not in sys.modules

sys.modules["tensorflow"] = sys.modules["jax"] = sys.modules["torch"] = None
print([each.name for each in nf.config.list_logical_devices() + nf.config.list_physical_devices()])
print(nf.config.list_physical_devices("GPU"))
for call in (
    lambda: nf.device("GPU:0"),
    lambda: nf.jax.wrap(abs),
    lambda: nf.torch.wrap(abs),
    lambda: nf.tensorflow.wrap(abs),
    lambda: nf.tensorflow.call(abs, 1),
    lambda: nf.config.connect_to_cluster({}),
):
    try:
        call()
    except (ValueError, ImportError) as error:
        print(type(error).__name__, error)
"""
HOST = "/job:localhost/replica:0/task:0/device:CPU:0"


def test_without_tensorflow_there_is_the_host_and_advice_on_what_to_install():
    finished = subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    listed, accelerators, unknown, *needs = finished.stdout.splitlines()
    assert (listed, accelerators) == (str([HOST, "/physical_device:CPU:0"]), "[]")
    assert unknown.startswith("ValueError") and unknown.endswith(HOST)
    assert [line.partition(": pip install ")[2] for line in needs] == ["jax", "torch", *["tensorflow"] * 3]


@pytest.mark.parametrize(
    "name", ["CPU:0", "cpu", "/cpu:0", "/device:CPU:0", "/job:localhost/device:CPU:0", HOST]
)
def test_each_spelling_of_the_host_names_it(name):
    with nf.device(name):
        x = tnp.ones(2) + 1
    assert (str(x.device), x.device.device_type, x.tolist()) == (HOST, "CPU", [2, 2])


def test_what_is_no_name_is_refused():
    with pytest.raises(TypeError, match="a device is a name"):
        nf.device(0)
    with pytest.raises(TypeError, match="a device type is a string"):
        nf.config.list_logical_devices(0)


def test_the_hosts_scope_adds_no_python_to_an_operation():
    x = nf.numpy.ones(8)
    compiled = nf.function(lambda x: x + 1)

    def python_calls(function):
        events = []
        function(), function()
        sys.setprofile(lambda frame, event, argument: events.append(event))
        function()
        sys.setprofile(None)
        return events.count("call")

    for function in (lambda: 1 / (1 + nf.numpy.exp(-x[1:])), lambda: compiled(x)):
        with nf.device("/device:CPU:0"):
            inside = python_calls(function)
        assert inside == python_calls(function) == 1
