"""Runs the examples as a user would, from another folder."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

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
def test_plain_model(tmp_path):
    assert accuracy_of(tmp_path, "plain_model.py") >= 0.95


@pytest.mark.slow
def test_nuts_finds_the_posterior_that_quadrature_does(tmp_path):
    schools = runpy.run_path(str(EXAMPLES / "nuts.py"))
    mean, spread = np.meshgrid(np.linspace(-20, 30, 251), np.arange(0.025, 100, 0.05))
    scales = np.hypot(schools["ERRORS"], spread[..., None])
    weights = stats.norm.pdf(schools["MEASURED"], mean[..., None], scales).prod(axis=-1)
    weights *= stats.norm.pdf(mean, 0, 5) * stats.halfcauchy.pdf(spread, 0, 5)
    expected = lambda x: np.average(x, weights=weights)
    want = [(expected(x), expected((x - expected(x)) ** 2) ** 0.5) for x in (mean, spread)]

    output = subprocess.check_output(
        [sys.executable, EXAMPLES / "nuts.py"], cwd=tmp_path, text=True
    )
    got = np.array(re.findall(r"(\S+) \+- (\S+)", output), float)
    np.testing.assert_allclose(got, want, atol=0.12)
    assert (tmp_path / "schools.png").read_bytes().startswith(b"\x89PNG")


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
