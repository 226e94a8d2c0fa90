"""Memory for the arrays whose size is known only at run time.

A call has a table of blocks, each a pointer and a capacity, after one word that totals the
capacities. Blocks grow as they must. When the call ends, those that are not handed to the caller
are kept for the next call, as fresh pages would cost more than most work that fills them.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fnad.backends.llvm.builder import IRFunction, IRValue, Record
from fnad.backends.llvm.runtime.python_api import api_address, call_api, call_python
from fnad.backends.llvm.symbols import locates
from fnad.core.errors import OutOfMemoryError
from fnad.core.types import DType

_BLOCK = {"pointer": "ptr", "capacity": "i64"}
_SPARE_BYTES, _IMPOSSIBLE_BYTES = 64, 1 << 60
# Asking the system how much is free takes as long as filling about a megabyte.
LEAST_CHECKED_BYTES = 64 << 20
# A call that used more than this keeps nothing.
MOST_KEPT_BYTES = 256 << 20

# The blocks that no call is using, by number. Each has its capacity in its first word.
_kept = np.zeros(64, np.int64)
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(api_address("PyMem_RawFree"))


def table_words(blocks: int) -> int:
    return 1 + len(_BLOCK) * blocks


def block(table: IRValue, number: IRValue | int) -> Record:
    return Record(table.offset("i64", number * len(_BLOCK) + 1), _BLOCK)


def byte_count(function: IRFunction, itemsize: int, lengths: Sequence[IRValue]) -> IRValue:
    """The size of an array. It saturates, and a size that large is refused."""
    total, no_fraction = function.constant("i64", itemsize), function.constant("i32", 0)
    for length in lengths:
        total = total.intrinsic("umul.fix.sat", length, no_fraction)
    return total


def reserve(table: IRValue, number: int, nbytes: IRValue) -> IRValue:
    """Make a block larger than `nbytes`. Returns whether that raised, as `call_python` does."""
    function, own = table.function, block(table, number)
    failed = function.variable(function.constant("i1", 0))
    with function.when(nbytes.compare("uge", own["capacity"]), rarely=True):
        failed.set(function.call("i1", _grow(function), table, own.pointer, nbytes))
    return failed.get()


def _grow(caller: IRFunction) -> str:
    module = caller.module
    if "grow" not in module.definitions:
        f = module.function("i1", ["ptr", "ptr", "i64"])
        total, own, needed = f.parameters[0], Record(f.parameters[1], _BLOCK), f.parameters[2]
        old = own["capacity"]
        exact = needed.intrinsic("umin", _IMPOSSIBLE_BYTES) + _SPARE_BYTES
        new = exact.intrinsic("umax", old + (old >> 1))
        # Blocks grow by half, so up to a third of their memory is promised but not yet touched.
        wanted = new - old + total.load("i64") / 3
        with (
            f.when(wanted >= LEAST_CHECKED_BYTES),
            f.when(call_python(f, require_room, wanted)),
        ):
            f.leave(f.constant("i1", 1))
        pointer = call_api(f, "ptr", "PyMem_RawRealloc", own["pointer"], new)
        with f.when(pointer.equals(0)):
            f.leave(call_python(f, _refuse, new))
        own["pointer"], own["capacity"] = pointer, new
        total.store(total.load("i64") + new - old)
        module.define("grow", f, f.constant("i1", 0))
    return "grow"


@locates
def _kept_address() -> int:
    return int(_kept.ctypes.data)


def _exchange_kept(number: IRValue, pointer: IRValue) -> IRValue:
    return (
        number.function.constant("ptr", _kept_address())
        .offset("ptr", number)
        .atomic("xchg", pointer)
    )


def take_kept(table: IRValue, blocks: int) -> None:
    """Begin a call's empty table with the blocks that an earlier call left."""
    f = table.function
    with f.loop(0, min(blocks, len(_kept))) as number:
        own, pointer = block(table, number), _exchange_kept(number, f.constant("ptr", 0))
        with f.when(pointer.differs(0)):
            own["pointer"], own["capacity"] = pointer, pointer.load("i64")
            table.store(table.load("i64") + own["capacity"])


def release_all(table: IRValue, blocks: int) -> None:
    f = table.function
    with f.loop(0, blocks) as number:
        own = block(table, number)
        is_kept = (number < len(_kept)) & (table.load("i64") <= MOST_KEPT_BYTES)
        with f.when(is_kept & own["pointer"].differs(0)):
            own["pointer"].store(own["capacity"])
            own["pointer"] = _exchange_kept(number, own["pointer"])
        call_api(f, "void", "PyMem_RawFree", own["pointer"])


def release_kept(f: IRFunction) -> None:
    with f.loop(0, len(_kept)) as number:
        call_api(f, "void", "PyMem_RawFree", _exchange_kept(number, f.constant("ptr", 0)))


def require_room(nbytes: int) -> None:
    """Raise unless so much memory is free.

    Linux would promise the memory all the same, and kill the process when it came to be used.
    """
    import psutil  # It is slow to import, and few programs come this far.

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no control group, or "max"
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    if nbytes > free:
        _refuse(nbytes)


def _refuse(nbytes: int) -> None:
    raise OutOfMemoryError(
        f"Compiled code needs {nbytes / 2**30:,.1f} GiB more memory, which is not free. If it is"
        " the gradient of a long loop, give the loop checkpoint=True."
    )


class _Owner:
    """Frees a block that compiled code handed over, once no array uses it."""

    def __init__(self, address: int, nbytes: int) -> None:
        weakref.finalize(self, _free, address).atexit = False
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
            "version": 3,
        }


def exported_array(description: np.ndarray[Any, Any], dtype: DType) -> np.ndarray[Any, Any]:
    """The array whose address and shape an `Export` step wrote."""
    address, *shape = description.tolist()
    nbytes = dtype.itemsize * int(np.prod(shape))
    array = np.asarray(_Owner(address, nbytes)).view(dtype).reshape(shape)
    # A copy owns its data as NumPy's results do, but a large one would double the memory.
    return array.copy() if nbytes < LEAST_CHECKED_BYTES else array
