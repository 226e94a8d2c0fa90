"""Sorting and partitioning by NumPy's own routines, so that ties fall as they do in NumPy.

`algebra` has moved the axis to the end, so each line is contiguous.
"""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from fnad.backends.llvm.builder import IRValue
from fnad.backends.llvm.library.call import CallSite, Routine
from fnad.backends.llvm.runtime.numpy_api import array_fields, call_numpy, new_array, sort_address
from fnad.backends.llvm.runtime.python_api import call_api, holding_gil
from fnad.backends.llvm.runtime.threads import in_parallel
from fnad.backends.llvm.symbols import Instance
from fnad.core.errors import OutOfMemoryError
from fnad.core.primitive import Primitive
from fnad.core.types import INDEX
from fnad.primitives.sorting import argpartition, argsort, partition, sort

_ELEMENTS_PER_TASK = 4096
_INTROSELECT = 0


def _no_memory() -> Exception:
    return OutOfMemoryError("There is not enough memory to sort this array.")


def _is_builtin(call: CallSite) -> bool:
    return call.node.inputs[0].type.dtype.kind in "biufc"


def _size(call: CallSite) -> IRValue:
    return reduce(IRValue.__mul__, call.shapes[0])


def _sort(call: CallSite) -> bool:
    source, function = call.node.inputs[0].type, call.function
    gives_order, stable = call.node.primitive is argsort, call.node.params.get("stable", False)
    routine = _is_builtin(call) and sort_address(
        str(call.node.primitive), source.dtype, stable=stable
    )
    if not routine:
        return False

    # A task does a band of lines. Its table has the arrays, and a pointer to these three words.
    failed = function.constant("i64", 0)
    words = function.array_of([_size(call), call.shapes[0][-1], failed])
    is_shared = call.node.has_fixed_shapes and source.size > _ELEMENTS_PER_TASK
    band = -(-_ELEMENTS_PER_TASK // source.shape[-1]) * source.shape[-1] if is_shared else None
    task = function.module.function("void", ["ptr", "i64"])
    x, out, shared = (task.parameters[0].offset("ptr", i).load("ptr") for i in range(3))
    size, n = (shared.offset("i64", i).load("i64") for i in range(2))
    first = task.parameters[1] * (band or 0)
    with task.loop(first, (first + band).intrinsic("smin", size) if band else size, n) as start:
        line = x.offset("i8", start * source.dtype.itemsize)
        if gives_order:
            order = out.offset("i64", start)
            with task.loop(0, n) as position:
                order.offset("i64", position).store(position)
            arguments = [line, order]
        else:
            arguments = [out.offset("i8", start * source.dtype.itemsize)]
            line.copy_to(arguments[0], n * source.dtype.itemsize)
        with task.when(task.call("i32", routine, *arguments, n, task.constant("ptr", 0)) < 0):
            shared.offset("i64", 2).atomic_store(task.constant("i64", 1))

    name, table = function.module.share("sort", task), [*call.inputs, *call.outputs, words]
    if band:
        in_parallel(function, name, table, math.ceil(source.size / band))
    else:
        function.call("void", name, function.array_of(table), function.constant("i64", 0))
    call.fail_if(words.offset("i64", 2).load("i64").differs(0), _no_memory)
    return True


def _partition(call: CallSite) -> bool:
    """NumPy exports these only for whole arrays, so they are called with the GIL."""
    if not (_is_builtin(call) and call.node.has_fixed_shapes):  # Else `kth` needs its check.
        return False
    source, result = call.node.inputs[0].type, call.node.outputs[0].type
    f, (x,), (out,) = call.function, call.inputs, call.outputs
    gives_order, kth = call.node.primitive is argpartition, np.array(call.node.params["kth"], INDEX)
    dtype, ndim = f.symbol(Instance(source.dtype)), f.constant("i64", source.ndim)
    rest = f.symbol(Instance(kth)), f.constant("i32", -1), f.constant("i32", _INTROSELECT)
    if not gives_order:
        x.copy_to(out, source.nbytes)
    failed = f.variable(f.constant("i1", 1))
    with holding_gil(f):
        array = new_array(dtype, ndim, f.table(source.shape), x if gives_order else out)
        with f.when(array.differs(0)):
            if gives_order:
                order = call_numpy(f, "ptr", "PyArray_ArgPartition", array, *rest)
                failed.set(order.equals(0))
                with f.when(order.differs(0)):
                    array_fields(order)["data"].copy_to(out, result.nbytes)
                call_api(f, "void", "Py_DecRef", order)
            else:
                failed.set(call_numpy(f, "i32", "PyArray_Partition", array, *rest) < 0)
        call_api(f, "void", "Py_DecRef", array)
        with f.when(failed.get(), rarely=True):
            call_api(f, "void", "PyErr_Clear")
    call.fail_if(failed.get(), _no_memory)
    return True


ROUTINES: dict[Primitive, Routine] = {
    sort: _sort,
    argsort: _sort,
    partition: _partition,
    argpartition: _partition,
}
