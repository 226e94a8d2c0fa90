"""Fourier transforms in native code, through the inner loops of NumPy's own gufuncs."""

from __future__ import annotations

import math

from fnad.backends.llvm.library.call import CallSite, Routine
from fnad.backends.llvm.runtime.threads import in_parallel
from fnad.backends.llvm.runtime.ufuncs import fft_loop
from fnad.core.primitive import Primitive
from fnad.core.types import real_dtype
from fnad.primitives.fft import OPPOSITE_NORM, fft

# Longer transforms go through Python. Its overhead is small there, and unlike NumPy's inner loops
# it can report that memory ran out.
_LONGEST = 1 << 14
# Each call of an inner loop computes its twiddle factors again, so tasks should be large.
_POINTS_PER_TASK = 1 << 14
_FEWEST_LINES_PER_TASK = 4


def _factor(kind: str, n: int, norm: str) -> float:
    norm = OPPOSITE_NORM[norm] if kind.startswith("i") else norm
    return {"backward": 1.0, "ortho": 1 / math.sqrt(n), "forward": 1 / n}[norm]


def _fft(call: CallSite) -> bool:
    source, result = call.node.inputs[0].type, call.node.outputs[0].type
    kind, n, axis, norm = (call.node.params[key] for key in ("kind", "n", "axis", "norm"))
    name = f"rfft_n_{'odd' if n % 2 else 'even'}" if kind == "rfft" else kind
    real = real_dtype(source.dtype)
    loop = fft_loop(name, source.dtype, real) if call.node.has_fixed_shapes else None
    if loop is None or loop.results != [result.dtype] or real.char not in "fd":
        return False
    if n > _LONGEST or not result.size:
        return False

    # A line is one transform, and a sheet is a set of evenly spaced lines: all the rows, or else
    # the columns of one matrix. A task does one band of a sheet's lines.
    outer, inner = math.prod(source.shape[:axis]), math.prod(source.shape[axis + 1 :])
    sheets, lines = (1, outer) if inner == 1 else (outer, inner)
    band = max(_POINTS_PER_TASK // n, _FEWEST_LINES_PER_TASK)
    bands = -(-lines // band)
    lengths = [type_.shape[axis] for type_ in (source, result)]
    sizes = [type_.dtype.itemsize for type_ in (source, result)]
    gaps = [size * (length if inner == 1 else 1) for size, length in zip(sizes, lengths)]

    task = call.function.module.function("void", ["ptr", "i64"])
    table, index = task.parameters
    sheet, first = index.binary("udiv", bands), index.binary("urem", bands) * band
    x, out = (
        table.offset("ptr", i).load("ptr").offset("i8", sheet * (t.nbytes // sheets) + first * gap)
        for i, (t, gap) in enumerate(zip((source, result), gaps))
    )
    scale = task.constant("float" if real.char == "f" else "double", _factor(kind, n, norm))
    count = (-first + lines).intrinsic("smin", band)
    extents = task.array_of([count, *map(count.like, lengths)])
    steps = task.table([gaps[0], 0, gaps[1], *[size * inner for size in sizes]])
    operands = task.array_of([x, task.array_of([scale]), out])
    task.call("void", loop.address, operands, extents, steps, task.constant("ptr", loop.data))

    function, name = call.function, call.function.module.share("fft", task)
    if source.size > _POINTS_PER_TASK:
        in_parallel(function, name, [*call.inputs, *call.outputs], sheets * bands)
    else:
        with function.loop(0, sheets * bands) as each:
            function.call("void", name, function.array_of([*call.inputs, *call.outputs]), each)
    return True


ROUTINES: dict[Primitive, Routine] = {fft: _fft}
