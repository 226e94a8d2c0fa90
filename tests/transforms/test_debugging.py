import traceback

import ml_dtypes
import numpy as np
import pytest

import fnad
from fnad import debug_nans, debug_print, grad, jit, lax, vmap
from fnad.errors import ArgumentError, NaNError, ShapeError
from tests.oracles import assert_same

X = np.array([4.0, -1.0])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def faulty(x):
    harmless = np.where(x > 0, np.sqrt(x), 0)
    culprit = np.log(x)
    return np.sum(np.exp(culprit) * 2 + harmless)


def guarded(x):
    return np.sum(np.where(x > 0, np.log(x) * np.sqrt(x), 0))


def in_loop(f):
    return lambda x: lax.fori_loop(0, 40, lambda i, total: total + f(x + 19.5 - i / 2), 0.0)


def on_tape(f):
    def run(x):
        with fnad.Tape() as tape:
            x = tape.watch(x)
            loss = f(x)
        return tape.gradient(loss, x)

    return run


WAYS = {
    "grad": grad,
    "jit": jit,
    "jvp": lambda f: lambda x: fnad.jvp(f, (x,), (x,)),
    "vmap": lambda f: lambda x: vmap(f)(x[None]),
    "jit grad": lambda f: jit(fnad.value_and_grad(f)),
    "grad jit": lambda f: grad(jit(f)),
    "loop": lambda f: jit(in_loop(f)),
    "grad loop": lambda f: grad(in_loop(f)),
    "vmap cond": lambda f: lambda x: vmap(lambda x: lax.cond(x[0] > 0, f, np.sum, x))(x[None]),
    "tape": on_tape,
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
PLACES = {
    "around": lambda way, f: debug_nans()(way(f)),
    "within": lambda way, f: way(debug_nans()(f)),
}
both_places = pytest.mark.parametrize("checked", PLACES.values(), ids=PLACES)


@every_way
@both_places
def test_the_operation_and_its_line_are_reported(way, checked):
    with pytest.raises(NaNError, match=r"made by log.*\n.*culprit = np.log\(x\)"):
        checked(way, faulty)(X)


@every_way
@both_places
def test_a_discarded_nan_and_one_in_the_inputs_are_not_blamed(way, checked):
    with np.errstate(invalid="ignore"):
        for function, x in [(guarded, X), (faulty, np.array([1.0, np.nan]))]:
            found = checked(way, function)(x)
            assert_same(found, way(function)(x))
            assert all(type(y) in (np.ndarray, np.float64) for y in fnad.tree.leaves(found))


def length(x):
    return np.sqrt(np.sum(x * x))


@pytest.mark.parametrize("way", [grad, fnad.jacfwd, on_tape, WAYS["jit grad"], WAYS["grad jit"]])
def test_a_nan_of_a_derivative_is_reported_at_the_forward_line(way):
    with pytest.raises(FloatingPointError, match=r"return np.sqrt\(np.sum"), debug_nans():
        way(length)(np.zeros(2))


def test_a_gradient_that_is_taken_inside_a_tapes_block():
    with pytest.raises(NaNError, match="derivative of"), fnad.Tape() as tape, debug_nans():
        x = tape.watch(np.zeros(2))
        tape.gradient(length(x), x)


def test_gradients_that_cancel():
    with pytest.raises(NaNError, match="a sum of gradients"), debug_nans():
        grad(lambda x: np.sqrt(x) - np.sqrt(x))(0.0)


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.bfloat16, "float16", "float32", "complex64", "longdouble"]
)
def test_every_precision(dtype):
    with pytest.raises(NaNError, match="subtract"), debug_nans():
        vmap(lambda x: np.exp(x - x) + 1)(np.array([1, np.inf], dtype))


def test_a_new_nan_beside_an_old_one_and_in_an_argument_that_is_not_differentiated():
    with pytest.raises(NaNError, match="made by log"), debug_nans():
        jit(np.log)(np.array([np.nan, -1]))
    with pytest.raises(NaNError, match="made by log"), debug_nans():
        grad(lambda w, data: np.sum(w * np.log(data)))(1.0, X)


def test_custom_functions_are_named():
    @fnad.custom_function
    def root(ctx, x):
        return np.sqrt(x)

    root.backward(lambda ctx, g: g * np.inf * 0)
    with pytest.raises(NaNError, match="made by the backward rule of root"), debug_nans():
        grad(root)(1.0)
    root.backward(lambda ctx, g: g)
    with pytest.raises(NaNError, match="made by root"), debug_nans():
        grad(root)(-1.0)


def test_it_leaves_compiled_functions_as_they_were():
    function = jit(lambda x: (x, np.log(x)))
    with debug_nans():
        x = np.ones(2)
        assert not np.shares_memory(function(x)[0], x)
    assert np.isnan(function(X)[1][1])
    with pytest.raises(NaNError), debug_nans():
        function(X)
    assert function.cache_info().misses == 1


def chatty(x):
    debug_print("x = {}", x)
    debug_print("{{known}} {n}", n=3)
    y = x * 2
    debug_print("y = {y:.2f}", y=y)
    return np.sin(y)


@pytest.mark.parametrize(
    "way",
    [
        lambda f: f,
        grad,
        fnad.hessian,
        jit,
        lambda f: jit(grad(f)),
        lambda f: grad(jit(f)),
        lambda f: grad(fnad.checkpoint(f)),
        lambda f: jit(debug_nans()(f)),
        lambda f: jit(lambda x: lax.cond(x > 0, f, lambda x: f(-x), x)),
    ],
)
def test_debug_print_prints_once_for_each_call_and_in_order(way, capsys):
    function = way(chatty)
    function(1.0)
    function(2.5)
    lines = ["x = 1.0", "{known} 3", "y = 2.00", "x = 2.5", "{known} 3", "y = 5.00"]
    assert capsys.readouterr().out.splitlines() == lines


def test_debug_print_in_loops_and_batches(capsys):
    def step(total, x):
        debug_print("{} + {}", total, x)
        return total + x, None

    jit(grad(lambda xs: lax.scan(step, 0.0, xs)[0]))(X)
    assert capsys.readouterr().out == "0.0 + 4.0\n4.0 + -1.0\n"
    show = lambda a, b: debug_print("{1}{0}", a, b)
    jit(vmap(vmap(show, (None, 0)), (0, None)))(np.arange(2), np.arange(5, 7))
    assert capsys.readouterr().out.split() == ["50", "60", "51", "61"]


@pytest.mark.parametrize("stage", [lambda f: f, jit])
def test_debug_print_skips_the_examples_that_do_not_reach_it(stage, capsys):
    def count(x):
        debug_print("{}", x)
        return x + 3

    stage(vmap(lambda x: lax.cond(x < 0, count, abs, x)))(X)
    stage(vmap(lambda x: lax.while_loop(lambda x: x < 5, count, x)))(X)
    assert capsys.readouterr().out.split() == ["-1.0", "4.0", "-1.0", "2.0"]


def test_debug_print_shows_pytrees_and_formats_elements(capsys):
    jit(lambda x: debug_print("{} {:+.1f} {x.shape} {x[0]!r}", {"a": x, "b": "c"}, x, x=x))(X)
    assert capsys.readouterr().out == "{'a': array([ 4., -1.]), 'b': 'c'} [+4.0 -1.0] (2,) 4.0\n"
    with pytest.raises(ArgumentError, match="format string"):
        debug_print(X)


def mismatched(x):
    return np.sum(x + np.ones(5))


@pytest.mark.parametrize(
    "way",
    [
        lambda f: jit(vmap(grad(f))),
        lambda f: lambda x: fnad.vjp(f, x),
        lambda f: lambda x: lax.map(f, x),
        fnad.hessian,
    ],
)
def test_tracebacks_show_only_the_users_frames(way, monkeypatch):
    def frames():
        with pytest.raises(ShapeError) as caught:
            way(mismatched)(np.ones((2, 2)))
        return traceback.extract_tb(caught.tb)

    monkeypatch.delenv("FNAD_FULL_TRACEBACK", raising=False)
    assert {frame.filename for frame in frames()} == {__file__}
    assert frames()[-1].name == "mismatched"
    monkeypatch.setenv("FNAD_FULL_TRACEBACK", "1")
    assert frames()[-1].filename != __file__
