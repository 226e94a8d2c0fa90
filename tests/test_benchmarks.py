"""The benchmarks run, and their results agree with the peers'. No time is checked."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.peers

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def run(script, *arguments):
    return subprocess.check_output([sys.executable, BENCHMARKS / script, *arguments], text=True)


def test_every_program_agrees_with_its_peers_and_is_charted(tmp_path):
    figures, chart = tmp_path / "ratios.json", tmp_path / "speed.svg"
    run("compare.py", "--rounds", "1", "--seconds", "0", "--json", figures)
    run("chart.py", figures, chart)
    measured = json.loads(figures.read_text("utf-8"))
    assert measured["ratios"] and not measured["summary"]["failed"]
    assert all(name in chart.read_text("utf-8") for name in measured["ratios"])


def test_memory_counts_a_result_of_16_megabytes():
    assert float(run("memory.py", "fnad", "gelu_4m")) > 15


def test_a_loop_is_timed_beside_numba():
    assert "recurrence" in run("loops.py", "recurrence")


def test_the_gradient_of_an_ode_fit_agrees_with_diffrax():
    assert "x diffrax" in run("scipy_programs.py", "ode_fit")


def test_growth_measures_a_compile():
    assert float(run("growth.py", "fnad", "100", "grad")) > 0


def test_a_dense_kernel_agrees_with_its_peers():
    assert "ratio" in run("dense.py", "--only", "knapsack", "--rounds", "1")


@pytest.mark.parametrize(
    ("file", "name"), [("hard_workloads", "embedding"), ("sweeps", "solves_4")]
)
def test_other_workloads_agree_with_jax(file, name):
    options = "--only", name, "--libraries", "fnad,jax", "--rounds", "1", "--seconds", "0"
    assert "ratio" in run("compare.py", "--workloads", BENCHMARKS / f"{file}.py", *options)


def test_a_plain_program_and_its_gradient_agree_with_numba():
    assert "'failed': []" in run("compare_plain.py", "--only", "gauss_seidel", "--timeout", "200")
