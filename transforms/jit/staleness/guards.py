"""Tests that a place still holds what it held, joined into one flat Python function."""

from __future__ import annotations

import functools
import math
import operator
import time
from collections.abc import Callable, Collection
from types import CodeType, MappingProxyType, MethodType
from typing import Any

import numpy as np

from fnad.core.tracing import context
from fnad.core.trees import exact_key
from fnad.core.types import RealArray, is_numeric
from fnad.numpy.handles.plain import same_bits, snapshot

Check = Callable[[], bool]

# RealArrays that cannot change, and for which an equal one is as good.
_NUMPY_SCALARS = {np.dtype(code).type for code in "?bBhHiIlLqQefdFDSU"}
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, *_NUMPY_SCALARS})
MAPPINGS = (dict, MappingProxyType)

_MOST_ITEMS_SPELLED_OUT = 8
_MOST_ITEMS_COMPARED_EXACTLY = 256

# Larger arrays take longer to compare than a call takes, so they are compared on a budget.
_MOST_BYTES_ALWAYS_COMPARED = 64 * 2**10
_MOST_BYTES_COPIED = 2**30
_SAMPLE_SIZE = 64
# The budget is about a twentieth of the speed of memory. So in a tight loop of calls, comparing
# takes about a twentieth of the time.
_BYTES_COMPARED_PER_SECOND = 2**29
# After a pause, this many full comparisons may be made in a row before the budget applies again.
_MOST_COMPARISONS_IN_HAND = 16


class Guards:
    """A list of Python expressions, all of which are true while nothing has changed."""

    def __init__(self) -> None:
        self._tests: dict[str, None] = {}
        self._names: dict[int, str] = {}
        self._values: dict[str, Any] = {"same": _same}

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
        """Require a list, deque or dict to keep its items."""
        if type(container) is list and len(container) <= _MOST_ITEMS_SPELLED_OUT:
            self.require("len({}) == {}", container, len(container))
            for position, item in enumerate(container):
                self.holds(item, f"{{}}[{position}]", container)
        elif isinstance(container, MAPPINGS):
            self.require("{}({})", _items_check(container), container)
            self.require("{}({}.values())", _items_check(container.values()), container)
        else:
            self.require("{}({})", _items_check(container), container)

    def contents(self, array: RealArray) -> None:
        """Require a NumPy array to keep its bytes."""
        self.require("{0}.shape == {1} and {0}.dtype is {2}", array, array.shape, array.dtype)
        array = array if type(array) is np.ndarray else np.ndarray.view(array, np.ndarray)
        if array.dtype.names:
            for name in array.dtype.names:
                self.contents(array[name])
        elif array.nbytes > _MOST_BYTES_ALWAYS_COMPARED and is_numeric(array.dtype):
            self.require("{}()", _LargeArray(array).is_unchanged)
        elif array.flags.forc and array.size and is_numeric(array.dtype):
            memory = memoryview(array.ravel("K").view(np.uint8))
            self.require("{} == {}", bytearray(memory), memory)  # This one is a plain memcmp.
        else:
            self.require("{}.tobytes() == {}", array, array.tobytes())

    def device_contents(self, array: RealArray) -> None:
        """Require an array on a GPU to keep its bytes. The host waits for the comparison."""
        self.require("{}({}, {})", same_bits, array, snapshot(array))

    def compile(self) -> Check:
        defined: dict[str, Check] = {}
        exec(_code(" and ".join(self._tests) or "True"), self._values, defined)
        return defined["check"]


@functools.lru_cache(maxsize=256)
def _code(expression: str) -> CodeType:
    # A test raises if its place is gone.
    source = f"def check():\n try: return {expression}\n except Exception: return False"
    return compile(source, "<fnad staleness check>", "exec")


def _same(a: Any, b: Any) -> bool:
    """Whether no function could tell `a` from `b`."""
    kind = type(a)
    if a is b or kind is not type(b):
        return a is b
    if kind is tuple:
        return len(a) == len(b) and all(map(_same, a, b))
    return kind in ATOMS and exact_key(a) == exact_key(b)


def _items_check(items: Collection[Any]) -> Callable[[Collection[Any]], bool]:
    kept = list(items)

    def exactly(now: Collection[Any]) -> bool:
        return len(now) == len(kept) and (
            all(map(operator.is_, now, kept)) or all(map(_same, now, kept))
        )

    def quickly(now: Collection[Any]) -> bool:
        if not context.trace.scope.is_plain:  # A traced item could compare equal to the old one.
            return exactly(now)
        return kept == (now if type(now) is list else list(now))

    is_long = len(kept) > _MOST_ITEMS_COMPARED_EXACTLY
    return quickly if is_long and ATOMS.issuperset(map(type, kept)) else exactly


class _LargeArray:
    """Compares a sample of an array on every call, and all of it as often as time allows."""

    def __init__(self, array: RealArray) -> None:
        self._array, self._sample = array, _sample(array)
        self._sampled = self._sample.tobytes()
        # This is the copy that the trace holds as a constant, if it read the whole array.
        self._copy = snapshot(array) if array.nbytes <= _MOST_BYTES_COPIED else None
        self._interval = array.nbytes / _BYTES_COMPARED_PER_SECOND
        self._due = math.inf if self._copy is None else -math.inf

    def is_unchanged(self) -> bool:
        if self._sample.tobytes() != self._sampled:
            return False
        now = time.perf_counter()
        if now < self._due:
            return True
        if not same_bits(self._array, self._copy):
            self._due = -math.inf
            return False
        self._due = max(self._due, now - _MOST_COMPARISONS_IN_HAND * self._interval)
        self._due += self._interval
        return True


def _sample(array: RealArray) -> RealArray:
    """A view of a few elements from all over `array`."""
    if not array.flags.forc:
        each = _SAMPLE_SIZE ** (1 / array.ndim)
        return array[tuple(slice(None, None, math.ceil(n / each)) for n in array.shape)]
    step = array.size // _SAMPLE_SIZE
    while math.gcd(step, array.size) > 1:  # So that it does not stay in one column.
        step += 1
    return array.ravel("K")[::step]
