"""Python's operators."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from fnad.backends.registry import sparse_backend_of
from fnad.core.errors import TracedValueError
from fnad.core.source import at_user_line
from fnad.core.types import BOOL
from fnad.numpy.handles.array import ARRAY, WEAK, Array
from fnad.numpy.handles.convert import handle, kind_of, read
from fnad.numpy.handles.foreign import labelling_of, without_labels
from fnad.numpy.matrix import MATRIX_OPERATORS, DenseMatrix
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.runtime import items
from fnad.transforms.frontend.runtime.calls import (
    bind,
    binds,
    class_attribute,
    hides_values,
    invoke,
    is_generated,
)
from fnad.transforms.frontend.runtime.conditions import Thunk, both, choose, either, negation, truth
from fnad.transforms.frontend.runtime.native_calls import Call, bind_pure
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    INERT,
    holds_traced,
    is_foreign_array,
    is_hidden,
    is_plain_array,
    is_traced,
    see,
    see_all,
    with_each_option,
)
from fnad.transforms.frontend.runtime.texts import interpolated
from fnad.transforms.frontend.state.memory import can_be_shadowed
from fnad.transforms.frontend.state.places import UNBOUND
from fnad.transforms.frontend.state.session import current_session
from fnad.transforms.sparse_matrices import as_scipys

_BITWISE = "lshift", "rshift", "or", "xor", "and"
_ARITHMETIC = "add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", *_BITWISE
_REFLECTED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_OPERATIONS = {name: getattr(operator, f"__{name}__") for name in [*_ARITHMETIC, *_REFLECTED]}
_IN_PLACE = {name: getattr(operator, f"__i{name}__") for name in _ARITHMETIC}
# What the operators would look up, for the commonest operand of all.
_OF_HANDLES = {name: getattr(Array, f"__{name}__") for name in _OPERATIONS}
_NUMBERS = INERT - {str, bytes, range, type(None)}
_NATIVE = INERT | {np.ndarray, list, tuple, dict, set}


def binary(name: str, a: Any, b: Any) -> Call:
    """What to call for `a + b` if `name` is "add", and so on."""
    if type(a) is Array and type(b) in _NUMBERS and name in _OF_HANDLES:
        return _OF_HANDLES[name], a, b
    if type(a) in _NUMBERS and type(b) in _NUMBERS and name in _OPERATIONS:
        return _OPERATIONS[name], a, b
    session = current_session()
    if Choice in (type(a), type(b)):
        return with_each_option(functools.partial(_apply, binary, name), a, b) or ()
    if session.is_alert and (name in _REFLECTED or name.endswith("in")):
        session.require_no_marks(a, b)
    if name not in _OPERATIONS:
        return _RELATIONS[name], a, b
    if type(a) is str and name == "mod":
        return interpolated, a, b
    if np.matrix in (type(a), type(b)) and name in MATRIX_OPERATORS:
        a, b = see(a), see(b)
        if is_traced(a) or is_traced(b):
            return _OPERATIONS[name], *[
                DenseMatrix(x.A) if type(x) is np.matrix else x for x in (a, b)
            ]
    if not (type(a) in _NATIVE and type(b) in _NATIVE):
        if labelling_of(type(a)) or labelling_of(type(b)):
            return _on_labelled(name, see(a), see(b))
        # Compiled code could not tell when such a matrix changes, so `jit` takes it as an argument.
        if (
            any(map(sparse_backend_of, (a, b)))
            and not session.reads
            and holds_traced([a, b], through_objects=True)
        ):
            a, b = as_scipys(a), as_scipys(b)
        if _has_python_operator(name, a, b):
            return _by_protocol, name, a, b
    if session.is_alert or session.memory:
        is_arithmetic = any(type(x) in HANDLES or is_plain_array(x) for x in (a, b))
        if name == "add" and type(a) is type(b) is list:
            return _joined_lists, a, b
        if name == "mul" and not is_arithmetic:
            return operator.mul, see(a), see(b)
        options = {"beside_traced": holds_traced([a, b]), "as_array": is_arithmetic}
        a, b = see_all(a, **options), see_all(b, **options)
    are_sequences = type(a) is type(b) and issubclass(type(a), tuple | list)
    if are_sequences and name in _REFLECTED and hides_values(session) and holds_traced([a, b]):
        return _compare_sequences, name, a, b
    if name == "mul" and _is_repetition(a, b):
        return operator.mul, *[operator.index(x) if type(x) in HANDLES else x for x in (a, b)]
    if is_plain_array(a) and type(b) in (list, tuple) and holds_traced(b):
        b = handle(read(b))
    elif is_plain_array(b) and type(a) in (list, tuple) and holds_traced(a):
        a = handle(read(a))
    return _OPERATIONS[name], a, b


def _on_labelled(name: str, a: Any, b: Any) -> Call:
    forward, reflected = _method_names(name)
    if type(a) in HANDLES or type(b) in HANDLES:
        return (getattr(a, forward), b) if type(a) in HANDLES else (getattr(b, reflected), a)
    if holds_traced([a, b]) and labelling_of(type(a)) is labelling_of(type(b)):
        if getattr(a, "__pandas_priority__", 0) >= getattr(b, "__pandas_priority__", 0):
            return bind(getattr(type(a), forward), a, b)
        return bind(getattr(type(b), reflected), b, a)
    return _OPERATIONS[name], a, b


def _joined_lists(a: list[Any], b: list[Any]) -> list[Any]:
    session = current_session()
    session.note_read_of_all(a)
    session.note_read_of_all(b)
    has_runs = id(a) in session.stacked or id(b) in session.stacked
    return items.new_list(session, a + b) if has_runs else a + b


def _is_repetition(a: Any, b: Any) -> bool:
    """As in `[0.0] * n`, where a traced integer would otherwise take the list for an array."""
    count, repeated = (a, b) if type(a) in HANDLES else (b, a)
    is_integer = (
        type(count) in HANDLES and kind_of(count) is not ARRAY and count.dtype.kind in "biu"
    )
    return is_integer and type(repeated) in (list, tuple, str)


def _apply(hook: Callable[..., Call], *args: Any) -> Any:
    return operator.call(*hook(*args))


def _method_names(name: str) -> tuple[str, str]:
    return f"__{name}__", f"__{_REFLECTED.get(name, 'r' + name)}__"


def _has_python_operator(name: str, a: Any, b: Any) -> bool:
    if is_foreign_array(a) or is_foreign_array(b):
        return False
    pairs = zip((a, b), _method_names(name))
    return any(
        type(x) not in HANDLES and type(class_attribute(type(x), m)) is FunctionType
        for x, m in pairs
    )


def _by_protocol(name: str, a: Any, b: Any) -> Any:
    """Python's own order of asking the two operands, with their methods followed."""
    forward, reflected = _method_names(name)
    tries = [(a, forward, b)]
    if type(a) is not type(b) or name in _REFLECTED:
        is_first = issubclass(type(b), type(a)) and type(a) is not type(b)
        is_first = is_first and (
            name in _REFLECTED
            or class_attribute(type(b), reflected) is not class_attribute(type(a), reflected)
        )
        tries.insert(0 if is_first else 1, (b, reflected, a))
    for x, method, y in tries:
        function = class_attribute(type(x), method)
        if type(x) in (list, tuple, str, bytes) and name in ("add", "mul"):
            continue  # Python tries concatenation and repetition last.
        if function is UNBOUND or function is None:
            continue
        if (
            function is object.__ne__
            and type(equal := class_attribute(type(x), "__eq__")) is FunctionType
        ):
            found = _call_method(equal, x, y)
            found = found if found is NotImplemented else negation(truth(found))
        else:
            found = _call_method(function, x, y)
        if found is not NotImplemented:
            return found
    return _OPERATIONS[name](a, b)  # It raises Python's own error, or compares identities.


def _call_method(function: Any, x: Any, y: Any) -> Any:
    if type(function) is FunctionType and type(x) not in HANDLES and not is_generated(function):
        return invoke(function, x, y)
    return operator.call(*bind_pure(lambda x, y: function.__get__(x, type(x))(y), (x, y), {}))


def _compare_sequences(name: str, a: Any, b: Any) -> Any:
    if name in ("eq", "ne"):
        tests = [functools.partial(_is_equal, x, y) for x, y in zip(a, b)]
        equal = len(a) == len(b) and both(True, *tests)
        return equal if name == "eq" else negation(equal)
    if not (a and b):
        return _OPERATIONS[name](len(a), len(b))
    by_the_rest = functools.partial(_compare_sequences, name, a[1:], b[1:])
    return choose(_is_equal(a[0], b[0]), by_the_rest, lambda: _apply(binary, name, a[0], b[0]))


def _is_equal(a: Any, b: Any) -> Any:
    return a is b or truth(_apply(binary, "eq", a, b))


def unary(name: str, operand: Any) -> Call:
    """What to call for `-operand` if `name` is "neg", and so on."""
    if type(operand) not in INERT:
        if found := with_each_option(functools.partial(_apply, unary, name), operand):
            return found
        if type(custom := class_attribute(type(operand), f"__{name}__")) is FunctionType:
            return bind(custom, operand)
    return getattr(operator, name), see(operand)


def in_place(name: str, target: Any, other: Any) -> Call:
    """What to call for the value of `target += other` if `name` is "add", and so on."""
    kind = type(target)
    if kind in _NUMBERS and type(other) in _NUMBERS:
        return _IN_PLACE[name], target, other
    if found := with_each_option(functools.partial(_apply, in_place, name), target, other):
        return found
    if (kind in HANDLES and kind_of(target) is ARRAY) or can_be_shadowed(target):
        session = current_session()
        other = see_all(other, beside_traced=holds_traced([target]), as_array=True)
        other = without_labels(other)
        written = target if kind in HANDLES else items.writable(session, target, [other])
        return (
            (_IN_PLACE[name], target, other)
            if written is target
            else (_write_through, name, target, written, other)
        )
    if kind not in HANDLES and class_attribute(kind, f"__i{name}__") is not UNBOUND:
        return _by_own_method, name, target, other
    return binary(name, target, other)


def _write_through(name: str, array: Any, shadow: Any, other: Any) -> Any:
    _IN_PLACE[name](shadow, other)
    return array


def _by_own_method(name: str, target: Any, other: Any) -> Any:
    if type(target) is list and name == "add" and (type(other) in HANDLES or is_plain_array(other)):
        return (
            _apply(binary, name, target, other)
            if not other.shape
            else invoke(target.__iadd__, other)
        )
    found = invoke(getattr(target, f"__i{name}__"), other)
    return _apply(binary, name, target, other) if found is NotImplemented else found


def chain(names: tuple[str, ...], left: Any, right: Any, *rest: Thunk) -> Any:
    """`left < right < rest[0]() ...`, for the comparisons in `names`."""
    first = _apply(binary, names[0], left, right)
    return both(first, lambda: chain(names[1:], right, rest[0](), *rest[1:])) if rest else first


def _is(a: Any, b: Any) -> Any:
    flag, constant = (b, a) if type(a) is bool else (a, b)
    if type(constant) is bool and type(flag) in HANDLES and not flag.shape and flag.dtype == BOOL:
        if kind_of(flag) is not WEAK:
            problem = "This traced boolean may be Python's or NumPy's, which differ under `is`."
            raise TracedValueError(at_user_line(problem, "Test it with `if x` or `if not x`."))
        return flag if constant else negation(flag)
    if a is not b and (is_plain_array(a) or is_plain_array(b)) and current_session().memory:
        a, b = (see(x) if is_plain_array(x) else x for x in (a, b))
    return a is b


def _contains(value: Any, container: Any) -> Any:
    kind = type(container)
    if (
        type(custom := class_attribute(kind, "__contains__")) is FunctionType
        and kind not in HANDLES
    ):
        return truth(invoke(custom, container, value))
    if isinstance(container, dict) and not is_hidden(value):
        return invoke(container.__contains__, value)
    value, container = see_all((value, container))
    if not holds_traced([value, container]):
        return value in container
    if type(container) in HANDLES or is_plain_array(container):
        return truth(np.any(container == value))
    if kind is range and container.step == 1:
        return both(
            truth(container.start <= value),
            lambda: truth(value < container.stop),
            lambda: truth(value % 1 == 0),
        )
    found: Any = False
    for each in container:
        found = either(found, functools.partial(_is_equal, each, value))
    return found


_RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "is": _is,
    "is not": lambda a, b: negation(_is(a, b)),
    "in": _contains,
    "not in": lambda a, b: negation(_contains(a, b)),
}

for _name, _operation in _OPERATIONS.items():
    binds(_operation)(functools.partial(binary, _name))
for _name, _operation in _IN_PLACE.items():
    binds(_operation)(functools.partial(in_place, _name))
for _name in ("neg", "pos", "invert"):
    binds(getattr(operator, _name))(functools.partial(unary, _name))
binds(abs, operator.abs)(functools.partial(unary, "abs"))
