"""`incremental`: runs only the part of a function that its changed arguments reach."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from fnad.core.errors import ArgumentError
from fnad.core.program import Constant, Node
from fnad.core.tracing import EVAL, context
from fnad.core.trees import Tree
from fnad.core.types import RealArray
from fnad.graph.cache import Cache
from fnad.graph.interface import bind, dynamic_names
from fnad.graph.nodes import GraphNode, name_variables, show_nodes
from fnad.graph.segments import Schedule
from fnad.transforms.boundary import Function, Transformed, outgoing, require_callable
from fnad.transforms.jit.conclusion import TracedCall
from fnad.transforms.jit.jitted import Jitted, Rest, jit
from fnad.transforms.signatures import by_argument
from fnad.transforms.tracebacks import Arguments, Result, entry_point

Other = TypeVar("Other")


@dataclass(frozen=True)
class Stats:
    """Of some calls: operations run and not run, the time that they took, and the memory held."""

    executed: int = 0
    reused: int = 0
    seconds: float = 0.0
    cached_bytes: int = 0
    calls: int = 0

    @property
    def hit_rate(self) -> float:
        """The share of the operations that were reused."""
        return self.reused / max(self.executed + self.reused, 1)

    def followed_by(self, later: Stats) -> Stats:
        return Stats(
            self.executed + later.executed,
            self.reused + later.reused,
            self.seconds + later.seconds,
            later.cached_bytes,
            self.calls + later.calls,
        )


@dataclass(frozen=True, eq=False, repr=False)
class LiveNode(GraphNode):
    """An operation of an `incremental` function. It shows the state of that function's cache."""

    _function: Incremental[..., Any] = field(kw_only=True)
    _node: Node = field(kw_only=True)

    @property
    def dirty(self) -> bool:
        """Whether it has to run, even if the next call has the arguments of the last."""
        return self._function._is_dirty(self._node)

    @property
    def value(self) -> Any:
        """A copy of its result in the last call, or a list if there is not just one result."""
        values = self._function._read(self._node)
        copies = outgoing(values, held=values)
        return copies[0] if len(copies) == 1 else copies

    def invalidate(self) -> None:
        """Make it dirty, with all that depends on it."""
        self._function._invalidate(self._node)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, {'dirty' if self.dirty else 'clean'}>"


class Incremental(Transformed, Generic[Arguments, Result]):
    """A function made by `incremental`."""

    def __init__(self, fun: Function, jitted: Jitted[..., Any], remake: Function) -> None:
        super().__init__(fun, fun, remake)
        self._jitted, self._lock = jitted, threading.RLock()
        self.clear()

    def clear(self) -> None:
        """Forget all results and statistics, so that the next call runs everything."""
        with self._lock:
            self._cache: Cache | None = None
            # The function that this one extends, until the first call has taken what it can use.
            self._base: Incremental[..., Any] | None = None
            # Which nodes are clean, and the cache for which that was worked out.
            self._clean: tuple[Cache | None, set[Node]] = None, set()
            self.stats = self.total_stats = Stats()

    @entry_point
    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if context.trace is not EVAL:
            return self._jitted(*args, **kwargs)  # type: ignore[no-any-return]
        with self._lock:
            start = time.perf_counter()
            staged, everything, cache = self._prepare(args, kwargs)
            cache, executed = cache.completed()
            self._cache, self._base, program = cache, None, cache.schedule.program
            outs = [x.value if type(x) is Constant else cache.values[x] for x in program.outputs]
            result: Result = staged.concluded(everything, outgoing(outs, held=outs))
            reused, seconds = len(program.nodes) - executed, time.perf_counter() - start
            self.stats = Stats(executed, reused, seconds, cache.nbytes, calls=1)
            self.total_stats = self.total_stats.followed_by(self.stats)
            return result

    def _prepare(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[TracedCall, Tree, Cache]:
        """The trace for a call, its arguments and state, and all that is known of its values."""
        entry, everything, values = self._jitted._entry(self._jitted._mark_static(args, kwargs))
        staged, derived = entry.staged, entry.staged.program.derived
        if Schedule not in derived:
            names = self._input_names(staged, args, kwargs)
            derived[Schedule] = Schedule(staged.program, names)
        last = self._cache or (self._base and self._base._cache)
        start = last.for_call if last else Cache.of_inputs
        return (
            staged,
            everything,
            start(derived[Schedule], [*staged.captured, *values], entry.is_fresh),
        )

    def _input_names(self, staged: TracedCall, args: Sequence[Any], kwargs: Any) -> list[str]:
        """Around the arguments come the large arrays that it closes over, and its state."""
        positional = list(bind(self._call, args, kwargs)[0])[: len(args)]
        given = zip([*positional, *kwargs], by_argument(staged.arguments))
        names = [f"%captured{i}" for i in range(len(staged.captured))]
        names += [text for name, part in given for text in dynamic_names(part, name)]
        return names + [f"%state{i}" for i in range(len(staged.program.inputs) - len(names))]

    @property
    def nodes(self) -> tuple[LiveNode, ...]:
        """The operations of the last call, in order."""
        return self._shown(self._cache.schedule) if self._cache else ()

    @entry_point
    def pending(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> tuple[LiveNode, ...]:
        """The operations that a call with these arguments would run. It runs none of them."""
        with self._lock:
            cache = self._prepare(args, kwargs)[2]
        needed = set(cache.schedule.needed(cache.values))
        return tuple(node for node in self._shown(cache.schedule) if node._node in needed)

    def extend(self, fun: Callable[Rest, Other], **static: Any) -> Incremental[Rest, Other]:
        """`incremental(fun, **static)`, whose first call reuses what this function has cached.

        That is whatever `fun` computes in the same way from equal arrays, as by calling this one.
        """
        extension = incremental(fun, **static)
        extension._base = self
        return extension

    def _shown(self, schedule: Schedule) -> tuple[LiveNode, ...]:
        program = schedule.program
        shown = show_nodes(program, name_variables(program, schedule.input_names))
        pairs = zip(shown, program.nodes)
        return tuple(LiveNode(**vars(each), _function=self, _node=node) for each, node in pairs)

    def _is_dirty(self, node: Node) -> bool:
        with self._lock:
            if (cache := self._cache) and self._clean[0] is not cache:
                self._clean = cache, set(cache.schedule.program.nodes) - set(cache.dirty_nodes())
            return node not in self._clean[1]

    def _read(self, node: Node) -> list[RealArray]:
        with self._lock:
            if self._cache is None or self._is_dirty(node):
                raise ArgumentError(
                    "This node is dirty, so it has no value. Call the function, and if that traces"
                    " it anew, take the node from its `nodes` again."
                )
            return self._cache.read(node.outputs)

    def _invalidate(self, node: Node) -> None:
        with self._lock:
            if self._cache and not self._is_dirty(node):
                self._cache = self._cache.without([node])


def incremental(
    fun: Callable[Arguments, Result],
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Incremental[Arguments, Result]:
    """Make `fun` keep its intermediate results, and redo only what changed arguments reach.

    Arguments are compared by content with those of the last call, so edits in place count.
    `fun` is traced as by `jit`, whose static arguments these are.

    The result's `stats` has `executed`, `reused`, `hit_rate`, `seconds`, `cached_bytes` and `calls`
    for the last call, and `total_stats` for all since `clear()`. Its `nodes` are the operations,
    each with `dirty`, `value` and `invalidate()`, and `pending(*args)` are those that a call would
    run. `extend(other)` is `incremental(other)`, starting from what is cached here.
    """
    require_callable(fun, "incremental")
    static: Any = {"static_argnums": static_argnums, "static_argnames": static_argnames}
    return Incremental(fun, jit(fun, **static), functools.partial(incremental, fun, **static))
