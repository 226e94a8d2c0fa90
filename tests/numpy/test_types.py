"""mypy tells handles from values, and checks the use of a handle's interface."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

# A line that mypy must refuse ends with the code of the error.
SNIPPET = """
from fnad.core.types import Value
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import handle, read, wrap
from fnad.numpy.handles.indexing import assign
from fnad.primitives.arithmetic import add

def right(x: Array, v: Value) -> Array:
    assign(x, wrap(add(read(x), v)))
    return (x + handle(v)).T.reshape(-1)[1:].sum()

def wrong(x: Array, v: Value) -> None:
    add(x, v)  # arg-type
    add(wrap(v), v)  # arg-type
    add(2 * x.sum(), v)  # arg-type
    handle(x)  # arg-type
    assign(v, x)  # arg-type
    assign(read(x), x)  # arg-type
    x.no_such_method()  # attr-defined
"""


@pytest.mark.slow
def test_mypy_refuses_a_handle_for_a_value_and_a_value_for_a_handle(tmp_path):
    pytest.importorskip("mypy")
    file = tmp_path / "snippet.py"
    file.write_text(SNIPPET)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", str(file)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
    )
    lines = enumerate(SNIPPET.splitlines(), 1)
    expected = [(str(number), line.split("# ")[1]) for number, line in lines if "# " in line]
    found = re.findall(r"snippet\.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    assert found == expected, done.stdout + done.stderr
