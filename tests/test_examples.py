"""Runs the examples as a user would, from another folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def accuracy_of(folder, name, *options):
    command = [sys.executable, EXAMPLES / name, *options]
    last_line = subprocess.check_output(command, cwd=folder, text=True).splitlines()[-1]
    return float(re.fullmatch(r"test accuracy: (\d\.\d+)", last_line)[1])


def test_digits(tmp_path):
    assert accuracy_of(tmp_path, "digits.py") >= 0.95


def test_calibrate_catchment(tmp_path):
    command = [sys.executable, EXAMPLES / "calibrate_catchment.py"]
    last_line = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[-1]
    assert float(last_line.removeprefix("largest relative error:")) < 0.03


@pytest.mark.slow
def test_topology(tmp_path):
    command = [sys.executable, EXAMPLES / "topology.py", "--steps=30"]
    last_line = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[-1]
    assert float(last_line.rpartition(":")[2]) > 5
    assert (tmp_path / "cantilever.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_convnet(tmp_path, dtype):
    assert accuracy_of(tmp_path, "convnet.py", "--dtype", dtype) >= 0.97
