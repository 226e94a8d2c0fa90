"""Functions, each with an edit that it would see, or one that it would not."""

import collections
import dataclasses
import functools
import types

import numpy as np

import fnad

PRELUDE = {
    "np": np,
    "fnad": fnad,
    "functools": functools,
    "dataclasses": dataclasses,
    "collections": collections,
    "types": types,
    "Bag": types.SimpleNamespace,
}

MODEL = """
class Base:
    shift = 1.0
    def apply(self, x): return x + self.shift * offset
class Model(Base):
    def __init__(self): self.scale, self.unread, self._gain = 2.0, 0, 3.0
    @property
    def gain(self): return self._gain
    def apply(self, x): return super().apply(x)
    def method(self, x): return (lambda: x * self.scale)() * self.gain
    def __call__(self, x): return self.method(x)
offset = 1.0
m = Model()
"""
CUSTOM = """
k = j = 2.0
@fnad.custom_function
def f(ctx, x): return x * j
@f.backward
def _(ctx, g): return g * k
"""
CLOSURE = """
def make():
    k = 2.0
    def change(value):
        nonlocal k
        k = value
    return lambda x: x * k, change
f, change = make()
"""
READS_K = "k = 2.0\ng = lambda x: x * k\n"
LOCAL = "import threading; c = threading.local()\n"
VARIABLE = "import contextvars; c = contextvars.ContextVar('c', default=[1])\n"
READS_W = "f = lambda x: x * w\nw = "

# The code that defines `f`, and a change that `f` would see.
SEEN = [
    (READS_K + "f = g", "k = 3.0"),
    (READS_K + "f = g", "k = 2"),
    (READS_K + "f = g", "del k"),
    (READS_K + "f = g; k = 0.0", "k = -0.0"),
    (READS_K + "f = lambda x: g(x)", "k = 3.0"),
    (READS_K + "f = lambda x: g(x)", "g = lambda x: x"),
    (READS_K + "f = g", "g.__code__ = (lambda x: x).__code__"),
    (READS_K + "f = lambda x: [k * y for y in x]", "k = 3.0"),
    (READS_K + "f = fnad.vmap(fnad.grad(g))", "k = 3.0"),
    (READS_K + "f = fnad.hessian(fnad.checkpoint(g))", "k = 3.0"),
    (READS_K + "h = fnad.jit(g); f = lambda x: h(x)", "k = 3.0"),
    (READS_K + "f = functools.lru_cache(g)", "k = 3.0"),
    (READS_K + "f = functools.partial(lambda h, x: h(x), g)", "k = 3.0"),
    (READS_K + "f = functools.partial(lambda x, h: h(x), h=g)", "k = 3.0"),
    (READS_K + "f = lambda x, h=g: h(x)", "k = 3.0"),
    (READS_K + "layers = [g]; f = lambda x: [h(x) for h in layers]", "k = 3.0"),
    (READS_K + "f = fnad.custom_vjp(np.sin); f.defvjp(np.sin, lambda r, c: g(c))", "k = 3.0"),
    (READS_K + "f = fnad.custom_jvp(np.sin); f.defjvps(lambda t, y, x: g(t))", "k = 3.0"),
    (READS_K + "o = fnad.optim.sgd(g); f = lambda *a: o.update(*a)", "k = 3.0"),
    ("f = lambda x: abs(x)", "abs = np.sin"),
    ("f = lambda x, k=2.0: x * k", "f.__defaults__ = (3.0,)"),
    ("f = lambda x, *, k=2.0: x * k", "f.__kwdefaults__['k'] = 3.0"),
    ("f = lambda x: x * f.k; f.k = 1", "f.k = 2"),
    (CLOSURE, "change(3.0)"),
    (CUSTOM, "k = 3.0"),
    (CUSTOM, "j = 3.0"),
    (CUSTOM, "f.backward(lambda ctx, g: g)"),
    (MODEL + "f = m", "m.scale = 3.0"),
    (MODEL + "f = m.method", "m._gain = 4.0"),
    (MODEL + "f = m.apply", "Base.shift = 2.0"),
    (MODEL + "f = m.apply", "m.shift = 2.0"),
    (MODEL + "f = m.apply", "offset = 2.0"),
    (MODEL + "f = fnad.grad(m)", "Model.method = lambda self, x: x"),
    (MODEL + "f = lambda x: m(x)", "m.scale = 3.0"),
    (MODEL + "f = lambda x: Model().apply(x)", "offset = 3.0"),
    (MODEL + "f = lambda x: getattr(m, 'un' + 'read')", "m.unread = 1"),
    (MODEL + "Model.fast = fnad.jit(Model.method); f = lambda x: m.fast(x)", "m.scale = 3.0"),
    ("c = Bag(a=Bag(rate=1)); f = lambda x: c.a.rate", "c.a.rate = 2"),
    ("c = Bag(rate=1); g = lambda c: c.rate; f = lambda x: g(c)", "c.rate = 2"),
    ("c = Bag(rate=1); f = lambda x: dict(**vars(c))", "c.other = 2"),
    ("a, b = Bag(r=1), Bag(r=1); f = lambda x: (a if x else b).r", "a.r = 2"),
    ("c = types.ModuleType('c'); c.rate = 1; f = lambda x: c.rate", "c.rate = 2"),
    ("class C: __slots__ = 'r'\nc = C(); c.r = 1; f = lambda x: c.r", "c.r = 2"),
    ("class C(dict): __getattr__ = dict.get\nc = C(r=1); f = lambda x: c.r", "c['r'] = 2"),
    ("c = {'a': [1, 2]}; f = lambda x: c['a'][-1]", "c['a'].append(3)"),
    ("c = {'a': 1}; f = lambda x: c.get('b', 0)", "c['b'] = 1"),
    ("c = {'a': 1}; f = lambda x: c[x]", "c['a'] = 2"),
    ("c = collections.UserDict(a=1); f = lambda x: c['a']", "c['a'] = 2"),
    ("c = collections.UserList([1]); f = lambda x: sum(c)", "c.append(2)"),
    ("d = {'a': 1}; c = collections.ChainMap({}, d); f = lambda x: c.get('a')", "d['a'] = 2"),
    ("d = {'a': 1}; c = types.MappingProxyType(d); f = lambda x: c['a']", "d['a'] = 2"),
    ("d = {'a': 1}; c = d.values(); f = lambda x: sum(c)", "d['a'] = 2"),
    ("import array; c = array.array('d', [1]); f = lambda x: c[0]", "c[0] = 2"),
    (LOCAL + "c.r = 1; f = lambda x: c.r", "c.r = 2"),
    (VARIABLE + "f = lambda x: c.get(1)", "c.set(2)"),
    ("rows = np.zeros(2, 'f8,i2'); c = rows[0]; f = lambda x: c['f0']", "rows['f0'] = 1"),
    ("c = Bag(); f = lambda x: getattr(c, 'r', 1)", "c.r = 2"),
    ("class C: pass\nc = C(); f = lambda x: hasattr(c, 'r')", "c.r = 2"),
    (LOCAL + "f = lambda x: getattr(c, 'r', 1)", "c.r = 2"),
    (LOCAL + "c.r = 1; f = lambda x: vars(c)['r']", "c.r = 2"),
    (VARIABLE + "f = lambda x: c.get()[0]", "c.get()[0] = 2"),
    (VARIABLE + "f = c.get", "c.set([2])"),
    ("import operator; c = Bag(r=1); f = lambda x: operator.attrgetter('r')(c)", "c.r = 2"),
    ("import operator; c = Bag(r=1); g = operator.attrgetter('r'); f = lambda: g(c)", "c.r = 2"),
    (MODEL + "def f(x):\n match m:\n  case Model(unread=k): return k", "m.unread = 1"),
    (MODEL + "import weakref; r = weakref.ref(m); f = lambda x: r().unread", "m.unread = 1"),
    (READS_K + "f = functools.singledispatch(lambda x: x); f.register(float, g)", "k = 3.0"),
    ("c = np.array([Bag(r=1)]); f = lambda x: c[0].r", "c[0].r = 2"),
    ("c = {1}; f = lambda x: x in c", "c.add(2)"),
    ("c = [1.0] * 20; f = lambda x: sum(c)", "c[7] = 1"),
    ("c = [1.0] * 2000; f = lambda x: sum(c)", "c[777] = 2.0"),
    ("c = collections.namedtuple('C', 'w')(np.ones(2)); f = lambda x: c.w", "c.w[0] = 2"),
    ("w = np.ones(3); f = lambda x: w.sum()", "w[0] = 2"),
    ("w = np.ones(3); f = w.dot", "w[0] = 2"),
    (READS_W + "np.zeros(3)", "w[1] = -0.0"),
    (READS_W + "np.zeros(())", "w[()] = 1"),
    (READS_W + "np.zeros((4, 3)).T", "w[2, 1] = 1"),
    (READS_W + "np.zeros(9)[::2]", "w.base[4] = 1"),
    (READS_W + "np.zeros(3); early = w[:]; w.flags.writeable = False", "early[0] = 1"),
    (READS_W + "np.zeros(3, 'f8,i2')", "w['f1'][2] = 1"),
    (READS_W + "np.zeros((300, 300))", "w[123, 45] = 1"),
    (READS_W + "np.zeros((600, 300))[::2]", "w[123, 45] = 1"),
    ("k = 1\ndef f(x):\n global k\n if k is None: k = 2\n return k", "k = 3"),
    ("p = np.poly1d([1.0, 2.0]); f = lambda x: x * p(1.0)", "p.coeffs[0] = 5"),
    ("p = np.polynomial.Polynomial([1.0, 2.0]); f = lambda x: x * p(1.0)", "p.coef[0] = 5"),
    ("w = np.ma.array([1.0, 2.0]); f = lambda x: x * w.sum()", "w[0] = np.ma.masked"),
]

UNSEEN = [
    (READS_K + "f = g", "k = float('2')"),
    (READS_K + "f = g; k = (1, 'a', np.float32(2))", "k = tuple([1, 'a', np.float32(2)])"),
    (READS_K + "f = g; k = float('nan')", "k = float('nan')"),
    (READS_K + "f = g; x = 1", "x = 2"),
    (READS_K + "f = fnad.trace(g, 1.0)", "k = 3.0"),
    ("w = 1; f = lambda p: p.w", "w = 2"),
    (MODEL + "f = m.method", "m.unread = 1"),
    (MODEL + "f = lambda x: m(x)", "m.unread = 1"),
    ("c = Bag(rate=1, w=1); f = lambda p: c.rate * p.w", "c.w = 2"),
    ("c = {'rate': 1, 'step': 1}; f = lambda x: c['rate']", "c['step'] = 2"),
    ("w = np.ones(3); f = lambda x: w.shape[0]", "w[0] = 2"),
    (READS_W + "np.full(3, np.nan)", "w[:] = np.nan"),
    ("log = []; f = lambda x: log.append(x)", "f(1)"),
    ("n = 0\ndef f(x):\n global n\n n += 1", "f(1)"),
    ("n = [0]\ndef f(x): n[0] += 1", "f(1)"),
    ("c = Bag(n=0)\ndef f(x): c.n += 1; c.last = x", "f(1)"),
    ("rng = np.random.default_rng(0); f = lambda x: rng.normal()", "f(1)"),
    (READS_K + "h = fnad.jit(g); f = lambda x: h(x)", "h(1.0); h(np.ones(2))"),
]
