"""`debug_print`: an operation whose only effect is a line of output."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core import trees
from fnad.core.errors import ArgumentError, InvalidProgramError
from fnad.core.primitive import MultiResultPrimitive
from fnad.core.types import ArrayType, RealArray, Value
from fnad.numpy.handles.convert import is_traced, read
from fnad.primitives.families import batch_size
from fnad.transforms.boundary import is_array_like
from fnad.transforms.control.programs import Flags
from fnad.transforms.tracebacks import entry_point

# For each enclosing vmap, outermost first: its length, and which operands it maps.
Loops = tuple[tuple[int, Flags], ...]
_PLACE = "\0"


def _forward(
    xp: Any, *args: RealArray, texts: tuple[str, ...], formats: tuple[str, ...], loops: Loops
) -> list[RealArray]:
    if loops:
        (size, batched), inner = loops[0], loops[1:]
        for i in range(size):
            example = [x[i] if flag else x for x, flag in zip(args, batched)]
            _forward(xp, *example, texts=texts, formats=formats, loops=inner)
    elif args[0]:
        fields = map(_shown, args[1:], formats)
        print(
            texts[0] + "".join(field + text for field, text in zip(fields, texts[1:])), flush=True
        )
    return []


def _shown(value: RealArray, spec: str) -> str:
    """The text of a number or an array, with the format `spec` applied to each element."""
    if spec == "!r":
        return repr(value if value.shape else value.item())
    if not (spec and value.shape):
        return format(value[()], spec) if spec else str(value[()])
    return f"[{' '.join(_shown(row, spec) for row in value)}]"


def _infer(
    *types: ArrayType, texts: tuple[str, ...], formats: tuple[str, ...], loops: Loops
) -> list[ArrayType]:
    if not len(types) == len(formats) + 1 == len(texts) or types[0].dtype != bool:
        raise InvalidProgramError("debug_print needs a flag, then operands between texts")
    if not all(len(batched) == len(types) for _, batched in loops):
        raise InvalidProgramError("debug_print needs a flag for each operand in each loop")
    return []


def _batch(batched: Flags, *args: Value, loops: Loops, **rest: Any) -> list[Value]:
    return _print(*args, loops=((batch_size(batched, args), batched), *loops), **rest)


# Its first operand says whether to print: a lane that a batched branch skips must not.
_print: MultiResultPrimitive = MultiResultPrimitive(
    "debug_print",
    forward=_forward,
    infer=_infer,
    batch=_batch,
    takes_run_time_lengths=True,
    has_effects=True,
    safe_operands=lambda choose, enabled, *args, **_: (choose(enabled, False), *args),
)


class _Formatter(string.Formatter):
    """Formats what is known, and leaves a place for each traced value."""

    def __init__(self) -> None:
        self.operands: list[Value] = []
        self.formats: list[str] = []

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if conversion and self._is_traced(value):
            return self._with_places(value, "" if conversion == "s" else "!r")
        return super().convert_field(value, conversion)

    def format_field(self, value: Any, format_spec: str) -> str:
        if self._is_traced(value):
            return self._with_places(value, format_spec)
        if format_spec and is_array_like(value) and np.ndim(value):
            return _shown(read(value), format_spec)
        return format(value, format_spec)

    def _is_traced(self, tree: Any) -> bool:
        return is_traced(trees.flatten(tree)[0])

    def _with_places(self, tree: Any, spec: str) -> str:
        leaves, structure = trees.flatten_in_order(tree)
        spec = spec or ("" if structure.is_leaf() else "!r")
        for i, leaf in enumerate(leaves):
            if is_traced(leaf):
                _shown(leaf.dtype.type(), spec)  # A bad format fails here, at the user's line.
                self.operands.append(read(leaf))
                self.formats.append(spec)
                leaves[i] = _Placeholder(len(self.operands) - 1)
        return repr(structure.unflatten(leaves))


class _Placeholder:
    def __init__(self, operand: int) -> None:
        self._operand = operand

    def __repr__(self) -> str:
        return f"{_PLACE}{self._operand}{_PLACE}"


@entry_point
def debug_print(fmt: str, /, *args: Any, **kwargs: Any) -> None:
    """Print `fmt.format(*args, **kwargs)` each time this point is reached, in compiled code too.

    Under vmap it prints a line for each example. A format such as `{:.3f}` applies to each element.
    """
    if not isinstance(fmt, str):
        raise ArgumentError('debug_print takes a format string first: debug_print("x = {}", x).')
    formatter = _Formatter()
    pieces: Sequence[str] = re.split(
        rf"{_PLACE}(\d+){_PLACE}", formatter.vformat(fmt, args, kwargs)
    )
    order = list(map(int, pieces[1::2]))
    formats = tuple(formatter.formats[i] for i in order)
    _print(
        np.True_,
        *[formatter.operands[i] for i in order],
        texts=tuple(pieces[::2]),
        formats=formats,
        loops=(),
    )
