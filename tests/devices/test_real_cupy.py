"""Holds the stand-in, and so each name and keyword that fnad uses, to the installed CuPy."""

import ast
import functools
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fnad
from fnad.backends.cupy.elementwise import special_ufunc
from fnad.primitives.special.scipy_ufuncs import ORIGINS
from tests.devices import standin
from tests.devices.standin import arrays, cuda

pytestmark = pytest.mark.cuda

ROOT = Path(__file__).parents[2]
# The stand-in's own machinery, and what it imports for that.
HELPERS = {
    "CUDARuntimeError",
    "Traffic",
    "traffic",
    "adopt",
    "contents",
    "kernel",
    "operand",
    "cupyx",
    "dataclass",
}


@pytest.fixture
def real():
    return pytest.importorskip("cupy")


def parameters(function):
    """The names of a function's parameters, or None. Cython keeps them in the docstring."""
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        found = re.match(r"[\w.]+\((.*?)\)( ->.*)?$", (function.__doc__ or "").partition("\n")[0])
        return found and re.findall(r"(?:^|, )\**(?:[\w.]+ )*(\w+)(?=[=,]|$)", found[1])


def assert_takes(function, ours, name, skip=0):
    """Each of our parameters is one of `function`'s, and in its place unless it is keyword-only."""
    theirs = parameters(function)
    if theirs is None or {"args", "kwargs"} & set(theirs):
        return
    for place, p in list(enumerate(inspect.signature(ours).parameters.values()))[skip:]:
        if p.kind is p.KEYWORD_ONLY:
            assert p.name in theirs, f"{name} takes no {p.name}"
        elif p.kind is p.POSITIONAL_OR_KEYWORD and p.default is not p.empty:
            assert theirs[place : place + 1] == [p.name], f"{name} has {p.name} elsewhere"


def assert_within(ours, theirs, path):
    for name, member in vars(ours).items():
        is_import = inspect.ismodule(member) and member is not cuda
        if name[0] == "_" or name.isupper() or name in HELPERS or is_import:
            continue
        if member is SimpleNamespace or (ours is standin.cupyx and name in ("ufunc", "scipy")):
            continue
        assert hasattr(theirs, name), f"CuPy has no {path}.{name}"
        if isinstance(member, SimpleNamespace) or member is cuda or inspect.isclass(member):
            assert_within(member, getattr(theirs, name), f"{path}.{name}")
        elif inspect.isfunction(member):
            assert_takes(getattr(theirs, name), member, f"{path}.{name}")


def test_the_stand_in_has_only_what_cupy_has(real):
    assert_within(standin.cupy, real, "cupy")
    assert_within(standin.cupyx, importlib.import_module("cupyx"), "cupyx")


def test_linalg_of_cupyx(real):
    """Its source is read, as importing it needs cuBLAS."""
    folder = Path(real.__file__).parents[1] / "cupyx/scipy/linalg"
    nodes = [
        node for file in folder.glob("_*.py") for node in ast.parse(file.read_text("utf-8")).body
    ]
    found = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    for name, ours in vars(standin.cupyx.scipy.linalg).items():
        assert re.search(rf"import .*\b{name}\b", (folder / "__init__.py").read_text("utf-8"))
        assert set(parameters(ours)) <= {arg.arg for arg in found[name].args.args}


def test_sparse_matrices_of_cupyx(real):
    library = importlib.import_module("cupyx.scipy.sparse")
    for name, ours in vars(standin.cupyx.scipy.sparse).items():
        theirs = getattr(library, name)
        assert theirs.__module__ == ours.__module__ and callable(theirs.get)


def test_the_same_special_functions_run_on_the_gpu(real):
    """The stand-in is the oldest CuPy that fnad takes. A later one has some more functions."""

    def takes_complex(name):
        function = special_ufunc(name)
        return function and any("D" in loop for loop in function.types)

    names = {origin.function for origin in ORIGINS.values()}
    with standin.installed():
        ours = {name: takes_complex(name) for name in names}
    if real.__version__ != standin.cupy.__version__:
        ours = {name: takes for name, takes in ours.items() if takes is not None}
    assert ours == {name: takes_complex(name) for name in ours}


def test_the_docs_list_what_goes_through_the_host(stand_in):
    text = (ROOT / "docs/devices.md").read_text("utf-8")
    listed = set(re.findall(r"`(\w+)`", re.search(r"these special functions:(.*)", text)[1]))
    missing = {o.function for o in ORIGINS.values() if special_ufunc(o.function) is None}
    assert listed == {re.sub(r"^_(riemann_)?|(?<=^eval_).*", "", name) for name in missing}


def test_every_name_in_the_source_exists(real):
    """This also reaches the lines that no test runs."""
    folders = [ROOT / name for name in ("backends", "primitives", "transforms", "fnad")]
    source = "".join(file.read_text("utf-8") for folder in folders for file in folder.rglob("*.py"))
    for dotted in set(re.findall(r"(?:\b_?xp|\bcupy\(\))\.([a-zA-Z_][\w.]*\w)", source)):
        assert functools.reduce(getattr, dotted.split("."), real) is not None


def test_cupy_leaves_traced_operands_to_us(real):
    """An array with no memory needs no driver, and is enough to dispatch on."""
    empty = real.ndarray.__new__(real.ndarray, _no_init=True)

    def function(x):
        assert arrays._defers_to(x)
        assert empty.__matmul__(x) is empty.__mul__(x) is empty.__lt__(x) is NotImplemented
        return real.divide(real.sin(x), 2)

    assert fnad.grad(function)(1.0) == np.cos(1.0) / 2


def test_all_else_works_beside_cupy(real):
    code = """
import sys, numpy as np, fnad
step = fnad.jit(fnad.vmap(fnad.grad(lambda x: np.sum(np.ones(2) * x**2))))
assert step(np.ones(3)).tolist() == [4] * 3 and "cupy" not in sys.modules
import cupy
step.cache_clear()
assert step(np.ones(3)).tolist() == [4] * 3 and not fnad.core.backend.DEVICE_BACKENDS
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_with_no_driver_the_reason_is_given(real):
    if real.is_available():
        pytest.skip("there is a GPU")
    assert list(map(str, fnad.devices())) == ["cpu"]
    assert type(fnad.device_put(np.ones(2), "auto")) is np.ndarray
    with pytest.raises(fnad.errors.DeviceError, match=r"CuPy finds no GPU.*driver"):
        fnad.device_put(np.ones(2), "gpu")
