"""Starts real jobs, on this machine's loopback interface only."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]
MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")
SECONDS = 60
LOOPBACK = {
    "HYDRA_LAUNCHER": "fork",
    "HYDRA_IFACE": "lo",
    "UCX_NET_DEVICES": "lo",
    "FI_TCP_IFACE": "lo",
    "MPIEXEC_TIMEOUT": str(SECONDS),  # mpiexec then ends its ranks, which killing it might not.
}


def python(*arguments, launcher=(), **variables):
    return subprocess.run(
        [*launcher, sys.executable, *map(str, arguments)],
        env=os.environ | LOOPBACK | {"PYTHONPATH": str(ROOT)} | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=SECONDS + 10,
    )


def mpiexec(ranks, *arguments, **variables):
    launcher = [MPIEXEC, "-hosts", "127.0.0.1", "-n", str(ranks)]
    job = python(*arguments, launcher=launcher, **variables)
    assert "APPLICATION TIMED OUT" not in job.stdout + job.stderr
    return job


def output_of(job):
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout
