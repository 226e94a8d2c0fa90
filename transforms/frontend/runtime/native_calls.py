"""Calls of code that is not rewritten: NumPy, Python's built-ins, and compiled libraries.

Each gets what it can work with. Nothing is known of what a library does, so calling one is an effect,
which no provisional region may have, and under `jit` it may read all that its arguments lead to.
"""

from __future__ import annotations

import copy
import enum
import functools
import operator
import sys
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fnad.backends.registry import is_on_device
from fnad.core.errors import FnadError, MutationError, TracedValueError, for_want_of
from fnad.core.lengths import values_of
from fnad.core.source import at_user_line
from fnad.core.tracing import context
from fnad.numpy import stand_ins
from fnad.numpy.handles import dispatch
from fnad.numpy.handles.array import ARRAY, Array
from fnad.numpy.handles.convert import kind_of, map_handles, read, shape_of
from fnad.numpy.handles.handle import current_value
from fnad.numpy.handles.indexing import assign
from fnad.numpy.handles.known import expose
from fnad.numpy.handles.plain import same_bits
from fnad.numpy.handles.plain_views import owner_of
from fnad.numpy.handles.selected import Selected
from fnad.numpy.handles.sharing import base_of, is_exposable, is_exposed
from fnad.numpy.handles.ufuncs import DIRECT_UFUNCS, call_ufunc, of_handle
from fnad.transforms.frontend.flow.values import Choice, Run
from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    INERT,
    contents,
    holds_traced,
    is_large,
    is_plain_array,
    is_traced,
    see_all,
    with_each_option,
)
from fnad.transforms.frontend.state.bets import Stake
from fnad.transforms.frontend.state.memory import can_be_shadowed
from fnad.transforms.frontend.state.session import Session, current_session
from fnad.transforms.frontend.state.structures import ATOMS, reachable

# A function, and then its arguments.
Call = tuple[Any, ...]
Keywords = dict[str, Any]
# Wraps a user's function, so that it is rewritten when other code calls it back.
Follow = Callable[[Any], Any]

_DISPATCHER = type(np.sum)
# What these packages' functions do shows in their results and their arguments alone.
_PURE_PACKAGES = frozenset(
    [
        "builtins",
        "math",
        "cmath",
        "operator",
        "_operator",
        "itertools",
        "functools",
        "_functools",
        "collections",
        "_collections",
        "copy",
        "types",
        "typing",
        "dataclasses",
        "fractions",
        "decimal",
        "statistics",
        "bisect",
        "_bisect",
        "re",
        "string",
        "textwrap",
        "enum",
        "numbers",
        "abc",
        "_abc",
        "contextlib",
        "scipy",
    ]
)
# But not for these.
_WITH_EFFECTS = frozenset(
    [
        "open",
        "input",
        "exec",
        "eval",
        "breakpoint",
        "__import__",
        "save",
        "savez",
        "savez_compressed",
        "savetxt",
        "savemat",
        "load",
        "loadtxt",
        "loadmat",
        "genfromtxt",
        "fromfile",
        "tofile",
        "dump",
        "seterr",
        "set_printoptions",
        "memmap",
    ]
)


def call_of(function: Any, args: Iterable[Any], kwargs: Keywords) -> Call:
    return (functools.partial(function, **kwargs) if kwargs else function, *args)


def _again(bind: Callable[..., Call], function: Any, kwargs: Keywords, *rest: Any) -> Any:
    """A function that binds and makes the call, for other positional arguments."""

    def call(*args: Any) -> Any:
        target, *given = bind(function, args, kwargs, *rest)
        return target(*given)

    return call


def bind_pure(function: Any, args: tuple[Any, ...], kwargs: Keywords) -> Call:
    """For a built-in with no effects. It takes handles as they are."""
    session = current_session()
    if session.is_alert or session.memory:
        if found := with_each_option(_again(bind_pure, function, kwargs), *args):
            return found
        args, kwargs = see_all((args, kwargs))
        session.note_opaque_read(filter(_has_code_of_its_own, [*args, *kwargs.values()]))
    return call_of(function, args, kwargs)


def _has_code_of_its_own(value: Any) -> bool:
    return type(value).__module__ not in ("builtins", "numpy") and type(value) not in HANDLES


def bind_native(function: Any, args: tuple[Any, ...], kwargs: Keywords, follow: Follow) -> Call:
    """For any callable that is not written in Python."""
    owner = getattr(function, "__self__", None)
    has_owner = owner is not None and not isinstance(owner, ModuleType)
    home = (owner if isinstance(owner, type) else type(owner)) if has_owner else function
    module = str(getattr(home, "__module__", None) or type(function).__module__)
    if author_of(module) is Author.NUMPY and not module.startswith("numpy.random"):
        return bind_numpy(function, args, kwargs, follow)
    is_value = (
        not has_owner or type(owner) in ATOMS or isinstance(owner, type | tuple | frozenset | slice)
    )
    is_builtin = module == "builtins" or (
        isinstance(function, type) and issubclass(function, BaseException)
    )
    is_own = has_owner and isinstance(owner, BaseException) and not current_session().is_old(owner)
    if is_own or (
        is_builtin and is_value and getattr(function, "__name__", "") not in _WITH_EFFECTS
    ):
        return bind_pure(function, args, kwargs)
    return bind_unseen(function, args, kwargs, follow)


def _is_pure(function: Any, args: Iterable[Any]) -> bool:
    """Methods are not trusted, as they may change their object."""
    if (
        author_of(getattr(function, "__module__", None) or type(function).__module__)
        is Author.ARRAYS
    ):
        return "random" not in str(getattr(function, "__module__", ""))
    if isinstance(function, enum.EnumMeta) or hasattr(function, "cache_info"):
        return True
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", None)
    is_method = type(function) is FunctionType and "." in function.__qualname__
    if is_method or not (owner is None or isinstance(owner, ModuleType)) or name in _WITH_EFFECTS:
        return False
    module = str(getattr(function, "__module__", None))
    return module.partition(".")[0] in _PURE_PACKAGES or name in (
        "catch_warnings",
        "simplefilter",
        "filterwarnings",
    )


def bind_unseen(function: Any, args: tuple[Any, ...], kwargs: Keywords, follow: Follow) -> Call:
    """For a library's function, of which nothing is known."""
    session = current_session()
    if found := with_each_option(_again(bind_unseen, function, kwargs, follow), *args):
        return found
    if session.provisional_depth and not _is_pure(function, args):
        name = getattr(function, "__qualname__", type(function).__name__)
        session.refuse_effect(f"A call of {name}, which may have effects,")
    args, kwargs = see_all((args, kwargs))
    if session.is_alert or session.memory:
        hand_to_unseen(session, [function, *args, *kwargs.values()])
        session.note_opaque_read(x for x in (*args, *kwargs.values()) if not callable(x))
    # Numba reads a function's bytecode, and never calls it.
    if not (_is_standard(function) or _module_of(function).startswith("numba.")):
        args, kwargs = _with_callbacks(args, kwargs, follow)
    given = [*args, *kwargs.values()]
    if session.is_alert or any(type(x) in HANDLES and not is_traced(x) for x in given):
        call = call_on_real_arrays, session, function, args, kwargs
    else:
        call = call_of(function, args, kwargs)
    is_compiled = type(function) is not FunctionType and author_of(_module_of(function)) in (
        Author.LIBRARY,
        Author.USER,
    )
    if is_compiled and not _is_standard(function) and (traced := list(filter(is_traced, given))):
        return _call_compiled, function, traced, call
    return call


def _module_of(function: Any) -> str:
    return str(getattr(function, "__module__", None) or type(function).__module__)


def _is_standard(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    return str(module).partition(".")[0] in sys.stdlib_module_names


def _call_compiled(function: Any, traced: list[Array], call: Call) -> Any:
    """Compiled code rejects a traced array in words of its own, which a handler might swallow."""
    try:
        return operator.call(*call)
    except (TypeError, ValueError, SystemError) as error:
        if isinstance(error, FnadError):
            raise
        name = getattr(function, "__name__", type(function).__name__)
        problem = f"{name} is compiled code, and cannot take a traced array."
        cure = "For SciPy, use fnad.scipy. Else give it a rule with fnad.custom_function."
        refusal = TracedValueError(at_user_line(problem, cure))
        raise for_want_of(refusal, map(read, traced)) from error


def _with_callbacks(
    args: tuple[Any, ...], kwargs: Keywords, follow: Follow
) -> tuple[Any, Keywords]:
    def wrap(value: Any) -> Any:
        function = value.__func__ if type(value) is MethodType else value
        is_users = type(function) is FunctionType and author_of(function.__module__) is Author.USER
        return follow(value) if is_users else value

    return tuple(map(wrap, args)), {name: wrap(value) for name, value in kwargs.items()}


def hand_to_unseen(session: Session, given: list[Any], also_reached: Iterable[Any] = ()) -> None:
    """Make ready all that `given` leads to, for code that knows nothing of the front end."""
    if reads := session.reads:
        found = reachable(given, lambda x: () if reads.is_outside(x) else contents(x))
        session.note_unseen(x for x in found if reads.is_outside(x) or type(x) is FunctionType)
    for value in (
        reachable([*given, *also_reached], contents) if session.memory or session.stacked else ()
    ):
        if issubclass(type(value), Choice | Run):
            raise value.error()
        if is_plain_array(value) and (shadow := session.memory.find(value)) is not None:
            if is_traced(shadow) or session.provisional_depth:
                problem = "An array that holds traced values can be reached by code that is not rewritten."
                cure = "Pass that code the array itself, or wrap it in fnad.custom_function."
                raise for_want_of(TracedValueError(at_user_line(problem, cure)), [read(shadow)])
            if value.flags.writeable:
                value[...] = read(shadow)


def call_on_real_arrays(
    session: Session, function: Any, args: tuple[Any, ...], kwargs: Keywords
) -> Any:
    """Call with plain arrays for known handles. A write to one reaches its handle, or its journal."""
    copies: list[tuple[Any, Any]] = []

    def real(value: Any) -> Any:
        if can_be_shadowed(value) and session.is_old(value) and value.flags.writeable:
            copies.append((value, value.copy()))
        if type(value) not in HANDLES or is_traced(value) or is_on_device(current_value(value)):
            return value
        if kind_of(value) is not ARRAY or (is_exposable(value) and not session.is_old(value)):
            return expose(value)
        copies.append((value, copy.copy(read(value))))
        return copies[-1][1]

    args, kwargs = tuple(map(real, args)), {name: real(value) for name, value in kwargs.items()}
    result = function(*args, **kwargs)
    for array, other in copies:
        if type(array) in HANDLES:
            if not same_bits(read(array), other):
                assign(array, other)
        elif not same_bits(array, other):
            written, array[...] = array.copy(), other
            assign(session.shadow(array), written)
    is_kept = sys.getrefcount(result) > _references_to_a_local()
    is_kept = is_kept or (
        is_plain_array(result) and result.base is not None and sys.getrefcount(result.base) > 2
    )
    if session.reads and is_kept and not _is_among(result, [args, kwargs]):
        session.reads.reach(result)  # Something keeps it or its memory, as a cache would.
    return result


def _is_among(value: Any, args: Iterable[Any]) -> bool:
    return type(value) in INERT or any(value is each for each in reachable(args, contents))


@functools.cache
def _references_to_a_local() -> int:
    result: list[None] = []
    return sys.getrefcount(result)


# NumPy.


def is_best_followed(function: FunctionType, args: tuple[Any, ...], kwargs: Keywords) -> bool:
    """Whether NumPy's own Python is the best that there is for a function, on these arguments."""
    if not holds_traced([args, kwargs], through_objects=True):
        return False
    dispatch.load_implementations()
    is_masked = function.__module__.startswith("numpy.ma")
    return function not in dispatch.IMPLEMENTATIONS and not is_masked


def _holds_handle(values: Iterable[Any]) -> bool:
    for value in values:
        kind = type(value)
        if kind in HANDLES or (
            kind in (list, tuple)
            and not ATOMS.issuperset(map(type, value))
            and _holds_handle(value)
        ):
            return True
    return False


def bind_numpy(function: Any, args: tuple[Any, ...], kwargs: Keywords, follow: Follow) -> Call:
    """For a function, class or method of NumPy's, or its like in `fnad.numpy` or on a handle."""
    session: Any = context.trace.listener or current_session()
    if not (session.is_alert or session.memory):
        if args and type(args[0]) is Array and "out" not in kwargs:
            if (
                len(args) == 1
                and not kwargs
                and type(function) is np.ufunc
                and (primitive := DIRECT_UFUNCS.get(function))
                and function.nin == 1
            ):
                return of_handle, primitive, args[0]
            if type(function) is _DISPATCHER:
                return dispatch.call_function, function, args, kwargs
    elif found := with_each_option(_again(bind_numpy, function, kwargs, follow), *args):
        return found
    owner = getattr(function, "__self__", None)
    given = [owner, *args, *kwargs.values()]
    if session.is_alert or session.memory:
        if (view := _view_of_outside(session, function, given, args, kwargs)) is not None:
            return _identity, view
        if (
            function.__class__ is not np.ufunc
            and getattr(function, "__name__", "") in _WITH_EFFECTS
            and session.provisional_depth
        ):
            session.refuse_effect(f"A call of {function.__name__}")
        options = {"beside_traced": holds_traced(given), "as_array": True}
        args, kwargs = tuple(see_all(x, **options) for x in args), see_all(kwargs, **options)
        if is_plain_array(owner) and (seen := see_all(owner, **options)) is not owner:
            function, owner = getattr(seen, function.__name__), seen
        given = [owner, *args, *kwargs.values()]
    has_callback = any(type(x) in (FunctionType, MethodType) for x in given[1:])
    if has_callback and not isinstance(function, type):
        stays_plain = _stays_plain(session, given) and not _is_mirror(function)
        args, kwargs = _with_callbacks(args, kwargs, follow)
        if stays_plain:
            return call_of(function, args, kwargs)
    elif not _holds_handle(given):
        if session.provisional_depth and not _is_mirror(function):
            return call_on_real_arrays, session, function, args, kwargs
        if not _is_mirror(function):
            return call_of(function, args, kwargs)
    return _call_on_handles, session, function, args, kwargs


def _stays_plain(session: Session, given: list[Any]) -> bool:
    """Whether NumPy itself should call a user's function back, as nothing traced can come of it."""
    if (
        session.provisional_depth
        or _holds_handle(given)
        or holds_traced(given, through_objects=True)
    ):
        return False
    return not (session.memory and all(map(can_be_shadowed, filter(is_plain_array, given))))


def _identity(value: Any) -> Any:
    return value


def _is_mirror(function: Any) -> bool:
    return str(getattr(function, "__module__", None) or type(function).__module__).startswith(
        "fnad."
    ) or type(function).__module__.startswith("fnad.")


def _view_of_outside(
    session: Session, function: Any, given: list[Any], args: Any, kwargs: Keywords
) -> Any:
    """The result, if the call only takes a view of a large outside array, and so reads none of it."""
    arrays = [x for x in given if is_plain_array(x)]
    if not (
        session.reads
        and len(arrays) == 1
        and is_large(arrays[0])
        and session.reads.is_outside(arrays[0])
    ):
        return None
    name = getattr(function, "__name__", None)
    if name not in _VIEWING or session.memory.find(arrays[0]) is not None or _holds_handle(given):
        return None
    result = (
        getattr(function, "__wrapped__", function)(*args, **kwargs)
        if _is_mirror(function)
        else function(*args, **kwargs)
    )
    return result if is_plain_array(result) and owner_of(result) is owner_of(arrays[0]) else None


# They give a view if they can, and write to nothing, so it is safe to call them twice.
_VIEWING = frozenset(
    [
        "asarray",
        "asanyarray",
        "ascontiguousarray",
        "atleast_1d",
        "atleast_2d",
        "broadcast_to",
        "expand_dims",
        "moveaxis",
        "ravel",
        "reshape",
        "squeeze",
        "swapaxes",
        "transpose",
    ]
)


def _on_handles(function: Any, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return call_ufunc(owner, function.__name__, args, kwargs)
    if type(owner) in HANDLES or _is_mirror(function):
        return function(*args, **kwargs)
    if isinstance(owner, np.ndarray | np.generic):
        return getattr(dispatch.as_array(owner), function.__name__)(*args, **kwargs)
    if isinstance(function, type):
        return stand_ins.for_class(function)(*args, **kwargs)
    if isinstance(function, np.ufunc):
        is_fused = Selected in map(type, args)
        return (
            function(*args, **kwargs)
            if is_fused
            else call_ufunc(function, "__call__", args, kwargs)
        )
    return dispatch.call_function(function, args, kwargs)


def _call_on_handles(
    session: Session, function: Any, args: tuple[Any, ...], kwargs: Keywords
) -> Any:
    try:
        if session.provisional_depth and _may_write_to_old(session, function, args, kwargs):
            raise MutationError
        result = _on_handles(function, args, kwargs)
    except MutationError:  # It may write to a plain array, which then needs a shadow.
        owner = getattr(function, "__self__", None)
        if can_be_shadowed(owner):
            function = getattr(session.shadow(owner), function.__name__)
        elif not any(map(can_be_shadowed, reachable([args, kwargs], contents))):
            raise
        out = kwargs.get("out", UNSET)
        args = tuple(_shadowed(session, x) for x in args)
        result = _on_handles(
            function, args, kwargs | ({} if out is UNSET else {"out": _shadowed(session, out)})
        )
    if session.bets and type(result) is Array and not _has_run_time_length([args, kwargs]):
        session.bets.prefer_known(values_of(shape_of(result)), [Stake.INTEGER])
    if type(result) in (tuple, list):
        return map_handles(_plain_if_exposed, result)
    return _plain_if_exposed(result) if type(result) in HANDLES else result


UNSET: Any = object()


def _may_write_to_old(session: Session, function: Any, args: Any, kwargs: Keywords) -> bool:
    """Where no value is traced, the handles would write straight into a plain array's memory."""
    first = [getattr(function, "__self__", None), *args[:1], *args[2:], kwargs.get("out")]
    is_old = any(can_be_shadowed(x) and session.is_old(x) for x in first)
    return is_old and not holds_traced([args, kwargs, first])


def _shadowed(session: Session, value: Any) -> Any:
    if type(value) is tuple:
        return tuple(_shadowed(session, x) for x in value)
    return session.shadow(value) if can_be_shadowed(value) else value


def _has_run_time_length(values: Any) -> bool:
    found = reachable(values, contents)
    return any(
        type(x) is Selected or (type(x) in HANDLES and type(shape_of(x)) is not tuple)
        for x in found
    )


def _plain_if_exposed(array: Array) -> Any:
    """A handle on a plain array's memory would miss that array's shadow, if it came to have one."""
    is_plain = type(array) is not Selected and is_exposed(base := base_of(array))
    return expose(array) if is_plain and type(current_value(base)) is np.ndarray else array


def bind_vectorized(function: Any, args: tuple[Any, ...], kwargs: Keywords, follow: Follow) -> Call:
    """For an instance of `numpy.vectorize`."""
    session = current_session()
    if session.reads and session.reads.is_outside(function):
        session.reads.reach(function.pyfunc)
    args, kwargs = see_all((args, kwargs), as_array=True)
    is_plain = _stays_plain(session, [function.pyfunc, *args, *kwargs.values()])
    new = object.__new__(type(function) if is_plain else stand_ins.vectorize)
    vars(new).update(vars(function), _ufunc={})
    if callable(function.pyfunc):  # Else it is a decorator, which has yet to get its function.
        new.pyfunc = follow(function.pyfunc)
    return call_of(new, args, kwargs)
