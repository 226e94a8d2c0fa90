"""Tests that a place still holds what it held, joined into one flat Python function."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Collection
from types import CodeType, FunctionType, MappingProxyType, MethodType
from typing import Any

import numpy as np

from fnad.core.types import RealArray, is_numeric
from fnad.numpy.handles.foreign import labelling_of
from fnad.numpy.handles.plain import same_bits, snapshot
from fnad.transforms.frontend.state.structures import ATOMS, is_same

Check = Callable[[], bool]
MAPPINGS = (dict, MappingProxyType)
_MOST_ITEMS_SPELLED_OUT = 8


class Guards:
    """A list of Python expressions, all of which are true while nothing has changed."""

    def __init__(self) -> None:
        self._tests: dict[str, None] = {}
        self._names: dict[int, str] = {}
        self._values: dict[str, Any] = {"same": is_same}

    def __len__(self) -> int:
        return len(self._tests)

    def require(self, template: str, *values: Any) -> None:
        """Add a test. Each `{}` in `template` stands for one of `values`."""
        self._tests[template.format(*map(self._name, values))] = None

    def _name(self, value: Any) -> str:
        name = self._names.setdefault(id(value), f"v{len(self._names)}")
        self._values[name] = value
        return name

    def holds(self, value: Any, place: str, *owners: Any) -> None:
        """Require the expression `place`, a template of `owners`, to go on giving `value`."""
        kind, place = type(value), place.format(*map(self._name, owners))
        if kind in ATOMS or kind is tuple:
            self.require(f"({place} is {{0}} or same({place}, {{0}}))", value)
        else:
            self.require(f"{place} {'==' if kind is MethodType else 'is'} {{}}", value)

    def items(self, container: Any) -> None:
        """Require a list, deque, set or dict to keep its items."""
        if type(container) is list and len(container) <= _MOST_ITEMS_SPELLED_OUT:
            self.require("len({}) == {}", container, len(container))
            for position, item in enumerate(container):
                self.holds(item, f"{{}}[{position}]", container)
        elif isinstance(container, MAPPINGS):
            self.require("{}({})", _items_check(container), container)
            self.require("{}({}.values())", _items_check(container.values()), container)
        else:
            self.require("{}({})", _items_check(container), container)

    def contents(self, array: RealArray, then: RealArray | None = None) -> None:
        """Require a NumPy array to keep its bytes, or to have those of `then`."""
        self.require("{0}.shape == {1} and {0}.dtype is {2}", array, array.shape, array.dtype)
        array = array if type(array) is np.ndarray else np.ndarray.view(array, np.ndarray)
        then = array if then is None else then
        if array.dtype.names:  # The bytes between fields can hold anything.
            for name in array.dtype.names:
                self.contents(array[name], then[name])
        elif array.flags.forc and array.size and is_numeric(array.dtype):
            order = "C" if array.flags.c_contiguous else "F"
            memory, kept = (memoryview(x.ravel(order).view(np.uint8)) for x in (array, then))
            self.require("{} == {}", bytearray(kept), memory)  # This one is a plain memcmp.
        else:
            self.require("{}.tobytes() == {}", array, then.tobytes())

    def device_contents(self, array: RealArray) -> None:
        """Require an array on a GPU to keep its bytes. The host waits for the comparison."""
        self.require("{}({}, {})", same_bits, array, snapshot(array))

    def labelled(self, value: Any) -> None:
        """Require an object of pandas or xarray, with plain data, to stay as it is."""
        labelling: Any = labelling_of(type(value))
        self.require("{}({}, {})", labelling.are_same, value, value.copy(deep=True))

    def compile(self) -> Check:
        return FunctionType(_code(" and ".join(self._tests) or "True"), self._values)


@functools.lru_cache(maxsize=256)
def _code(expression: str) -> CodeType:
    # A test raises if its place is gone.
    source = f"def check():\n try: return {expression}\n except Exception: return False"
    defined: dict[str, FunctionType] = {}
    exec(compile(source, "<fnad staleness check>", "exec"), defined)
    # With no GIL, only the collector frees a function that is not nested, and the arrays it holds.
    code = defined["check"].__code__
    return code.replace(co_flags=code.co_flags | inspect.CO_NESTED)


def _items_check(items: Collection[Any]) -> Callable[[Collection[Any]], bool]:
    kept = list(items)
    return lambda now: (
        len(now) == len(kept)
        and (all(map(operator.is_, now, kept)) or all(map(is_same, now, kept)))
    )
