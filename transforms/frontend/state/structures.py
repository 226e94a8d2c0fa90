"""Takes Python's containers and plain objects apart, and puts them together."""

from __future__ import annotations

import copy
import enum
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from fnad.backends.registry import is_on_device
from fnad.core.classes import once_for_each_class
from fnad.core.trees import exact_key
from fnad.numpy.handles.foreign import AxisLabels, labelling_of
from fnad.numpy.handles.handle import Handle

# Values that cannot change, and for which an equal one is as good.
_NUMPY_SCALARS = {np.dtype(code).type for code in "?bBhHiIlLqQefdFDSU"}
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, *_NUMPY_SCALARS})
Parts = Mapping[Any, Any]


def is_same(a: Any, b: Any) -> bool:
    """Whether no function could tell `a` from `b`."""
    kind = type(a)
    if a is b or kind is not type(b):
        return a is b
    if kind is tuple:
        return len(a) == len(b) and all(map(is_same, a, b))
    return kind in ATOMS and exact_key(a) == exact_key(b)


def is_handle(value: Any) -> bool:
    """Unlike `isinstance`, this asks nothing of the object, which may be a proxy."""
    return issubclass(type(value), Handle)


@once_for_each_class
def is_record(kind: Any) -> bool:
    """Whether the attributes of an instance are all that there is to it."""
    if kind is SimpleNamespace:
        return True
    is_ours = str(kind.__module__).partition(".")[0] == "fnad"
    if (
        is_ours
        or labelling_of(kind)
        or kind is object
        or issubclass(kind, enum.Enum)
        or hasattr(kind, "__del__")
    ):
        return False
    try:
        object.__new__(kind)  # It refuses a class that has a native base.
    except TypeError:
        return False
    return True


@once_for_each_class
def slots_of(kind: Any) -> dict[str, Any]:
    members = (pair for base in kind.__mro__[::-1] for pair in vars(base).items())
    return {k: m for k, m in members if type(m) is MemberDescriptorType and not k.endswith("__")}


def own_dict(value: Any) -> dict[str, Any] | None:
    """The `__dict__` of an instance or a module, found without running its code."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None
    return found if type(found) is dict else None


def parts(value: Any) -> Parts | None:
    """The items of a container or the attributes of a plain object, by key. Else None."""
    kind = type(value)
    if kind in ATOMS or kind is np.ndarray:
        return None
    if issubclass(kind, tuple):  # A subclass may have attributes too, as SciPy's results do.
        return {**dict(enumerate(tuple.__iter__(value))), **(own_dict(value) or {})}
    for base in (list, deque):
        if issubclass(kind, base):
            return dict(enumerate(base.__iter__(value)))
    if issubclass(kind, dict):
        return dict(dict.items(value))
    if not is_record(kind) or is_on_device(value):
        return None
    found = dict(own_dict(value) or {})
    for name, slot in slots_of(kind).items():
        try:
            found[name] = slot.__get__(value)
        except AttributeError:  # It has not been set.
            continue
    return found


def part_at(value: Any, path: Iterable[Any]) -> Any:
    """What keys of `parts` lead to."""
    for key in path:
        value = value[key] if type(value) in (tuple, list, dict) else (parts(value) or {})[key]
    return value


def set_part(value: Any, key: Any, part: Any) -> None:
    """Change one of `parts(value)`, without running the object's own code."""
    for base in (list, deque, dict):
        if issubclass(type(value), base):
            return base.__setitem__(value, key, part)
    object.__setattr__(value, key, part)


def blank_like(model: Any) -> Any:
    """What `with_parts` needs of `model`, without the parts that it holds now."""
    if type(model) in (list, dict) or not issubclass(type(model), list | deque | dict):
        return type(model)
    blank = copy.copy(model)  # It keeps a default factory, or a deque's limit.
    blank.clear()
    return blank


def with_parts(blank: Any, found: Parts) -> Any:
    """A new container or object, of the kind that `blank_like` gave."""
    if type(blank) is AxisLabels:
        return blank.on(found.values())
    if not isinstance(blank, type):
        new = copy.copy(blank)
    elif issubclass(blank, tuple):
        new = tuple.__new__(blank, [part for key, part in found.items() if type(key) is int])
        for name in list(found)[len(new) :]:
            vars(new)[name] = found[name]
        return new
    else:
        new = blank() if blank in (list, dict, SimpleNamespace) else object.__new__(blank)
    fill(new, found)
    return new


def fill(empty: Any, found: Parts) -> None:
    if isinstance(empty, list | deque):
        empty.extend(found.values())
    elif isinstance(empty, dict):
        empty.update(found)
    else:
        for name, part in found.items():
            object.__setattr__(empty, name, part)


def reachable(roots: Iterable[Any], children: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    """Each of `roots` and all that `children` leads to from there, once, and less the atoms."""
    seen: dict[int, Any] = {}
    pending = list(roots)[::-1]
    while pending:
        if type(value := pending.pop()) not in ATOMS and id(value) not in seen:
            yield seen.setdefault(id(value), value)
            pending += children(value)


def values_of_parts(value: Any) -> Iterable[Any]:
    return value if type(value) in (list, tuple) else (parts(value) or {}).values()


def replaced_within(
    value: Any, replace: Callable[[Any], Any], seen: set[int], known: Mapping[int, Any] = {}
) -> Any:
    """`value`, with `replace` applied to each leaf. Only tuples are made anew for that.

    `known` has what stands for some parts, by their ids. Those in `seen` are left as they are.
    """
    if id(value) in known or id(value) in seen or type(value) in ATOMS:
        return known.get(id(value), value)
    if (found := parts(value)) is None:
        return replace(value)
    is_tuple = issubclass(type(value), tuple)
    seen.update(() if is_tuple else [id(value)])
    new = {key: replaced_within(part, replace, seen, known) for key, part in found.items()}
    changed = [key for key in found if new[key] is not found[key]]
    if is_tuple:
        return with_parts(type(value), new) if changed else value
    for key in changed:
        set_part(value, key, new[key])
    return value


def paired(original: Any, copied: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """`(original, copy, path)` for a copy of a structure, and for each of its parts in turn."""
    yield original, copied, path
    if copied is not original and type(copied) is type(original):
        ours, theirs = parts(copied) or {}, parts(original) or {}
        for key in ours.keys() & theirs.keys():
            yield from paired(theirs[key], ours[key], (*path, key))
