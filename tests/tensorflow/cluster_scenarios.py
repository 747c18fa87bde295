"""Processes for the cluster tests: `python -m tests.tensorflow.cluster_scenarios [isolated]`.

Every address is on 127.0.0.1, and each process ends the ones that it starts.
"""

import contextlib
import fcntl
import importlib.util
import json
import multiprocessing
import os
import signal
import socket
import struct
import sys

import numpy as np

import ndflow as nf
import ndflow.numpy as tnp

# It comes after ndflow, whose hook for `watch` must outlast a mere search for it.
assert importlib.util.find_spec("tensorflow").origin
import tensorflow as tf  # noqa: E402

_SET_FLAGS, _UP = 0x8914, 0x1


def raise_loopback():
    """A new network namespace starts with its only interface down."""
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in held]


@contextlib.contextmanager
def started(role, *arguments):
    """A forked process, which spares it the import of TensorFlow, and the end of a pipe to it."""
    ours, theirs = multiprocessing.Pipe()

    def run():
        ours.close()
        _kept_alive = role(theirs, *arguments)
        # Its parent's end closes the pipe, so it cannot be left behind.
        theirs.poll(None)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    theirs.close()
    try:
        yield process, ours
    finally:
        process.kill()
        process.join()


def worker(pipe, address):
    server = tf.distribute.Server({"worker": [address]}, "worker", 0)
    pipe.send(server.target)
    return server


def failure_of(call):
    try:
        call()
    except ConnectionError as error:
        return str(error)


def client():
    address, absent, own = free_addresses(3)
    with started(worker, address) as (process, pipe):

        def connect(address, timeout):
            nf.config.connect_to_cluster({"worker": [address]}, timeout=timeout, client_address=own)

        seen = {
            "address": address,
            "absent address": absent,
            "absent": failure_of(lambda: connect(absent, 0.3)),
        }
        pipe.recv()
        os.kill(process.pid, signal.SIGSTOP)
        # On a busy machine its threads can still answer for a moment after the signal.
        os.waitpid(process.pid, os.WUNTRACED)
        seen["frozen"] = failure_of(lambda: connect(address, 0.3))
        os.kill(process.pid, signal.SIGCONT)
        connect(address, 120)
        seen["devices"] = [each.name for each in nf.config.list_logical_devices()]

        @nf.function(strict=True)
        def step(weights, x):
            weights -= 0.25 * nf.grad(lambda w: np.sum((w - x) ** 2))(weights)
            return weights[::-1] * 2

        host = tnp.array([4.0, 8.0])
        with nf.device("/job:worker/task:0/device:CPU:0"):
            weights = tnp.zeros(2)
        weights[1:] += 4
        results = [step(weights, host) for _ in range(3)]
        seen["results"] = [(each.tolist(), str(each.device)) for each in (weights, results[-1])]
        seen["recordings"] = step.experimental_get_tracing_count()
        gradient = nf.grad(lambda x: (x * weights).sum())(host)
        seen["gradient"] = gradient.tolist(), str(gradient.device)
        unread = weights + 1
        process.kill()
        process.join()
        calls = (unread.numpy, lambda: (weights * 2).numpy(), lambda: step(weights, host).numpy())
        seen["killed"] = [failure_of(call) for call in calls]
        seen["host"] = step(tnp.zeros(2), host).tolist()
        seen["tensorflow"] = nf.tensorflow.wrap(lambda x: x + 1)(host).numpy().tolist()
    with tf.GradientTape() as tape:
        tape.watch(host)
        square = host * host
    return seen | {"watched": tape.gradient(square, host).numpy().tolist()}


def replica(pipe, index, *addresses):
    task = {"type": "worker", "index": index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    from tests.tensorflow import models

    with strategy.scope():
        weights = tf.Variable(tf.ones((3, 2)) / 4)

    def share(context):
        rows = slice(context.replica_id_in_sync_group, 16, context.num_replicas_in_sync)
        return tf.constant(models.X[rows]), tf.constant(models.Y[rows])

    def gradient(x, y):
        return tf.distribute.get_replica_context().all_reduce("mean", models.linear_gradient(weights, x, y))

    data, run = strategy.experimental_distribute_values_from_function(share), tf.function(strategy.run)
    for _ in range(3):
        weights.assign_sub(0.5 * strategy.experimental_local_results(run(gradient, data))[0])
    pipe.send(weights.numpy().tolist())
    return strategy


def replicas():
    addresses = free_addresses(2)
    with started(replica, 0, *addresses) as (_, first), started(replica, 1, *addresses) as (_, second):
        return [first.recv(), second.recv()]


if __name__ == "__main__":
    if sys.argv[1:] == ["isolated"]:
        raise_loopback()
    # The replicas come first, since a process that has run TensorFlow cannot fork.
    print(json.dumps({"replicas": replicas()} | client()), flush=True)
    os._exit(0)
