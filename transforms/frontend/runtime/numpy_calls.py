"""Calls of NumPy. They go to fnad's own versions if a handle is involved, hook or no hook."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from fnad.core.errors import MutationError
from fnad.core.lengths import values_of
from fnad.core.libraries import load_implementations
from fnad.numpy import stand_ins
from fnad.numpy.handles import dispatch
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import as_array, map_handles, shape_of
from fnad.numpy.handles.foreign import holds_handles
from fnad.numpy.handles.handle import current_value
from fnad.numpy.handles.known import expose
from fnad.numpy.handles.plain_views import owner_of
from fnad.numpy.handles.selected import Selected
from fnad.numpy.handles.sharing import base_of, is_exposed
from fnad.numpy.handles.ufuncs import DIRECT_UFUNCS, call_ufunc, of_handle
from fnad.numpy.matrix import DenseMatrix
from fnad.transforms.frontend.runtime.native_calls import (
    Args,
    Call,
    Follow,
    Keywords,
    call_of,
    call_on_real_arrays,
    rebinding,
    with_callbacks,
)
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    contents,
    holds_traced,
    is_large,
    is_plain_array,
    see_all,
    with_each_option,
)
from fnad.transforms.frontend.runtime.purity import has_known_effects, module_of, name_of
from fnad.transforms.frontend.state.bets import Stake
from fnad.transforms.frontend.state.memory import can_be_shadowed
from fnad.transforms.frontend.state.session import Session, current_session
from fnad.transforms.frontend.state.structures import ATOMS, own_dict, reachable

# The type of the functions that look for `__array_function__`.
DISPATCHER = type(np.sum)
# For the usual case, where nothing is hidden and the first argument is a handle. By the id of a
# function: itself, what to call if that is the only argument, and NumPy's function that it is for.
SHORTCUTS: dict[int, tuple[Any, Any, Any]] = {}
# They give a view if they can, and write to nothing, so it is safe to call them twice.
# fmt: off
_VIEWING = frozenset({
    "asanyarray", "asarray", "ascontiguousarray", "atleast_1d", "atleast_2d", "broadcast_to",
    "expand_dims", "moveaxis", "ravel", "reshape", "squeeze", "swapaxes", "transpose",
})
# fmt: on


def is_best_followed(function: FunctionType, args: Args, kwargs: Keywords) -> bool:
    """Whether NumPy's own Python is the best that there is for a function, on these arguments."""
    if not holds_traced([args, kwargs], through_objects=True):
        return False
    load_implementations()
    makes_masks = function.__module__.startswith("numpy.ma") and function.__name__[:2] != "is"
    needs_memory = "__array_interface__" in function.__code__.co_names
    return not (function in dispatch.IMPLEMENTATIONS or makes_masks or needs_memory)


def bind_numpy(function: Any, args: Args, kwargs: Keywords, follow: Follow) -> Call:
    """For a function, class or method of NumPy's, or its like in `fnad.numpy` or on a handle."""
    session = current_session()
    if args and type(args[0]) is DenseMatrix and name_of(function) in ("array", "asarray"):
        args = args[0].A, *args[1:]
    if session.is_alert or session.memory:
        if found := with_each_option(rebinding(bind_numpy, function, kwargs, follow), *args):
            return found
        if (view := _view_of_outside(session, function, args, kwargs)) is not None:
            return (lambda: view,)
        if session.provisional_depth and has_known_effects(function):
            session.refuse_effect(f"A call of {name_of(function)}")
        if session.reads and has_known_effects(function):
            session.reads.files_among([*args, *kwargs.values()])
        session.note_opaque_read(filter(_is_numpys_object, _operands(function, args, kwargs)))
        function, args, kwargs = _seen(function, args, kwargs)
    elif id(function) not in SHORTCUTS and (shortcut := _shortcut_for(function)):
        SHORTCUTS[id(function)] = function, *shortcut
    given = _operands(function, args, kwargs)
    has_callback = any(type(x) in (FunctionType, MethodType) for x in given)
    if has_callback and not isinstance(function, type):
        stays_plain = _stays_plain(session, given) and not _is_ours(function)
        args, kwargs = with_callbacks(args, kwargs, follow)
        if stays_plain:
            return call_of(function, args, kwargs)
    elif not (_holds_handle(given) or _is_ours(function)):
        if session.provisional_depth:
            return call_on_real_arrays, session, function, args, kwargs
        return call_of(function, args, kwargs)
    return _call_on_handles, session, function, args, kwargs


def _shortcut_for(function: Any) -> tuple[Any, Any] | None:
    original = getattr(function, "__wrapped__", None) if _is_ours(function) else function
    if type(original) is np.ufunc:
        primitive = DIRECT_UFUNCS.get(original) if original.nin == 1 else None
        return primitive and functools.partial(of_handle, primitive), None
    return (None, original) if type(original) is DISPATCHER else None


def bind_vectorized(function: Any, args: Args, kwargs: Keywords, follow: Follow) -> Call:
    """For an instance of `numpy.vectorize`."""
    session = current_session()
    if session.reads and session.reads.is_outside(function):
        session.reads.reach(function.pyfunc)
    args, kwargs = see_all((args, kwargs), as_array=True)
    is_plain = _stays_plain(session, [function.pyfunc, *args, *kwargs.values()])
    new: Any = object.__new__(type(function) if is_plain else stand_ins.vectorize)
    vars(new).update(vars(function), _ufunc={})
    if callable(function.pyfunc):  # Else it is a decorator, which has yet to get its function.
        new.pyfunc = follow(function.pyfunc)
    return call_of(new, args, kwargs)


def _operands(function: Any, args: Args, kwargs: Keywords) -> list[Any]:
    return [getattr(function, "__self__", None), *args, *kwargs.values()]


def _is_numpys_object(value: Any) -> bool:
    """Whether it keeps its data in attributes, as a masked array or a polynomial does."""
    is_numpys = str(type(value).__module__).startswith("numpy") and type(value) is not np.ufunc
    return is_numpys and bool(own_dict(value))


def _seen(function: Any, args: Args, kwargs: Keywords) -> tuple[Any, Args, Keywords]:
    owner, *rest = _operands(function, args, kwargs)
    options = {"beside_traced": holds_traced([owner, *rest]), "as_array": True}
    if is_plain_array(owner) and (seen := see_all(owner, **options)) is not owner:
        function = getattr(seen, function.__name__)
    return function, tuple(see_all(x, **options) for x in args), see_all(kwargs, **options)


def _holds_handle(values: Iterable[Any]) -> bool:
    if ATOMS.issuperset(map(type, values)):
        return False
    sequences = (x for x in values if issubclass(type(x), list | tuple | deque))
    if not HANDLES.isdisjoint(map(type, values)) or any(map(holds_handles, values)):
        return True
    return any(map(_holds_handle, sequences))


def _is_ours(function: Any) -> bool:
    return module_of(function).startswith("fnad.") or type(function).__module__.startswith("fnad.")


def _stays_plain(session: Session, given: list[Any]) -> bool:
    """Whether NumPy itself should call a user's function back, as nothing traced can come of it."""
    is_traced = _holds_handle(given) or holds_traced(given, through_objects=True)
    # The function may reach a shadow through its globals.
    may_be_traced = session.memory and all(map(can_be_shadowed, filter(is_plain_array, given)))
    return not (session.provisional_depth or is_traced or may_be_traced)


def _view_of_outside(session: Session, function: Any, args: Args, kwargs: Keywords) -> Any:
    """The result, if the call only takes a view of a large outside array, and so reads none."""
    if not session.reads or name_of(function) not in _VIEWING:
        return None
    given = _operands(function, args, kwargs)
    if len(arrays := list(filter(is_plain_array, given))) != 1 or _holds_handle(given):
        return None
    (array,) = arrays
    is_outside = is_large(array) and session.reads.is_outside(array)
    if not is_outside or session.memory.find(array) is not None:
        return None
    numpys = getattr(function, "__wrapped__", function) if _is_ours(function) else function
    result = numpys(*args, **kwargs)
    return result if is_plain_array(result) and owner_of(result) is owner_of(array) else None


def _call_on_handles(session: Session, function: Any, args: Args, kwargs: Keywords) -> Any:
    try:
        if session.provisional_depth and _may_write_to_old(session, function, args, kwargs):
            raise MutationError
        result = _on_handles(function, args, kwargs)
    except MutationError:  # It may write to a plain array, which then needs a shadow.
        if can_be_shadowed(owner := getattr(function, "__self__", None)):
            function = getattr(session.shadow(owner), function.__name__)
        elif not any(map(can_be_shadowed, reachable([args, kwargs], contents))):
            raise
        outs = {"out": _shadowed(session, kwargs["out"])} if "out" in kwargs else {}
        result = _on_handles(function, _shadowed(session, args), kwargs | outs)
    if session.bets and type(result) is Array and not _has_run_time_length([args, kwargs]):
        session.bets.prefer_known(values_of(shape_of(result)), [Stake.INTEGER])
    if type(result) in (tuple, list):
        return map_handles(_plain_if_exposed, result)
    return _plain_if_exposed(result) if type(result) in HANDLES else result


def _on_handles(function: Any, args: Args, kwargs: Keywords) -> Any:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return call_ufunc(owner, function.__name__, args, kwargs)
    if type(owner) in HANDLES or _is_ours(function):
        return function(*args, **kwargs)
    if isinstance(owner, np.ndarray | np.generic):
        return getattr(as_array(owner), function.__name__)(*args, **kwargs)
    if isinstance(function, type):
        return stand_ins.for_class(function)(*args, **kwargs)
    if not isinstance(function, np.ufunc):
        return dispatch.call_function(function, args, kwargs)
    if Selected in map(type, args):  # Its own hook keeps the mask, and so the shape fixed.
        return function(*args, **kwargs)
    return call_ufunc(function, "__call__", args, kwargs)


def _may_write_to_old(session: Session, function: Any, args: Args, kwargs: Keywords) -> bool:
    """Where no value is traced, the handles would write straight into a plain array's memory."""
    targets = [getattr(function, "__self__", None), *args[:1], *args[2:], kwargs.get("out")]
    is_old = any(can_be_shadowed(x) and session.is_old(x) for x in targets)
    return is_old and not holds_traced([args, kwargs, targets])


def _shadowed(session: Session, value: Any) -> Any:
    if type(value) is tuple:
        return tuple(_shadowed(session, x) for x in value)
    return session.shadow(value) if can_be_shadowed(value) else value


def _has_run_time_length(values: Iterable[Any]) -> bool:
    handles = (x for x in reachable(values, contents) if type(x) in HANDLES)
    return any(type(x) is Selected or type(shape_of(x)) is not tuple for x in handles)


def _plain_if_exposed(array: Array) -> Any:
    """A handle on a plain array's memory would miss that array's shadow, if it came to have one."""
    is_plain = type(array) is not Selected and is_exposed(base := base_of(array))
    return expose(array) if is_plain and type(current_value(base)) is np.ndarray else array
