"""`jit`: traces a function once for each signature, and runs the compiled program."""

from __future__ import annotations

import functools
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fnad.backends.compiler.pruning import prune
from fnad.backends.execution import RecentlyUsed, are_same, compile_program
from fnad.backends.placement import common_device
from fnad.core import trees
from fnad.core.errors import ArgumentError
from fnad.core.observing import current_observer
from fnad.core.tracing import EVAL, Tracer, context
from fnad.core.trees import Structure, Tree
from fnad.core.types import INDEX, Value
from fnad.numpy.handles.array import ARRAY, SCALAR, Array
from fnad.numpy.handles.convert import read
from fnad.numpy.handles.python_errors import is_near_overflow
from fnad.transforms.aliasing import tie
from fnad.transforms.boundary import (
    Form,
    Function,
    Transformed,
    form_of,
    incoming,
    outgoing,
    require_callable,
)
from fnad.transforms.control.call import call
from fnad.transforms.frontend.crossing import finished
from fnad.transforms.frontend.runtime.calls import invoke
from fnad.transforms.frontend.state.bets import Bet, Stake
from fnad.transforms.frontend.state.session import current_session
from fnad.transforms.jit.conclusion import TracedCall
from fnad.transforms.jit.user_functions import describe_arguments, stage_function
from fnad.transforms.signatures import (
    Fixed,
    Signature,
    parameter_names,
)
from fnad.transforms.tracebacks import entry_point, trim_traceback

_CACHE_SIZE = 64


class CacheInfo(NamedTuple):
    """Calls that found a trace and that did not, traces kept, and the time spent making them."""

    hits: int
    misses: int
    size: int
    compile_seconds: float


class _Entry:
    """One trace. It is compiled when it is first called on real arrays."""

    def __init__(self, staged: TracedCall, *, counts: bool) -> None:
        self.staged, self.is_fresh = staged, staged.finish(counts)
        staged.finish = _finished
        self.unnamed_keys = trees.unnamed_keys(staged.arguments.structure)
        self.executable: Any = None

    def has_keys_of(self, given: Structure) -> bool:
        """Whether dict keys are the same exactly. Structures take 1, 1.0 and True for equal."""
        return not self.unnamed_keys or self.unnamed_keys == trees.unnamed_keys(given)


def _finished(counts: bool) -> NoReturn:
    """It takes the place of `finish`, which refers to the arguments of the first call."""
    raise AssertionError


class _Shortcut(NamedTuple):
    """Repeats the last call without working out a signature: the launcher checks the arrays."""

    structure: Structure
    is_fresh: Callable[[], bool]
    launch: Callable[[list[Any]], list[Value] | None]
    rebuild: Callable[[list[Value]], Tree]


class Jitted(Transformed):
    """A function compiled by `jit`."""

    def __init__(self, fun: Function, numbers: Sequence[int], names: Sequence[str]) -> None:
        remake = functools.partial(jit, fun, static_argnums=numbers, static_argnames=names)
        super().__init__(fun, fun, remake)
        self._has_static = bool(numbers or names)
        parameters = parameter_names(fun) if self._has_static else []
        self._static_numbers = {*numbers, *(i for i, p in enumerate(parameters) if p in names)}
        self._static_names = {*names, *(p for i, p in enumerate(parameters) if i in numbers)}
        self.cache_clear()

    def cache_info(self) -> CacheInfo:
        """Report `hits`, `misses`, `size` and `compile_seconds`."""
        return CacheInfo(self._hits, self._misses, len(self._cache), self._seconds)

    def cache_clear(self) -> None:
        """Forget all traces and compiled code."""
        self._cache: RecentlyUsed[_Entry] = RecentlyUsed(_CACHE_SIZE)
        self._shortcut: _Shortcut | None = None
        # The bets on arguments that an earlier trace has lost.
        self._lost: set[Bet] = set()
        self._hits = self._misses = 0
        self._seconds = 0.0

    def __call__(self, *args: Any, **kwargs: Any) -> Tree:
        try:
            arguments = self._mark_static(args, kwargs) if self._has_static else (args, kwargs)
            if self._shortcut and context.trace is EVAL:
                structure, is_fresh, launch, rebuild = self._shortcut
                leaves, given = trees.flatten_in_order(arguments)
                if given == structure and is_fresh() and (results := launch(leaves)) is not None:
                    self._hits += 1
                    return rebuild(results)
            if _is_best_inlined():
                return _inlined(self._call, args, kwargs)
            return self._call_by_signature(arguments)
        except Exception as error:
            trim_traceback(error)
            raise

    def _mark_static(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Tree:
        numbers, names, count = self._static_numbers, self._static_names, len(args)
        marked = list(args)
        for number in numbers:
            if -count <= number < count:
                marked[number] = _fixed(args[number])
        keywords = {name: _fixed(arg) if name in names else arg for name, arg in kwargs.items()}
        return tuple(marked), keywords

    @entry_point
    def _call_by_signature(self, arguments: Tree) -> Tree:
        entry, everything, values = self._entry(arguments)
        staged = entry.staged
        program, values = staged.program, [*map(_captured, staged.captured), *values]
        stepwise = context.trace.staged or current_observer()
        if stepwise:  # It becomes part of an outer program, or a debugger must see each operation.
            outs = program(*values)
        elif context.trace is not EVAL and not _are_known(values):
            outs = call(*values, program=program)
        else:
            outs = list(self._executable(entry, values)(*values))
        if stepwise or context.trace is not EVAL:
            forms = [leaf.form for leaf in staged.results.dynamic]
            outs = outgoing(outs[: len(forms)], forms, outs) + outs[len(forms) :]
            if staged.aliases:
                leaves = describe_arguments(arguments, self._lost, "jit")[2]
                tie(staged.aliases, [*staged.arguments.dynamic_among(leaves), *outs], "jit")
        else:
            is_simple = not staged.stores and staged.shared_parts is None
            self._shortcut = _shortcut_for(entry, arguments) if is_simple else None
        return staged.concluded(everything, outs)

    def _entry(self, arguments: Tree) -> tuple[_Entry, Tree, list[Value]]:
        """The trace for these arguments, them and the state, and the values of both."""
        signature, values, _ = describe_arguments(arguments, self._lost, "jit")
        stale = self._cache.get((signature, common_device(values)))
        if stale and stale.has_keys_of(signature.structure) and stale.is_fresh():
            stores = stale.staged.stores
            if found := stores.prepare(arguments) if stores else (None, []):
                self._hits += 1
                return stale, found[0], values + found[1]
        start, lost = time.perf_counter(), set(self._lost)
        staged = stage_function(self._call, arguments, "jit", lost)
        self._lost |= {bet for bet in lost if bet.stake in (Stake.INTEGER, Stake.OBJECT)}
        # If the function has only filled a cache of its own since, this is the same trace.
        is_same = bool(
            stale and stale.staged.outdates_itself and _give_the_same(stale.staged, staged)
        )
        everything, state = staged.stores.current(arguments) if staged.stores else (None, [])
        values = describe_arguments(arguments, self._lost, "jit")[1]
        entry = _Entry(staged, counts=not is_same)
        # A result without axes is a scalar, so a state that began as an array comes back as one.
        sibling = self._cache.get((_with_arrays_for_scalars(signature), common_device(values)))
        if not stale and sibling and _give_the_same(sibling.staged, staged):
            entry.executable, is_same = sibling.executable, True
        # A trace that closed over an outer transform's tracer is of no use to any later call.
        if not any(isinstance(value, Tracer) for value in staged.captured):
            self._cache.put((staged.arguments, common_device(values)), entry)
        self._hits, self._misses = self._hits + is_same, self._misses + (not is_same)
        self._seconds += time.perf_counter() - start
        return entry, everything, values + state

    def _executable(self, entry: _Entry, values: Sequence[Value]) -> Any:
        if entry.executable is None:
            start = time.perf_counter()
            entry.executable = compile_program(entry.staged.program, device=common_device(values))
            self._seconds += time.perf_counter() - start
        return entry.executable


def _is_best_inlined() -> bool:
    """Whether the function is better traced as part of its caller than looked up.

    An outer `jit` must see what it reads. And a trace of its own would miss the shadows of arrays.
    """
    session = current_session()
    has_guards = session.reads and session.regions[0].name != "eval_shape"
    return bool(has_guards or session.memory or session.provisional_depth)


def _inlined(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Tree:
    result = invoke(function, *args, **kwargs)
    if not context.trace.scope.tracks_arrays:
        return result
    # Under `no_grad` or a tape, even an argument that it gives back counts as a new array.
    renewed = lambda x: outgoing([read(x)], [form_of(x)])[0] if isinstance(x, Array) else x
    return trees.map_leaves(renewed, finished(result))


def _with_arrays_for_scalars(signature: Signature) -> Signature:
    leaves = (
        leaf._replace(form=Form(ARRAY)) if getattr(leaf, "form", None) == Form(SCALAR) else leaf  # type: ignore[union-attr]
        for leaf in signature.leaves
    )
    return signature._replace(leaves=tuple(leaves))


def _captured(value: Value) -> Value:
    return incoming(value) if type(value) is np.ndarray else value


def _give_the_same(old: TracedCall, new: TracedCall) -> bool:
    if new.stores or new.captured or old.captured or old.results != new.results:
        return False
    wanted = [i < len(new.program.outputs) for i in range(len(old.program.outputs))]
    return are_same(prune(old.program, wanted), prune(new.program))


def _shortcut_for(entry: _Entry, arguments: Tree) -> _Shortcut | None:
    """It compares structures, which cannot tell the dict key 1 from 1.0, nor look into objects.

    It also needs a native launcher, and code for a GPU has none.
    """
    signature, results, captured = (
        entry.staged.arguments,
        entry.staged.results,
        entry.staged.captured,
    )
    leaves, structure = trees.flatten_in_order(arguments)
    if (
        entry.unnamed_keys
        or structure != signature.structure
        or not (launch := entry.executable.launch)
    ):
        return None
    with_captured = (lambda leaves: launch(captured + leaves)) if captured else launch
    taking_leaves = _taking_leaves(with_captured, signature, leaves)
    is_all_arrays = len(results.dynamic) == len(results.leaves)
    rebuild = results.structure.unflatten if is_all_arrays else results.fill
    return taking_leaves and _Shortcut(structure, entry.is_fresh, taking_leaves, rebuild)


def _are_known(values: Sequence[Value]) -> bool:
    """Whether compiled code can run on these values at once, without telling the running traces.

    A debugging trace must see known values too, to find the first NaN.
    """
    return not (context.trace.keeps_sources or any(isinstance(x, Tracer) for x in values))


def _taking_leaves(launch: Any, signature: Signature, leaves: list[Any]) -> Any:
    """`launch`, adapted to take the leaves of arguments like these, numbers and static ones too.

    It is None if the launcher's own checks could not tell when such arguments need another trace.
    """
    kinds = list(map(type, leaves))
    fixed = [(i, leaf) for i, leaf in enumerate(signature.leaves) if isinstance(leaf, Fixed)]
    dynamic = [(i, leaf) for i, leaf in enumerate(signature.leaves) if not isinstance(leaf, Fixed)]
    if any(leaf.form.order for _, leaf in dynamic):
        return None
    scalars = [(i, kinds[i], leaf.type.dtype) for i, leaf in dynamic if leaf.form.kind is not ARRAY]
    if any(kind is int and dtype != INDEX for _, kind, dtype in scalars):
        return None  # This integer is too large for int64, and the next may need another trace.
    if not fixed and not scalars:
        return launch

    def converting(leaves: list[Any]) -> Any:
        for i, kind, dtype in scalars:
            if type(leaves[i]) is not kind or (kind is int and is_near_overflow(leaves[i])):
                return None
            try:
                leaves[i] = np.array(leaves[i], dtype)
            except OverflowError:
                return None
        for i, leaf in reversed(fixed):
            given = leaves.pop(i)
            if given is not leaf.value and leaf != (Fixed(given) if type(given) is int else given):
                return None
        return launch(leaves)

    return converting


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
    static_argnums: int | Sequence[int] | None = (),
    static_argnames: str | Iterable[str] | None = (),
    keep_unused: bool = False,
    inline: bool = False,
) -> Any:
    """Compile `fun` to native code, once for each structure, shape, dtype and device given it.

    Arguments in `static_argnums` or `static_argnames` are ordinary Python values inside `fun`,
    which is traced again for each new one. So are strings, bools, enums, dtypes and functions,
    without being listed, and an integer that `fun` uses as a size. `fun` is also traced again when
    a variable that it read has changed.

    The result has `cache_info()` and `cache_clear()`. Without `fun`, this returns a decorator.
    JAX's `keep_unused` and `inline` are accepted, and change nothing.
    """
    if fun is None:
        return functools.partial(
            jit, static_argnums=static_argnums, static_argnames=static_argnames
        )
    require_callable(fun, "jit")
    static_argnums = () if static_argnums is None else static_argnums
    numbers = static_argnums if isinstance(static_argnums, Iterable) else [static_argnums]
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames or ()
    return Jitted(fun, tuple(map(operator.index, numbers)), tuple(names))
