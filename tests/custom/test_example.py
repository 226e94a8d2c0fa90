import runpy
from pathlib import Path

import numpy as np


def test_the_orbit_is_recovered_within_its_errors():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "implicit_gradient.py"))
    orbit, errors = example["main"]()
    assert np.all(np.abs(orbit - example["TRUE_ORBIT"]) < 3 * errors)
    assert np.all(errors < 0.1 * example["TRUE_ORBIT"])
