"""The way into compiled code: a native builtin that checks arrays, allocates results and calls.

One function serves every program. It reads what to do from a table in the builtin's `__self__`.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.backends.llvm.builder import IRFunction, IRModule, IRValue, Record
from fnad.backends.llvm.runtime import heap
from fnad.backends.llvm.runtime.engine import NativeCode, once
from fnad.backends.llvm.runtime.layouts import (
    CONTIGUOUS_AND_ALIGNED,
    LIST,
    TUPLE_ITEMS_OFFSET,
    TYPE_OFFSET,
    fields_of,
)
from fnad.backends.llvm.runtime.numpy_api import (
    array_fields,
    call_numpy,
    new_array,
)
from fnad.backends.llvm.runtime.python_api import api_address, call_api

ArraySpec = tuple[Sequence[int], np.dtype[Any]]
Launcher = Callable[[list[Any]], list[Any] | None]

# In the shape of an input, this matches every length.
ANY_LENGTH = -1

# One block of scratch memory is kept between calls. If it has `HUGE_BYTES` or more, it is freed
# after a program's first call, which may be its last, and after `WASTEFUL_CALLS` calls in a row
# that each use under a quarter of it.
HUGE_BYTES = 64 << 20
WASTEFUL_CALLS = 256

# The table is a header, then a spec for each input, each output, and the block of scratch memory.
_HEADER = {
    "entry": "ptr",
    "inputs": "i64",
    "outputs": "i64",
    "release_gil": "i64",
    "arena_offset": "i64",
    "called": "i64",
}
_SPEC = {"dtype": "ptr", "ndim": "i64", "shape": "ptr"}
_SPARE = {"block": "ptr", "wasteful_calls": "i64"}

# From CPython's C headers: the flag of a method of one argument.
_METH_O = 0x8

_ALIGNMENT = 64
_IMPOSSIBLE_BYTES = 1 << 62


def make_launcher(
    entry: int,
    inputs: Sequence[ArraySpec],
    outputs: Sequence[ArraySpec],
    arena_bytes: int,
    keep_alive: object,
    release_gil: bool,
) -> Launcher:
    """Wrap `i32 entry(ptr table)`, whose table points to the inputs, the outputs and an arena.

    The launcher takes a list of arrays and returns a list of new ones, with NumPy scalars for the
    shape (). It returns None unless each argument is a plain, aligned, C-contiguous array as
    `inputs` describes. A non-zero status from `entry` raises the exception that it left set.
    """
    pointer_bytes = 8 * (len(inputs) + len(outputs) + 1)
    arena_offset = pointer_bytes + -pointer_bytes % _ALIGNMENT
    block_bytes = min(_ALIGNMENT + arena_offset + arena_bytes, _IMPOSSIBLE_BYTES)
    specs = [*inputs, *outputs, ((block_bytes,), np.dtype(np.uint8))]
    dtypes = [np.dtype(dtype) for _, dtype in specs]
    extents = np.array([extent for shape, _ in specs for extent in shape], np.int64)

    words = [entry, len(inputs), len(outputs), release_gil, arena_offset, False]
    shape_address = extents.ctypes.data
    for (shape, _), dtype in zip(specs, dtypes):
        words += [id(dtype), len(shape), shape_address]
        shape_address += extents.itemsize * len(shape)
    owner = (np.array(words, np.uint64), extents, dtypes, keep_alive)

    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_builtin = signature(api_address("PyCFunction_NewEx"))
    launcher: Launcher = new_builtin(_method_definition(), owner, None)
    return launcher


def release_spare_memory() -> None:
    """Free the scratch memory that calls have left for later ones."""
    ctypes.PYFUNCTYPE(None)(_code().address("release_spare"))()


@once
def _code() -> NativeCode:
    module = IRModule()
    for define in (_define_matches, _define_run, _define_launch, _define_release_spare):
        define(module)
    return NativeCode(module, optimise=False)


@once
def _method_definition() -> int:
    """The address of the launchers' `PyMethodDef`."""
    code, name = _code(), ctypes.create_string_buffer(b"launch")
    definition = (ctypes.c_void_p * 4)(ctypes.addressof(name), code.address("launch"), _METH_O, 0)
    # Never freed: CPython reads the definition when it frees a launcher, even at exit.
    keep_for_ever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(api_address("Py_IncRef"))
    keep_for_ever((code, name, definition))
    return ctypes.addressof(definition)


def _is_exactly(instance: IRValue, class_: type) -> IRValue:
    return instance.offset("i8", TYPE_OFFSET).load("ptr").equals(id(class_))


def _spec(header: Record, index: IRValue) -> Record:
    return Record(header.pointer.offset("i64", index * len(_SPEC) + len(_HEADER)), _SPEC)


def _release(instance: IRValue) -> None:
    call_api(instance.function, "void", "Py_DecRef", instance)


def _new_none(function: IRFunction) -> IRValue:
    none = function.constant("ptr", id(None))
    call_api(function, "void", "Py_IncRef", none)
    return none


def _define_matches(module: IRModule) -> None:
    """`matches(object, spec)`: whether compiled code can read this object's memory."""
    f = module.function("i1", ["ptr", "ptr"])
    array, spec = array_fields(f.parameters[0]), Record(f.parameters[1], _SPEC)

    def require(condition: IRValue) -> None:
        with f.when(~condition):
            f.leave(f.constant("i1", 0))

    require(_is_exactly(f.parameters[0], np.ndarray))
    require((array["flags"] & CONTIGUOUS_AND_ALIGNED).equals(CONTIGUOUS_AND_ALIGNED))
    require(array["ndim"].convert("sext", "i64").equals(spec["ndim"]))
    with f.loop(0, spec["ndim"]) as axis:
        given, expected = (r["shape"].offset("i64", axis).load("i64") for r in (array, spec))
        require(given.equals(expected) | expected.equals(ANY_LENGTH))
    with f.when(array["dtype"].differs(spec["dtype"])):
        f.leave(call_numpy(f, "i8", "PyArray_EquivTypes", array["dtype"], spec["dtype"]).differs(0))
    module.define("matches", f, f.constant("i1", 1))


def _new_array(spec: Record) -> IRValue:
    return new_array(spec["dtype"], spec["ndim"], spec["shape"])


def _define_run(module: IRModule) -> None:
    """`run(header, arguments, table)`: the list of results, None, or null with an exception set."""
    f = module.function("ptr", ["ptr", "ptr", "ptr"])
    header, (arguments, table) = Record(f.parameters[0], _HEADER), f.parameters[1:]
    inputs, outputs = header["inputs"], header["outputs"]
    with f.loop(0, inputs) as index:
        argument = arguments.offset("ptr", index).load("ptr")
        with f.when(~f.call("i1", "matches", argument, _spec(header, index).pointer)):
            f.leave(_new_none(f))
        table.offset("ptr", index).store(array_fields(argument)["data"])

    results = call_api(f, "ptr", "PyList_New", outputs)

    def fail_if(condition: IRValue) -> None:
        with f.when(condition):
            _release(results)
            f.leave(f.constant("ptr", 0))

    fail_if(results.equals(0))
    items = fields_of(results, LIST)["items"]
    with f.loop(0, outputs) as index:
        array = _new_array(_spec(header, inputs + index))
        fail_if(array.equals(0))
        items.offset("ptr", index).store(array)
        table.offset("ptr", inputs + index).store(array_fields(array)["data"])
    table.offset("ptr", inputs + outputs).store(table.offset("i8", header["arena_offset"]))

    thread_state = f.variable(f.constant("ptr", 0))
    with f.when(header["release_gil"].differs(0)):
        thread_state.set(call_api(f, "ptr", "PyEval_SaveThread"))
    status = f.call("i32", header["entry"], table)
    with f.when(thread_state.get().differs(0)):
        call_api(f, "void", "PyEval_RestoreThread", thread_state.get())
    fail_if(status.differs(0))

    with f.loop(0, outputs) as index:
        item = items.offset("ptr", index)
        item.store(call_numpy(f, "ptr", "PyArray_Return", item.load("ptr")))
        fail_if(item.load("ptr").equals(0))
    module.define("run", f, results)


def _define_launch(module: IRModule) -> None:
    """`launch(owner, arguments)`: lends `run` the process's spare block of scratch memory.

    There may be no GIL, so the block is taken and given back by atomic exchanges. The counts are
    only hints, and an update of one that is lost does no harm.
    """
    f = module.function("ptr", ["ptr", "ptr"])
    owner, arguments = f.parameters[0], fields_of(f.parameters[1], LIST)
    header = Record(
        array_fields(owner.offset("i8", TUPLE_ITEMS_OFFSET).load("ptr"))["data"], _HEADER
    )
    with f.when(~_is_exactly(f.parameters[1], list)):
        f.leave(_new_none(f))
    with f.when(arguments["length"].differs(header["inputs"])):
        f.leave(_new_none(f))

    spare, null = _spare(f), f.constant("ptr", 0)
    spec = _spec(header, header["inputs"] + header["outputs"])
    needed = spec["shape"].load("i64")
    block = f.variable(spare.address("block").atomic("xchg", null))
    size = f.variable(f.constant("i64", 0))
    with f.when(block.get().differs(0)):
        size.set(array_fields(block.get())["shape"].load("i64"))
    is_new = size.get() < needed
    with f.when(is_new):
        _release(block.get())
        block.set(_new_array(spec))
        size.set(needed)
        with f.when(block.get().equals(0)):
            f.leave(null)

    start = array_fields(block.get())["data"]
    table = start.offset("i8", -start.convert("ptrtoint", "i64") & _ALIGNMENT - 1)
    results = f.call("ptr", "run", header.pointer, arguments["items"], table)

    wasteful, called = spare.address("wasteful_calls"), header.address("called")
    count = (needed < size.get() >> 2).select(wasteful.atomic_load("i64") + 1, 0)
    wasteful.atomic_store(count)
    unwanted = (is_new & called.atomic_load("i64").equals(0)) | (count >= WASTEFUL_CALLS)
    called.atomic_store(f.constant("i64", 1))
    with f.when(unwanted & (size.get() >= HUGE_BYTES)):
        _release(block.get())
        f.leave(results)
    _release(spare.address("block").atomic("xchg", block.get()))  # One may have come back since.
    module.define("launch", f, results, exported=True)


def _spare(function: IRFunction) -> Record:
    return Record(function.static("spare", 8 * len(_SPARE)), _SPARE)


def _define_release_spare(module: IRModule) -> None:
    f = module.function("void", [])
    _release(_spare(f).address("block").atomic("xchg", f.constant("ptr", 0)))
    heap.release_kept(f)
    module.define("release_spare", f, exported=True)
