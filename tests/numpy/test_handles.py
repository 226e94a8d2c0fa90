"""What a traced array promises: what stays known, which writes raise, and what is never dropped."""

import copy
import functools
import math
import operator
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import fnad
import fnad.numpy as fnp
from fnad import errors
from fnad.core.backend import HOST
from tests.oracles import assert_same, check_function, normal, without_source

x0, m0 = normal(4), normal(3, 4)

TRANSFORMS = {
    "vjp": lambda f, x: fnad.vjp(f, x)[0],
    "jvp": lambda f, x: fnad.jvp(f, (x,), (x,))[0],
    "jit": lambda f, x: fnad.jit(f)(x),
    "vmap": lambda f, x: fnad.tree.map(lambda y: y[0], fnad.vmap(f)(x[None])),
}


@pytest.fixture(params=TRANSFORMS.values(), ids=TRANSFORMS)
def under(request):
    """`under(f, x)` is `f(x)`, as computed inside each transform."""
    return request.param


def statement(source):
    """A function of `x` that runs `source`, with `y` a copy of `x`, and returns `y`."""

    def function(x):
        names = {"np": np, "fnp": fnp, "math": math, "x": x, "y": x.copy(), "plain": np.ones(4)}
        exec(source, names)
        return names["y"]

    return function


class TestKnownValues:
    def test_they_serve_as_shapes_conditions_and_inputs_of_any_library(self, under):
        def f(x):
            sizes = fnp.arange(1, 4) * 2
            sizes[0] += 1
            grid = fnp.eye(4) + fnp.linspace(0, 1, 4)
            if sizes.max() > 5 and float(grid[0, 1]) < math.sqrt(sizes[1]):
                x = scipy.linalg.expm(grid) @ x
            return fnp.ones(sizes[:2]) * x[[0, 1, 2, 3][sizes[0]]] + x[:3][sizes > 3].sum()

        assert_same(under(f, x0), f(x0))

    def test_they_outlive_the_trace(self, under):
        table = functools.cache(lambda: fnp.arange(4.0) ** 2)
        for _ in range(2):
            assert_same(under(lambda x: x * table()[::-1], x0), x0 * [9, 4, 1, 0])
        assert_same(np.cos(table()) + table()[1], np.cos([0, 1, 4, 9.0]) + 1)
        assert pickle.loads(pickle.dumps(table())).tolist() == [0, 1, 4, 9]
        with pytest.raises(errors.MutationError, match="made outside"):
            under(lambda x: table().__setitem__(0, x[0]), x0)

    def test_a_library_may_write_to_them(self, under):
        def f(x):
            table = fnp.zeros((2, 2), order="F")
            column, before = table.T.ravel()[:2], x[0] * table
            np.random.default_rng(0).random(out=np.asarray(table))
            column[0] = x[1]
            return before, table

        assert_same(under(f, x0), f(x0))

    def test_what_numpy_makes_of_them_has_numpys_layout(self, under):
        def f(x):
            sums = [np.cumsum(a, 0) for a in (fnp.eye(2, 3).T.copy(), fnp.eye(2, 3).copy("F"))]
            for total in sums:
                total.ravel()[1] = x[0]
            return sums

        assert_same(under(f, x0), f(x0))

    def test_plain_data_of_any_kind_is_left_to_numpy(self, under):
        def f(x):
            names = fnp.ravel(fnp.where([True, False], "a", "b"))
            assert fnp.atleast_2d(names).tolist() == [["a", "b"]]
            assert fnp.full(2, None).tolist() == [None, None]
            assert fnp.flip(np.ma.masked_less([0, 1], 1)).mask.tolist() == [False, True]
            return x

        under(f, x0)

    def test_outside_a_transform_all_is_numpys(self):
        assert (
            type(fnp.zeros(2)) is type(fnp.r_[1, 2]) is type(fnp.vectorize(abs)(x0)) is np.ndarray
        )
        assert fnp.float64 is np.float64
        assert fnp.add == np.add
        assert set(np.__all__) - set(dir(fnp)) <= {"core", "f2py"}

    def test_one_that_aliases_a_plain_array_writes_through_but_refuses_traced_values(self, under):
        plain = np.zeros(4)

        @without_source
        def f(x):
            shared = fnp.asarray(plain)
            shared[1:].reshape(3, 1)[1] += 2
            plain[0] = 1
            seen = x * shared
            with pytest.raises(errors.MutationError, match="shares memory with a plain array"):
                shared[1:][0] = x[0]
            return seen

        assert_same(under(f, x0), x0 * [1, 0, 2, 0])
        assert plain.tolist() == [1, 0, 2, 0]


class TestWrites:
    @pytest.mark.parametrize(
        "source",
        [
            "x[0] = 1",
            "x += 1",
            "x[1:].T[0] = 1",
            "np.sin(x, out=x)",
            "np.add.at(x, 0, 1)",
            "x.sort()",
            "x.flat[0] = 1",
            "np.copyto(fnp.asarray(x), 1)",
        ],
    )
    def test_the_caller_sees_those_to_an_argument(self, under, source):
        ours, theirs = x0.copy(), x0.copy()
        assert_same(under(statement(source), ours), statement(source)(theirs))
        assert_same(ours, theirs)

    def test_an_argument_keeps_its_shape(self, under):
        with pytest.raises(errors.MutationError, match=r"x = x\.reshape"):
            under(statement("x.shape = 2, 2"), x0.copy())

    @pytest.mark.parametrize("write", [np.copyto, lambda a, b: np.add(a, b, out=a)])
    def test_an_argument_that_is_not_differentiated_takes_them_too(self, write):
        fnad.grad(lambda x, data: (write(data, x), x)[1])(1.0, ours := x0.copy())
        write(theirs := x0.copy(), 1.0)
        assert_same(ours, theirs)

    @pytest.mark.parametrize("source", ["outer[0] = 1", "outer += x", "np.add.at(outer, 0, 1)"])
    def test_an_array_from_outside_takes_them_unless_values_are_hidden(self, under, source):
        def f(x, under):
            outer = x * 2
            under(lambda x: exec(source, {"np": np, "outer": outer, "x": x}), x)
            return outer

        if under in (TRANSFORMS["vmap"], TRANSFORMS["jit"]):
            with pytest.raises(errors.MutationError, match="made outside"):
                fnad.vjp(lambda x: f(x, under), x0)
        else:
            assert_same(fnad.vjp(lambda x: f(x, under), x0)[0], f(x0, operator.call))

    @pytest.mark.parametrize(
        "source", ["plain += x", "np.sin(x, out=plain)", "np.add.at(plain, 0, x[0])"]
    )
    def test_a_plain_array_cannot_take_a_traced_value(self, under, source):
        with pytest.raises(errors.MutationError, match=r"fnad\.numpy"):
            under(statement(source), x0)

    def test_a_scalar_is_rebound(self, under):
        def f(x):
            y = x.copy()
            first = total = y[0]
            total += 1
            y[0] = 5
            return first, total, y

        assert_same(under(f, x0), f(x0))

    def test_results_alias_nothing(self):
        for results in (
            fnad.jit(lambda x: (x, x, x[:2]))(x0),
            fnad.vjp(lambda x: (x, x, x.T), x0)[0],
        ):
            arrays = [x0, *results]
            assert sum(np.shares_memory(a, b) for a in arrays for b in arrays) == len(arrays)

    @pytest.mark.parametrize(
        "flatten", [lambda a: a.reshape(-1), lambda a: a[0].ravel(), fnp.ascontiguousarray]
    )
    def test_a_reshape_of_unknown_layout_fails_only_where_that_matters(self, under, flatten):
        def f(x, look_back=False):
            base = np.tile(x.T, 2)
            flat = flatten(base)
            flat[0] = 1
            return base if look_back else flat

        assert_same(under(f, m0), f(m0))
        with pytest.raises(errors.MutationError, match="may or may not"):
            under(functools.partial(f, look_back=True), m0)

    @pytest.mark.parametrize("index", ["1", "1:", ":, 0", "[0]", "None, 1"])
    def test_a_transposed_view_sees_a_write_to_its_own_part(self, index):
        source = f"z = np.outer(x, y).reshape(2, 2, 4); v = z.T; v[{index}] = x[0]; y = v, z"
        check_function(statement(source), x0)

    def test_views_survive_a_change_of_shape(self):
        source = "v = y[1:]; y.shape = 2, 2; v[1] = 7; y[0, 1] *= v[2]; y += v[0]"
        check_function(statement(source), x0)

    @pytest.mark.parametrize(
        "source",
        [
            "y[x > 0] += 1",
            "m = x < 0; y[m] *= x[0] * y[m] - 2",
            "y[x > 0] = fnp.log(x[x > 0]) + np.hypot(1 / y[x > 0], x[1]) ** 2",
            "t = u = x[x > 0]; t -= 1; y[x > 0] = u",
            "z = np.outer(x, x); z[x > 0, :] = x[::-1] * z[x > 0] + x[None]; y = z",
            "z = fnp.zeros(4, int); z[x > 0] += 1; y = z",
            "y[x[0] > 0] = 3; y[x[1] > 0] *= 2",
            "y[x[0] > 0] += 1",
            "y.reshape(2, 2)[:, x[:2] > 0] *= 2",
            "y.reshape(2, 2)[..., x[:2] > 0] *= np.array([[2], [3]])",
            "y.reshape(2, 1, 2)[:, x.reshape(2, 2)[:1] > 0] += x[:2, None]",
            "y[np.where(x < 0)] = 0",
            "i = np.flatnonzero(x > 0); y[i] = np.log(x[i]) + i",
            "i, j = np.nonzero(x.reshape(2, 2) > 0); y.reshape(2, 2)[i, j] *= i - 2 * j",
            "y.reshape(2, 2)[..., np.where(x[:2] > 0)[0]] -= 1",
            "m = x > 0; y[m] = np.where(x[m] > 1.5, np.clip(x[m], 0, 1.7), np.zeros_like(x[m]))",
            "m = x > 0; y[m] = np.polyval(x, x[m]) + fnp.interp(x[m], [0, 4], x[:2])",
            "m = x > 0; z = (x + 2j)[m]; y[m] = z.conj().imag * z.real.astype(float).copy()",
            "z = np.outer(x, x); z[x > 0] /= x[x > 0][:, None] + z[x > 0][:, :1]; y = z",
        ],
    )
    def test_an_unknown_mask_serves_for_elementwise_work(self, source):
        x = np.array([1.0, -1, 2, -2])
        check_function(statement(source), x)
        if "int" not in source:
            gradient = fnad.grad(lambda x: statement(source)(x).sum())
            assert_same(fnad.jit(gradient)(x), gradient(x))

    @pytest.mark.parametrize(
        "source",
        [
            "y = x[x > 0]",
            "y[x > 0] = x[:2]",
            "y[:2] = x[x > 0]",
            "y *= x[x > 0].shape[0]",
            "y[x > 0] = x[x < 0]",
            "y[x > 0] += x[x < 0]",
            "y *= x[x > 0].sum()",
            "y[x > 0] += np.ones(2)",
            "y[x > 0] = np.cumsum(x[x > 0])",
            "y[x > 0] = x[x > 0][::-1]",
            "y *= x[x > 0] @ x[x > 0]",
            "y[x > 0] = x[x > 0][:1]",
            "np.clip(x[x > 0], 0, 1, y[:2])",
            "y[np.where(x[:2] > 0)] = 0",
            "y[np.where(x > 0)[0] + 1] = 0",
            "i = np.flatnonzero(x > 0); i += 1; y[i] = 0",
            "y.reshape(2, 2)[np.where(x.reshape(2, 2) > 0)[::-1]] = 0",
            "y.reshape(2, 2)[:, x[:2] > -2] *= np.array([2, 3])",
            "y.reshape(1, 2, 2)[0, :, x[:2] > -2] *= np.array([[2], [3]])",
        ],
    )
    def test_all_else_that_a_mask_selects_has_its_length_at_run_time(self, source):
        check_function(statement(source), np.array([1.0, -1, 2, -2]))

    @pytest.mark.parametrize(
        "source",
        [
            "y *= len(x[x > 0])",
            "y *= len(np.where(x > 0)[0])",
            "y[x > 0] = np.polyval(x[x > 0], 2)",
        ],
    )
    def test_python_cannot_have_that_length(self, source):
        x = np.array([1.0, -1, 2, -2])
        check_function(statement(source), x, static_shape=False)
        with pytest.raises(errors.TracedValueError, match="known only at run time"):
            fnad.jit(statement(source))(x)

    def test_an_inner_transform_keeps_what_it_read(self):
        def f(x):
            y = x.copy()
            y[0] = 2
            _, pullback = fnad.vjp(lambda s: s * y[1:][0] * y[2:], 1.0)
            y[1:] = 0
            return pullback(np.ones(2))[0]

        assert_same(TRANSFORMS["vjp"](f, x0), x0[1] * x0[2:].sum())


@pytest.mark.parametrize("mode", ["set", "add", "multiply", "min", "max"])
@pytest.mark.parametrize("index", [1, np.s_[:, 1:3], ([0, 2, 0], 1), m0 > 0])
def test_at_gives_an_updated_copy(mode, index):
    want, x = m0.copy(), m0.copy()
    if mode == "set":
        want[index] = 0.25
    else:
        getattr(np, {"min": "minimum", "max": "maximum"}.get(mode, mode)).at(want, index, 0.25)
    update = lambda x, value: getattr(fnad.at(x)[index], mode)(value)
    got = update(x, 0.25)
    assert type(got) is np.ndarray
    assert_same((got, x), (want, m0))
    check_function(update, x, np.array(0.25))


LOOPS = {
    "elements": "for i in range(1, n): a[i, 0] = np.sin(a[i - 1, 0]) * x[i]",
    "added": "for i in range(1, n): a[i, 1] += a[i - 1, 1] + x[i]",
    "rows": "for i in range(1, n): a[i] += a[i - 1] * x[i]",
    "iterated": "for row, xi in zip(a, x): row *= xi",
    "chained": "for i in range(1, n): a[i][0] = a[i - 1][0] * x[i]",
    "slice": "b = a[:, 1]\nfor i in range(1, n): b[i] = b[i - 1] * x[i]",
    "transposed": "for i in range(1, n): a.T[:, i] = a.T[:, i - 1] * x[i]",
    "transposed slice": "for i in range(1, n): a.T[::-1, i : i + 1] *= x[i]",
    "reshaped": "b = a.reshape(-1)\nfor i in range(1, n): b[i] = b[i - 1] * x[i]",
    "flat": "for i in range(1, n): a.flat[i] = a.flat[i - 1] * x[i]",
    "fancy": "for i in range(1, n): a[[i, i - 1], 0] += a[[i - 1, i], 1] * x[i]",
    "at": "for i in range(1, n): np.add.at(a, ([i, i], 0), x[i])",
}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_filling_an_array_allocates_in_proportion_to_its_size(loop, monkeypatch):
    allocated = []

    def counted(kernel, *args, **params):
        result = kernel(*args, **params)
        if not any(np.may_share_memory(result, arg) for arg in args):
            allocated[-1] += np.size(result)
        return result

    for primitive in fnad.registry.primitives.values():
        monkeypatch.setitem(HOST, primitive, functools.partial(counted, HOST[primitive]))

    def f(x):
        a = fnp.ones((len(x), 2))
        exec(loop, {"np": np, "a": a, "x": x, "n": len(x)})
        return a.sum()

    for n in (20, 200):
        allocated.append(0)
        fnad.grad(f)(np.full(n, 0.5))
    assert 0 < allocated[1] < 12 * allocated[0]


class TestPlainArraysChangedAfterUse:
    @pytest.mark.parametrize("size", [3, 10_000])
    def test_an_argument_edited_under_another_name(self, size):
        def f(a, b):
            total = (a * a * b).sum()
            x[:] = weights[:] = 0
            return total

        x, weights = np.full(size, 3.0), np.full(size, 2.0)
        assert_same(fnad.grad(f)(x, weights), np.full(size, 12.0))

    @pytest.mark.parametrize("size", [3, 5000])
    def test_a_refilled_scratch_buffer(self, under, size):
        def f(x):
            scratch, total = np.empty(size), 0
            for k in range(3):
                scratch[:] = k + 1
                np.add.at(scratch, 0, 1)
                total += (x[k] * scratch).sum()
            return total

        want = np.array([size + 1, 2 * size + 1, 3 * size + 1, 0.0])
        assert_same(under(fnad.grad(f), x0), want)

    def test_a_refilled_index(self, under):
        def f(x):
            index, y = np.array([0]), x.copy()
            first = x[index] ** 2
            y[index] = 0
            index[0] = 1
            return (first + 3 * x[index] + y.sum())[0]

        assert_same(under(fnad.grad(f), x0), np.array([2 * x0[0], 4, 1, 1]))

    def test_an_argument_edited_before_the_pullback(self):
        x = x0.copy()
        _, pullback = fnad.vjp(lambda x: x * x, x)
        x[:] = 0
        assert_same(pullback(np.ones(4))[0], 2 * x0)


class TestNothingDropsADerivative:
    @pytest.mark.parametrize(
        ("source", "cure"),
        [
            ("float(x[0])", "stop_gradient"),
            ("complex(x[0])", "stop_gradient"),
            ("math.sin(x[0])", "np.sin for math.sin"),
            ("np.asarray(x)", "asarray from fnad.numpy"),
            ("np.array([x[0], x[1]])", "asarray from fnad.numpy"),
            ("np.sum([x, x])", "asarray from fnad.numpy"),
            ("np.float64(x[0])", "fnad.numpy"),
            ("np.r_[x, 1]", "asarray from fnad.numpy"),
            ("plain.dot(x)", "plain @ x"),
            ("plain[0] = x[0]", "fnad.numpy"),
            ("plain[:] = x", "fnad.numpy"),
            ("plain.fill(x[0])", "fnad.numpy"),
            ("import pickle; pickle.dumps(x)", "Return it"),
        ],
    )
    def test_conversions_raise_and_name_the_cure(self, under, source, cure):
        with pytest.raises(errors.TracedValueError, match=cure):
            under(statement(source), x0)

    def test_without_source_a_plain_array_cannot_be_indexed_by_a_traced_one(self):
        for index in (np.int64(1), np.array([1]), x0 > 0):
            with pytest.raises(errors.TracedValueError, match=r"plain\[x\]"):
                fnad.jit(without_source(lambda index: x0[index]))(index)

    def test_a_polynomial_does_not_lose_a_leading_zero(self):
        value = lambda c: np.poly1d(c)(2.0)
        assert_same(fnad.grad(value)(np.ones(3)), np.array([4.0, 2, 1]))
        with pytest.raises(errors.FnadError):
            fnad.grad(value)(np.array([0.0, 1, 1]))

    def test_its_bits_are_not_to_be_had(self):
        with pytest.raises(errors.TracedValueError, match="stop_gradient"):
            fnad.grad(lambda x: x.view(int).view(float).sum())(x0)

    def test_printing_shows_the_value(self):
        def show(x):
            return str(x), repr(x), f"{x[0]:.3f}", np.array2string(x, precision=2), np.array_repr(x)

        seen = []
        fnad.grad(lambda x: seen.append(show(x)) or x.sum())(x0)
        assert seen == [show(x0)]

    def test_copies_and_lists_keep_it(self):
        check_function(lambda x: (copy.copy(x), copy.deepcopy([x]), sum(x.tolist())), x0)


@pytest.mark.parametrize("name", ["jit", "vmap"])
def test_without_source_a_branch_on_an_unknown_value_names_the_cures(name):
    @without_source
    def f(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(errors.TracedBoolError, match=r"(?s)np\.where.*lax\.cond"):
        TRANSFORMS[name](f, x0)


def test_a_size_that_is_unknown_names_the_cure():
    with pytest.raises(errors.TracedValueError, match=r"(?s)np\.eye.*`n`.*static_argnums"):
        fnad.jit(lambda n: fnp.eye(2, n))(np.int64(3))


QUESTIONS = [
    "y.strides, y.T.strides, y[::-2, None].strides[::2], y.T.copy('K').strides",
    "[(a.flags.c_contiguous, a.flags['F'], np.isfortran(a)) for a in (y, y.T, y[:, :2], y[:1])]",
    "y.base is None, y[1:][0].base is y, y.flags.owndata, y.T.flags.owndata",
    "y.flags.writeable, y.diagonal().flags.writeable, y.itemsize, y.nbytes, y.device, len(y.flat)",
    "[np.shares_memory(y[:, 0], a) for a in (y[:, 1], y[0], y.T, y * 1, y.ravel()[1::4], plain)]",
    "np.may_share_memory(y[:, 0], y[:, 1]), np.may_share_memory(y[0], y[1])",
    "np.shares_memory((z := y * 1j).real, z.imag), np.shares_memory(z.imag, z)",
    "np.shape([y, y][0]), np.ndim(y), np.size(y, 1), fnp.shape([y, y]), fnp.iscomplexobj([y])",
    "np.can_cast(y, int), np.result_type(y, 1j), np.common_type(y), np.min_scalar_type(y)",
    "np.isscalar(y), np.isscalar(y[0, 0]), np.iterable(y), np.iterable(y[0, 0]), np.isrealobj(y)",
    "fnp.isscalar(y[0, 0]), fnp.iterable(y), fnp.isfortran(y.T)",
    "np.finfo(y.dtype).eps, fnp.finfo(y[0, 0]).eps, fnp.finfo(fnp.float32).eps",
    "isinstance(y, np.ndarray), isinstance(y[0, 0], float), isinstance(y[0, 0], fnp.float64)",
    "y.dtype == fnp.float64, y.dtype.type == fnp.float64, {np.float64: 1}[fnp.float64]",
    "fnp.issubdtype(y.dtype, fnp.floating), fnp.issubdtype(fnp.int32, fnp.integer)",
    "fnp.isdtype(y.dtype, fnp.float64), fnp.isdtype(fnp.int8, 'integral'), fnp.bool(2)",
    "fnp.zeros(1, fnp.int8).dtype, y.astype(fnp.float32).dtype, type(fnp.float32(1))",
    "[index for index, _ in fnp.ndenumerate(y[:2, :1])], fnp.broadcast(y, y[0]).shape",
]


@pytest.mark.parametrize("question", QUESTIONS)
def test_questions_get_numpys_answers(under, question):
    answers = []

    def ask(x):
        answers.append(eval(question, {"np": np, "fnp": fnp, "y": x.copy(), "plain": m0}))
        return x

    under(ask, ask(m0))
    assert answers[1] == answers[0]


BAD_INPUT = """
y[4]; y[0, 0]; y[1.0]; y[[0.5]]; y[..., ...]; y[[True]]; y[::0]; y[1.0:]; y['a']; y[[0, 9]]
y[9] = 1; y[:2] = y; y[[0, 1]] = y; y[0] = y; y[0] = [1, 2]; y[0] = 1j; y[0][...] = 1; del y[0]
y += np.ones((2, 4)); y += 1j; z = y.astype(int)\\nz += y; y + np.ones(3); y & y; y + None
y.reshape(3); y.reshape(-1, -1); y.reshape(2.0, 2); y.transpose(1, 0); y.squeeze(0); y.ravel('X')
y.reshape(2, 2).T.reshape(4, copy=False); y.astype(int, casting='safe'); y.nothing; y.shape = 3
np.swapaxes(y, 0, 1); np.moveaxis(y, 0, 2); np.expand_dims(y, 3); np.flip(y, 1); np.fliplr(y)
np.broadcast_to(y, 3); np.broadcast_to(y, (2, 4))[0] = 1; y.reshape(2, 2).diagonal()[0] = 1
y.flags.writeable = False\\ny[0] = 1; y[::2].view(complex)
np.concatenate([y, y[None]]); np.concatenate([y[0], y[0]]); np.concatenate([y], 1); np.rot90(y)
np.concatenate([y], dtype=int); np.stack([y, y[:2]]); np.vstack([y, y[:2]]); np.block([y, [y]])
np.block([(y, y)]); np.split(y, 3); np.array_split(y, 0); np.vsplit(y, 2); np.tile(y, -1)
np.repeat(y, -1); np.repeat(y, [1, 2]); np.roll(y, 1, 1); np.delete(y, 4); np.insert(y, 6, 0)
np.pad(y, -1); np.pad(y, 1.5); np.pad(y, 1, 'no'); np.pad(y, 1, 'edge', end_values=1)
np.pad(y[:0], 1, 'edge'); np.take(y, 4); np.take(y, np.ones(1)); np.take(y, 0, mode='no')
np.take_along_axis(y, np.ones(1), 0); np.choose([2], [y, y]); np.select([y], [y]); np.diag(y[0])
np.compress([1] * 5, y); np.put(y, 4, 1); np.putmask(y, [True], 1); np.fill_diagonal(y, 1)
np.copyto(y, 1j); np.copyto(y, 1, where=y); np.place(y, np.ones(4), []); np.resize(y, -1)
np.linspace(y, 1, -1); np.linspace(y, 1, 2.5); np.geomspace(0 * y, 1); np.meshgrid(y, indexing='')
np.unravel_index((y * 0 + 9).astype(int), 4); fnp.array([y, y[0]])
fnp.asarray_chkfinite(y + np.inf); fnp.fromiter(y, float, 5); np.apply_along_axis(sum, 1, y)
fnp.array(y, int, copy=False); np.sin(y, y[:2]); np.sin(y, out=y[0]); np.sin(y, dtype=int)
np.sin(y, out=y, where=y); np.sum(y, out=y); np.sin.reduce(y); np.maximum.reduce(y[:0])
np.subtract.reduce(y[None], None); np.add.reduceat(y, [4]); np.add.at(y, 0); np.add.at(y, 4, 1)
np.add.accumulate(y[0]); len(y[0]); list(y[0]); range(y[0]); {y}; y.flat[4]; np.packbits(y)
"""


@pytest.mark.parametrize("source", BAD_INPUT.strip().replace("\n", "; ").split("; "))
def test_what_numpy_refuses_raises_the_same_type(source):
    source = source.replace("\\n", "\n")
    with pytest.raises(Exception) as refusal:
        statement(source)(x0)
    kinds = [IndexError, ValueError, TypeError, AttributeError]
    expected = next(
        kind for kind in [np.exceptions.AxisError, *kinds] if refusal.errisinstance(kind)
    )
    # A check under jit is dead code unless its result is used.
    is_expression = not any(word in source for word in (" = ", "+=", "del "))
    for name in ("vjp", "jit"):
        with pytest.raises(expected):
            TRANSFORMS[name](statement(f"y = [y, {source}]" if is_expression else source), x0)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("np.savetxt('never written', x)", "numpy.savetxt"),
        ("x.tobytes()", "ndarray.tobytes"),
        ("x.astype(str)", "dtype"),
        ("np.lib.stride_tricks.sliding_window_view(y, 2, writeable=True)", "writeable"),
        ("fnp.asarray(x, device='elsewhere')", "elsewhere"),
        ("np.zeros_like(x, device='elsewhere')", "elsewhere"),
    ],
)
def test_what_is_not_supported_raises_by_name(source, name):
    with pytest.raises((errors.UnsupportedError, errors.InvalidValueError), match=name):
        fnad.vjp(statement(source), x0)


def test_a_subclass_that_would_lose_its_meaning_is_refused(under):
    other = np.ma.masked_array(np.eye(4))
    for f in (lambda x: x * other, lambda x: x @ other, lambda x: np.concatenate([x[None], other])):
        with pytest.raises(errors.UnsupportedError, match="lose its meaning"):
            under(f, x0)
    for f in (lambda x: other * x, lambda x: other @ x):
        with pytest.raises(errors.FnadError):
            under(f, x0)
    with pytest.raises(errors.FnadError):
        fnad.grad(lambda x: x.sum())(other)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("make", [np.matrix, scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_a_matrix_keeps_its_own_arithmetic_and_is_refused_elsewhere(under, make):
    other = make(np.triu(np.arange(16.0).reshape(4, 4)))
    dense = lambda y: y.toarray() if scipy.sparse.issparse(y) else np.asarray(y)
    for product in (lambda x: x * other, lambda x: x @ other, lambda x: other @ x[:, None]):
        f = lambda x, product=product: dense(product(x))
        assert_same(under(f, x0), f(x0))
    with pytest.raises(errors.UnsupportedError, match="lose its meaning"):
        under(lambda x: np.concatenate([x[None], other]), x0)


def test_vmap_gives_a_sparse_matrix_no_axis():
    matrix = scipy.sparse.csr_array(np.eye(4))
    with pytest.raises(errors.ShapeError, match="cannot gain or lose an axis"):
        fnad.vmap(lambda x: x * matrix)(x0[None])
    with pytest.raises(errors.ShapeError, match="cannot gain or lose an axis"):
        fnad.vmap(lambda a: a.sum())(matrix)


def test_memory_maps_and_big_endian_arrays_are_taken_as_their_values(under, tmp_path):
    np.save(tmp_path / "data.npy", x0)
    for data in (np.load(tmp_path / "data.npy", mmap_mode="r"), x0.astype(">f8")):
        f = lambda x, data=data: data * x + x * data + np.hstack([x[:0], fnp.asarray(data)])
        assert_same(under(f, data), 2 * x0 * x0 + x0)


def test_a_pandas_series_meets_arrays_by_position(under):
    series = pytest.importorskip("pandas").Series(x0)
    f = lambda x: series * x + x * series + np.add(series, x) + fnp.asarray(series) + x @ series
    assert_same(under(lambda x: f(x).to_numpy(), x0), 2 * x0 * x0 + 3 * x0 + x0 @ x0)
    assert_same(fnad.grad(lambda x: x @ x)(series), 2 * x0)
