"""Writes docs/numpy-coverage.md: which of NumPy's public functions work on traced arrays.

    python tools/numpy_coverage.py

A function is supported if fnad has an implementation registered for it. Only the exceptions are
listed here, so a function that a new NumPy adds shows up as missing.
"""

from __future__ import annotations

import textwrap
from pathlib import Path

import numpy as np

from fnad.core.libraries import load_implementations
from fnad.numpy.handles.dispatch import IMPLEMENTATIONS
from fnad.numpy.handles.ufuncs import COMPOSED_UFUNCS
from fnad.numpy.stand_ins import STAND_INS
from fnad.primitives.elementwise import UFUNC_PRIMITIVES

PAGE = Path(__file__).parents[1] / "docs" / "numpy-coverage.md"
MODULES = {"numpy": np, "numpy.linalg": np.linalg, "numpy.fft": np.fft}
SUPPORTED, MISSING = "Supported", "Missing"

NOT_APPLICABLE = {
    "files and buffers": (
        "from_dlpack frombuffer fromfile fromregex fromstring genfromtxt load loadtxt memmap save"
        " savetxt savez savez_compressed"
    ),
    "strings, dates, records and objects": (
        "base_repr binary_repr busday_count busday_offset busdaycalendar datetime_as_string"
        " datetime_data frompyfunc is_busday isnat recarray typename"
    ),
    "`np.matrix`, which is refused": "asmatrix bmat matrix",
    "settings and help": (
        "errstate get_include get_printoptions getbufsize geterr geterrcall info printoptions"
        " set_printoptions setbufsize seterr seterrcall show_config show_runtime test"
    ),
    "types and shapes, with no array to trace": (
        "LinAlgError broadcast_shapes dtype finfo flatiter iinfo isdtype issubdtype mintypecode"
        " ndarray ndindex promote_types ufunc"
    ),
}
# A class that does its work by calling supported functions.
COMPOSED_BY_NUMPY = {"poly1d"}

INTRODUCTION = """# NumPy coverage

{supported} of the {applicable} public functions of NumPy {version} that apply to numeric arrays \
work on traced arrays ({share:.1%}). Scalar types and constants are not counted.
`python tools/numpy_coverage.py` writes this page.

Every name exists in `fnad.numpy`, and works on [known values](numpy-code.md#known-values) whatever
its status. Given a traced value, one that is not supported raises an error. A function whose
result's shape depends on values, such as `nonzero` or `unique`, works under the derivative
transforms. [Some such](control-flow.md#lengths-known-at-run-time) work under `jit` and `vmap` too.
"""


def status(name: str, member: object) -> str:
    """The heading that a member of NumPy belongs under."""
    load_implementations()
    tables = IMPLEMENTATIONS, COMPOSED_UFUNCS, UFUNC_PRIMITIVES
    reasons = (reason for reason, names in NOT_APPLICABLE.items() if name in names.split())
    if any(member in table for table in tables):
        return SUPPORTED
    otherwise = SUPPORTED if name in {*STAND_INS, *COMPOSED_BY_NUMPY} else MISSING
    return next((f"Not applicable: {reason}" for reason in reasons), otherwise)


def statuses() -> dict[tuple[str, str], str]:
    """The status of each public function of the installed NumPy, by module and name."""
    found = {}
    for title, module in MODULES.items():
        for name in sorted(module.__all__, key=str.lower):
            member = getattr(module, name)
            is_scalar_type = isinstance(member, type) and issubclass(member, np.generic)
            if name in STAND_INS or (callable(member) and name[0] != "_" and not is_scalar_type):
                found[title, name] = status(name, member)
    return found


def render(found: dict[tuple[str, str], str]) -> str:
    supported, missing = (list(found.values()).count(kind) for kind in (SUPPORTED, MISSING))
    counts = {"supported": supported, "applicable": supported + missing}
    share = supported / (supported + missing)
    parts = [INTRODUCTION.format(version=np.__version__, share=share, **counts)]
    headings = [SUPPORTED, MISSING, *(f"Not applicable: {reason}" for reason in NOT_APPLICABLE)]
    for title in MODULES:
        parts.append(f"## {title}\n")
        for heading in headings:
            names = [
                f"`{n}`" for (module, n), s in found.items() if (module, s) == (title, heading)
            ]
            if names:
                parts.append(f"### {heading}\n\n{textwrap.fill(', '.join(names), 100)}\n")
    return "\n".join(parts)


def parse(page: str) -> dict[tuple[str, str], str]:
    """The statuses that a rendered page states."""
    found = {}
    for section in page.split("\n## ")[1:]:
        title, *groups = section.split("\n### ")
        for group in groups:
            heading, _, names = group.partition("\n")
            found |= {(title.strip(), name.strip("`,")): heading for name in names.split()}
    return found


if __name__ == "__main__":
    PAGE.write_text(render(statuses()), "utf-8")
