"""Writes docs/scipy-coverage.md from the modules of `fnad.scipy`."""

import inspect
import textwrap
from pathlib import Path

import fnad

PAGE = Path(__file__).parent.parent / "docs" / "scipy-coverage.md"
HEADER = """# SciPy coverage

<!-- Written by tools/scipy_coverage.py. -->

These take traced values under every transform, and each is tested against SciPy's value and finite
differences. [SciPy](scipy.md) has their limits. Other functions work if SciPy writes them in Python
on top of these and of NumPy. The rest raise an error that names them.
"""


def modules(package=fnad.scipy):
    for name in package.__all__:
        if inspect.ismodule(module := getattr(package, name)):
            yield module
            yield from modules(module)


def names(module):
    return [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]


def page():
    parts = [HEADER]
    for module in modules():
        listed = ", ".join(f"`{name}`" for name in sorted(names(module), key=str.lower))
        parts.append(
            f"## {module.__name__.removeprefix('fnad.')}\n\n{textwrap.fill(listed, 100)}\n"
        )
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
