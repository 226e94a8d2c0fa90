"""Writes the lists from which editors learn the names of `fnad.numpy` and `fnad.scipy`.

    python -m tools.stubs

A star import alone would not do. Jedi cannot follow one into NumPy, and mypy follows one into SciPy
only if `scipy-stubs` is installed.
"""

import importlib
import inspect
from pathlib import Path

import fnad.numpy
from tools.scipy_coverage import modules

NUMPY_LISTS = Path(fnad.numpy.__file__).with_name("_listed")


def listing(module, doc):
    source = module.__name__.removeprefix("fnad.")
    lines = [f'"""{doc}"""', "", "# Written by tools/stubs.py.", "# mypy: ignore-errors"]
    lines.append(f"from {source} import *")
    for name in sorted(module.__all__):
        is_own = inspect.ismodule(getattr(module, name)) and source.startswith("scipy")
        lines.append(f"from {module.__name__ if is_own else source} import {name} as {name}")
    return "\n".join([*lines, ""])


def scipy_stubs():
    return {Path(m.__file__).with_suffix(".pyi"): listing(m, m.__doc__) for m in modules()}


def numpy_lists():
    """These are no stubs, which would hide the modules' own code from mypy."""
    names = {"__init__": "numpy"} | {
        n: f"numpy.{n}" for n in ("fft", "linalg", "polynomial", "random")
    }
    return {
        NUMPY_LISTS / f"{file}.py": listing(
            importlib.import_module(f"fnad.{name}"),
            f"The names of `{name}`. Only editors read this.",
        )
        for file, name in names.items()
    }


if __name__ == "__main__":
    for path, text in (scipy_stubs() | numpy_lists()).items():
        path.write_text(text, "utf-8")
