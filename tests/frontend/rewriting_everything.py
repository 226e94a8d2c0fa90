"""A pytest plugin that runs each test, and all the Python that it calls, in its rewritten form.

Nothing is traced, so each test must pass as it does by itself. For example:

    pytest -p tests.frontend.rewriting_everything --form=flow --pyargs numpy.polynomial
"""

import pytest

import fnad
from fnad.transforms.frontend.rewriting import functions
from fnad.transforms.frontend.runtime import calls, numpy_calls


def pytest_addoption(parser):
    # The form for `grad` rewrites operations. That for `jit` and `vmap` rewrites the flow too.
    parser.addoption("--form", choices=["operations", "flow"], default="flow")


def pytest_configure(config):
    numpy_calls.is_best_followed = lambda function, args, kwargs: True
    calls._needs_following = lambda function, *_: function.__module__.startswith("scipy.")
    calls.hides_values = lambda session: config.option.form == "flow"


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    kwargs = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}

    def run(x):
        pyfuncitem.obj(**kwargs)
        return x

    fnad.grad(run)(0.0)
    return True


def pytest_terminal_summary(terminalreporter):
    forms = [form for each in functions._REWRITINGS.values() for form in each._forms.values()]
    terminalreporter.line(f"{sum(not isinstance(x, str) for x in forms)} functions were rewritten")
