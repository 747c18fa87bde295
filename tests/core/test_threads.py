"""The limits that other libraries and the system set on threads."""

import os
import subprocess
import sys

import pytest

from ndflow.core.threads import cpu_quotas


def printed(program, **variables):
    environment = os.environ | {"NDFLOW_NUM_THREADS": "", "OMP_NUM_THREADS": ""} | variables
    command = [sys.executable, "-W", "error", "-c", program]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.split()


def test_openmps_variable_is_a_limit_unless_ndflows_is_set():
    program = "import ndflow; print(ndflow.get_num_threads())"
    assert printed(program, OMP_NUM_THREADS="1,4") == ["1"]
    assert printed(program, OMP_NUM_THREADS="1", NDFLOW_NUM_THREADS="3") == ["3"]
    assert printed(program, OMP_NUM_THREADS="many") == printed(program, OMP_NUM_THREADS="100000")


@pytest.mark.parametrize("imports", ["ndflow, threadpoolctl", "threadpoolctl, ndflow"])
def test_threadpoolctl_limits_the_pool_for_a_block(imports):
    pytest.importorskip("threadpoolctl")
    program = f"""import {imports}
for api in (None, "ndflow", "blas"):
    with threadpoolctl.threadpool_limits(1, api):
        print(ndflow.get_num_threads())
print(*[pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "ndflow"])
"""
    assert printed(program, NDFLOW_NUM_THREADS="3") == ["1", "1", "3", "3"]


FIRST_VERSION = {"cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, {2}),
        ("0::/", {"cpu.max": "max 100000"}, set()),
        ("0::/pod/job", {"pod/cpu.max": "1000 100000", "pod/job/cpu.max": "400000 100000"}, {1, 4}),
        ("0::/pod", {"other/cpu.max": "100000 100000", "cpu.max": "damaged"}, set()),
        ("3:cpu,cpuacct:/docker/1f", FIRST_VERSION | {"cpu,cpuacct/cpu.cfs_quota_us": "300000"}, {3}),
        ("3:cpu,cpuacct:/", FIRST_VERSION | {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, set()),
        ("8:cpuacct,cpu:/", {"cpu/cpu.cfs_period_us": "100000", "cpu/cpu.cfs_quota_us": "200000"}, {2}),
    ],
)
def test_quotas_are_read_from_each_group_around_the_process(tmp_path, membership, files, expected):
    for name, text in {**files, "membership": f"4:cpuset:/\n{membership}"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert set(cpu_quotas(tmp_path / "membership", tmp_path)) == expected
