"""`Array`, the traced array that users touch, with the whole of its interface.

Its state is in the base class, `Handle`. Its methods call NumPy's functions, which come back
through `__array_function__`. The modules that compute results must construct arrays, so they import
this one, and it reaches them only through `Operations`, at the end of this file.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, ClassVar, Protocol, TypeAlias, cast

import numpy as np

from fnad.backends.placement import moved
from fnad.backends.registry import CPU, is_on_device
from fnad.core.errors import (
    DtypeError,
    FnadError,
    InvalidValueError,
    ShapeError,
    TracedValueError,
    for_want_of,
)
from fnad.core.lengths import Length
from fnad.core.primitive import Primitive
from fnad.core.source import at_user_line
from fnad.core.tracing import Tracer, context, revealed, without_derivatives
from fnad.core.types import (
    PYTHON_SCALARS,
    ArrayType,
    DType,
    RealArray,
    Shape,
    Value,
    is_numeric,
    real_dtype,
    type_of,
)
from fnad.numpy.handles.handle import ARRAY, SCALAR, WEAK, Handle, Kind
from fnad.numpy.handles.known import concrete_value, expose, require_known, unsupported
from fnad.numpy.handles.memory import Flags, known_strides
from fnad.numpy.handles.plain import read_only_view
from fnad.numpy.handles.view_steps import Reinterpret, Transpose, ViewStep
from fnad.primitives import arithmetic, logic

__all__ = [
    "ARRAY",
    "SCALAR",
    "WEAK",
    "Array",
    "Kind",
    "Operations",
    "as_numbers",
    "connect",
    "one_tuple",
    "traced_np",
]

_NUMBERS = PYTHON_SCALARS | {np.float32, np.float64, np.int64}
_BRANCH_CURE = "Use np.where or fnad.lax.cond, or {}."
_NUMBER_CURE = (
    "In code that is not rewritten, keep it an array: use np.sin for math.sin, a + 1j * b for"
    " complex(a, b), an f-string for `%`, and x for float(x)."
    " To store it in an array, make that with fnad.numpy or np.zeros_like(x)."
    " To drop the derivative, call fnad.stop_gradient first."
)

_Operator: TypeAlias = "Callable[[Array, Any], Array]"


def _operator(name: str, primitive: Primitive | None, *, reflected: bool = False) -> _Operator:
    """The method for a binary operator.

    Most of an eager program's time goes here. So if the operator is one `primitive`, and neither
    promotion nor layout needs thought, the method goes straight to the trace.
    """
    if primitive is None:
        return lambda self, other: _operations.binary(name, self, other, reflected)

    def method(self: Array, other: Any) -> Any:
        if self._kind is WEAK or self._order is not None:
            return _operations.binary(name, self, other, reflected)
        if type(other) in _NUMBERS:
            y = other
        elif isinstance(other, Array) and other._kind is not WEAK and other._order is None:
            y = other._read()
        else:
            return _operations.binary(name, self, other, reflected)
        x = self._read()
        if not (isinstance(x, Tracer) or isinstance(y, Tracer)):
            return _operations.binary(name, self, other, reflected)
        result = context.trace.apply(primitive, (y, x) if reflected else (x, y), {})
        if result.shape:
            return Array(result)
        return Array(result, SCALAR) if isinstance(result, Tracer) else _operations.wrap(result)

    return method


def _arithmetic(
    name: str, primitive: Primitive | None = None
) -> tuple[_Operator, _Operator, _Operator]:
    """The methods for `x + y`, `y + x` and `x += y`, or their like for another operator."""
    method = _operator(name, primitive)

    def in_place(self: Array, other: Any) -> Array:
        return _operations.in_place(method, self, other)

    return method, _operator(name, primitive, reflected=True), in_place


def _method(function: Callable[..., Any]) -> Callable[..., Array]:
    """The method that takes the same arguments as NumPy's `function`, and does the same."""
    return lambda *args, **kwargs: _operations.call_function(function, args, kwargs)


class _UfuncHook(property):
    """`__array_ufunc__`, which NumPy calls on the class and CuPy reads on the instance.

    CuPy leaves `plain @ traced` to us only if it finds None there. Hence a callable property.
    """

    def __init__(self) -> None:
        super().__init__(lambda x: None if "cupy" in sys.modules else functools.partial(self, x))

    @staticmethod
    def __call__(_: Array, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        return _operations.call_ufunc(ufunc, method, inputs, kwargs)


class Array(Handle):
    """An array inside a transform. It stands for an ndarray, a NumPy scalar or a Python number.

    Where a member is said to give an `Array`, a result that is known and has no axes is a NumPy
    scalar instead, which has the same interface.
    """

    # Attributes.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` sees, so that code takes the same branch as it does untraced."""
        if self._kind is ARRAY:
            return np.ndarray
        return type(self.dtype.type().item()) if self._kind is WEAK else self.dtype.type

    @property
    def shape(self) -> Shape:
        shape = self._value.shape
        return shape if type(shape) is tuple else as_numbers(shape)

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._check_reshapable(resize=False)
        self._take_shape_of(self.reshape(shape, copy=False))

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride * self.itemsize for stride in known_strides(self))

    @property
    def flags(self) -> Flags:
        return Flags(self)

    @property
    def base(self) -> Handle | None:
        return None if self._root is self else self._root

    @property
    def device(self) -> Any:
        return getattr(without_derivatives(self._peek()), "device", "cpu")

    @property
    def at(self) -> Any:
        """JAX's updates that make a copy, as in `x.at[i].set(value)`. NumPy has no such member."""
        return _operations.at(self)

    # Views.

    @property
    def T(self) -> Array:
        if self._kind is not ARRAY:
            return self
        return _operations.ArrayView(self, Transpose(tuple(range(self.ndim))[::-1]))

    @property
    def mT(self) -> Array:
        return traced_np.matrix_transpose(self)

    @property
    def real(self) -> Array:
        return traced_np.real(self)

    @real.setter
    def real(self, value: Any) -> None:
        _operations.assign(self.real, value)

    @property
    def imag(self) -> Array:
        return traced_np.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        _operations.assign(self.imag, value)

    @property
    def flat(self) -> Any:
        return _operations.FlatIterator(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        _operations.set_flat(self, np.arange(self.size), value)

    def reshape(self, *shape: Any, **kwargs: Any) -> Array:
        return traced_np.reshape(self, one_tuple(shape), **kwargs)

    def transpose(self, *axes: Any) -> Array:
        return traced_np.transpose(self, one_tuple(axes) if axes else None)

    def view(self, dtype: Any = None, type: Any = None) -> Any:
        if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
            dtype, type = None, dtype
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if type not in (None, np.ndarray) or not (is_numeric(dtype) and dtype.isnative):
            if self._is_traced():
                raise unsupported(f"A view as {dtype if type is None else type.__name__}")
            return expose(self).view(dtype, type or np.ndarray)
        value = self._peek()
        if real_dtype(dtype) != real_dtype(self.dtype) and without_derivatives(value) is not value:
            require_known(self, f"A view as {dtype}", "Call fnad.stop_gradient first.")
        if dtype.itemsize != self.itemsize:
            if self.ndim == 0 or self.shape[-1] * self.itemsize % dtype.itemsize:
                raise ShapeError(f"the last axis of {self.shape} does not divide into {dtype}")
            if self.shape[-1] > 1 and self.size and known_strides(self)[-1] != 1:
                raise InvalidValueError("To change the item size, the last axis must be contiguous")
        view = _operations.ArrayView(_operations.as_array(self), Reinterpret(self.dtype, dtype))
        return view if self._kind is ARRAY else view[()]

    diagonal = _method(np.diagonal)
    ravel = _method(np.ravel)
    squeeze = _method(np.squeeze)
    swapaxes = _method(np.swapaxes)

    # Methods that give a new array.

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argpartition = _method(np.argpartition)
    argsort = _method(np.argsort)
    choose = _method(np.choose)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    dot = _method(np.dot)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    prod = _method(np.prod)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    std = _method(np.std)
    sum = _method(np.sum)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Array:
        if not np.can_cast(self.dtype, dtype, casting):
            np.empty(0, self.dtype).astype(dtype, casting=casting)  # To raise NumPy's own error.
        keywords = {"order": order, "copy": copy or None}
        result: Array = _operations.call_function(np.array, (self, dtype), keywords)
        return result if self._kind is ARRAY else result[()]

    def byteswap(self, inplace: bool = False) -> Array:
        width = real_dtype(self.dtype).itemsize
        backwards = self.flatten().view(np.uint8).reshape(-1, width)[:, ::-1]
        swapped: Array = backwards.flatten().view(self.dtype).reshape(self.shape)
        if inplace:
            _operations.assign(self, swapped)
        return self if inplace else swapped

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Array:
        return traced_np.clip(self, min, max, out, **kwargs)

    def compress(self, condition: Any, axis: Any = None, out: Any = None) -> Array:
        return traced_np.compress(condition, self, axis, out)

    def conjugate(self) -> Array:
        return traced_np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def copy(self, order: str = "C") -> Array:
        return traced_np.copy(self, order) if self._kind is ARRAY else self.__copy__()

    def flatten(self, order: Any = "C") -> Array:
        return traced_np.ravel(self, order).copy()

    def nonzero(self) -> tuple[Array, ...]:
        return tuple(_operations.call_function(np.nonzero, (self,), {}))

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        if device != self.device:
            raise InvalidValueError(f"Cannot move a traced array from {self.device} to {device}")
        return self

    def __copy__(self) -> Array:
        return Array(self._read(), self._kind, self._order)

    def __deepcopy__(self, memo: Any) -> Array:
        return self.__copy__()

    # Methods that write to the array.

    def fill(self, value: Any) -> None:
        _operations.assign(self, _operations.as_array(value).reshape(()))

    def partition(self, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        _operations.assign(self, np.partition(self, kth, operator.index(axis), *args, **kwargs))

    def put(self, *args: Any, **kwargs: Any) -> None:
        _operations.call_function(np.put, (self, *args), kwargs)

    def sort(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        _operations.assign(self, np.sort(self, operator.index(axis), *args, **kwargs))

    def setflags(self, write: bool | None = None) -> None:
        if write is not None:
            self.flags.writeable = write

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        self._check_reshapable(resize=True)
        if (size := size_to_resize(shape)) == self.size:
            self._take_shape_of(self.reshape(*shape, copy=False))
        else:
            padded = traced_np.pad(self.ravel()[:size], (0, max(size - self.size, 0)))
            self._take_shape_of(padded.reshape(*shape))

    # Operators.

    __add__, __radd__, __iadd__ = _arithmetic("add", arithmetic.add)
    __sub__, __rsub__, __isub__ = _arithmetic("sub", arithmetic.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic("mul", arithmetic.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("truediv", arithmetic.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floordiv")
    __mod__, __rmod__, __imod__ = _arithmetic("mod")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul")
    __and__, __rand__, __iand__ = _arithmetic("and")
    __or__, __ror__, __ior__ = _arithmetic("or")
    __xor__, __rxor__, __ixor__ = _arithmetic("xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("lshift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("rshift")

    __eq__ = _operator("eq", logic.equal)  # type: ignore[assignment]
    __ne__ = _operator("ne", logic.not_equal)  # type: ignore[assignment]
    __lt__ = _operator("lt", logic.less)
    __le__ = _operator("le", logic.less_equal)
    __gt__ = _operator("gt", logic.greater)
    __ge__ = _operator("ge", logic.greater_equal)

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        pair: tuple[Array, Array] = _operations.binary("divmod", self, other, False)
        return pair

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        pair: tuple[Array, Array] = _operations.binary("divmod", self, other, True)
        return pair

    def __neg__(self) -> Array:
        return _operations.unary(np.negative, self)

    def __pos__(self) -> Array:
        return _operations.unary(np.positive, self)

    def __abs__(self) -> Array:
        return _operations.unary(np.absolute, self)

    def __invert__(self) -> Array:
        return _operations.unary(np.invert, self)

    # As a container.

    def __getitem__(self, index: Any) -> Array:
        return _operations.get_item(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        _operations.set_item(self, index, value)

    def __delitem__(self, index: Any) -> None:
        raise InvalidValueError("cannot delete array elements")

    @property
    def __len__(self) -> Callable[[], int]:
        """A property, as code tells a scalar from an array by `hasattr(x, "__len__")`."""
        if self._kind is not ARRAY:
            raise _ScalarLengthError(f"object of type {self.__class__.__name__!r} has no len()")
        return functools.partial(_length, self._shape)

    def __iter__(self) -> Iterator[Array]:
        if not self.ndim:
            raise DtypeError("iteration over a 0-d array")
        return self._rows()

    def _rows(self) -> Iterator[Array]:
        """A run-time length raises late, as `np.iterable` would take an error for a no."""
        yield from map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    # Conversions to Python. Those with a constant derivative of zero need only a concrete value,
    # which `grad` has. Those that would drop a derivative need a known one.

    def __bool__(self) -> bool:
        return bool(concrete_value(self._peek(), "`if`, `while` or `bool`", _BRANCH_CURE))

    def __int__(self) -> int:
        return int(concrete_value(self._peek(), "int()"))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise DtypeError(f"a {type_of(self)} cannot be interpreted as an integer")
        return operator.index(concrete_value(self._peek(), "A size, a range or a list index"))

    def __float__(self) -> float:
        return float(require_known(self, "float()", _NUMBER_CURE))

    def __complex__(self) -> complex:
        return complex(require_known(self, "complex()", _NUMBER_CURE))

    def item(self, *index: Any) -> Any:
        if not self._is_traced() or context.trace.scope.stops_gradients:
            return require_known(self, ".item()", _NUMBER_CURE).item(*index)
        if len(index) > 1 or (index and isinstance(index[0], tuple)):
            return _operations.python_number(self[one_tuple(index)])
        if not index and self.size != 1:
            raise InvalidValueError("can only convert an array of size 1 to a Python scalar")
        return _operations.python_number(self.reshape(-1)[index[0] if index else 0])

    def tolist(self) -> Any:
        if not isinstance(value := self._peek(), Tracer):
            return value.tolist()
        return [row.tolist() for row in self] if self.shape else _operations.python_number(self[()])

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return _operations.python_integer(np.round(self))
        is_python = self._kind is WEAK
        return _operations.python_round(self, digits) if is_python else np.round(self, digits)

    def __floor__(self) -> Any:
        return _operations.python_integer(np.floor(self))

    def __ceil__(self) -> Any:
        return _operations.python_integer(np.ceil(self))

    def __trunc__(self) -> Any:
        return _operations.python_integer(np.trunc(self))

    def __hash__(self) -> int:
        if self._kind is ARRAY or self._is_traced():
            cure = "To make an argument a key of a dict or a cache, list it in static_argnums."
            message = at_user_line("An array, or a traced number, is unhashable.", cure)
            if self._kind is ARRAY:
                raise DtypeError(message)
            raise for_want_of(_UnhashableError(message), [self._peek()])
        return hash(self._peek())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return require_known(self, "Pickling", "Return it first.").__reduce_ex__(protocol)

    def __str__(self) -> str:
        return self._hidden_text("") or str(self._shown())

    def __repr__(self) -> str:
        try:
            return self._hidden_text("!r") or repr(self._shown())
        except FnadError:
            return f"<unusable traced {ArrayType(self._shape, self.dtype)}>"

    def __format__(self, spec: str) -> str:
        return self._hidden_text(spec) or format(self._shown(), spec)

    def _visible(self) -> Value:
        return revealed(without_derivatives(self._peek()), is_relied_on=False)

    def _shown(self) -> Any:
        value: Any = self._visible()
        return value.item() if self._kind is WEAK else value

    def _hidden_text(self, spec: str) -> str | None:
        if not isinstance(value := self._visible(), Tracer):
            return None
        listener = context.trace.listener
        return listener.text_for(self, spec) if listener else repr(value)

    # The hooks by which NumPy, CuPy, pandas and SciPy hand their calls to us.

    __array_priority__ = __pandas_priority__ = 10_000  # So `series * x` is left to us.
    __array_ufunc__: ClassVar[Any] = _UfuncHook()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _operations.call_function(function, args, kwargs)

    def __cupy_override_elementwise_kernel__(self, ufunc: Any, *args: Any, **kwargs: Any) -> Any:
        """CuPy's hook for its ufuncs, which NumPy's also end in if a CuPy array comes first."""
        name = ufunc.name.removeprefix("cupy_")
        if not isinstance(ours := getattr(np, name, None), np.ufunc):
            raise unsupported(f"CuPy's kernel {name}")
        return _operations.call_ufunc(ours, "__call__", args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> RealArray:
        if not self._is_traced() and is_on_device(self._peek()):
            fetched = np.array(moved(self._peek(), CPU), dtype)
            return fetched if copy else read_only_view(fetched)  # A write would not reach the GPU.
        if copy and not self._is_traced():
            return np.array(self._peek(), dtype)
        return np.asarray(expose(self), dtype)

    def __array_namespace__(self, *, api_version: Any = None) -> ModuleType:
        np.empty(0).__array_namespace__(api_version=api_version)  # NumPy checks the version.
        return _operations.array_namespace()


def _for_known_arrays(name: str) -> property:
    """An attribute that we lack, such as `tobytes`. A known array borrows it from its real one."""

    def get(self: Array) -> Any:
        if not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if self._is_traced():
            raise unsupported(f"{self.__class__.__name__}.{name}")
        return getattr(expose(self), name)

    return property(get)


# These are properties because a `__getattr__` would slow down the lookup of every attribute.
for _name in {*dir(np.ndarray), *dir(np.float64), *dir(np.int64), *dir(int)} - {*dir(Array)}:
    if not _name.startswith("_"):
        setattr(Array, _name, _for_known_arrays(_name))


class _UnhashableError(TracedValueError, DtypeError):
    """A number could be hashed, if only it were known."""


class _ScalarLengthError(DtypeError, AttributeError):
    """A TypeError for `len`, and an AttributeError for `hasattr`."""


def _length(shape: Shape) -> int:
    if not shape:
        raise DtypeError("len() of unsized object")
    if type(shape[0]) is Length:
        problem = "This use needs a Python integer, but this length is known only at run time."
        message = at_user_line(problem, "Write x.shape[0], or loop over it with `for`.")
        raise for_want_of(TracedValueError(message), [shape[0].value])
    return shape[0]


def as_numbers(shape: Shape) -> Shape:
    """A shape as users see it: a run-time length is a traced Python integer."""
    return tuple(Array(n.value, WEAK) if isinstance(n, Length) else n for n in shape)  # type: ignore[misc]


def one_tuple(items: tuple[Any, ...]) -> Any:
    """The argument of a method that takes either a tuple or its items, as `reshape` does."""
    return items[0] if len(items) == 1 else items


def size_to_resize(shape: tuple[Any, ...]) -> int:
    if np.any(np.less(one_tuple(shape), 0)):
        raise InvalidValueError("negative dimensions not allowed. To infer a length, use reshape.")
    return int(np.prod(one_tuple(shape)))


class _NumPyOnHandles(Protocol):
    """NumPy's functions give a handle for a handle, though their own types promise an ndarray."""

    def __getattr__(self, name: str) -> Callable[..., Array]: ...


# NumPy itself, for where mypy must know that.
traced_np = cast(_NumPyOnHandles, np)


class Operations(Protocol):
    """What `Array` needs from the modules that import it. `fnad.numpy._operations` has them."""

    def call_function(self, original: Any, args: Any, kwargs: dict[str, Any], /) -> Any: ...
    def call_ufunc(
        self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any], /
    ) -> Any: ...
    def array_namespace(self) -> ModuleType: ...

    def unary(self, ufunc: np.ufunc, x: Array, /) -> Array: ...
    def binary(self, name: str, x: Array, other: Any, reflected: bool, /) -> Any: ...
    def in_place(self, method: _Operator, x: Array, other: Any, /) -> Array: ...
    def python_number(self, x: Any, /) -> Any: ...
    def python_round(self, x: Any, digits: int, /) -> Any: ...
    def python_integer(self, whole: Any, /) -> Any: ...

    def get_item(self, x: Array, index: Any, /) -> Array: ...
    def set_item(self, x: Array, index: Any, source: Any, /) -> None: ...
    def set_flat(self, x: Array, positions: Any, source: Any, /) -> None: ...
    def assign(self, x: Array, source: Any, /) -> None: ...

    def as_array(self, x: Any, /) -> Array: ...
    def wrap(self, value: Value, /) -> Array: ...
    def ArrayView(self, parent: Array, step: ViewStep, /) -> Array: ...
    def at(self, x: Array, /) -> Any: ...
    def FlatIterator(self, array: Array, /) -> Iterator[Any]: ...


_operations: Operations


def connect(operations: Operations) -> None:
    """Give `Array` its operations. `fnad.numpy` does so on import, before any array can exist."""
    global _operations
    _operations = operations
