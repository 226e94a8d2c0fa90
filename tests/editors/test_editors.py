"""Type checkers report a user's mistakes and nothing else, and Jedi completes the names."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools.stubs import scipy_stubs

ROOT, USER = Path(__file__).parents[2], Path(__file__).with_name("user.py")
WRONG = {
    n for n, line in enumerate(USER.read_text("utf-8").splitlines(), 1) if line.endswith("# wrong")
}


def output_of(*command):
    return subprocess.run([sys.executable, "-m", *command], cwd=ROOT, capture_output=True).stdout


def test_the_stubs_are_up_to_date():
    stale = [path.name for path, text in scipy_stubs().items() if path.read_text("utf-8") != text]
    assert stale == [], "run python -m tools.stubs"


@pytest.mark.editors
def test_mypy():
    report = output_of("mypy", USER).decode()
    assert set(map(int, re.findall(r"user\.py:(\d+): error", report))) == WRONG, report


@pytest.mark.editors
def test_pyright():
    report = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable, USER))
    errors = [each for each in report["generalDiagnostics"] if each["severity"] == "error"]
    assert {each["range"]["start"]["line"] + 1 for each in errors} == WRONG, errors


@pytest.mark.editors
@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("fnad.value_", "value_and_grad"),
        ("fnad.numpy.lins", "linspace"),
        ("fnad.numpy.linalg.chol", "cholesky"),
        ("fnad.numpy.random.default", "default_rng"),
        ("fnad.numpy.linspace(0, 1, endp", "endpoint="),
        ("fnad.scipy.opt", "optimize"),
        ("fnad.scipy.special.logsum", "logsumexp"),
        ("fnad.scipy.optimize.minimize(f, x, meth", "method="),
        ("fnad.scipy.sparse.linalg.sps", "spsolve"),
        ("fnad.lax.dynamic_sl", "dynamic_slice"),
    ],
)
def test_jedi(typed, completed, tmp_path, monkeypatch):
    jedi = pytest.importorskip("jedi")
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    script = jedi.Script(
        f"import fnad\n{typed}",
        project=jedi.Project(ROOT),
        environment=jedi.InterpreterEnvironment(),
    )
    assert completed in [each.name for each in script.complete()]
