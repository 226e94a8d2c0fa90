"""`jit`: traces a function once for each signature, and runs the compiled program."""

from __future__ import annotations

import functools
import operator
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fnad.core.errors import ArgumentError
from fnad.core.trees import Tree
from fnad.transforms.boundary import Function, Transformed, outgoing, require_callable
from fnad.transforms.staged import (
    Fixed,
    Signature,
    Staged,
    describe,
    parameter_names,
    stage_function,
)

_CACHE_SIZE = 64


class CacheInfo(NamedTuple):
    """Calls that found a trace and that did not, traces kept, and the time spent making them."""

    hits: int
    misses: int
    size: int
    compile_seconds: float


class Jitted(Transformed):
    """A function compiled by `jit`."""

    def __init__(self, fun: Function, numbers: Iterable[int], names: Iterable[str]) -> None:
        remake = functools.partial(jit, fun, static_argnums=numbers, static_argnames=names)
        super().__init__(fun, fun, remake)
        parameters = parameter_names(fun) if numbers or names else []
        self._static_numbers = {*numbers, *(i for i, p in enumerate(parameters) if p in names)}
        self._static_names = {*names, *(p for i, p in enumerate(parameters) if i in numbers)}
        self.cache_clear()

    def cache_info(self) -> CacheInfo:
        """Report `hits`, `misses`, `size` and `compile_seconds`."""
        return CacheInfo(self._hits, self._misses, len(self._cache), self._seconds)

    def cache_clear(self) -> None:
        """Forget all traces and compiled code."""
        self._cache: dict[Signature, Staged] = {}
        self._hits = self._misses = 0
        self._seconds = 0.0

    def __call__(self, *args: Any, **kwargs: Any) -> Tree:
        signature, values = describe(self._mark_static(args, kwargs), "jit")
        staged = self._cache.get(signature)
        if staged is None:
            start = time.perf_counter()
            staged = stage_function(self._call, signature, "jit")
            self._misses += 1
            self._seconds += time.perf_counter() - start
            if not staged.captured:
                self._cache[signature] = staged
        else:
            self._hits += 1
        outs = staged.program(*staged.captured, *values)
        forms = [leaf.form for leaf in staged.results.dynamic]
        return staged.results.fill(outgoing(outs, forms, held=outs))

    def _mark_static(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Tree:
        numbers, names = self._static_numbers, self._static_names
        return (
            tuple(_fixed(a) if {i, i - len(args)} & numbers else a for i, a in enumerate(args)),
            {name: _fixed(a) if name in names else a for name, a in kwargs.items()},
        )


def _fixed(value: Any) -> Fixed:
    leaf = Fixed(value)
    try:
        hash(leaf)
    except TypeError:
        raise ArgumentError(
            f"A static argument of jit must be hashable, but got a {type(value).__name__}."
            " Use a tuple or a frozen dataclass, or do not make it static."
        ) from None
    return leaf


def jit(
    fun: Function | None = None,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Any:
    """Compile `fun` to native code, once for each structure, shape and dtype of its arguments."""
    if fun is None:
        return functools.partial(
            jit, static_argnums=static_argnums, static_argnames=static_argnames
        )
    require_callable(fun, "jit")
    numbers = static_argnums if isinstance(static_argnums, Iterable) else [static_argnums]
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames
    return Jitted(fun, tuple(map(operator.index, numbers)), tuple(names))
