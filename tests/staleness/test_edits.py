"""After any edit, `jit` gives what the plain run gives: with the source, and without."""

import importlib.util
import sys
import types

import numpy as np
import pytest

import fnad
from tests.staleness.edits import MODEL, PRELUDE, READS_K, SEEN, UNSEEN

LAYER = """
@dataclasses.dataclass
class Layer:
    w: float
    kind: object = dataclasses.field(default=None, metadata={"static": True})
    def apply(self, x): return x * self.w * k
    @property
    def gain(self): return k
k = 2.0
"""
TABLE = "w = np.arange(90000.0).reshape(300, 300)\n"
OPTIMISED = """
w = np.ones(3)
o = fnad.optim.sgd(lambda step: w[0])
f = lambda x: o.update(x, o.init(x), x)[0]
"""
# These need more than one function of a number can show, so each defines `args` too.
WITH_ARGUMENTS = [
    (LAYER + "args = Layer(3.0), 1.5; f = lambda m, x: m.apply(x)", "k = 3.0"),
    (LAYER + "args = Layer(3.0), 1.5; f = lambda m, x: m.gain * x", "k = 3.0"),
    (LAYER + "args = Layer(3.0), 1.5; f = lambda m, x: m.apply(x)", "Layer.apply = lambda m, x: x"),
    (LAYER + "args = Layer(3.0, np.sin), 1.5; f = lambda m, x: m.kind(x)", "args[0].kind = np.cos"),
    (
        LAYER + "fnad.tree.register_dataclass(Layer); c = Bag(r=1); g = lambda: c.r\n"
        "args = Layer(3.0, g), 1.5; f = lambda m, x: m.kind() * m.apply(x)",
        "c.r = 2",
    ),
    (MODEL + "args = m, 1.5; f = lambda m, x: m.apply(x)", "Base.shift = 4.0"),
]
# A class that is defined in a function can be found only through its instances.
LOCAL_CLASS = """
def make():
    settings = {"k": 2.0}
    @dataclasses.dataclass
    class Model:
        w: float
        scale = property(lambda self: 2.0)
        def euler(self, x): return x * self.w * self.scale * settings["k"]
        def __call__(self, x): return getattr(self, "eu" + "ler")(x)
    return Model(3.0), settings
m, settings = make()
"""
WITH_ARGUMENTS += [
    (LOCAL_CLASS + use, change)
    for use in (
        "f = lambda x: m(x)",
        "args = m, 1.5; f = lambda m, x: m(x)",
        "fnad.tree.register_dataclass(type(m)); args = m, 1.5; f = lambda m, x: m(x)",
    )
    for change in ("settings['k'] = 3.0", "type(m).scale = property(lambda self: 3.0)")
]
STEP = "\nf = lambda x: o.update({'w': x}, o.init({'w': x}), {'w': x})[0]"
MORE = [
    ("rate = np.array(0.1); o = fnad.optim.sgd(rate)" + STEP, "rate[...] = 0.5"),
    ("r = np.array(0.1); o = fnad.optim.chain(fnad.optim.adam(r))" + STEP, "r[...] = 0.5"),
    ("m = {'w': True}; o = fnad.optim.adamw(0.1, weight_decay=1, mask=m)" + STEP, "m['w'] = False"),
    (TABLE + "f = lambda x: (w.T * x).sum(0)[7] + w.T[3, 1]", "w[7, 9] = w[1, 3] = 1"),
    (TABLE + "f = lambda x: x * w.mean()", "w[299, 299] = 1"),
    (TABLE + "f = lambda x: x * w[5].max()", "w[5, 5] = 1e6"),
    (OPTIMISED, "w[0] = 0.25"),
    ("k = 1\ndef f(x):\n from edited import k\n return k * x", "k = 2"),
    ("k = 1\ndef f(x):\n import edited\n return edited.k * x", "k = 2"),
    (READS_K + "f = lambda x: globals()['k'] * x", "k = 3.0"),
    (READS_K + "f = lambda x: eval('k') * x", "k = 3.0"),
    (
        "import os; os.environ['K'] = '1'; f = lambda x: x * float(os.environ['K'])",
        "os.environ['K'] = '2'",
    ),
]
UNCACHED = [case for case in SEEN if "lru_cache" not in case[0]]
# Without the source, a branch on the argument is refused.
UNBRANCHED = [case for case in UNCACHED if "if x else" not in case[0] and "x in c" not in case[0]]


@pytest.fixture
def define(tmp_path, monkeypatch):
    monkeypatch.setenv("K", "")

    def define(code, has_source):
        (path := tmp_path / "edited.py").write_text(code)
        spec = importlib.util.spec_from_file_location("edited", path)
        monkeypatch.setitem(sys.modules, "edited", module := importlib.util.module_from_spec(spec))
        vars(module).update(PRELUDE, args=(1.5,))
        exec(compile(code, path if has_source else "<string>", "exec"), vars(module))
        return module

    return define


def outcome(f, args):
    try:
        return [np.asarray(leaf).tolist() for leaf in fnad.tree.leaves(f(*args))]
    except (NameError, TypeError, KeyError) as error:
        return isinstance(error, NameError)


def assert_follows(module, change):
    jitted = fnad.jit(module.f)
    for edit in ("pass", change):
        exec(edit, vars(module))
        np.testing.assert_equal(outcome(jitted, module.args), outcome(module.f, module.args))


@pytest.mark.parametrize(
    ("code", "change"), UNCACHED + MORE + WITH_ARGUMENTS, ids=lambda x: x[-30:]
)
def test_an_edit_is_seen(define, code, change):
    assert_follows(define(code, has_source=True), change)


@pytest.mark.parametrize(("code", "change"), UNBRANCHED, ids=lambda x: x[-30:])
def test_an_edit_is_seen_without_the_source(define, code, change):
    assert_follows(define(code, has_source=False), change)


@pytest.mark.parametrize(("code", "change"), UNSEEN, ids=lambda x: x[-30:])
def test_an_edit_that_changes_nothing_keeps_the_trace(define, code, change):
    module = define(code, has_source=True)
    module.args = (types.SimpleNamespace(w=1.5),) if "p.w" in code else module.args
    jitted = fnad.jit(module.f)
    outcome(jitted, module.args)
    misses = jitted.cache_info().misses
    exec(change, vars(module))
    outcome(jitted, module.args)
    assert jitted.cache_info().misses == misses
