"""docs/numpy-coverage.md is true. After a change, `python tools/numpy_coverage.py` rewrites it."""

from collections import Counter

from tools.numpy_coverage import MISSING, PAGE, SUPPORTED, parse, render, statuses


def test_the_page_is_true_of_every_name_that_this_numpy_has_too():
    stated, actual = parse(PAGE.read_text("utf-8")), statuses()
    shared = stated.keys() & actual.keys()
    assert len(shared) > 0.95 * len(actual)
    assert {key: stated[key] for key in shared} == {key: actual[key] for key in shared}


def test_the_figures_on_the_page_are_those_of_its_lists():
    page = PAGE.read_text("utf-8")
    without_version = lambda text: [word for word in text.split() if word.count(".") != 2]
    assert without_version(page) == without_version(render(parse(page)))


def test_at_least_95_percent_of_the_applicable_functions_are_supported():
    counts = Counter(statuses().values())
    assert counts[SUPPORTED] >= 0.95 * (counts[SUPPORTED] + counts[MISSING])
