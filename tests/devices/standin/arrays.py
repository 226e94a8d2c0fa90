"""Stands in for `cupy.ndarray` and `cupy.ufunc`."""

import functools
import math
import sys
from types import SimpleNamespace

import numpy as np

from tests.devices.standin.cuda import Device, Memory, MemoryPointer, runtime, traffic

NUMBERS = (bool, int, float, complex)
# The dtypes that `ufunc.at` takes.
_ATOMIC = {"add": "efdiIlLqQ", "maximum": "fdiIlLqQ", "minimum": "fdiIlLqQ"}


def is_scalar(x):
    return type(x) in NUMBERS or issubclass(type(x), np.generic)


def contents(x):
    """What a kernel sees of an array, which must be on the current device."""
    if type(x) is not ndarray:
        raise TypeError(f"Unsupported type {type(x)}")
    if x.device.id != runtime.getDevice():
        raise ValueError(
            f"The device where the array resides ({x.device.id}) is different from the current"
            f" device ({runtime.getDevice()})."
        )
    return x._data


def operand(x):
    return x if is_scalar(x) else contents(x)


def adopt(data, source=None):
    """New `data` as an array on the current device, or a view of `source`. Never a scalar."""
    if isinstance(data, list | tuple):
        return tuple(adopt(item, source) for item in data)
    data = np.asarray(data)
    if data.dtype.char in "gGOSUMm":
        raise ValueError(f"Unsupported dtype {data.dtype}")
    array = object.__new__(ndarray)
    array._data = data
    if source is not None and np.may_share_memory(data, source._data):
        array._memory, array.base = source._memory, source if source.base is None else source.base
    else:
        array._memory, array.base = Memory(data), None
    return array


def kernel(function):
    """Make a function of NumPy arrays one of arrays on the device, which never warns."""

    @functools.wraps(function)
    def run(array, *args, **kwargs):
        with np.errstate(all="ignore"):
            return adopt(function(contents(array), *args, **kwargs), array)

    return run


def _view(function):
    """Taking a view launches nothing, so any device may be current."""

    @functools.wraps(function)
    def run(array, *args, **kwargs):
        with array.device:
            return adopt(function(array._data, *args, **kwargs), array)

    return run


def _flushed(result):
    """CuPy compiles with `-ftz=true`."""
    if isinstance(result, tuple) or result.dtype != np.float32:
        return result
    return np.where(abs(result) < np.finfo(np.float32).tiny, result * 0, result)


class ufunc:
    def __init__(self, function, name=None):
        self._function, self._short_name = function, name or function.__name__
        self.name = f"cupy_{self._short_name}"

    def __call__(self, *args, **kwargs):
        for arg in args:
            if hasattr(arg, "__cupy_override_elementwise_kernel__"):
                return arg.__cupy_override_elementwise_kernel__(self, *args, **kwargs)
        return self._run(*args, **kwargs)

    def _run(self, *args, out=None):
        with np.errstate(all="ignore"):
            result = _flushed(self._function(*map(operand, args)))
        if out is None:
            return adopt(result)
        np.copyto(contents(out), result, casting="same_kind")
        return out

    def at(self, a, indices, b=None):
        if self._short_name not in _ATOMIC:
            raise NotImplementedError(f"`{self._short_name}.at` is not supported yet")
        if a.dtype.char not in _ATOMIC[self._short_name] or a.dtype.kind == "V":
            raise TypeError(f"cupy.{self._short_name}.at does not support {a.dtype}")
        key = _wrapped(indices, a.shape)
        values = np.broadcast_to(operand(b), contents(a)[key].shape).astype(a.dtype)
        # The atomic extremes compare, and so ignore a NaN.
        combine = {"add": np.add, "maximum": np.fmax, "minimum": np.fmin}[self._short_name]
        with np.errstate(all="ignore"):
            combine.at(a._data, key, values)


def _wrapped(key, shape):
    """A key for NumPy. Positions in arrays wrap around, and a mask makes the host wait."""
    items = list(key) if isinstance(key, tuple) else [key]
    for i, item in enumerate(items):
        if type(item) is ndarray:
            items[i] = contents(item)
        elif isinstance(item, list | np.ndarray):
            items[i] = np.asarray(item)

    def width(item):
        is_mask = isinstance(item, np.ndarray) and item.dtype == bool
        return item.ndim if is_mask else int(item is not None and item is not ...)

    axis = 0
    for i, item in enumerate(items):
        if isinstance(item, np.ndarray) and item.dtype == bool:
            traffic.synchronisations += 1
        elif isinstance(item, np.ndarray) and axis < len(shape) and shape[axis]:
            items[i] = np.asarray(item % shape[axis])
        axis += len(shape) - sum(map(width, items)) if item is ... else width(item)
    return (*items, ...) if all(item is not ... for item in items) else tuple(items)


def _has_arrays(key):
    return any(isinstance(item, np.ndarray) for item in key)


class ndarray:
    __module__ = "cupy"
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape, dtype = tuple(np.atleast_1d(shape).astype(int).tolist()), np.dtype(dtype)
        if memptr is None:  # New memory holds rubbish.
            memptr = MemoryPointer(Memory(np.full(math.prod(shape) * dtype.itemsize, 255, "u1")), 0)
        if strides is None and order == "F":
            strides = [dtype.itemsize * math.prod(shape[:i]) for i in range(len(shape))]
        interface = {
            "version": 3,
            "shape": shape,
            "typestr": f"|V{dtype.itemsize}",
            "data": (memptr.ptr, False),
            "strides": strides and tuple(strides),
        }
        window = SimpleNamespace(__array_interface__=interface, memory=memptr.mem)
        self._data, self._memory, self.base = np.asarray(window).view(dtype), memptr.mem, None

    shape = property(lambda self: self._data.shape)
    strides = property(lambda self: self._data.strides)
    dtype = property(lambda self: self._data.dtype)
    ndim = property(lambda self: self._data.ndim)
    size = property(lambda self: self._data.size)
    itemsize = property(lambda self: self._data.itemsize)
    nbytes = property(lambda self: self._data.nbytes)
    device = property(lambda self: Device(self._memory.device_id))
    T = property(lambda self: self.transpose())

    @property
    def data(self):
        return MemoryPointer(self._memory, self._data.ctypes.data - self._memory.ptr)

    @property
    def flags(self):
        """There is no `writeable` among them."""
        flags = self._data.flags
        return SimpleNamespace(
            c_contiguous=flags.c_contiguous,
            f_contiguous=flags.f_contiguous,
            owndata=self.base is None,
        )

    def _part(name):
        def write(self, value):
            getattr(self, name)[...] = value

        return property(_view(lambda x: getattr(x, name)), write)

    real, imag = _part("real"), _part("imag")

    def get(self, stream=None, order="C"):
        traffic.synchronisations += 1
        return self._data.copy(order)

    def copy(self, order="C"):
        """The copy is on the current device, wherever this array is."""
        return adopt(self._data.copy(order))

    def astype(self, dtype, order="K", *, copy=True):
        with np.errstate(all="ignore"):
            data = contents(self).astype(dtype, order, copy=copy)
        return self if data is self._data else adopt(data)

    def reshape(self, *shape):
        data = self._data.reshape(*shape)
        if data.size and not np.may_share_memory(data, self._data):
            contents(self)
        with self.device:
            return adopt(data, self)

    def fill(self, value):
        if type(value) is np.ndarray and value.shape:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        contents(self)[...] = value

    transpose = _view(lambda x, *axes: x.transpose(*axes))
    swapaxes = _view(lambda x, axis1, axis2: x.swapaxes(axis1, axis2))
    view = _view(lambda x, dtype=None: x.view(x.dtype if dtype is None else dtype))
    diagonal = _view(lambda x, offset=0, axis1=0, axis2=1: x.diagonal(offset, axis1, axis2))
    ravel = kernel(lambda x: x.ravel())
    conj = kernel(lambda x: x.conj())
    sum = kernel(
        lambda x, axis=None, dtype=None, *, keepdims=False: x.sum(axis, dtype, None, keepdims)
    )
    prod = kernel(lambda x, axis=None, dtype=None: x.prod(axis, dtype))
    cumsum = kernel(lambda x, axis=None, dtype=None: x.cumsum(axis, dtype))
    cumprod = kernel(lambda x, axis=None, dtype=None: x.cumprod(axis, dtype))
    max = kernel(lambda x, axis=None, *, keepdims=False: x.max(axis, keepdims=keepdims))
    min = kernel(lambda x, axis=None, *, keepdims=False: x.min(axis, keepdims=keepdims))
    all = kernel(lambda x, axis=None, *, keepdims=False: x.all(axis, keepdims=keepdims))
    any = kernel(lambda x, axis=None, *, keepdims=False: x.any(axis, keepdims=keepdims))
    argmax = kernel(lambda x, axis=None: x.argmax(axis))
    argmin = kernel(lambda x, axis=None: x.argmin(axis))

    def __getitem__(self, key):
        key = _wrapped(key, self.shape)
        if _has_arrays(key):
            return adopt(np.array(contents(self)[key]))
        with self.device:
            return adopt(self._data[key], self)

    def __setitem__(self, key, value):
        key, data = _wrapped(key, self.shape), contents(self)
        if not _has_arrays(key) and type(value) is not ndarray:
            return adopt(data[key], self).fill(value)
        value = contents(value) if type(value) is ndarray else value
        if not _has_arrays(key):
            data[key] = value
            return None
        # Of the writes to one position, CuPy lets any win. Here the first does.
        places = np.arange(data.size).reshape(data.shape)[key]
        values = np.broadcast_to(value, places.shape).ravel()
        data.flat[places.ravel()[::-1]] = values[::-1]

    def __array__(self, dtype=None, copy=None):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed."
            " Please use `.get()` to construct a NumPy array explicitly."
        )

    def __array_ufunc__(self, function, method, *inputs, **kwargs):
        from tests.devices.standin import cupy, cupyx

        name = function.__name__
        ours = getattr(cupy, name, None) or getattr(cupyx.scipy.special, name, None)
        known = all(is_scalar(x) or isinstance(x, ndarray | np.ndarray) for x in inputs)
        if not (ours and known and hasattr(ours, method)):
            return NotImplemented
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return getattr(ours, method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        ours = sys.modules["tests.devices.standin.cupy"]
        for name in [*function.__module__.split(".")[1:], function.__name__]:
            ours = getattr(ours, name, None)
        if ours is None or not all(issubclass(kind, ndarray | np.ndarray) for kind in types):
            return NotImplemented
        return ours(*args, **kwargs)

    def __dlpack__(self, **options):
        return self._data.__dlpack__()

    def __dlpack_device__(self):
        return 2, self.device.id

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __reduce__(self):
        return adopt, (self.get(),)

    def item(self):
        return self.get().item()

    def tobytes(self):
        return self.get().tobytes()

    def tolist(self):
        return self.get().tolist()

    def __format__(self, spec):
        return format(self.get(), spec)


def _defers_to(other):
    if hasattr(other, "__array_ufunc__"):
        return other.__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > ndarray.__array_priority__


def _install_operators():
    def binary(function):
        return lambda x, y: NotImplemented if _defers_to(y) else function(x, y)

    comparisons = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
    for name, function in (comparisons | {"eq": "equal", "ne": "not_equal"}).items():
        setattr(ndarray, f"__{name}__", binary(getattr(np, function)))
    for name, function in {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "truediv": np.divide,
        "floordiv": np.floor_divide,
        "mod": np.remainder,
        "pow": np.power,
        "matmul": np.matmul,
        "and": np.bitwise_and,
        "or": np.bitwise_or,
        "xor": np.bitwise_xor,
        "lshift": np.left_shift,
        "rshift": np.right_shift,
    }.items():
        setattr(ndarray, f"__{name}__", binary(function))
        setattr(ndarray, f"__r{name}__", lambda x, y, f=function: f(y, x))
        if name != "matmul":
            setattr(ndarray, f"__i{name}__", lambda x, y, f=function: ufunc(f)(x, y, out=x))
    for name, function in {"neg": np.negative, "abs": np.absolute, "invert": np.invert}.items():
        setattr(ndarray, f"__{name}__", lambda x, f=function: f(x))
    for convert in (bool, int, float, complex, str, repr):
        setattr(ndarray, f"__{convert.__name__}__", lambda x, f=convert: f(x.get()))


_install_operators()
