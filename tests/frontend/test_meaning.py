"""Rewritten code keeps Python's meaning: NumPy and SciPy pass their own tests in that form."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SUITES = [
    "numpy.polynomial.tests.test_classes",
    "numpy.lib.tests.test_shape_base",
    "numpy.lib.tests.test_index_tricks",
    "numpy.lib.tests.test_recfunctions",
    "numpy.lib.tests.test_function_base::TestVectorize",
    "numpy.ma.tests.test_subclassing",
    "scipy.optimize.tests.test_linesearch",
    "scipy.spatial.tests.test__procrustes",
    "scipy.stats.tests.test_contingency",
]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["operations", "flow"])
def test_numpy_and_scipy_pass_their_own_tests(form, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.frontend.rewriting_everything"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    done = subprocess.run([*command, f"--form={form}", "--pyargs", *SUITES], **options)
    assert done.returncode == 0, done.stdout[-5000:]
    assert int(re.search(r"(\d+) functions were rewritten", done.stdout)[1]) > 500
