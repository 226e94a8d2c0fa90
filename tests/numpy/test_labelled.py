"""pandas and xarray keep their meaning: each result is the plain run's, with its labels."""

import numpy as np
import pandas as pd
import pint
import pytest
import scipy.special
import xarray as xr

import fnad
import fnad.numpy as fnp
from fnad.errors import FnadError, MutationError
from tests.oracles import without_source

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([0.7, 1.3, 2.1, 0.4])
DAYS = pd.date_range("2020-01-30", periods=4)
S = pd.Series([1.0, np.nan, 3.0, -2.0], DAYS, name="flow")
FULL = pd.Series([1.5, 0.5, 2.0, 4.0], DAYS, name="rain")
OTHER = pd.Series([5.0, 6.0, 7.0], DAYS[[3, 2, 0]])
TABLE = pd.DataFrame({"u": [1.0, 3.0, np.nan, 2.0], "v": [5.0, 7.0, 1.0, -1.0]}, DAYS)
MIXED = TABLE.assign(site=list("abab"), count=[1, 2, 3, 4])
GRID = xr.DataArray(
    [[1.0, np.nan], [2.0, 5.0], [3.0, -1.0], [0.5, 4.0]],
    {"time": DAYS, "place": ["n", "s"]},
    ("time", "place"),
    name="heat",
)
ALONG = xr.DataArray([2.0, 3.0], {"place": ["s", "n"]}, "place")


def new_column(x):
    table = MIXED.copy()
    table["model"] = x[0] * table.u + x
    table["level"] = x[1]
    return table[["model", "level", "count"]]


def filled_by_labels(x):
    out = pd.Series(np.nan, DAYS)
    for i, day in enumerate(DAYS[:3]):
        out.loc[day] = x[i] ** 2
    out.iloc[0] += x[3]
    return out


def clamped(x):
    y = x * S
    y[y < 0] = 0
    return y


def in_place(x):
    y, z = FULL.copy(), x.copy()
    y *= x[0]
    y += x
    z += y
    return y + np.asarray(z)


def branch(x):
    y = x[0] * S
    if x[0] > 0.5:
        y = y - y.mean()
    return y * OTHER


def loop(x):
    y, grid = FULL, GRID
    for _ in range(30):
        y = np.sin(y - y.mean()) * x[0] + FULL
        grid = grid * 0.9 + x[1]
    return y * float(grid.mean())


PANDAS = {
    "alignment": lambda x: x[0] * S - OTHER,
    "reflected": lambda x: OTHER / (S + x) ** x[1],
    "float32": lambda x: (FULL.astype("f4") * float(x[0])).dtype.itemsize * x[0],
    "integers": lambda x: MIXED["count"] * x[0],
    "ufuncs": lambda x: np.maximum(np.sin(x * S), x[1] - 1) + scipy.special.erf(x * FULL),
    "ufunc of two series": lambda x: np.arctan2(x * FULL, OTHER),
    "fnad.numpy": lambda x: x[0] * fnp.sqrt(FULL).std() + fnp.mean(S * x),
    "statistics": lambda x: np.array(
        [
            getattr(x * S, name)()
            for name in ("sum", "mean", "std", "var", "min", "max", "prod", "sem", "median")
        ]
    ),
    "options": lambda x: np.array(
        [
            (x * S).std(ddof=0),
            (x * S).sum(skipna=False),
            (x * S).sum(min_count=4),
            (x * S).quantile(0.3),
        ]
    ),
    "numpy's reductions": lambda x: np.array(
        [f(x * S) for f in (np.sum, np.mean, np.std, np.max, np.nanmean)]
    ),
    "numpy on values": lambda x: np.where(FULL > 1, x * FULL, 0) + np.diff(x * FULL, prepend=0),
    "numpy's methods": lambda x: np.clip(x * S, 0, x[2]) + np.cumsum(x * S),
    "running": lambda x: (x * S).cumsum() + (x * S).cummax() + (x * FULL).cumprod(),
    "shifts": lambda x: (
        (x * FULL).diff() + (x * S).shift(-1).fillna(x[0]) + (x * FULL).pct_change()
    ),
    "labels": lambda x: (x * S).loc["2020-02"] * (x * S).iloc[0] + (x * S)[DAYS[2]],
    "plain mask": lambda x: (x * S)[FULL > 1],
    "where": lambda x: (x * S).where(x * S > 1, -x[0]).mask(OTHER > 6) + S.clip(lower=x[0]),
    "reindex": lambda x: (x * S).reindex(DAYS[::-1]).sort_index().abs(),
    "flexible": lambda x: S.mul(x[0]).rsub(OTHER),
    "fills": lambda x: (x[0] * TABLE).fillna((TABLE * x[1]).mean()),
    "branch": branch,
    "loop": loop,
    "groups": lambda x: (x * S).groupby(MIXED.site).mean() + (x * FULL).groupby(MIXED.site).std(),
    "within groups": lambda x: (
        (x * S).groupby(MIXED.site).transform("sum") + (x * S).groupby(MIXED.site).cumsum()
    ),
    "resample": lambda x: (x * S).resample("MS").sum() + (x * S).resample("MS").last(),
    "values": lambda x: (x * S).values[0] + (x * FULL).to_numpy()[::-1] + np.asarray(FULL * x),
    "products": lambda x: FULL @ x + x @ FULL + (x * FULL).dot(FULL[::-1]),
    "apply": lambda x: S.apply(lambda v: v * x[0]).mean() + (x * FULL).map(np.tanh),
    "constructors": lambda x: pd.Series(x, DAYS) + pd.Series(x[0], DAYS[1:]),
    "series of numbers": lambda x: (
        pd.Series({"a": x[0], "b": 2.0}) * pd.Series([x[1], 3.0], ["b", "a"])
    ),
    "concat": lambda x: pd.concat([x * S, OTHER]),
    "table": lambda x: x[0] * TABLE + x[:2] - np.tanh(TABLE * x[1]),
    "by column": lambda x: (x[0] * TABLE).mean() + (TABLE * x[:2]).std(),
    "by row": lambda x: (x[0] * TABLE).sum(axis=1) + (TABLE * x[:2]).max(axis=1),
    "table and series": lambda x: TABLE - (x[0] * TABLE).mean() + TABLE.mul(x * S, axis=0),
    "table's parts": lambda x: (
        (x[0] * TABLE).u + (x[1] * TABLE).iloc[1]["v"] + (x[2] * TABLE).loc[DAYS[0], "u"]
    ),
    "transposed": lambda x: (x[0] * TABLE).T,
    "table's values": lambda x: (x[0] * TABLE).values[:2] @ x[:2],
    "table product": lambda x: TABLE @ x[:2],
    "tables made": lambda x: (
        pd.DataFrame({"a": x, "b": x[0], "c": S})
        + pd.DataFrame(np.outer(x, x[:3]), DAYS, list("abc"))
    ),
    "assign": lambda x: MIXED.assign(y=lambda t: x * t.v).groupby("site")[["y", "count"]].sum(),
    "merge": lambda x: MIXED.assign(y=x).merge(pd.DataFrame({"site": ["b"], "w": x[:1]}))[
        ["y", "w"]
    ],
    "new column": new_column,
    "filled by labels": filled_by_labels,
    "clamped": clamped,
    "in place": in_place,
}
XARRAY = {
    "alignment": lambda x: x[0] * GRID - ALONG,
    "reflected": lambda x: (GRID.T * x).isel(time=slice(1, 3)) / x[1],
    "ufuncs": lambda x: np.maximum(np.sin(GRID * x[0]), x[1] - 1),
    "reductions": lambda x: (
        (x[0] * GRID).mean("time") + (GRID * x[:2]).std("time") + np.sum(GRID * x[1])
    ),
    "selection": lambda x: (
        (x[0] * GRID).sel(place="s") + (x[1] * GRID)[2, 0] + (x[2] * GRID).loc[DAYS[0], "n"]
    ),
    "where": lambda x: (
        (x[0] * GRID).where(GRID * x[1] > 2, x[2]).fillna(0) + xr.where(GRID > 2, x[3], GRID)
    ),
    "made": lambda x: xr.DataArray(x, {"time": DAYS}, "time") * GRID,
    "shifts": lambda x: (x[0] * GRID).shift(time=1) + (x[1] * GRID).diff("time").cumsum("time"),
    "windows": lambda x: (GRID * x[:2]).rolling(time=2).mean(),
    "groups": lambda x: (GRID * x[:2]).groupby("time.month").mean(),
    "weights": lambda x: (GRID * x[:2]).weighted(ALONG).mean("place"),
    "product": lambda x: xr.dot(GRID.fillna(0) * x[0], ALONG),
    "values": lambda x: (
        (GRID * x[:2]).values[1] * float((x[0] * GRID).max()) + np.asarray(ALONG * x[1])
    ),
    "dataset": lambda x: (xr.Dataset({"a": GRID, "b": ALONG * x[1]}) * x[0]).mean("place"),
    "applied": lambda x: xr.apply_ufunc(lambda g: np.tanh(g * x[0]), GRID),
}
# Their shapes depend on the values.
KNOWN_VALUES = {
    "fill value": lambda x: S.mul(x[0]).add(OTHER, fill_value=0),
    "dropna": lambda x: (x * S).dropna(),
    "mask": lambda x: (x * S)[x * S > 1],
    "sorted": lambda x: (x * S).sort_values(),
    "forward fill": lambda x: (x * S).ffill(),
    "largest": lambda x: (x * S)[(x * S).idxmax()],
}
CASES = PANDAS | {f"xarray {name}": f for name, f in XARRAY.items()}


def assert_alike(got, want):
    assert type(got) is type(want) or np.ndim(want) == 0
    if isinstance(want, pd.Series):
        pd.testing.assert_series_equal(got, want, check_freq=False)
    elif isinstance(want, pd.DataFrame):
        pd.testing.assert_frame_equal(got, want, check_freq=False)
    elif isinstance(want, xr.DataArray | xr.Dataset):
        xr.testing.assert_allclose(got, want)
    else:
        np.testing.assert_allclose(got, want)


def total(y):
    y = np.asarray(y.to_dataarray() if isinstance(y, xr.Dataset) else y)
    return np.sum(np.where(np.isnan(y), 0, np.sin(y + np.arange(y.size).reshape(y.shape))))


def differences(f, x, h=1e-6):
    return np.array([(f(x + e) - f(x - e)) / (2 * h) for e in h * np.eye(len(x))])


@pytest.mark.parametrize("name", CASES | KNOWN_VALUES)
def test_values_and_gradients(name):
    f = (CASES | KNOWN_VALUES)[name]
    assert_alike(fnad.jvp(f, (X,), (X,))[0], f(X))
    loss = lambda x: total(f(x))
    np.testing.assert_allclose(fnad.grad(loss)(X), differences(loss, X), 1e-5, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_compiled_and_batched(name):
    f = CASES[name]
    compiled, loss = fnad.jit(f), lambda x: total(f(x))
    for x in (X, X[::-1].copy()):
        assert_alike(compiled(x), f(x))
    assert compiled.cache_info().misses == 1
    batch = fnad.jit(fnad.vmap(fnad.grad(loss)))(np.stack([X, 2 * X]))
    np.testing.assert_allclose(batch, [fnad.grad(loss)(x) for x in (X, 2 * X)], 1e-9, 1e-12)


@pytest.mark.parametrize("name", KNOWN_VALUES)
def test_what_needs_the_values_is_refused_under_jit(name):
    with pytest.raises(FnadError, match="of pandas is not carried out"):
        fnad.jit(KNOWN_VALUES[name])(X)


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda x: (x * S).rolling(2).mean(), "Rolling.mean"),
        (lambda x: (x * S).ewm(2).mean(), "ExponentialMovingWindow.mean"),
        (lambda x: (x * S).interpolate(), "interpolate"),
        (lambda x: (x * S).corr(FULL), "Series.corr"),
        (lambda x: (x * S).skew(), "Series.skew"),
        (lambda x: (x[0] * TABLE).cov(), "DataFrame.cov"),
        (lambda x: GRID.copy().__setitem__(0, x[0]), "DataArray.__setitem__"),
    ],
)
def test_what_is_not_carried_is_refused_by_name(f, name):
    with pytest.raises(FnadError, match=name):
        fnad.grad(lambda x: total(f(x)))(X)


def test_code_without_a_source():
    f = without_source(lambda x: ((x[0] * S - OTHER) ** 2).mean() + (x[1] * GRID).mean().data.sum())
    g = without_source(lambda x: np.mean((x[0] * S - OTHER) ** 2) + (x[1] * GRID).mean())
    np.testing.assert_allclose(fnad.grad(g)(X), differences(f, X), 1e-6)


def test_arguments_keep_their_labels_and_need_no_new_trace_for_new_numbers():
    f = lambda a, s, t, g: (a * s - OTHER).mean() + t.groupby("site").u.mean()["a"] * g.std()
    compiled = fnad.jit(f)
    for scale in (1.0, 2.0):
        args = scale, S * scale, MIXED.assign(u=MIXED.u * scale), GRID * scale
        np.testing.assert_allclose(compiled(*args), f(*args))
    assert compiled.cache_info().misses == 1
    args = 1.0, S[::-1], MIXED.assign(site=list("aabb")), GRID
    np.testing.assert_allclose(compiled(*args), f(*args))


def test_an_argument_whose_values_are_needed_is_watched():
    compiled, data = fnad.jit(lambda a, s: a * s.dropna().iloc[1]), S.copy()
    assert compiled(2.0, data) == 6
    data.iloc[1] = 4.0
    assert compiled(2.0, data) == 8


def test_derivatives_in_a_labelled_argument():
    params = pd.Series({"rate": 2.0, "level": 3.0})
    f = lambda p: p["level"] ** 2 * p.rate
    np.testing.assert_array_equal(fnad.grad(f)(params), np.array([9.0, 12.0]), strict=True)
    for direction in (params, params.to_numpy()):
        assert fnad.jvp(f, (params,), (direction,))[1] == 54
    want = pd.DataFrame({"u": [1 / 3, 1 / 3, 0, 1 / 3], "v": 0.25}, DAYS)
    assert_alike(fnad.grad(lambda t: t.mean().sum())(TABLE), want)
    np.testing.assert_array_equal(fnad.jacrev(lambda x: x * FULL)(X), np.diag(FULL))
    np.testing.assert_array_equal(fnad.jacfwd(lambda x: x * FULL)(X), np.diag(FULL))
    np.testing.assert_array_equal(fnad.vmap(lambda s, x: s * x)(FULL, X), FULL * X)


@pytest.mark.parametrize(
    "wrap", [fnad.checkpoint, lambda f: lambda s: fnad.lax.cond(True, f, f, s)]
)
def test_labels_pass_through_a_body(wrap):
    f = lambda x: (wrap(lambda s: s - s.mean())(x * S) * OTHER).sum()
    np.testing.assert_allclose(fnad.jit(fnad.grad(f))(X), differences(f, X), 1e-6, 1e-8)


def test_jit_notices_an_edited_table():
    table, grid = TABLE.copy(), GRID.copy()
    f = lambda a: (a * table["v"]).sum() + (a * grid).sum()
    compiled = fnad.jit(f)
    for edit in (
        lambda: None,
        lambda: table.__setitem__("v", table.v * 2),
        lambda: table.iloc.__setitem__((0, 1), 9.0),
        lambda: grid.__setitem__((0, 0), 7.0),
    ):
        edit()
        np.testing.assert_allclose(compiled(2.0), f(2.0))


def test_a_column_stored_in_an_outside_table_is_plain_afterwards():
    table = TABLE.copy()

    def f(a):
        table["model"] = a * table.v
        return table.model.sum()

    assert fnad.grad(f)(2.0) == 12
    assert_alike(table, TABLE.assign(model=2 * TABLE.v))
    with pytest.raises(MutationError, match="copy"):
        fnad.jit(f)(2.0)


@pytest.mark.parametrize("is_argument", [True, False])
def test_a_plain_change_to_a_table_happens_in_each_compiled_call(is_argument):
    table = pd.DataFrame({"n": [0.0]})

    def f(a, given=None):
        t = table if given is None else given
        t["n"] = t["n"] + 1
        return a * t["n"].sum()

    compiled = fnad.jit(f)
    assert [compiled(1.0, *[table] * is_argument) for _ in range(3)] == [1, 2, 3]
    assert table.n[0] == 3


def test_units_are_left_to_their_library():
    units = pint.UnitRegistry()
    lengths = np.array([1.0, 2.0, 3.0, 4.0]) * units.km
    f = lambda x: np.sum(np.multiply(x, lengths) + x[0] * units.m * 5).to("m").magnitude
    np.testing.assert_allclose(fnad.grad(f)(X), [1020, 2000, 3000, 4000])
    with pytest.raises(FnadError, match="Quantity would lose its meaning"):
        fnad.grad(lambda q: q.sum())(lengths)
