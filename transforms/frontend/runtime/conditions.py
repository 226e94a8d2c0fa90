"""Truth, and the expressions that choose by it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from fnad.core.lengths import is_fixed
from fnad.core.types import BOOL
from fnad.numpy.handles.array import WEAK
from fnad.numpy.handles.convert import handle, read, shape_of
from fnad.primitives.logic import not_equal
from fnad.transforms.frontend.flow.forks import branch
from fnad.transforms.frontend.runtime import items
from fnad.transforms.frontend.runtime.calls import binds, class_attribute, invoke
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    INERT,
    is_hidden,
    see,
    with_each_option,
)
from fnad.transforms.frontend.state.places import UNBOUND
from fnad.transforms.frontend.state.session import current_session

Thunk = Callable[[], Any]


def truth(value: Any) -> Any:
    """`bool(value)`, or a handle that stands for that."""
    kind = type(value)
    if kind is bool:
        return value
    if kind in HANDLES:
        return _traced_truth(value) if is_hidden(value) else bool(value)
    if kind in INERT:
        return bool(value)
    if found := with_each_option(truth, value):
        return operator.call(*found)
    for name in ("__bool__", "__len__"):
        if type(method := class_attribute(kind, name)) is FunctionType:
            return truth(invoke(method, value))
        if method is not UNBOUND:
            break
    if isinstance(value, list):
        return truth(items.length(current_session(), value))
    seen = see(value)
    return truth(seen) if type(seen) in HANDLES else bool(seen)


def _traced_truth(array: Any) -> Any:
    shape = shape_of(array)
    if not is_fixed(shape) or array.size != 1:
        if is_fixed(shape):
            bool(np.empty(shape))  # To raise NumPy's own error.
        array = array.reshape(())
    value = read(array.reshape(()) if shape else array)
    return handle(value if value.dtype == BOOL else not_equal(value, 0), WEAK)


def negation(holds: Any) -> Any:
    """`not holds`, for what `truth` gave."""
    holds = truth(holds)
    return not holds if type(holds) is bool else handle(~read(holds), WEAK)


def choose(holds: Any, if_true: Thunk, if_false: Thunk) -> Any:
    if type(holds := truth(holds)) is bool:
        return if_true() if holds else if_false()
    return branch(read(holds), if_true, if_false)


def both(first: Any, *rest: Thunk) -> Any:
    """`first and rest[0]() and ...`"""
    return choose(first, lambda: both(rest[0](), *rest[1:]), lambda: first) if rest else first


def either(first: Any, *rest: Thunk) -> Any:
    """`first or rest[0]() or ...`"""
    return choose(first, lambda: first, lambda: either(rest[0](), *rest[1:])) if rest else first


binds(bool, operator.truth)(lambda value=False: (truth, value))
binds(operator.not_)(lambda value: (negation, value))
