"""Random programs of views and writes, run beside real NumPy under every transform."""

import contextlib
import functools

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import fnad
import fnad.numpy as fnp
from fnad.errors import MutationError
from tests.oracles import assert_same, normal

# Programs are drawn by running them, which makes shrinking too slow to be of use.
EXAMPLES = settings(max_examples=4 * settings().max_examples, phases=[Phase.generate])
PLAIN = normal(3, 4, seed=5)


def run(program, x, i):
    """Each step picks from `arrays`, and may add to it. `i` is 0 or 1, and may be traced."""
    arrays = [x.copy("K"), x.T * 2, fnp.zeros((2, 3)), fnp.asarray(PLAIN.T.copy("K"))]
    for step in program:
        made = step(arrays, x, i)
        if made is not None:
            arrays.append(made)
    return arrays


def basic_indices(shape):
    # Most that Hypothesis draws by itself select nothing.
    spans = st.sampled_from([slice(None), slice(1, None), slice(None, None, -1), slice(0, 9, 2)])
    usual = st.tuples(*[spans | spans | st.just(-1) if n else spans for n in shape])
    return usual | hnp.basic_indices(shape, allow_newaxis=True)


@st.composite
def fancy_indices(draw, shape):
    """Arrays, lists and masks, with integers and slices among them."""
    length, index = draw(st.integers(1, 3)), []
    for n in shape[: draw(st.integers(1, len(shape)))]:
        positions = st.lists(st.integers(-n, n - 1), min_size=length, max_size=length)
        mask = st.permutations([True] * min(length, n) + [False] * (n - length)).map(np.array)
        choices = [positions, positions.map(np.array), st.slices(n), st.integers(-n, n - 1)]
        index.append(draw(st.one_of(*choices, *[mask] * (n >= length))))
    return tuple(index)


@st.composite
def places(draw, shape):
    """A function from the integer `i` to an index."""
    kind = draw(st.sampled_from(["basic", "basic", "fancy", "traced", "traced array"]))
    if kind == "basic" or min(shape, default=0) == 0:
        index = draw(basic_indices(shape))
        place = lambda i: index
    elif kind == "fancy":
        index = draw(fancy_indices(shape))
        place = lambda i: index
    else:
        axis = draw(st.integers(0, len(shape) - 1))
        offset = 0 if kind == "traced" else np.array([0, -1])
        place = lambda i: (*[slice(None)] * axis, (i + offset) % shape[axis])
    note(f"{kind} index into {shape}: {place(1)}")
    return place


@st.composite
def derivations(draw, shape):
    """A function of an array and `i` that gives a view or a copy."""
    order, place = draw(st.sampled_from("CCFA")), draw(places(shape))
    axes, lengths = draw(st.permutations(range(len(shape)))), draw(st.permutations(shape))
    options = [
        lambda a, i: a[place(i)],
        lambda a, i: a[place(i)],
        lambda a, i: a.T,
        lambda a, i: a.transpose(axes),
        lambda a, i: a.reshape(-1, order=order),
        lambda a, i: a.reshape((*lengths, 1), order=order),
        lambda a, i: a.ravel(order),
        lambda a, i: a.ravel("K"),
        lambda a, i: a.copy(order),
        lambda a, i: a * 1.5,
        lambda a, i: np.flip(a),
        lambda a, i: np.squeeze(a),
        lambda a, i: np.atleast_2d(a),
        lambda a, i: np.zeros_like(a),
        lambda a, i: fnp.asarray(a, order=order),
        lambda a, i: a.astype(float, copy=False),
        lambda a, i: a.view(),
    ]
    if len(shape) > 1:
        options += [lambda a, i: a.diagonal(), lambda a, i: np.concatenate([a, a])]
    return draw(st.sampled_from(options[:6]) | st.sampled_from(options))


@st.composite
def writes(draw, shape):
    """A function that writes `source(shape)` to an array."""
    place = draw(places(shape))

    def store(a, source, i):
        a[place(i)] = source(np.shape(a[place(i)]))

    def add(a, source, i):
        a[place(i)] += source(np.shape(a[place(i)]))

    def scale(a, source, i):
        a *= source(a.shape)

    def mask(a, source, i):
        a[source(a.shape) > a] = source(())

    def scale_by_mask(a, source, i):
        a[a > 0.1] *= source(())

    def out(a, source, i):
        np.sin(source(a.shape), out=a, where=a < 0.3)

    def add_at(a, source, i):
        a += 0  # Unlike `ufunc.at`, this refuses a read-only array.
        np.add.at(a, place(i), fnp.copy(source(np.shape(a[place(i)]))))

    return draw(st.sampled_from([store, store, add, scale, mask, scale_by_mask, out, add_at]))


def fitted(a, shape):
    """`a` itself, or a corner of it, if that has `shape`: so source and target may overlap."""
    if a.ndim == len(shape) and all(have >= want for have, want in zip(a.shape, shape)):
        return a[tuple(slice(have - want, None) for have, want in zip(a.shape, shape))]
    return a.mean() if a.size else np.float64(2)


@st.composite
def programs(draw, x):
    program = []
    for _ in range(draw(st.integers(6, 14))):
        arrays = run(program, x, 0)
        usable = [k for k, a in enumerate(arrays) if isinstance(a, np.ndarray)]
        k = draw(st.sampled_from(usable[-1:] * len(usable) + usable))
        if draw(st.booleans()) or not arrays[k].flags.writeable:
            derive = draw(derivations(arrays[k].shape))
            note(f"{len(arrays)} = from {k} by line {derive.__code__.co_firstlineno}")
            program.append(lambda arrays, x, i, k=k, derive=derive: derive(arrays[k], i))
            continue
        write, j = draw(writes(arrays[k].shape)), draw(st.integers(-1, len(arrays) - 1))
        note(f"{write.__name__} to {k} from {j}")

        def step(arrays, x, i, k=k, j=j, write=write):
            write(arrays[k], functools.partial(fitted, x if j < 0 else arrays[j]), i)

        program.append(step)
    return program


@st.composite
def functions(draw):
    x = normal(*draw(hnp.array_shapes(min_dims=1, max_dims=3, min_side=2, max_side=4)))
    axes = draw(st.permutations(range(x.ndim)))
    x = x.transpose(axes)
    return functools.partial(run, draw(programs(x))), x


@contextlib.contextmanager
def unless_layout_matters():
    """Where fnad does not know NumPy's layout, it may refuse a program that depends on it."""
    try:
        yield
    except MutationError as error:
        if "may or may not" not in str(error) and "layout that is unknown" not in str(error):
            raise


@EXAMPLES
@given(functions(), st.integers(0, 1))
def test_derivatives_of_views_and_writes(case, i):
    f, x = case
    direction, step = normal(*x.shape, seed=1), 1e-6
    moved = [f(np.add(x, h * direction, out=np.empty_like(x)), i) for h in (step, -step)]
    slopes = [(ahead - behind) / (2 * step) for ahead, behind in zip(*moved)]
    with unless_layout_matters():
        values, tangents = fnad.jvp(lambda x: f(x, i), (x,), (direction,))
        assert_same(values, f(x, i))
        again, pullback = fnad.vjp(lambda x: f(x, i), x)
        assert_same(again, values)
        weights = [normal(*np.shape(value), seed=2)[()] for value in values]
        forward = sum(np.sum(w * t) for w, t in zip(weights, tangents))
        assert np.sum(pullback(weights)[0] * direction) == pytest.approx(forward, abs=1e-9)
        for tangent, slope in zip(tangents, slopes):
            np.testing.assert_allclose(tangent, slope, rtol=1e-4, atol=1e-5)


@EXAMPLES
@given(functions(), st.sampled_from([(0, 0), (0, None)]))
def test_vmap_of_views_and_writes(case, in_axes):
    f, x = case
    other = np.multiply(x, -0.5, out=np.empty_like(x))
    slowest_first = np.argsort(x.strides)[::-1]
    batch = np.stack([x.transpose(slowest_first), other.transpose(slowest_first)])
    batch = batch.transpose(0, *(np.argsort(slowest_first) + 1))
    i = np.arange(2) if in_axes[1] == 0 else 1
    want = zip(f(x, np.broadcast_to(i, 2)[0]), f(other, 1))
    with unless_layout_matters():
        assert_same(fnad.vmap(f, in_axes)(batch, i), [np.stack(pair) for pair in want])


@EXAMPLES
@given(functions(), st.integers(0, 1))
def test_jit_of_views_and_writes(case, i):
    f, x = case
    with unless_layout_matters():
        assert_same(fnad.jit(f)(x, i), f(x, i))
        gradient = fnad.grad(lambda x, i: sum(np.sum(np.sin(a)) for a in f(x, i)))
        assert_same(fnad.jit(gradient)(x, i), gradient(x, i), rtol=1e-9)


@st.composite
def indexed(draw):
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3))
    options = [basic_indices(shape), st.booleans()]
    options += [hnp.arrays(bool, shape[:rank]) for rank in range(1, len(shape) + 1)]
    if min(shape, default=0):
        options += [fancy_indices(shape)] * 3 + [hnp.integer_array_indices(shape)]
    index = draw(st.one_of(options))
    items = list(index) if isinstance(index, tuple) else [index]
    for extra in draw(st.lists(st.sampled_from([None, ..., True, 3]), max_size=2)):
        items.insert(draw(st.integers(0, len(items))), extra)
    return normal(*shape), tuple(items)


@EXAMPLES
@given(indexed())
def test_indexing_is_numpys(case):
    x, index = case
    try:
        part = x[index]
    except IndexError:
        with pytest.raises(IndexError):
            fnad.jit(lambda x: x[index])(x)
        return

    def read_and_write(x, new, index=index):
        y, z = x.copy(), x.copy()
        y[index] = new
        z[index] = -1
        return x[index], y, z, np.int64(isinstance(x[index], np.ndarray))

    new = normal(*part.shape, seed=1)
    want = read_and_write(x, new)
    assert_same(fnad.vjp(read_and_write, x, new)[0], want)
    integers = [k for k, item in enumerate(index) if np.asarray(item).dtype.kind == "i"]

    def with_traced_index(x, new, traced):
        return read_and_write(x, new, tuple(traced.get(k, item) for k, item in enumerate(index)))

    assert_same(fnad.jit(with_traced_index)(x, new, {k: index[k] for k in integers}), want)
