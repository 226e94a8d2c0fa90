"""The examples and the benchmark, on a GPU."""

import runpy
import subprocess
import sys

import pytest

from tests.test_examples import EXAMPLES, accuracy_of

BENCHMARK = EXAMPLES.parent / "benchmarks" / "compare.py"


@pytest.mark.gpu
def test_digits(real_gpu, tmp_path):
    assert accuracy_of(tmp_path, "digits.py", "--device", "gpu") >= 0.95


def test_digits_gives_the_same_on_either_device(compiling, monkeypatch, capsys):
    main = runpy.run_path(str(EXAMPLES / "digits.py"))["main"]
    monkeypatch.setitem(main.__globals__, "EPOCHS", 1)
    monkeypatch.setitem(main.__globals__, "BATCH_SIZE", 479)
    printed = []
    for device in ("cpu", "gpu"):
        monkeypatch.setattr(sys, "argv", ["digits.py", "--device", device])
        main()
        printed.append(capsys.readouterr().out)
    assert "test accuracy" in printed[0] and printed[0] == printed[1]


@pytest.mark.gpu
def test_the_benchmark_programs_run(real_gpu):
    options = ["--device", "gpu", "--libraries", "fnad,cupy", "--rounds", "1", "--seconds", "0"]
    table = subprocess.check_output([sys.executable, BENCHMARK, *options], text=True)
    assert "geometric means" in table and "Error" not in table


def test_the_benchmark_skips_where_there_is_no_gpu(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(sys, "argv", ["compare.py", "--device", "gpu"])
    assert runpy.run_path(str(BENCHMARK))["main"]() == 0
    assert "CuPy is not installed" in capsys.readouterr().out
