"""Runs a library's own code on real arrays: at once if they are known, else from compiled code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fnad.backends.placement import moved
from fnad.backends.registry import CPU
from fnad.core import trees
from fnad.core.errors import DtypeError
from fnad.core.tracing import EVAL, resume, without_derivatives
from fnad.core.trees import Tree
from fnad.core.types import RealArray, Value
from fnad.transforms.boundary import outgoing
from fnad.transforms.custom.callback import Callback, Types, callback
from fnad.transforms.custom.calls import any_unknown
from fnad.transforms.custom.operands import Blanks


@dataclass(eq=False, repr=False)
class _HostCall(Callback):
    name: str
    function: Callable[..., Any]
    arguments: Blanks
    like: Tree

    def types(self) -> Types:
        return self.arguments.types, trees.flatten(self.like)[0]

    def __call__(self, *args: Value) -> list[Value]:
        result = _run(self.function, self.arguments, args)
        if isinstance(self.like, dict):
            result = {field: result[field] for field in self.like}
        types, structure = trees.flatten(self.like)
        return list(map(self._declared, structure.flatten_up_to(result), types))

    def _declared(self, value: Any, type_: Any) -> RealArray:
        if np.iscomplexobj(value) and type_.dtype.kind != "c":
            raise DtypeError(
                f"{self.name} has a complex result here, but under jit and vmap its dtype follows"
                " that of its arguments. Convert them with .astype(complex)."
            )
        return np.asarray(value, type_.dtype)


def _run(function: Callable[..., Any], arguments: Blanks, values: Any) -> Any:
    with resume(EVAL):
        return function(*arguments([moved(without_derivatives(x), CPU) for x in values]))


def on_host(name: str, function: Callable[..., Any], like: Tree, *args: Any) -> Any:
    """`function(*args)` on plain arrays. The result has no derivative: see `implicit.py` for one.

    `like` has the types of the result. If it is a dict, the result may have more fields, which are
    there only if the arguments are known.
    """
    arguments, operands = Blanks.of(args)
    if not any_unknown(operands):
        return _run(function, arguments, operands)
    outs = callback(*operands, name=name, callee=_HostCall(name, function, arguments, like))
    return trees.flatten(like)[1].unflatten(outgoing(outs))


class LastResult:
    """Keeps what `compute` last gave, to give it again for arrays that hold the same."""

    def __init__(self) -> None:
        self._last: tuple[list[RealArray], Any] | None = None

    def __call__(self, compute: Callable[[], Any], key: Tree) -> Any:
        arrays = [
            x for x in trees.flatten(key)[0] if isinstance(x, np.ndarray | np.generic | float)
        ]
        last = self._last
        if last is None or not all(map(np.array_equal, last[0], arrays)):
            last = self._last = [np.array(x) for x in arrays], compute()
        return last[1]
