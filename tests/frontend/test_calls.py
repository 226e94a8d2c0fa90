"""Real NumPy, `math` and Python's built-ins, in code that never mentions fnad."""

import bisect
import cmath
import collections
import contextlib
import copy
import dataclasses
import functools
import itertools
import math
import operator
import pickle
import statistics
from collections.abc import Iterable, Sized
from math import sin

import numpy as np
import pytest
from numpy import zeros

import fnad
from fnad import errors
from tests.frontend.oracle import POINTS, assert_close, check, every_run

X = POINTS[0]
TABLE = np.arange(14.0).reshape(7, 2)
BIG = np.sin(np.arange(7000.0)).reshape(7, 1000)
Pair = collections.namedtuple("Pair", "first second")


def filled(x):
    out = zeros((2, 7))
    row, column = out[1], out[:, 2]
    row[:] = x
    out[0, 2] = x[0] ** 2
    out += 1
    return out, column * 2, [out.T[1:3], row]


def through_out(x):
    out, counts, square = np.empty(7), np.zeros(3), np.ndarray((3, 3))
    np.sin(x, out=out)
    np.add.at(counts, [0, 2, 2], x[:3])
    square.fill(x[1])
    np.fill_diagonal(square, x[:3])
    np.copyto(out[:2], x[2:4])
    return out, counts, square


def stored_selections(x):
    kept, pairs = {}, []
    kept["selected"], kept["head"] = x[x > 0], x[: np.argmax(x)]
    pairs.append((np.outer(x, x)[np.argmin(x)], (2 * x)[x < 0]))
    return kept["selected"].sum() * kept["head"].sum() + pairs[0][0] * pairs[0][1].sum()


def odd_views(x):
    base = np.arange(24.0)
    views = [base[3:21].reshape(3, 6)[::-1, 1::2].T, base.reshape(2, 3, 4).transpose(2, 0, 1)[1]]
    views += [np.lib.stride_tricks.as_strided(base, (3, 3), (16, 8)), base[5:6], base[::5]]
    z = np.zeros(3, complex)
    views += [z.imag]
    for i, view in enumerate(views):
        view[(0,) * view.ndim] += x[i]
    return base, views, z.imag


def array_that_changes_while_iterated(x):
    a = np.ones(7)
    for i, value in enumerate(a[:-1]):
        a[i + 1] += value * x[i]
    return a


class Vector:
    def __init__(self, x, y):
        self.parts = np.array([x, y])

    @property
    def norm(self):
        return math.hypot(*self.parts)

    @norm.setter
    def norm(self, value):
        self.parts *= value / self.norm

    @functools.cached_property
    def angle(self):
        return math.atan2(self[1], self[0])

    def __getitem__(self, i):
        return float(self.parts[i])

    def __iter__(self):
        yield from self.parts

    def __add__(self, other):
        return Vector(*(np.asarray(self.parts) + np.array(list(other))))

    def __rmul__(self, factor):
        return type(self)(float(factor) * self[0], float(factor) * self[1])

    def __neg__(self):
        return -1 * self

    def __lt__(self, other):
        return self.norm < other.norm

    def __call__(self, t):
        return math.cos(t) * self[0]


class Doubled(Vector):
    def __init__(self, x, y):
        super().__init__(2 * x, 2 * y)
        self.__secret = math.exp(x)

    @property
    def norm(self):
        return super().norm + self.__secret


class Shifted:
    def set_up(self, value, shift):
        self.value = math.sin(value) + shift

    __init__ = functools.partialmethod(set_up, shift=1.0)


def with_classes(x):
    v = Vector(x[0], x[1]) + 3 * -Vector(x[2], 1)
    v.norm = x[3] * Shifted(x[0]).value
    return v.norm, v.angle, v(x[4]), Doubled(x[0], x[5]).norm, 1.0 if v < 2 * v else 2.0


@dataclasses.dataclass(frozen=True)
class Material:
    stiffness: float
    scale: dataclasses.InitVar[float] = 2.0
    history: list = dataclasses.field(default_factory=list)

    def __post_init__(self, scale):
        object.__setattr__(self, "matrix", np.array([[self.stiffness, 0], [0, math.exp(scale)]]))


def powers(x):
    for value in x:
        yield math.exp(value)


@contextlib.contextmanager
def scaled(a, factor):
    a *= factor
    yield a
    a /= factor


def with_a_manager(x):
    with scaled(np.ones(2), x[0]) as a:
        return a * x[1]


def swallowing(x):
    try:
        return np.sum(scipy_like(x))
    except Exception:
        return 1e9


def scipy_like(x):
    return np.frombuffer(x.tobytes())


STATEMENTS = [filled, stored_selections, through_out, odd_views, array_that_changes_while_iterated]
EXPRESSIONS = [
    lambda x: np.array([[x[0], 1], [2, x[1] ** 2]]),
    lambda x: np.asarray(x, dtype=float) + np.asarray([x[0]]) + np.sum([x, 2 * x], axis=0),
    lambda x: (np.r_[0, x, 1:3], np.c_[x, x], np.mgrid[0 : x[2] : 3j], np.float64(x[0])),
    lambda x: TABLE[np.argmax(x)] * x[0] + TABLE[x > 0].sum() + TABLE[np.argsort(x), 1] @ x,
    lambda x: (TABLE.T.dot(x), x @ BIG[:, 3:5], BIG.T[7] * x, BIG[np.argmin(x), 5], BIG.mean()),
    lambda x: sin(x[0]) * math.log(x[2] ** 2, 3) + math.erf(x[1]) + math.lgamma(abs(x[3])),
    lambda x: math.fsum(x) + math.prod(x[:3]) + math.dist(x[:2], x[2:4]) + math.pow(2, x[0]),
    lambda x: abs(cmath.exp(1j * x[0]) + cmath.sqrt(complex(x[1], x[2]))) + cmath.phase(x[0] + 1j),
    lambda x: (min(x), max(x[0], x[1], 0.5), max(x, key=abs), min([], default=x[0]), sum(x, 1)),
    lambda x: (round(x[5]), int(x[1]), math.floor(x[1]), float(x[0]) * 2, x[3].item(), x.item(4)),
    lambda x: x * [isinstance(y, Iterable | Sized) for y in (x, x[0], float(x[0]))].count(True),
    lambda x: x[0] * (type(x) is np.ndarray) * isinstance(float(x[0]), float) * len(x[x > 0]),
    lambda x: (sum(x.tolist()), sorted(x)[2], any(x > 2), all(v > -1 for v in x), x[0] in [0.3]),
    lambda x: sum(math.cos(v) * i for i, v in enumerate(x) if v > 0),
    lambda x: [*map(math.exp, x), *itertools.accumulate(x)],
    lambda x: functools.reduce(lambda a, b: math.hypot(a, b), x) + operator.mul(x[0], 2),
    lambda x: {k: math.tan(v) for k, v in zip("ab", x)},
    lambda x: np.vectorize(lambda v: math.sin(v) if v > 0 else v * v)(x),
    lambda x: np.apply_along_axis(lambda row: math.exp(row[0]), 0, np.array([x, x])),
    lambda x: functools.cache(lambda v: math.sin(v))(x[0]),
    lambda x: np.array([Pair(x[0], 1), Pair(2, x[1])]) + np.array(collections.deque(x[:2])),
    lambda x: [*sorted(zip(x > 0, x))[2], min((abs(v), i) for i, v in enumerate(x))[1]],
    lambda x: sorted(x, key=lambda v: v > 0, reverse=True) + sorted(range(7), key=x.__getitem__),
    lambda x: (lambda a: a.sort(key=abs) or a)(list(x)),
    lambda x: x[bisect.bisect([-1, 0, 1], x[0])] * bisect.bisect_left(sorted(x), 0.05),
    lambda x: np.fromiter((v * v for v in x), float),
    lambda x: np.polynomial.Polynomial([1, 2, 3])(x) + np.poly1d([1.0, 2.0])(x),
    lambda x: (Material(x[0], x[1]).matrix, Pair(x[0], 2).first, copy.deepcopy([x, {"a": x}])),
    lambda x: sum(powers(x)) + statistics.fmean(x) + float(len("%.2f" % 1.0)),  # noqa: UP031
    lambda x: np.ones(7) * [v for v in x] + [x[0]] * 7,  # noqa: C416
]


@pytest.mark.parametrize(
    "f",
    EXPRESSIONS + STATEMENTS,
    ids=lambda f: f"line {f.__code__.co_firstlineno}",
)
def test_it_is_the_plain_run(f):
    check(f)


@pytest.mark.parametrize("f", [with_classes, with_a_manager])
def test_the_users_own_protocols_are_followed(f):
    check(f)


@every_run
@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: math.sqrt(x[1]), ValueError),
        (lambda x: math.log(x[0] - 0.3), ValueError),
        (lambda x: math.acos(x[2]), ValueError),
        (lambda x: math.exp(1e4 * x[0]), OverflowError),
        (lambda x: 1.0 / float(x[0] - 0.3), ZeroDivisionError),
        (lambda x: 5 % int(x[0]) * x, ZeroDivisionError),
        (lambda x: float(x[0] - 0.3) ** -1, ZeroDivisionError),
        (lambda x: float(x[2]) ** 1e4, OverflowError),
        (lambda x: TABLE[int(x[2] * 9)] * x[0], IndexError),
        (lambda x: [1.0, 2.0][int(x[2])] * x, IndexError),
        (lambda x: float(x), TypeError),
    ],
)
def test_pythons_errors_stay_pythons(run, f, error):
    with pytest.raises(error):
        f(X)
    with pytest.raises(error):
        run(f)(X)


def test_numpys_numbers_divide_by_zero_as_numpys_do():
    assert fnad.jit(lambda x: 1.0 / x[0])(np.zeros(1)) == np.inf


def test_python_integers_do_not_wrap_round():
    def fibonacci(a, b):
        for _ in range(100):
            a, b = b, a + b
        return float(a)

    assert fnad.jit(lambda x: x * fibonacci(0, 1))(1.0) == fibonacci(0, 1)
    with pytest.raises(OverflowError):
        fnad.jit(fibonacci)(np.int64(0).item(), 1)


@every_run
def test_a_handler_never_catches_a_refusal(run):
    with pytest.raises(errors.UnsupportedError):
        run(swallowing)(X)


@every_run
def test_nor_does_suppress(run):
    def f(x):
        with contextlib.suppress(TypeError):
            x = x + len(np.sin(x).tobytes())
        return x

    with pytest.raises(errors.UnsupportedError):
        run(f)(X)


@pytest.mark.parametrize(
    "use",
    [len, float, lambda s: s == "0.30", lambda s: "3" in s, lambda s: s[0], lambda s: s.split(".")],
)
def test_a_string_of_a_hidden_value_can_only_be_shown(use):
    with pytest.raises(errors.TracedValueError, match="can only be shown"):
        fnad.jit(lambda x: x * bool(use(f"{x:.2f}")))(0.3)


def test_a_refusal_can_be_pickled():
    with pytest.raises(errors.TracedValueError) as caught:
        fnad.jit(lambda x: np.eye(x.argmax()))(X)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_percent_formats_a_value_that_has_a_derivative():
    texts = []
    fnad.grad(lambda x: texts.append("%5.2f %s %d%%" % (x, x, x)) or x)(1.5)  # noqa: UP031
    assert texts == [" 1.50 1.5 1%"]


@pytest.mark.peers
def test_numbas_functions_run_from_their_source():
    import numba

    @numba.njit(parallel=True)
    def squares(x):
        out = np.empty_like(x)
        for i in numba.prange(len(x)):
            out[i] = x[i] ** 2
        return out

    assert_close(fnad.jit(fnad.grad(lambda x: squares(x).sum()))(X), 2 * X)
    assert_close(fnad.grad(lambda x: squares(x).sum())(X), 2 * X)
