"""Each covered function of SciPy, called as users call it, under every transform."""

import importlib
import inspect
import pkgutil
import re

import pytest

import fnad
from tests.scipy import cases, test_solvers
from tests.scipy.checks import check_compiled, check_value_and_gradient
from tools import scipy_coverage

MODULES = [
    importlib.import_module(f"{cases.__name__}.{each.name}")
    for each in pkgutil.iter_modules(cases.__path__)
]


def label(module, f):
    own = f.__name__ if f.__name__ != "<lambda>" else f"line {f.__code__.co_firstlineno}"
    return f"{module.__name__.rpartition('.')[2]} {own}"


each_case = pytest.mark.parametrize(
    "f", [pytest.param(f, id=label(module, f)) for module in MODULES for f in module.CASES]
)


@each_case
def test_the_value_and_the_gradient(f):
    check_value_and_gradient(f)


@pytest.mark.slow
@each_case
def test_compiled_and_batched_to_second_order(f):
    check_compiled(f)


def test_every_covered_name_has_a_case():
    used = set(re.findall(r"\w+", "".join(map(inspect.getsource, [*MODULES, test_solvers]))))
    covered = {name for module in scipy_coverage.modules() for name in scipy_coverage.names(module)}
    assert covered - set(fnad.scipy.special.__all__) - used == set()


def test_the_coverage_page_is_up_to_date():
    assert scipy_coverage.PAGE.read_text("utf-8") == scipy_coverage.page(), (
        "run tools/scipy_coverage.py"
    )
