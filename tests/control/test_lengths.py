"""Lengths that are known only at run time, against the plain run."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnad
import fnad.numpy as fnp
from fnad import errors, lax
from fnad.core.lengths import is_fixed
from fnad.transforms.control import native
from tests.control import python_lax
from tests.oracles import assert_same

V = np.array([0.3, -1.2, 2.5, 0.7, -0.4, 1.9, -2.2, 1.1])
A = np.sin(np.arange(64.0)).reshape(8, 8) + np.eye(8)


def function_of(source):
    """`source` as a function of a vector, a matrix and two integers. It gives `y`, or its value."""
    *statements, last = source.split("; ")
    lines = "".join(f"    {line}\n" for line in [*statements, f"return {last}"])
    exec(f"def f(v, a, i, j):\n{lines}", namespace := {"np": fnp, "lax": lax, "fnad": fnad})
    return namespace["f"]


SOURCES = [
    *["v[:i]", "v[i:]", "v[i:j]", "v[j:i:-1]", "v[i::2]", "v[::-1][i:j]", "v[-i:]", "v[i : i + 3]"],
    *["a[i, :i]", "a[:i, j]", "a[i:, :j]", "a[:i, None, j::-2]", "a.T[i:j][:, ::2]", "a[i][:j]"],
    *["v[v > 0]", "a[a > 0.5]", "a[v > 0]", "a[:, v > 0]", "a[i, v > 0]", "a[v > 0, v > 0]"],
    *[
        "np.nonzero(a > 0.9)",
        "np.where(v > 0)",
        "np.flatnonzero(v[:i] > 0)",
        "np.argwhere(a > 0.9)",
    ],
    *["np.compress(v > 0, a, 1)", "np.extract(a > 1, a)", "a[np.nonzero(a > 0.9)] * 2"],
    "np.unique(v[np.array([0, 3, 3, 1, 0])], True, True, True)",
    "np.unique(np.floor(a[:i]), return_inverse=True, return_counts=True)",
    "np.unique(np.floor(a[:, :2]), axis=0, return_counts=True)",
    *["np.union1d(v[:i], 2 * v[j:])", "np.setdiff1d(np.arange(i), np.arange(j) * 2)"],
    *["np.arange(i)", "np.arange(j, i, -2)", "np.arange(i, j) * v[0]", "np.arange(0.5, i, 0.75)"],
    *["np.zeros(i)", "np.ones((i, 2), int)", "np.full((2, j), v[0])", "np.zeros_like(a[:i, :j])"],
    # Elementwise operations.
    *["np.exp(v[:i]) * a[0, :i]", "a[:i] + v", "a[:, :i] - v[:i]", "v[:i, None] * v[:j]"],
    *["np.where(v[:i] > 0, v[:i], a[1, :i])", "np.clip(v[i:], -1, 1)", "v[:i].astype('float32')"],
    *[
        "v[i : i + 1] * v[:j]",
        "v[v > 0] * v[v > 2]",
        "v[v > 0][1:] - v[v > 0][:-1]",
        "np.diff(v[:j])",
    ],
    *[
        "(v[:i] * 1j + 1) ** 2",
        "np.round(v[:i], 1)",
        "np.isclose(v[:i], 0.3)",
        "np.arctan2(v[:i], 2)",
    ],
    "fnad.scipy.special.betaln(v[:i] ** 2, np.arange(1, i + 1))",
    # Reductions, running totals and products.
    *["v[:i].sum()", "a[:i, :j].sum(0)", "a[:i].sum(1, keepdims=True)", "v[v > 0].mean()"],
    *[
        "v[:j].max()",
        "a[:j].min(0)",
        "v[:j].argmax()",
        "a[:j, :j].argmin(1)",
        "v[:i].max(initial=0)",
    ],
    *["v[:i].prod()", "a[:i, :j].prod(0)", "v[:j].std()", "a[:j].var(0, ddof=1)", "np.ptp(v[:j])"],
    *["(v[:i] > 0).any()", "(v[:i] > 0).all()", "np.count_nonzero(v[:i] > 0)"],
    *["np.cumsum(v[i:])", "a[:i, :j].cumsum(1)", "np.cumprod(v[:j])", "np.cumprod(a[:i, :j], 0)"],
    *["a[i, :i] @ v[:i]", "a[:i, :j] @ v[:j]", "a[:i] @ a[:, :j]", "np.dot(v[i:], a[i:, :j])"],
    *["np.outer(v[:i], v[j:])", "np.vdot(v[:i], v[:i])", "np.inner(v[:i], a[:, :i])"],
    *["np.einsum('ij,j->i', a[:i, :j], v[:j])", "np.linalg.norm(v[:j])", "v[i : i + 3] @ v[:3]"],
    *["np.average(v[:j], weights=v[:j] ** 2)", "np.median(v[:j])", "np.nansum(v[:i])"],
    # Sorting, joining and shapes.
    *["np.searchsorted(np.sort(v[:i]), v)", "np.interp(v, np.sort(v[:j]), a[0, :j])"],
    *["np.trapezoid(v[:j], a[0, :j])", "np.gradient(v[: j + 2], np.arange(j + 2) ** 2)"],
    *["np.sort(v[:i])", "np.argsort(v[i:])", "np.sort(a[:i, :j], 0)", "np.sort(v[v > 0])[::-1]"],
    *["np.concatenate([v[:i], v[j:], v])", "np.append(v[v > 0], 1.0)", "np.vstack([a[:i], a[j:]])"],
    *["np.stack([v[:i], a[0, :i]], 1)", "np.array([v[:i], v[:i] ** 2])", "np.hstack([a[:i]] * 2)"],
    *["a[:i, :j].ravel()", "a[:i].reshape(-1, 4)", "a[:j, :j].T", "v[: 2 * i].reshape(i, 2)"],
    *[
        "np.flip(a[:i])",
        "np.broadcast_to(v[:i], (j, i))",
        "np.expand_dims(v[:i], 0)",
        "np.roll(v[:j], 2)",
    ],
    *["v[:i].shape[0]", "a[:i, :j].size", "v[v > 0].shape[0] * v", "v[:i].ndim", "np.size(a[:i])"],
    # Further indexing.
    *["v[:j][-1]", "v[i:][1:]", "v[v > 0][0]", "v[v > 0][np.array([0, -1])]", "a[:j][i][::-1][:j]"],
    *["v[:j][v[:j] > 0]", "v[np.arange(i)]", "v[v > 0][:i]", "a[np.arange(j), np.arange(j)]"],
    *["np.take(v[:j], i)", "v[:j][np.argsort(v[:j])]", "a[:j, :j][a[:j, :j] > 0]"],
    # Writes.
    *["y = v.copy(); y[:i] = 0; y", "y = v.copy(); y[i:j] *= a[0, i:j]; y"],
    *["y = v.copy(); y[1:j] = y[: j - 1]; y", "y = v.copy(); y[j::-1] = y[: j + 1] ** 2; y"],
    *[
        "y = a.copy(); y[i:, :j] -= np.outer(y[i:, 0], y[0, :j]); y",
        "y = a.copy(); y[:i, j] = v[:i]; y",
    ],
    *["y = v.copy(); y[v > 0] = np.cumsum(v[v > 0]); y", "y = v.copy(); y[:j] = v[i : i + 1]; y"],
    *["y = np.zeros(j); y[i] = v[0]; y[-1] += v[1]; y", "y = v[v > 0]; y[0] = 5; y *= 2; y"],
    *["y = v[:j].copy(); y[y < 0] = 0; y", "y = a.copy(); b = y[i:]; b[:, :j][1] = 7; y"],
    *["y = v[:j] * 1; y.sort(); y", "y = v.copy(); np.add.at(y, np.arange(j) // 2, v[:j]); y"],
    *["y = np.empty((j, i)); y[...] = v[:i]; y", "y = v[v > 0]; z = y[1:]; y += 1; z"],
    "y = a[:, :1].copy(); y[i, : j // 4] = v[: j // 4]; y",
    # Loops, branches and calls.
    "lax.while_loop(lambda c: c.shape[0] > i, lambda c: np.sin(c[1:]), v[:j])",
    "lax.fori_loop(0, j, lambda k, c: np.append(c, c.sum() * v[k]), v[:i])",
    "lax.fori_loop(0, 3, lambda k, c: c[c > c.min()] * 1.5, v)",
    "lax.fori_loop(0, j, lambda k, c: fnad.at(c)[k].set(c.sum() + v[k]), np.zeros(j))",
    "lax.fori_loop(0, 3, lambda k, c: np.sin(c) * a[k, :i], v[:i])",
    "lax.scan(lambda c, x: (c * x, c), 1.0, v[:j], reverse=True)",
    "lax.scan(lambda c, x: (c + x.sum(), c * x), 0.5, a[:j, :i], reverse=True)",
    "lax.map(lambda k: v[k : k + 3] ** 2, np.arange(j))",
    "lax.cond(v[0] > 0, lambda: v[:i] ** 2, lambda: v)",
    "lax.cond(i > 2, lambda x: np.tanh(x), lambda x: x[::2], v[:j])",
    *["fnad.jit(lambda x: x[1:] * x.sum())(v[:j])", "fnad.checkpoint(np.tanh)(v[:j])[1:]"],
    "fnad.grad(lambda x: (x[1:] * x[:-1]).sum())(v[:j] ** 2)",
]
INTEGERS = [(3, 5), (1, 4), (0, 2)]


def loss_of(f):
    def loss(v, a, i, j):
        parts = [
            y
            for y in fnad.tree.leaves(f(v, a, i, j))
            if np.asarray(1, getattr(y, "dtype", int)).dtype.kind in "fc"
        ]
        return sum((fnp.sin(y.real + 0.3).sum() for y in parts), v[0] * a[0, 0])

    return loss


def plain(source):
    f = function_of(source)
    f.__globals__["lax"] = python_lax
    return f


@pytest.mark.parametrize("source", SOURCES)
def test_jit_gives_the_plain_result(source):
    compiled = fnad.jit(function_of(source))
    for i, j in INTEGERS:
        assert_same(compiled(V, A, i, j), plain(source)(V, A, i, j))
    assert compiled.cache_info().misses == 1


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_the_gradient_is_that_of_the_plain_run(source):
    """Outside jit the lengths are known, so that gradient uses none of what is tested here."""
    compiled = fnad.jit(fnad.grad(loss_of(function_of(source)), (0, 1)))
    for i, j in INTEGERS:
        assert_same(
            compiled(V, A, i, j), fnad.grad(loss_of(plain(source)), (0, 1))(V, A, i, j), 1e-6
        )


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_under_the_other_transforms(source):
    loss, known = loss_of(function_of(source)), loss_of(plain(source))
    vs, (starts, stops) = (
        np.stack([V, V[::-1] * 1.01 if "v > 2" in source else -V[::-1], V * 0.9]),
        np.array(INTEGERS).T,
    )
    for transform in (fnad.jacfwd, fnad.hessian, lambda f: fnad.jacrev(fnad.grad(f))):
        want = transform(known)(V, A, 3, 5)
        assert_same(fnad.jit(transform(loss))(V, A, 3, 5), want, 1e-5)
        assert_same(transform(fnad.jit(loss))(V, A, 3, 5), want, 1e-5)
    looped = [fnad.value_and_grad(known)(v, A, i, j) for v, (i, j) in zip(vs, INTEGERS)]
    values, gradients = map(np.array, zip(*looped))
    batched = fnad.vmap(fnad.value_and_grad(loss), (0, None, 0, 0))
    for run in (batched, fnad.jit(batched)):
        assert_same(run(vs, A, starts, stops), (values, gradients), 1e-6)
    total = lambda vs, *args: fnad.vmap(loss, (0, None, 0, 0))(vs, *args).sum()
    assert_same(fnad.jit(fnad.grad(total))(vs, A, starts, stops), gradients, 1e-6)


bounds = st.integers(-12, 12) | st.sampled_from([-(2**63), 2**63 - 1])
STEPS = [1, 2, 5, -1, -3]
SLICERS = {
    step: fnad.jit(
        lambda v, n, a, b, s=step: [x[key] for x in (v, v[:n]) for key in np.s_[a:b:s, a::s, :b:s]]
    )
    for step in STEPS
}


@given(st.integers(0, 8), bounds, bounds, st.sampled_from(STEPS))
def test_slices_follow_pythons_rules(n, a, b, step):
    assert_same(SLICERS[step](V, n, a, b), SLICERS[step].__wrapped__(V, n, a, b))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("v[:i] + v[:j]", ValueError, r"could not be broadcast together with shapes \(3,\) \(5,\)"),
        (
            "np.zeros(i) + v",
            ValueError,
            r"could not be broadcast together with shapes \(3,\) \(8,\)",
        ),
        ("(np.ones(i) * np.ones(j)).sum()", ValueError, "could not be broadcast"),
        ("v[v > 0] * v[v < 0]", ValueError, r"shapes \(5,\) \(3,\)"),
        ("v[:i] @ v[:j]", ValueError, r"\(3,\) and \(5,\) are not aligned"),
        ("y = v.copy(); y[:i] = v[:j]; y", ValueError, r"from shape \(5,\) into shape \(3,\)"),
        ("y = v.copy(); y[v > 0] = v[:i]; y", ValueError, r"from shape \(3,\) into shape \(5,\)"),
        ("y = v[:i].copy(); y[...] = v[:j]; y", ValueError, r"shape \(5,\) into shape \(3,\)"),
        ("np.stack([v[:i], v[:j]])", ValueError, "must match"),
        ("v[:j].reshape(2, -1)", ValueError, "cannot reshape array of size 5"),
        ("v[j:i].max()", ValueError, "zero-size array"),
        ("v[j:i].argmin()", ValueError, "empty|zero-size"),
        ("np.zeros(i - j)", ValueError, "negative dimensions"),
        ("v[:i][j]", IndexError, "index 5 is out of bounds for axis 0 with size 3"),
        ("a[:, :i][0][-j]", IndexError, "index -5 is out of bounds for axis 0 with size 3"),
        ("v[:i][np.array([0, 3])]", IndexError, "index 3 is out of bounds for axis 0 with size 3"),
        ("v[j:i][np.array([0])]", IndexError, "index 0 is out of bounds for axis 0 with size 0"),
        ("v[:i][v[:j] > 0]", IndexError, "boolean index did not match"),
        ("v[None][i]", IndexError, "index 3 is out of bounds for axis 0 with size 1"),
        ("np.broadcast_to(v, (2, 8))[i, j]", IndexError, "index 3 is out of bounds"),
    ],
)
def test_lengths_that_disagree_raise_what_numpy_does(source, error, message):
    with pytest.raises(error):
        plain(source)(V, A, 3, 5)
    with pytest.raises(error, match=message):
        fnad.jit(function_of(source))(V, A, 3, 5)


@pytest.mark.parametrize(
    "source",
    ["np.fft.fft(v[:i])", "np.linalg.inv(a[:i, :i])", "np.convolve(v[:i], v)", "np.pad(v[:i], 1)"],
)
def test_an_operation_that_cannot_take_such_a_length_says_so(source):
    name = source.split("(")[0].replace("np.", "numpy.")
    with pytest.raises(errors.TracedValueError, match=rf"{name} cannot take .* only at run time"):
        fnad.jit(function_of(source))(V, A, np.int64(3), 5)
    assert_same(fnad.jit(function_of(source))(V, A, 3, 5), plain(source)(V, A, 3, 5))
    in_loop = lambda v: lax.fori_loop(
        1, 4, lambda i, c: c + abs(function_of(source)(v, fnp.asarray(A), i, 0)).sum(), 0.0
    )
    assert_same(in_loop(V), sum(abs(plain(source)(V, A, i, 0)).sum() for i in range(1, 4)))


def test_a_window_has_a_fixed_length_where_the_index_shows_it():
    shapes = []

    def step(i, total):
        shapes.append((fnp.asarray(V)[i : i + 3].shape, fnp.asarray(A)[i - 1 : i + 2, i].shape))
        return total

    fnad.jit(lambda x: lax.fori_loop(1, 6, step, x))(0.0)
    assert set(shapes) == {((3,), (3,))}


def test_a_write_under_the_same_mask_needs_no_length():
    def f(x):
        y = x.copy()
        y[(x > 0) & (x < 2)] = np.sqrt(x[(x > 0) & (x < 2)])
        return y

    assert fnad.trace(f, V)._program.has_fixed_shapes


def test_vmap_stacks_results_only_if_their_lengths_agree():
    window = fnad.vmap(lambda i: fnp.asarray(V)[i : i + 3])
    for run in (window, fnad.jit(window)):
        assert_same(run(np.array([0, 4])), np.stack([V[:3], V[4:7]]))
        with pytest.raises(errors.ShapeError, match="lengths differ between examples"):
            run(np.array([0, 6]))


def test_a_result_outlives_later_calls_and_owns_its_memory():
    positive = fnad.jit(lambda x: (x[x > 0],) * 2)
    first, same = positive(V)
    positive(-V)
    same[:] = 0
    assert_same(first, V[V > 0])
    assert first.flags.owndata
    assert not is_fixed(fnad.eval_shape(positive, V)[0].shape)


def test_a_long_sum_is_as_accurate_as_numpys():
    x = np.full(3_000_001, 0.1, np.float32)
    assert fnad.jit(lambda x, n: x[:n].sum())(x, len(x) - 2) == pytest.approx(x[:-2].sum(), 1e-6)


def test_a_reversed_slice_that_may_be_empty():
    def f(a, lax):
        step = lambda i, s: (
            s + np.sin((a[i - 1 :: -1, i + 1 : 1] ** 2).sum() + a[i - 1 :: -1].sum())
        )
        return lax.fori_loop(0, 4, step, 0.0, checkpoint=True)

    assert_same(fnad.jit(lambda a: f(a, lax))(A), f(A, python_lax))


def test_an_inner_loops_result_of_run_time_length_may_get_no_cotangent():
    def f(x, k):
        def step(i, state):
            z, d = state
            z[1:][-i % 6][:k:2] *= np.sin(d.sum())
            return z, d

        return lax.fori_loop(1, 4, step, (np.outer(x, x), x[: k + 1] * 0.6))[0].sum()

    batched = lambda xs: fnad.vmap(f)(xs, np.array([1, 3])).sum()
    fnad.check_grads(batched, [np.stack([V, -V])], order=1)


def test_a_maximum_is_found_among_values_that_are_computed_again(monkeypatch):
    """The forward loop is run by NumPy and the backward loop compiled, so their sines differ."""

    def f(x):
        def step(i, state):
            y, s = state
            y[-2] *= np.sin(np.append(np.sin(y[::-1][i - 1 :: 2] * 1.5), s).max())
            return y, s

        return lax.fori_loop(1, 4, step, (x * 0.9, x[0] * 0.1))[0][-2]

    seen = []
    only_the_first = lambda body: seen.append(body) or 9 * (body is seen[0])
    monkeypatch.setattr(native, "_steps_worth_replaying", only_the_first)
    for x in np.random.default_rng(0).uniform(-1, 1, (20, 300)):
        seen.clear()
        assert_same(fnad.grad(f)(x), fnad.jacfwd(f)(x))
