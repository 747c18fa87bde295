"""Joining running `tf.distribute.Server`s, with a bound on the wait, which TensorFlow's own call lacks."""

from __future__ import annotations

import threading
import time
from typing import Any

import tensorflow as tf

from ndflow.tensorflow.workers import RETRY_SECONDS, Worker, endpoint, workers


def _jobs(cluster: Any) -> dict[str, dict[int, str]]:
    jobs = cluster.as_dict() if isinstance(cluster, tf.train.ClusterSpec) else cluster
    if not isinstance(jobs, dict) or not all(
        isinstance(tasks, (list, tuple, dict)) for tasks in jobs.values()
    ):
        raise TypeError(
            f"a cluster is a ClusterSpec, or a dict such as {{'worker': ['host:port']}}, not {cluster!r}"
        )
    if not any(jobs.values()) or "localhost" in jobs:
        raise ValueError(
            "a cluster needs at least one task, and the job name 'localhost' is this process's own"
        )
    return {job: dict(tasks if isinstance(tasks, dict) else enumerate(tasks)) for job, tasks in jobs.items()}


def connect(cluster: Any, timeout: float, client_address: str | None) -> None:
    if not timeout > 0:
        raise ValueError(f"timeout is a positive number of seconds, not {timeout!r}")
    timeout = min(timeout, threading.TIMEOUT_MAX / 2)
    jobs, deadline = _jobs(cluster), time.monotonic() + timeout
    tasks = {
        f"/job:{job}/replica:0/task:{index}": address
        for job, members in jobs.items()
        for index, address in members.items()
    }
    joined = {task: Worker(task, address, timeout) for task, address in tasks.items()}
    if client_address is not None:
        endpoint(client_address)
        jobs["localhost"] = {0: client_address}
    try:
        for worker in joined.values():
            worker.wait_until(deadline)
        _join(jobs, ", ".join(map(str, joined.values())), max(deadline - time.monotonic(), RETRY_SECONDS))
    except BaseException:
        for worker in joined.values():
            worker.close()
        raise
    for worker in workers.values():
        worker.close()
    workers.clear()
    workers.update(joined)


def _join(jobs: dict[str, dict[int, str]], listing: str, patience: float) -> None:
    failures: list[Exception] = []

    def join() -> None:
        try:
            tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(jobs))
        except Exception as error:
            failures.append(error)

    joining = threading.Thread(target=join, name="ndflow joins a cluster", daemon=True)
    joining.start()
    joining.join(patience)
    if joining.is_alive():
        raise ConnectionError(f"{listing} did not join in time")
    if failures and isinstance(failures[0], tf.errors.OpError):
        raise ConnectionError(f"could not join {listing}: {failures[0].message}") from failures[0]
    if failures:
        raise failures[0]
