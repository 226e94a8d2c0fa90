"""Stands in for the module `cupy`."""

import importlib
from types import SimpleNamespace

import numpy as np

from tests.devices.standin import cuda, cupyx
from tests.devices.standin.arrays import adopt, contents, kernel, ndarray, operand, ufunc

__version__ = "14.2.0"

UFUNCS = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_count
    bitwise_or bitwise_xor cbrt ceil conjugate copysign cos cosh divide equal exp exp2 floor
    frexp gcd greater greater_equal hypot invert isfinite isinf isnan lcm ldexp
    left_shift less less_equal log log10 log2 logaddexp maximum minimum multiply
    negative nextafter not_equal power reciprocal right_shift rint sign signbit sin sinh
    sqrt square subtract tan tanh trunc
"""
globals().update({name: ufunc(getattr(np, name)) for name in UFUNCS.split()})


def _by_floor(exact, inexact, name):
    """CuPy divides floats by flooring their rounded quotient."""
    return ufunc(lambda x, y: (inexact if np.result_type(x, y).kind == "f" else exact)(x, y), name)


floor_divide = _by_floor(np.floor_divide, lambda x, y: np.floor(x / y), "floor_divide")
remainder = _by_floor(np.remainder, lambda x, y: x - np.floor(x / y) * y, "remainder")
fmod = ufunc(lambda x, y: np.fmod(x, y, dtype=float).astype(np.result_type(x, y)), "fmod")


def _naive_if_complex(exact, naive):
    return ufunc(lambda x: (naive if np.iscomplexobj(x) else exact)(x), exact.__name__)


expm1 = _naive_if_complex(np.expm1, lambda z: np.exp(z) - 1)
log1p = _naive_if_complex(np.log1p, lambda z: np.log(1 + z))
logaddexp2 = ufunc(lambda x, y: np.maximum(x, y) + np.log2(1 + np.exp2(-abs(x - y))), "logaddexp2")


def RawModule(**options):
    return importlib.import_module("tests.cuda.host_runner").RawModule(**options)


def get_default_memory_pool():
    return cuda.MemoryPool()


def array(obj, dtype=None, copy=True, order="K"):
    """An array from anywhere, on the current device."""
    if type(obj) is not ndarray:
        data = np.array(obj, dtype, order=order or "K")
        cuda.traffic.uploaded_bytes += data.nbytes
        return adopt(data)
    if obj.device != cuda.Device():
        obj, copy = obj.copy(), False
    return obj.astype(obj.dtype if dtype is None else dtype, order or "K", copy=bool(copy))


def asarray(a, dtype=None, order=None):
    return array(a, dtype, False, order)


def ascontiguousarray(a, dtype=None):
    contents(a)
    return asarray(a, dtype, "C")


def asnumpy(a):
    return a.get() if type(a) is ndarray else np.asarray(a)


def from_dlpack(array):
    with cuda.Device(array.__dlpack_device__()[1]):
        exporter = SimpleNamespace(__dlpack__=lambda **_: array.__dlpack__())
        return adopt(np.asarray(np.from_dlpack(exporter)))


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def zeros(shape, dtype=float):
    return adopt(np.zeros(shape, dtype))


def zeros_like(a, dtype=None):
    return zeros(a.shape, dtype or a.dtype)


def full(shape, fill_value, dtype=None):
    return adopt(np.full(shape, operand(fill_value), dtype))


def eye(N, *, dtype=float):
    return adopt(np.eye(N, dtype=dtype))


def arange(start, stop=None, step=1, dtype=None):
    return adopt(np.arange(start, stop, step, dtype=dtype))


def result_type(*arrays_and_dtypes):
    return np.result_type(*[x.dtype if type(x) is ndarray else x for x in arrays_and_dtypes])


def shape(a):
    return a.shape


def broadcast_to(array, shape):
    if type(array) is not ndarray:
        raise TypeError(f"Argument 'array' has incorrect type {type(array)}")
    with array.device:
        return adopt(np.broadcast_to(array._data, shape), array)


def broadcast_arrays(*args):
    common = np.broadcast_shapes(*[contents(x).shape for x in args])
    return [broadcast_to(x, common) for x in args]


def concatenate(tup, axis=0):
    return adopt(np.concatenate(list(map(contents, tup)), axis))


def stack(tup, axis=0):
    return adopt(np.stack(list(map(contents, tup)), axis))


def where(condition, x=None, y=None):
    return adopt(np.where(contents(condition), operand(x), operand(y)))


def matmul(x1, x2, *, out=None):
    if max(x1.ndim, x2.ndim) > 2:
        if x1.dtype.kind == "V":
            raise TypeError("batched matmul does not support bfloat16")
        cuda.traffic.copied_bytes += np.sum(
            [x.nbytes for x in (x1, x2) if not x.flags.c_contiguous]
        )
    operands = [contents(x) for x in (x1, x2, out) if x is not None]
    multiply = np.errstate(all="ignore")(np.matmul)
    if out is None:
        return adopt(multiply(*operands))
    cuda._enqueue(lambda: multiply(*operands))
    return out


def einsum(*operands):
    return adopt(np.array(np.einsum(operands[0], *map(contents, operands[1:]))))


sum = kernel(lambda a: a.sum())
ravel = kernel(lambda a: a.ravel())
take = kernel(lambda a, indices, axis=None: a.take(contents(indices), axis, mode="wrap"))
mean = kernel(lambda a: a.mean())
all = kernel(lambda a: a.all())
diagonal = kernel(lambda a: a.diagonal().copy())
copy = kernel(lambda a: a.copy())
moveaxis = kernel(lambda a, source, destination: np.moveaxis(a, source, destination).copy())
pad = kernel(lambda a, pad_width: np.pad(a, pad_width))
sort = kernel(lambda a, axis=-1: np.sort(a, axis))


@kernel
def argsort(a, axis=-1, kind=None):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return np.argsort(a, axis, "stable")


def _factorisation(function):
    """Unless it is asked to raise, which makes the host wait, a failure gives rubbish."""

    def run(a, *args, **kwargs):
        if cupyx.geterr()["linalg"] == "raise":
            cuda.traffic.synchronisations += 1
            return function(a, *args, **kwargs)
        try:
            return function(a, *args, **kwargs)
        except np.linalg.LinAlgError:
            identity = np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape)
            return function(identity, *args, **kwargs)

    run.__wrapped__ = function
    return kernel(run)


linalg = SimpleNamespace(
    cholesky=_factorisation(lambda a: np.linalg.cholesky(a)),
    det=kernel(lambda a: np.linalg.det(a)),
    eig=_factorisation(lambda a: np.linalg.eig(a)),
    eigh=_factorisation(lambda a, UPLO="L": np.linalg.eigh(a, UPLO)),
    eigvalsh=_factorisation(lambda a, UPLO="L": np.linalg.eigvalsh(a, UPLO)),
    qr=_factorisation(lambda a, mode="reduced": np.linalg.qr(a, mode)),
    slogdet=kernel(lambda a: np.linalg.slogdet(a)),
    svd=_factorisation(
        lambda a, full_matrices=True, compute_uv=True: np.linalg.svd(a, full_matrices, compute_uv)
    ),
)


def _transform(function):
    return kernel(lambda a, n=None, axis=-1, norm=None: function(a, n, axis, norm))


fft = SimpleNamespace(
    **{name: _transform(getattr(np.fft, name)) for name in ("fft", "ifft", "rfft", "irfft")}
)
