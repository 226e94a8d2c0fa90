"""Runs a test's body in a fresh interpreter, for settings that are read once in a process."""

import multiprocessing
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# QEMU aborts if the child of a process with threads starts one, whatever the program.
CAN_FORK_WITH_THREADS = hasattr(os, "fork") and "UNDER_QEMU" not in os.environ
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, owners or file modes")
needs_x86 = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="FNAD_CPU names x86 levels"
)
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run_isolated(function, *arguments, **environment):
    """Call a test module's top-level function with these environment variables set."""
    path = function.__code__.co_filename
    program = f"import runpy; runpy.run_path({path!r})[{function.__name__!r}](*{arguments!r})"
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr


def succeeds_in_fork(check):
    """Whether `check()` returns a true value in a forked child, within a minute."""
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not check()))
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0
