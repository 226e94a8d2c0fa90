import dataclasses
import enum
import pickle
import subprocess
import sys

import numpy as np
import pytest

import fnad
from fnad import errors
from tests.oracles import assert_same, normal, without_source


def polynomial(x, scale=2.0):
    return scale * x * x + 1


def test_every_kind_of_array_is_taken():
    f, base = fnad.jit(lambda x: [polynomial(x), x.sum()]), normal(6, 8)
    read_only = base.copy()
    read_only.flags.writeable = False
    misaligned = np.frombuffer(b"-" + base.tobytes(), offset=1).reshape(6, 8)
    views = [
        base,
        base.T,
        base[::-2, 1::3],
        base[:0],
        base[0, 0, ...],
        np.broadcast_to(base[0], (6, 8)),
    ]
    for x in [*views, read_only, misaligned, np.asfortranarray(base), base.astype(">f8"), base]:
        assert_same(f(x), [polynomial(x), x.sum()])


def test_python_numbers_are_weak_and_numpy_scalars_are_not():
    f, x = fnad.jit(polynomial), normal(3, dtype="float32")
    for scale in [2.0, 3.0, np.float64(2), 2, np.array(2.0), 1j, 4.0]:
        assert_same(f(x, scale), polynomial(x, scale))
    assert f.cache_info()[:3] == (2, 5, 5)
    assert type(f(1.0)) is np.float64


def test_results_are_new_arrays_on_every_call():
    constant = normal(4)
    f = fnad.jit(lambda x: (x, x, x[1:], constant, 2 * x))
    x = normal(4)
    arrays = [x, constant, *f(x), *f(x)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_static_values_that_compare_equal_do_not_share_a_trace():
    f = fnad.jit(
        lambda x, k: np.copysign(x, k[0]) if type(k[0]) is float else x * k[0], static_argnames="k"
    )
    x = np.array([True])
    results = [f(x, (k,)) for k in (True, 1, 0.0, -0.0)]
    assert [(y.dtype.kind, y[0]) for y in results] == [("b", True), ("i", 1), ("f", 1), ("f", -1)]
    assert f(x, k=(1,)).dtype.kind == "i"


def test_some_leaves_are_static_without_being_listed():
    Mode = enum.Enum("Mode", "UP DOWN")

    @fnad.jit
    def f(x, how):
        y = how["function"](x).astype(how["dtype"])
        return (y if how["flag"] and how["mode"] is Mode.UP else -y), how["name"]

    how = {"function": np.sin, "dtype": np.float32, "flag": True, "mode": Mode.UP, "name": "a"}
    for change in [{}, {"flag": False}, {"function": np.cos}, {"name": "b"}, {"mode": Mode.DOWN}]:
        got, want = f(normal(2), how | change), f.__wrapped__(normal(2), how | change)
        assert_same(got[0], want[0])
        assert got[1] == want[1]


def test_the_order_of_a_dict_is_part_of_the_key():
    first = fnad.jit(lambda d: next(iter(d.values())))
    assert (first({"a": 1.0, "b": 2.0}), first({"b": 2.0, "a": 1.0})) == (1, 2)


def test_registered_dataclasses():
    @dataclasses.dataclass
    class Layer:
        weight: np.ndarray
        repeats: int = dataclasses.field(default=1, metadata={"static": True})

    f = fnad.jit(lambda layer: sum([layer.weight.sum()] * layer.repeats))
    assert f(Layer(np.ones(2))) == 2
    fnad.tree.register_dataclass(Layer)
    assert [f(Layer(np.ones(2), n)) for n in (1, 3)] == [2, 6]
    assert_same(fnad.grad(f)(Layer(np.ones(2), 3)).weight, np.full(2, 3.0))
    vector, unravel = fnad.tree.ravel([Layer(np.ones((2, 2), "f4"), 5), 2.0])
    assert_same(unravel(2 * vector), [np.full((2, 2), 2, "f4"), 4.0])


def test_the_cache_is_bounded_and_can_be_cleared():
    f = fnad.jit(lambda x, n: x + n, static_argnums=1)
    fnad.eval_shape(lambda x: [f(x, n) for n in range(200)], 1.0)
    info = f.cache_info()
    assert info.size < info.misses == 200
    assert info.compile_seconds > 0
    f.cache_clear()
    assert f.cache_info() == (0, 0, 0, 0)


def test_a_branch_without_source_names_its_line_its_argument_and_the_cures():
    def clipped(unused, x):
        if x.sum() > 0:
            return x
        return -x

    wanted = r"(?s)argument `x`\.\n  <string>:\d+\n.*lax.cond.*static_argnums.*not kept its source"
    with pytest.raises(errors.TracedBoolError, match=wanted):
        fnad.jit(without_source(clipped))(1.0, np.ones(2))


def test_a_bad_index_raises_on_a_cached_call_and_leaves_it_usable():
    f, table = fnad.jit(lambda table, rows: table[rows].sum()), np.arange(5.0)
    rows = np.zeros(100_000, int)
    for bad in (5, -6, 2**62):
        assert f(table, rows - 1) == 400_000
        with pytest.raises(
            IndexError, match=f"index {bad} is out of bounds for axis 0 with size 5"
        ):
            f(table, fnad.at(rows)[77_777].set(bad))


def test_eval_shape_computes_nothing():
    huge = fnad.eval_shape(lambda x: x[:, None, None] * x[:, None] * x, np.ones(10_000, "f4"))
    assert (huge.shape, huge.dtype) == ((10_000,) * 3, np.float32)
    assert fnad.eval_shape(np.sum, huge).shape == ()


def test_methods_and_pickles():
    class Model:
        @fnad.jit(static_argnums=0)
        def double(self, x):
            return 2 * x

    assert Model().double(2.0) == 4
    assert pickle.loads(pickle.dumps(fnad.jit(fnad.vmap(fnad.grad(polynomial)))))(np.ones(1)) == 4


def test_importing_fnad_loads_no_heavy_dependency():
    code = "import fnad, sys; fnad.jit, fnad.nn; print(*{m.split('.')[0] for m in sys.modules})"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"scipy", "llvmlite", "ml_dtypes", "opt_einsum", "safetensors", "cupy", "mpi4py"}
    assert "optree" in loaded.stdout
    assert not heavy & set(loaded.stdout.split())


def test_a_branch_that_is_not_taken_does_not_raise_on_constants():
    table = np.arange(3.0)
    look_up = lambda i: fnad.numpy.asarray(table)[i]
    f = fnad.jit(lambda x: fnad.lax.cond(x > 0, look_up, lambda i: 0.0, 10))
    assert f(-1.0) == 0
    with pytest.raises(IndexError):
        f(1.0)


@pytest.mark.parametrize("function", [lambda n: n * n, lambda n: n**2, lambda n: 1 << n // 2**20])
def test_a_python_integer_never_overflows_silently(function):
    assert fnad.jit(function)(2**25) == function(2**25)
    with pytest.raises(OverflowError, match="static_argnums"):
        fnad.jit(function)(2**33)


def test_a_python_integer_is_taken_alike_whatever_the_last_call_had():
    f = fnad.jit(lambda n: n * 1.0)
    for n in (1, 2**63, -1, 2**63, 1):
        assert f(n) == n
