"""Runs the code in the README and the manual, each page as one script."""

import re
import runpy
from pathlib import Path

import pytest

import fnad
from fnad.backends.compiler.printing import plan_text
from tests.compiler.test_plans import plan_of

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_the_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "sample.py"
    script.write_text(code_of(page))
    assert "fnad" in code_of(page)
    runpy.run_path(str(script), run_name="__main__")


def test_the_listings_of_the_architecture_are_what_fnad_prints():
    page, names = ROOT / "docs" / "architecture.md", {}
    exec(code_of(page), names)
    loss, last_state, args = names["loss"], names["last_state"], (names["w"], names["x"])
    graphs = [fnad.trace(f, *args) for f in (loss, fnad.grad(loss), fnad.grad(last_state))]
    listings = [re.sub(r"^ *#.*\n", "", str(graph), flags=re.M) for graph in graphs]
    for listing in [*listings, plan_text(plan_of(fnad.grad(loss), *args))]:
        assert f"```text\n{listing}\n```" in page.read_text("utf-8")


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [p.name for p in PAGES[1:] if f"docs/{p.name}" not in readme] == []
