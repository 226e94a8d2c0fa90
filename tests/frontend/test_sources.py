"""Where a function's source is found, and what the user sees of the rewritten form."""

import importlib.util
import linecache
import os
import subprocess
import sys
import traceback
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import fnad
from fnad import errors
from tests.frontend.oracle import POINTS, assert_close, every_run
from tests.oracles import without_source

X = POINTS[0]
MODULE = """\
import math

def f(x):
    größe = 0.0  # ±
    for v in x:
        if v > 0:
            größe += math.sin(v) * len("é")
    return größe
"""


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.mark.parametrize(
    "data",
    [
        MODULE.replace("\n", "\r\n").encode(),
        MODULE.replace("\n", "\r").encode(),
        MODULE.encode("utf-8-sig"),
        f"# -*- coding: latin-1 -*-\n{MODULE}".encode("latin-1"),
        MODULE.replace("    ", "\t").rstrip().encode(),
        MODULE.replace("import math\n", "import math\n\x0c\n# \u2028\n").encode(),
    ],
    ids=["crlf", "cr", "bom", "latin-1", "tabs", "form feed"],
)
def test_a_file_in_any_form_that_python_reads(tmp_path, data):
    (path := tmp_path / "model.py").write_bytes(data)
    f = imported(path).f
    assert_close(fnad.jit(fnad.value_and_grad(f))(X), (f(X), np.cos(X) * (X > 0)))


def test_a_module_in_a_zip_file(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
        archive.writestr("zipped_model.py", MODULE)
    monkeypatch.syspath_prepend(tmp_path / "models.zip")
    f = importlib.import_module("zipped_model").f
    assert_close(fnad.jit(f)(X), f(X))


def test_a_file_that_was_edited_after_its_import_is_not_trusted(tmp_path):
    (path := tmp_path / "model.py").write_text(MODULE, "utf-8")
    old = imported(path).f
    path.write_text(MODULE.replace("sin", "tanh"), "utf-8")
    with pytest.raises(errors.TracedValueError, match="has changed since it was imported"):
        fnad.jit(old)(X)
    new = imported(path).f
    assert_close(fnad.jit(new)(X), np.tanh(X[X > 0]).sum())


def test_without_a_source_it_is_traced_and_an_error_says_why():
    assert fnad.jit(without_source(lambda x: np.sin(x).sum()))(X) == pytest.approx(np.sin(X).sum())
    with pytest.raises(errors.TracedValueError, match="Python has not kept its source"):
        fnad.jit(without_source(lambda x: x if x > 0 else -x))(1.0)


def test_lambdas_on_one_line_are_told_apart():
    first, second = (lambda x: max(x, 1.0)), (lambda x: min(x, 1.0))
    assert (fnad.jit(first)(3.0), fnad.jit(second)(3.0)) == (3, 1)


@pytest.mark.parametrize(("setting", "shown"), [("1", "1.0"), ("0", "because FNAD_REWRITE is 0")])
def test_a_command_is_rewritten_unless_that_is_turned_off(setting, shown):
    script = "import fnad, math\nprint(fnad.grad(lambda x: math.sin(x))(0.0))"
    environment = os.environ | {"FNAD_REWRITE": setting}
    options = {"env": environment, "cwd": Path(fnad.__file__).parents[1], "text": True}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, **options)
    assert shown in (done.stdout if setting == "1" else done.stderr)


def helper(x):
    for _ in range(9):
        x = x * 2
    warnings.warn("from the helper", stacklevel=2)
    return {}["missing"]


def caller(x):
    if len(x) > 1:
        return helper(
            x,
        )


@every_run
def test_tracebacks_and_warnings_show_the_users_lines(run):
    def lines(f):
        with pytest.warns(UserWarning) as caught, pytest.raises(KeyError) as raised:
            f(X)
        frames = traceback.extract_tb(raised.tb)
        own = [(x.name, x.lineno) for x in frames if x.filename == __file__][1:]
        return own, caught[0].filename, caught[0].lineno

    assert lines(run(caller)) == lines(caller)


@pytest.mark.parametrize("transform", [fnad.grad, fnad.jit])
def test_a_debugger_steps_through_the_users_lines_and_sees_their_variables(transform):
    def f(x):
        doubled = 2 * x
        if len(x) > 99:
            doubled = x
        return doubled.sum()

    def step(frame, event, _):
        if (frame.f_code.co_filename, frame.f_code.co_name) == (__file__, "f"):
            seen.setdefault(linecache.getline(__file__, frame.f_lineno).strip(), {*frame.f_locals})
            return step

    seen, before = {}, sys.gettrace()
    sys.settrace(step)
    try:
        transform(f)(X)
    finally:
        sys.settrace(before)
    assert "doubled = x" not in seen
    assert {"x", "doubled"} <= seen["return doubled.sum()"] and "doubled = 2 * x" in seen


CELLS = [
    "import fnad, numpy as np\nimport math",
    MODULE.replace("import math\n", "%time pass\nrate = 1.0\n").replace("(v)", "(rate * v)"),
    "x, g = np.array([0.3, -1]), fnad.jit(fnad.grad(f))\nassert np.isclose(g(x)[0], np.cos(0.3))",
    "rate = 2.0\nassert np.allclose(g(x), [2 * np.cos(0.6), 0])",
    "class A:\n  def f(self, v): return v if v > 0 else -v\nassert fnad.jit(A().f)(-2.0) == 2",
    "import asyncio\nawait asyncio.sleep(0)\nassert fnad.jit(lambda v: max(v, 1.0))(3.0) == 3",
    "%%time\ndef h(v):\n    return math.exp(v)\nassert fnad.grad(h)(0.0) == 1",
]


@pytest.mark.notebooks
def test_cells_of_a_live_kernel():
    import nbclient
    import nbformat

    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    done = nbclient.execute(notebook, cwd=Path(fnad.__file__).parents[1])
    assert [cell.execution_count for cell in done.cells] == list(range(1, len(CELLS) + 1))
