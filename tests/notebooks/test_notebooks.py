"""Executes each notebook, and checks what is stored in it."""

import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs_of(notebook):
    return [output for cell in notebook["cells"] for output in cell.get("outputs", [])]


def check_outputs(notebook):
    outputs = outputs_of(notebook)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [o for o in outputs if o["output_type"] == "error" or o.get("name") == "stderr"] == []
    for output in outputs:
        output.get("data", {}).pop("image/png", None)
    assert not re.search(
        r"/(home|root|tmp|usr|Users)/|site-packages|\d{5}\.py", json.dumps(outputs)
    )


@each_notebook
def test_it_is_stored_as_run_from_top_to_bottom(path):
    notebook = json.loads(path.read_text(encoding="utf-8"))
    counts = [cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert path.stat().st_size < 300_000
    check_outputs(notebook)


@pytest.mark.notebooks
@each_notebook
def test_it_runs(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    # BLAS threads that wait for each other crawl while other tests hold the cores.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=120)
    check_outputs(notebook)
