"""Real TensorFlow servers in other processes.

They listen on every interface, so they run in a network namespace with only loopback where there is one.
"""

import json
import pathlib
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import ndflow as nf
from tests.tensorflow import models

ISOLATE = ["unshare", "--user", "--map-root-user", "--net"]
HOST, WORKER = (f"/job:{job}/replica:0/task:0" for job in ("localhost", "worker"))


@pytest.fixture(scope="module")
def seen():
    command = [sys.executable, "-m", "tests.tensorflow.cluster_scenarios"]
    if shutil.which("unshare") and subprocess.run([*ISOLATE, "true"], capture_output=True).returncode == 0:
        command = [*ISOLATE, *command, "isolated"]
    root = pathlib.Path(__file__).parents[2]
    finished = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=240)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


def test_a_worker_is_listed_and_keeps_the_data_of_a_compiled_function(seen):
    assert seen["devices"] == [f"{HOST}/device:CPU:0", f"{WORKER}/device:CPU:0"]
    assert seen["results"] == [[[3.5, 7.5], seen["devices"][1]], [[15, 7], seen["devices"][1]]]
    assert seen["recordings"] == 1
    assert seen["gradient"] == [[3.5, 7.5], seen["devices"][0]]


def test_an_absent_or_frozen_worker_is_a_connection_error_that_names_it(seen):
    assert f"{WORKER} at {seen['absent address']}" in seen["absent"]
    assert f"{WORKER} at {seen['address']}" in seen["frozen"]


def test_a_killed_worker_is_a_connection_error_and_the_host_works_on(seen):
    assert [f"{WORKER} at {seen['address']}" in str(message) for message in seen["killed"]] == [True] * 3
    assert (seen["host"], seen["tensorflow"]) == ([8, 4], [5, 9])


def test_watch_takes_arrays_when_tensorflow_is_imported_after_ndflow(seen):
    assert seen["watched"] == [8, 16]


def test_two_processes_reach_the_weights_of_one_device(seen):
    weights = tf.Variable(tf.ones((3, 2)) / 4)
    for _ in range(3):
        weights.assign_sub(
            0.5 * models.linear_gradient(weights, *map(tf.constant, (models.X[:16], models.Y[:16])))
        )
    np.testing.assert_allclose(seen["replicas"], [weights.numpy()] * 2, atol=1e-6)


@pytest.mark.parametrize(
    ("error", "cluster", "options"),
    [
        (TypeError, ["127.0.0.1:1"], {}),
        (TypeError, {"worker": "127.0.0.1:1"}, {}),
        (ValueError, {"worker": []}, {}),
        (ValueError, {"worker": ["127.0.0.1"]}, {}),
        (ValueError, {"worker": ["127.0.0.1:99999"]}, {}),
        (ValueError, {"worker": ["127.0.0.1:1"]}, {"timeout": 0}),
        (ValueError, {"worker": ["127.0.0.1:1"]}, {"client_address": "127.0.0.1"}),
    ],
)
def test_a_malformed_request_is_refused_before_any_connection(error, cluster, options):
    with pytest.raises(error):
        nf.config.experimental_connect_to_cluster(cluster, **options)
