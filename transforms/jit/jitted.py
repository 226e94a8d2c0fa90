"""`jit`: traces a function once for each signature, and runs the compiled program."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    NoReturn,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    Unpack,
    overload,
)

import numpy as np

from fnad.backends.compiler.pruning import prune
from fnad.backends.execution import RecentlyUsed, are_same, compile_program
from fnad.backends.placement import common_device, copied, device_of, transferred
from fnad.backends.protocol import Donations
from fnad.backends.registry import device_named
from fnad.core import trees
from fnad.core.errors import ArgumentError, UnsupportedError
from fnad.core.observing import current_observer
from fnad.core.tracing import EVAL, Tracer, context
from fnad.core.trees import Structure, Tree
from fnad.core.types import Value
from fnad.numpy.handles.array import ARRAY, SCALAR, Array
from fnad.numpy.handles.convert import read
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
from fnad.transforms.jit.donating import donations_of
from fnad.transforms.jit.selection import ChosenArguments
from fnad.transforms.jit.shortcuts import Shortcut, shortcut_for
from fnad.transforms.jit.user_functions import describe_arguments, stage_function
from fnad.transforms.signatures import (
    Fixed,
    Signature,
)
from fnad.transforms.tracebacks import Arguments, Result, entry_point, trim_traceback

_CACHE_SIZE = 64

Rest = ParamSpec("Rest")


class CacheInfo(NamedTuple):
    """Calls that found a trace and that did not, traces kept, and the time spent making them."""

    hits: int
    misses: int
    size: int
    compile_seconds: float


class _Entry:
    """One trace. It is compiled when it is first called on real arrays."""

    def __init__(self, staged: TracedCall, donations: Donations, *, counts: bool) -> None:
        self.staged, self.is_fresh = staged, staged.finish(counts)
        staged.finish = _finished
        self.unnamed_keys = trees.unnamed_keys(staged.arguments.structure)
        self.donations = donations
        self.executable: Any = None

    def has_keys_of(self, given: Structure) -> bool:
        """Whether dict keys are the same exactly. Structures take 1, 1.0 and True for equal."""
        return not self.unnamed_keys or self.unnamed_keys == trees.unnamed_keys(given)


def _finished(counts: bool) -> NoReturn:
    """It takes the place of `finish`, which refers to the arguments of the first call."""
    raise AssertionError


class Jitted(Transformed, Generic[Arguments, Result]):
    """A function compiled by `jit`."""

    def __init__(
        self, fun: Function, static: ChosenArguments, donated: ChosenArguments, device: str | None
    ) -> None:
        options = static.as_keywords("static") | donated.as_keywords("donate")
        super().__init__(fun, fun, functools.partial(jit, fun, device=device, **options))
        self._device = None if device is None else device_named(device)
        self._has_static = any(static)
        self._static, self._donated = static.completed(fun), donated.completed(fun)
        self.cache_clear()

    def cache_info(self) -> CacheInfo:
        """Report `hits`, `misses`, `size` and `compile_seconds`."""
        return CacheInfo(self._hits, self._misses, len(self._cache), self._seconds)

    def cache_clear(self) -> None:
        """Forget all traces and compiled code."""
        self._cache: RecentlyUsed[_Entry] = RecentlyUsed(_CACHE_SIZE)
        self._shortcut: Shortcut | None = None
        # The bets on arguments that an earlier trace has lost.
        self._lost: set[Bet] = set()
        self._hits = self._misses = 0
        self._seconds = 0.0

    if TYPE_CHECKING:  # As a method, it takes one argument less.

        @overload  # type: ignore[no-overload-impl]
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(
            self: Jitted[Concatenate[Any, Rest], Result], instance: Any, owner: type | None = None
        ) -> Jitted[Rest, Result]: ...

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            arguments = self._mark_static(args, kwargs) if self._has_static else (args, kwargs)
            if self._shortcut and context.trace is EVAL:
                structure, is_fresh, launch, rebuild = self._shortcut
                leaves, given = trees.flatten_in_order(arguments)
                if given == structure and is_fresh() and (results := launch(leaves)) is not None:
                    self._hits += 1
                    return rebuild(results)  # type: ignore[no-any-return]
            if _is_best_inlined():
                return _inlined(self._call, args, kwargs)  # type: ignore[no-any-return]
            return self._call_by_signature(arguments)  # type: ignore[no-any-return]
        except Exception as error:
            trim_traceback(error)
            raise

    def _mark_static(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Tree:
        (numbers, names), count = self._static, len(args)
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
        if (device := self._device) and not context.trace.staged:  # A program has one device.
            values = [x if device_of(x) == device else transferred(x, device) for x in values]
        if stepwise:  # It becomes part of an outer program, or a debugger must see each operation.
            outs = program(*values)
        elif context.trace is not EVAL and not _are_known(values):
            outs = call(*values, program=program)
        else:
            # Under a transform a value never changes, so the code must write to a copy.
            for i in entry.donations.values() if context.trace is not EVAL else ():
                values[i] = copied(values[i])
            outs = list(self._executable(entry, values)(*values))
        if stepwise or context.trace is not EVAL:
            forms = [leaf.form for leaf in staged.results.dynamic]
            outs = outgoing(outs[: len(forms)], forms, outs) + outs[len(forms) :]
            if staged.aliases:
                leaves = describe_arguments(arguments, self._lost, "jit")[2]
                tie(staged.aliases, [*staged.arguments.dynamic_among(leaves), *outs], "jit")
        elif not entry.unnamed_keys:  # A shortcut could not tell the dict key 1 from 1.0.
            launch = entry.executable.launch
            self._shortcut = shortcut_for(staged, entry.is_fresh, launch, arguments)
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
        entry = _Entry(
            staged, donations_of(staged, self._donated, len(arguments[0])), counts=not is_same
        )
        # A result without axes is a scalar, so a state that began as an array comes back as one.
        sibling = self._cache.get((_with_arrays_for_scalars(signature), common_device(values)))
        is_alike = sibling and sibling.donations == entry.donations
        if not stale and sibling and is_alike and _give_the_same(sibling.staged, staged):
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
            entry.executable = compile_program(
                entry.staged.program, (), common_device(values), entry.donations
            )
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


def _are_known(values: Sequence[Value]) -> bool:
    """Whether compiled code can run on these values at once, without telling the running traces.

    A debugging trace must see known values too, to find the first NaN.
    """
    return not (context.trace.keeps_sources or any(isinstance(x, Tracer) for x in values))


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


class JitOptions(TypedDict, total=False):
    in_shardings: None
    out_shardings: None
    static_argnums: int | Sequence[int] | None
    static_argnames: str | Iterable[str] | None
    donate_argnums: int | Sequence[int] | None
    donate_argnames: str | Iterable[str] | None
    keep_unused: bool
    device: object
    backend: str | None
    inline: bool
    compiler_options: None


class JitDecorator(Protocol):
    def __call__(self, fun: Callable[Arguments, Result], /) -> Jitted[Arguments, Result]: ...


@overload
def jit(
    fun: Callable[Arguments, Result], **options: Unpack[JitOptions]
) -> Jitted[Arguments, Result]: ...
@overload
def jit(fun: None = None, **options: Unpack[JitOptions]) -> JitDecorator: ...
def jit(
    fun: Function | None = None,
    *,
    in_shardings: None = None,
    out_shardings: None = None,
    static_argnums: int | Sequence[int] | None = (),
    static_argnames: str | Iterable[str] | None = (),
    donate_argnums: int | Sequence[int] | None = (),
    donate_argnames: str | Iterable[str] | None = (),
    keep_unused: bool = False,
    device: object = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: None = None,
) -> Any:
    """Compile `fun` to native code, once for each structure, shape, dtype and device given it.

    Arguments in `static_argnums` or `static_argnames` are ordinary Python values inside `fun`,
    which is traced again for each new one. So are strings, bools, enums, dtypes and functions,
    without being listed, and an integer that `fun` uses as a size. `fun` is also traced again when
    a variable that it read has changed.

    An array that `fun` writes to is changed in place. For functional code, the arrays of the
    arguments in `donate_argnums` or `donate_argnames` may be reused for results of the same shape
    and dtype. Do not use those arguments after the call: they may now be the results.

    It runs where its arguments are, unless a `device` or a `backend` such as "cpu" is named: they
    are then copied there for each call.

    The result has `cache_info()` and `cache_clear()`. Without `fun`, this returns a decorator.
    JAX's `keep_unused` and `inline` change nothing, and its shardings and `compiler_options` must
    be None.
    """
    if not (in_shardings is None and out_shardings is None):
        raise UnsupportedError(
            "jit does not shard arrays. Use a process for each device, with fnad.distributed."
        )
    if compiler_options:
        raise UnsupportedError("jit has no compiler_options, which are XLA's. Leave them out.")
    if not (device is None or backend is None):
        raise ArgumentError("Give jit a device or a backend, but not both.")
    place = None if device is None and backend is None else str(backend or device)
    static = ChosenArguments.of(static_argnums, static_argnames)
    donated = ChosenArguments.of(donate_argnums, donate_argnames)

    def decorate(fun: Callable[Arguments, Result]) -> Jitted[Arguments, Result]:
        require_callable(fun, "jit")
        return Jitted(fun, static, donated, place)

    return decorate if fun is None else decorate(fun)
