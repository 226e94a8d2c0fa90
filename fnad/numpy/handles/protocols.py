"""How Python and NumPy see a traced array: operators, conversions and dispatch hooks."""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fnad.core.errors import DtypeError, FnadError, InvalidValueError
from fnad.core.primitive import Primitive
from fnad.core.source import at_user_line
from fnad.core.tracing import Tracer, context, without_derivatives
from fnad.core.types import PYTHON_SCALARS, is_inexact, type_of
from fnad.numpy.handles.array import ARRAY, SCALAR, WEAK, Array
from fnad.numpy.handles.convert import (
    ARRAY_API_TRACES,
    ArrayLike,
    concrete,
    expose,
    handle,
    is_traced,
    kind_of,
    promotion_kind,
    require_known,
    wrap,
)
from fnad.numpy.handles.dispatch import call_function, deliver, unsupported
from fnad.numpy.handles.indexing import get_item, set_item
from fnad.numpy.handles.selected import Selected
from fnad.numpy.handles.ufuncs import (
    DIRECT_UFUNCS,
    call_ufunc,
    cast,
    elementwise,
    of_handle,
    power,
    square,
)
from fnad.primitives import arithmetic, logic, operators
from fnad.primitives.contraction import MATMUL_SPECS, contract

_BRANCH_CURE = "Use np.where or fnad.lax.cond, or list the argument in static_argnums."
NUMBER_CURE = (
    "Keep it an array: use np.sin for math.sin, np.isnan for math.isnan, a + 1j * b for"
    " complex(a, b), an f-string for `%`, and x for float(x) or x.item()."
    " To store it in an array, make that with fnad.numpy or np.zeros_like(x)."
    " To drop the derivative, call fnad.stop_gradient first."
)

_NUMBERS = PYTHON_SCALARS | {np.float32, np.float64, np.int64}
# Python's integers have no limit, and these reach ours quickly. Each gives the result as a float.
_GROWING: dict[str, Callable[..., Any]] = {
    "mul": np.multiply,
    "pow": np.power,
    "lshift": lambda x, count: x * np.exp2(count),
}


def extend(namespace: type) -> type:
    """Give `Array` the members of a class. They live apart from it as they need all of NumPy."""
    for name, member in vars(namespace).items():
        if name not in ("__module__", "__doc__", "__dict__", "__weakref__"):
            setattr(Array, name, member)
    return namespace


def _number(convert: Callable[[Any], Any], purpose: str) -> Callable[[Array], Any]:
    return lambda self: convert(require_known(self, purpose, NUMBER_CURE))


def python_number(x: ArrayLike) -> Any:
    """A scalar as the Python number that it would be, which takes another operand's dtype."""
    if x.shape:
        return x
    if not is_traced(x):
        return x.item()
    if x.dtype != np.uint64:  # Which would wrap round.
        x = cast(x, type(x.dtype.type().item()))
    number = handle(x._read(), WEAK)
    number._magnitude_of = x._magnitude_of
    return number


def _python_integer(whole: ArrayLike) -> Any:
    if is_inexact(whole.dtype):
        message = (
            "{} does not fit an integer of 64 bits. Keep it a float: use np.floor or np.round."
        )
        params = {"error": "IntegerOverflowError", "message": message}
        fits = abs(cast(whole, float)) < 2.0**63
        whole = cast(elementwise(logic.require, whole, fits, **params), int)
    return python_number(whole)


class _ScalarLengthError(DtypeError, AttributeError):
    """A TypeError for `len`, and an AttributeError for `hasattr`."""


def _length(shape: tuple[int, ...]) -> int:
    if not shape:
        raise DtypeError("len() of unsized object")
    return shape[0]


def _array_ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    is_unary = (
        method == "__call__" and len(inputs) == 1 and not (kwargs or context.trace.scope.is_plain)
    )
    if is_unary and ufunc in DIRECT_UFUNCS:
        return of_handle(DIRECT_UFUNCS[ufunc], inputs[0])
    return call_ufunc(ufunc, method, inputs, kwargs)


class _UfuncHook(property):
    """NumPy finds the hook on the class. CuPy looks on the instance, and leaves `plain @ traced`
    to us only if it finds None there.
    """

    __call__ = staticmethod(_array_ufunc)


def _hook_of_instance(array: Array) -> Any:
    return None if "cupy" in sys.modules else functools.partial(_array_ufunc, array)


@extend
class Protocols:
    __array_priority__ = __pandas_priority__ = 10_000  # So `series * x` is left to us.
    __getitem__ = get_item
    __setitem__ = set_item
    __float__ = _number(float, "float()")
    __complex__ = _number(complex, "complex()")

    __array_ufunc__ = _UfuncHook(_hook_of_instance)

    def __cupy_override_elementwise_kernel__(self: Any, ufunc: Any, *args: Any, **kw: Any) -> Any:
        """CuPy's hook for its ufuncs, which NumPy's also end in if a CuPy array comes first."""
        name = ufunc.name.removeprefix("cupy_")
        if not isinstance(ours := getattr(np, name, None), np.ufunc):
            raise unsupported(f"CuPy's kernel {name}")
        return call_ufunc(ours, "__call__", args, kw)

    def __array_function__(self: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_function(function, args, kwargs)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy and not is_traced(self):
            return np.array(self._peek(), dtype)
        return np.asarray(expose(self), dtype)

    def __array_namespace__(self: Any, *, api_version: str | None = None) -> Any:
        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        if not context.trace.scope.is_plain:
            ARRAY_API_TRACES.add(context.trace)
        return importlib.import_module("fnad.numpy._array_api")

    def __bool__(self: Any) -> bool:
        return bool(concrete(self, "`if`, `while` or `bool`", _BRANCH_CURE))

    def __int__(self: Any) -> int:
        return int(concrete(self, "int()"))

    def __index__(self: Any) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise DtypeError(f"a {type_of(self)} cannot be interpreted as an integer")
        return operator.index(concrete(self, "A size, a range or a list index"))

    def __round__(self: Any, digits: int | None = None) -> Any:
        if digits is None:
            return _python_integer(np.round(self))
        result = np.round(self, digits)
        return python_number(result) if self._kind is WEAK else result

    def __floor__(self: Any) -> Any:
        return _python_integer(np.floor(self))

    def __ceil__(self: Any) -> Any:
        return _python_integer(np.ceil(self))

    def __trunc__(self: Any) -> Any:
        return _python_integer(np.trunc(self))

    def __hash__(self: Any) -> int:
        if self._kind is ARRAY or is_traced(self):
            cure = "To make an argument a key of a dict or a cache, list it in static_argnums."
            raise DtypeError(at_user_line("An array, or a traced number, is unhashable.", cure))
        return hash(self._peek())

    @property
    def __len__(self: Any) -> Callable[[], int]:
        """A property, as code tells a scalar from an array by `hasattr(x, "__len__")`."""
        if self._kind is not ARRAY:
            raise _ScalarLengthError(f"object of type {self.__class__.__name__!r} has no len()")
        return functools.partial(_length, self.shape)

    def __iter__(self: Any) -> Iterator[Any]:
        if not self.shape:
            raise DtypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def __delitem__(self: Any, index: Any) -> None:
        raise InvalidValueError("cannot delete array elements")

    def __contains__(self: Any, item: Any) -> bool:
        return bool(np.any(self == item))

    def __copy__(self: Any) -> Any:
        return handle(self._read(), self._kind, self._order)

    def __deepcopy__(self: Any, memo: Any) -> Any:
        return self.__copy__()

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return require_known(self, "Pickling", "Return it first.").__reduce_ex__(protocol)

    def __str__(self: Any) -> str:
        return str(without_derivatives(self._peek()))

    def __repr__(self: Any) -> str:
        try:
            return repr(without_derivatives(self._peek()))
        except FnadError:
            return f"<unusable traced {type_of(self)}>"

    def __format__(self: Any, spec: str) -> str:
        value = without_derivatives(self._peek())
        return str(value) if isinstance(value, Tracer) else format(value, spec)


def _power(x: ArrayLike, y: ArrayLike) -> ArrayLike:
    """`**`, which NumPy computes by a square or a root where it can."""
    if type(y) in (int, float) and y in (2, 0.5) and is_inexact(x.dtype):
        return square(x) if y == 2 else of_handle(arithmetic.sqrt, x)
    if type(y) is int and y == 2 and kind_of(x) is ARRAY and x.dtype.kind == "b":
        return cast(np.square(x), (np.ones(1, bool) ** 2).dtype)  # It varies with NumPy's version.
    if type(y) is int and y < 0 and kind_of(x) is WEAK:
        y = float(y)
    return power(x, y)


def _matmul(x: ArrayLike, y: ArrayLike) -> ArrayLike:
    if isinstance(x, Array) and isinstance(y, Array):
        a, b = x._read(), y._read()
        spec = MATMUL_SPECS.get((len(a.shape), len(b.shape)))
        is_usual = spec and a.dtype is b.dtype and a.shape[-1] == b.shape[0]
        if is_usual and (isinstance(a, Tracer) or isinstance(b, Tracer)):
            return wrap(context.trace.apply(contract, (a, b), {"spec": spec}))
    return call_ufunc(np.matmul, "__call__", (x, y), {})


def _on_python_numbers(operation: Callable[..., Any], *operands: Any, name: str = "") -> Any:
    """An operator on Python numbers gives another, and adds booleans as integers."""
    if name in ("add", "sub", "mul", "pow"):
        operands = tuple(cast(x, int) if promotion_kind(x) is bool else x for x in operands)
    result = operation(*operands)
    if name in _GROWING and isinstance(result, Array) and result.dtype.kind == "i":
        estimate = _GROWING[name](*[cast(x, float) for x in operands])
        message = "A Python integer outgrew 64 bits. Make it a float, or list it in static_argnums."
        params = {"error": "IntegerOverflowError", "message": message}
        result = elementwise(logic.require, result, abs(estimate) < 2.0**63, **params)
    return python_number(result)


def _binary(name: str, operation: Callable[..., Any], *, reflected: bool = False) -> Any:
    on_plain = getattr(operator, f"__{name}__", divmod)

    def method(self: Array, other: Any) -> Any:
        if type(other) is not Array and type(other) not in PYTHON_SCALARS:
            if (other is None or type(other) is str) and name in ("eq", "ne") and self.shape:
                flags = np.full(self.shape, name == "ne")
                return flags if context.trace.scope.is_plain else wrap(flags)
            if other is None or type(other) in (str, Selected):
                return NotImplemented
            if getattr(type(other), "__array_ufunc__", True) is None:
                return NotImplemented
        if context.trace.scope.is_plain:
            plain = expose(self)
            return on_plain(other, plain) if reflected else on_plain(plain, other)
        x, y = (other, self) if reflected else (self, other)
        if self._kind is WEAK and kind_of(other) is WEAK and name != "divmod":
            return _on_python_numbers(operation, x, y, name=name)
        return operation(x, y)

    return method


def _with_shortcut(primitive: Primitive, general: Any, *, reflected: bool = False) -> Any:
    """`general`, but straight to the trace where neither promotion nor layout needs thought."""

    def method(self: Array, other: Any) -> Any:
        if self._kind is WEAK or self._order is not None:
            return general(self, other)
        if type(other) in _NUMBERS:
            y = other
        elif isinstance(other, Array) and other._kind is not WEAK and other._order is None:
            y = other._read()
        else:
            return general(self, other)
        x = self._read()
        if not (isinstance(x, Tracer) or isinstance(y, Tracer)):
            return general(self, other)
        result = context.trace.apply(primitive, (y, x) if reflected else (x, y), {})
        if result.shape:
            return Array(result)
        return Array(result, SCALAR) if isinstance(result, Tracer) else wrap(result)

    return method


def _unary(ufunc: np.ufunc) -> Any:
    primitive = DIRECT_UFUNCS.get(ufunc)

    def method(self: Array) -> Any:
        if self._kind is WEAK:
            return _on_python_numbers(ufunc, self)
        if primitive and not context.trace.scope.is_plain:
            return of_handle(primitive, self)
        return call_ufunc(ufunc, "__call__", (self,), {})

    return method


def _in_place(binary: Callable[..., Any]) -> Any:
    def method(self: Array, other: Any) -> Any:
        result = binary(self, other)
        keeps_identity = self._kind is ARRAY and result is not NotImplemented
        return deliver(result, self) if keeps_identity else result

    return method


def _install_operators() -> None:
    binary: dict[str, Any] = {name: partial(elementwise, p) for name, p in operators.BINARY.items()}
    binary.update(pow=_power, matmul=_matmul, divmod=np.divmod)
    for name, operation in binary.items():
        method, mirrored = _binary(name, operation), _binary(name, operation, reflected=True)
        if name in ("add", "sub", "mul", "truediv"):
            method = _with_shortcut(operators.BINARY[name], method)
            mirrored = _with_shortcut(operators.BINARY[name], mirrored, reflected=True)
        setattr(Array, f"__{name}__", method)
        setattr(Array, f"__r{name}__", mirrored)
        setattr(Array, f"__i{name}__", _in_place(method))
    for name, primitive in operators.COMPARISONS.items():
        method = _binary(name, partial(elementwise, primitive))
        setattr(Array, f"__{name}__", _with_shortcut(primitive, method))
    unary = {"neg": np.negative, "pos": np.positive, "abs": np.abs, "invert": np.invert}
    for name, ufunc in unary.items():
        setattr(Array, f"__{name}__", _unary(ufunc))


_install_operators()
