"""`perform`: the primitive by which a program does at run time what Python would have done there.

It raises the user's exception, prints, warns, or draws from a random generator.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import numpy as np

from fnad.backends.placement import moved
from fnad.backends.registry import CPU
from fnad.core.primitive import MultiResultPrimitive
from fnad.core.program import Node
from fnad.core.source import Source
from fnad.core.tracing import EVAL, resume
from fnad.core.types import ArrayType, RealArray, Value
from fnad.numpy.handles.array import ARRAY, WEAK
from fnad.numpy.handles.convert import kind_of, read
from fnad.numpy.handles.handle import Kind
from fnad.primitives.families import batch_size
from fnad.transforms.frontend.state.session import MARK, Session
from fnad.transforms.frontend.state.structures import blank_like, is_handle, parts, with_parts

# Makes a value from the real arrays that are the operands of `perform`.
Later = Callable[[Sequence[RealArray]], Any]
_RAISE = "raise "


@dataclass(frozen=True, eq=False, repr=False)
class Action:
    """`run(operands)` gives arrays of `types`."""

    name: str
    run: Callable[[Sequence[RealArray]], Sequence[Any]]
    types: tuple[ArrayType, ...] = ()

    def __repr__(self) -> str:
        return self.name


def _forward(xp: Any, enabled: RealArray, *args: RealArray, action: Action) -> list[RealArray]:
    with resume(EVAL):
        found = action.run([moved(x, CPU) for x in (enabled, *args)])
    return [np.asarray(x, type_.dtype) for x, type_ in zip(found, action.types)]


def _batch(batched: Sequence[bool], *args: Value, action: Action) -> list[Value]:
    assert not action.types, "nothing is drawn under vmap"
    size = batch_size(batched, args)

    def for_each(operands: Sequence[RealArray]) -> Sequence[Any]:
        for i in range(size):
            action.run([x[i] if flag else x for x, flag in zip(operands, batched)])
        return []

    return perform(*args, action=Action(action.name, for_each))


# Its first operand says whether to act: a lane that a batched branch skips must not.
perform: MultiResultPrimitive = MultiResultPrimitive(
    "perform",
    forward=_forward,
    infer=lambda *_, action: list(action.types),
    batch=_batch,
    takes_run_time_lengths=True,
    has_effects=True,
    runs_user_code=True,
    safe_operands=lambda choose, enabled, *args, **_: (choose(enabled, False), *args),
)


def only_raises(node: Node) -> bool:
    return node.primitive is perform and node.params["action"].name.startswith(_RAISE)


class Deferred:
    """Collects the traced values that an effect needs, so that it can happen at run time."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.operands: list[Any] = [np.True_]

    def later(self, value: Any) -> Later:
        """How to get `value` as it is now, with real values in it and in its strings."""
        if is_handle(value):
            return self._operand(read(value), kind_of(value))
        if type(value) is str and len(pieces := MARK.split(value)) > 1:
            texts = [self._text(piece) for piece in pieces]
            return lambda operands: "".join(text(operands) for text in texts)
        if isinstance(value, tuple | list | dict):
            blank, found = (
                blank_like(value),
                {k: self.later(x) for k, x in (parts(value) or {}).items()},
            )
            return lambda operands: with_parts(blank, {k: x(operands) for k, x in found.items()})
        kept = value.copy() if isinstance(value, np.ndarray) else value
        return lambda _: kept

    def _operand(self, value: Value, kind: Kind) -> Later:
        position = len(self.operands)
        self.operands.append(value)
        convert = np.array if kind is ARRAY else lambda x: x.item() if kind is WEAK else x[()]
        return lambda operands: convert(operands[position])

    def _text(self, piece: str) -> Later:
        if piece not in self._session.texts:
            return lambda _: piece
        self._session.unused_texts.pop(piece, None)
        value, kind, spec = self._session.texts[piece]
        real = self._operand(value, kind)
        if spec.startswith("%"):
            return lambda operands: spec % real(operands)
        return lambda operands: (
            repr(real(operands)) if spec == "!r" else format(real(operands), spec)
        )

    def perform(self, name: str, run: Later, types: Sequence[ArrayType] = ()) -> list[Value]:
        def if_enabled(operands: Sequence[RealArray]) -> Sequence[Any]:
            result = run(operands) if operands[0] else None
            return [result] if types else []

        return perform(*self.operands, action=Action(name, if_enabled, tuple(types)))


def caller_like(frame: FrameType, line: int) -> Callable[[Callable[[], Any]], Any]:
    """Calls a function from a frame on the user's line, for tracebacks and warnings to show."""
    code, namespace = (
        _calling_code(Source(frame.f_code.co_filename, line), frame.f_code.co_name),
        frame.f_globals,
    )
    return lambda function: eval(code, namespace, {"_": function})


@functools.lru_cache(maxsize=256)
def _calling_code(source: Source, name: str) -> CodeType:
    code = compile("\n" * (source.line - 1) + "_()", source.file, "eval")
    return code.replace(co_name=name, co_qualname=name)


def raise_at_run_time(session: Session, error: Exception, frame: FrameType, line: int) -> None:
    """Stage raising an exception like `error`, which the user's `frame` raised on `line`."""
    deferred, kind, call = Deferred(session), type(error), caller_like(frame, line)
    state = {name: value for name, value in vars(error).items() if name != "_wanted"}
    args, attributes = deferred.later(error.args), deferred.later(state)
    cause = error.__cause__ and copy.copy(error.__cause__)
    notes = [_UNHANDLED] if session.handler_depth else []

    def fail(operands: Sequence[RealArray]) -> None:
        new = kind.__new__(kind, *args(operands))
        native: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
        native.__init__(new, *args(operands))
        vars(new).update(attributes(operands))
        for note in notes:
            new.add_note(note)
        raise new from cause

    deferred.perform(_RAISE + kind.__name__, lambda operands: call(lambda: fail(operands)))


_UNHANDLED = (
    "This was raised by compiled code, under a traced condition, so no `except` inside the function"
    " could handle it. Test the condition with `if` instead."
)
