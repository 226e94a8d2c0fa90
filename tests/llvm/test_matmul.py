import ctypes
import hashlib
import mmap
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fnad.backends.llvm.builder import IRModule
from fnad.backends.llvm.matmul import Product, emit_matmul, plan
from fnad.backends.llvm.runtime.blas import routine_address
from fnad.backends.llvm.runtime.engine import NativeCode
from tests.fuzz.guards import protect
from tests.llvm.isolated import needs_x86, run_isolated

DTYPES = ["float32", "float64", "complex64", "complex128"]


def multiply(a, b, c):
    """`np.matmul(a, b, out=c)` for arrays with the same batch axes."""
    strides = [tuple(stride // x.itemsize for stride in x.strides) for x in (a, b, c)]
    batch = tuple(zip(c.shape[:-2], *strides))
    product = Product(a.dtype, *c.shape[-2:], a.shape[-1], *(s[-2:] for s in strides), batch)
    module = IRModule()
    f = module.function("void", ["ptr"] * 3)
    emit_matmul(f, product, *f.parameters)
    module.define("f", f, exported=True)
    code = NativeCode(module, optimise=False)
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)
    signature(code.address("f"))(a.ctypes.data, b.ctypes.data, c.ctypes.data)
    return c


def fenced(count, dtype, at_end):
    """A buffer with an unreadable page just after it, or just before."""
    size, page = count * np.dtype(dtype).itemsize, mmap.PAGESIZE
    inner = size + -size % page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for fence in (memory, memory[-page:]):
        protect(fence.ctypes.data, page, readable=False)
    start = page + (inner - size if at_end else 0)
    return memory[start : start + size].view(dtype)


def random_view(rng, shape, dtype, *, writable=False):
    """A fenced buffer of NaN, and a view of it with shuffled, gapped, reversed or repeated axes."""
    order = rng.permutation(len(shape)).tolist()
    if writable or rng.random() < 0.7:
        order.append(order.pop(order.index(len(shape) - rng.integers(1, 3))))
    strides, span = [0] * len(shape), 1
    for axis in reversed(order):
        dense = rng.random() < 0.75 or (writable and axis == order[-1])
        if dense or writable or rng.random() < 0.7:
            strides[axis] = span + (0 if dense else rng.integers(1, 20))
            span += strides[axis] * (shape[axis] - 1)
    buffer = fenced(span, dtype, at_end=rng.random() < 0.7)
    buffer[:] = np.nan
    view = np.lib.stride_tricks.as_strided(buffer, shape, [s * buffer.itemsize for s in strides])
    flipped = [axis for axis in order if rng.random() < 0.1 and not writable]
    return buffer, np.flip(view, flipped)


def whole_numbers(rng, shape, dtype):
    """Small enough that every sum is exact, in any order."""
    real, imaginary = rng.integers(-4, 5, (2, *shape))
    return real + 1j * imaginary if np.dtype(dtype).kind == "c" else real


def check_product(dtype, batch, m, n, k, seed):
    rng = np.random.default_rng(seed)
    a, b = (random_view(rng, (*batch, *shape), dtype)[1] for shape in ((m, k), (k, n)))
    for operand in (a, b):
        operand[...] = whole_numbers(rng, operand.shape, dtype)
    buffer, c = random_view(rng, (*batch, m, n), dtype, writable=True)
    np.testing.assert_array_equal(multiply(a, b, c), a.copy() @ b.copy())
    assert np.isnan(buffer).sum() == buffer.size - c.size


def check_random_products(examples):
    size = st.integers(1, 40) | st.integers(1, 150) | st.sampled_from([16, 32, 64, 96])
    batches = st.lists(st.integers(1, 3), max_size=3)

    @settings(max_examples=examples, deadline=None, derandomize=True, database=None)
    @given(st.sampled_from(DTYPES), batches, size, size, size, st.integers(0, 1 << 32))
    def check(dtype, batch, m, n, k, seed):
        check_product(dtype, batch, m, n, k, seed)

    check()
    several_blocks = [(70, 530, 300), (530, 70, 300), (9, 20, 3000), (3000, 20, 3), (5, 5000, 9)]
    several_blocks += [(7, 301, 400), (32, 1003, 130)]
    for seed, sizes in enumerate(several_blocks * (examples // 25)):
        check_product(DTYPES[seed % 4], (), *sizes, seed)


def test_products_of_any_layout_match_numpy_and_stay_in_bounds():
    check_random_products(200)


@needs_x86
@pytest.mark.parametrize("level", ["x86-64-v2", "x86-64-v3"])
def test_narrower_vectors(level):
    run_isolated(check_random_products, 50, FNAD_CPU=level, FNAD_NUM_THREADS="3")


@pytest.mark.parametrize("heap_bytes", [plan._HEAP_BYTES, 1 << 60])
def test_large_products_with_and_without_memory_to_spare(monkeypatch, heap_bytes):
    monkeypatch.setattr(plan, "_HEAP_BYTES", heap_bytes)
    for seed, dtype in enumerate(DTYPES[:3]):
        check_product(dtype, (), 601, 610, 500, seed)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_batch_that_shares_b(dtype):
    rng = np.random.default_rng(0)
    a, b = (whole_numbers(rng, shape, dtype).astype(dtype) for shape in ((3, 4, 5, 7), (7, 9)))
    for left in (a, a[:, 1:], a.swapaxes(0, 1)):
        c = np.empty((*left.shape[:-1], 9), dtype)
        multiply(left, np.broadcast_to(b, (*left.shape[:2], 7, 9)), c)
        np.testing.assert_array_equal(c, left @ b)


def test_infinities_and_nans_reach_only_their_own_rows_and_columns():
    a, b = np.ones((11, 300)), np.ones((300, 13))
    a[-1, -1], a[2, 0], b[5, -1], b[0, 3] = np.inf, 0, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(axis=1)
    np.testing.assert_array_equal(multiply(a, b, np.empty((11, 13))), expected)


@pytest.mark.parametrize("order", "CF")
def test_long_sums_are_accurate(order):
    rng = np.random.default_rng(0)
    a, b = rng.random((20, 300_000), "float32"), rng.random((300_000, 20), "float32")
    c = multiply(np.asarray(a, order=order), b, np.empty((20, 20), "float32"))
    error = c / (a.astype(float) @ b.astype(float)) - 1
    assert np.sqrt(np.mean(error**2)) < 4 * np.finfo("float32").eps  # a plain loop gives over 100


def digest_of_products():
    rng, digest = np.random.default_rng(0), hashlib.sha256()
    for m, k, n in [(100, 700, 300), (300, 300, 20), (9, 2000, 200)]:
        for order in "CF":
            a, b = np.asarray(rng.normal(size=(m, k)), order=order), rng.normal(size=(k, n))
            digest.update(multiply(a, b, np.empty((m, n))))
    return digest.hexdigest()


def check_digest(expected):
    assert digest_of_products() == expected


@pytest.mark.parametrize("threads", ["1", "7"])
def test_the_number_of_threads_changes_no_bit(threads):
    run_isolated(check_digest, digest_of_products(), FNAD_NUM_THREADS=threads)


def test_blas_and_lapack_routines_are_found():
    def call(name, returns, *arguments):
        pointers = [ctypes.c_void_p(argument.ctypes.data) for argument in arguments]
        return ctypes.CFUNCTYPE(returns)(routine_address(name))(*pointers)

    x, one, two = np.array([3.0, 4.0]), np.array(1, "i"), np.array(2, "i")
    assert call("dnrm2", ctypes.c_double, two, x, one) == 5
    matrix, status = np.array([[4.0, 2.0], [2.0, 10.0]]), np.array(-1, "i")
    call("dpotrf", None, np.array(b"U"), two, matrix, two, status)
    assert status == 0 and np.tril(matrix).tolist() == [[2, 0], [1, 3]]
    with pytest.raises(LookupError, match="dnothing"):
        routine_address("dnothing")


def check_scipy_still_imports():
    addresses = [routine_address(name) for name in ("dpotrf", "dgemm")]
    assert all(addresses) and "scipy.linalg" not in sys.modules
    import scipy.linalg

    assert scipy.linalg.cython_blas.__pyx_capi__ and scipy.linalg.cython_lapack.__pyx_capi__
    np.testing.assert_array_equal(scipy.linalg.expm(np.zeros((2, 2))), np.eye(2))


def test_finding_routines_neither_needs_nor_disturbs_scipy_linalg():
    run_isolated(check_scipy_still_imports)
