"""Two-dimensional convolution and its two transposes, as one primitive.

A convolution ties three arrays together, and any two give the third, which is named by `wanted`:

    input[n, g, c, height, width]    kernel[g, o, c, i, j]    output[n, g, o, rows, columns]

for examples n, groups g, input channels c and output channels o. The operands are the other two,
in that order. `windows` holds the fields of a `Window` for each image axis.

The work is matrix products on patches of the input. Patches are made a few examples at a time and
never kept for the backward pass, which is why this is a primitive and not only a composition.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.primitive import Primitive
from fnad.core.tracing import EVAL, resume
from fnad.core.types import ArrayType, RealArray, Shape, Shaped, Value, widened
from fnad.primitives.contraction import contract
from fnad.primitives.control import scan_values
from fnad.primitives.families import add_all, batch_size, require_same_dtype
from fnad.primitives.logic import cast
from fnad.primitives.regions import slice_along
from fnad.primitives.shapes import full_like, move_axis, replaced, reshaped
from fnad.primitives.windows import Window, fold, padded, unfold

# The labels of each array's leading axes.
_LABELS = {"input": "ngc", "kernel": "goc", "output": "ngo"}

# Sizes of patches, in elements: what fits in the cache, and the most for one example before it is
# cut into bands.
_CHUNK = 1 << 18
_LARGEST_EXAMPLE = 1 << 22
# Beyond this, offsets into the padded input or its patches could overflow.
_LARGEST_PATCHES = 1 << 48

_Arrays = dict[str, Value]
_Array = TypeVar("_Array", bound=Shaped)


def _named(a: _Array, b: _Array, wanted: str) -> dict[str, _Array]:
    return dict(zip([name for name in _LABELS if name != wanted], (a, b)))


def _shapes(given: Mapping[str, Shaped], windows: Sequence[Window]) -> dict[str, Shape]:
    """The shapes of all three arrays."""
    lengths = {key: n for name, x in given.items() for key, n in zip(_LABELS[name], x.shape)}
    images = zip(*[(window.length, window.size, window.positions) for window in windows])
    return {
        name: (*[lengths[key] for key in labels], *image)
        for (name, labels), image in zip(_LABELS.items(), images)
    }


def _convolution_type(
    a: Shaped, b: Shaped, *, wanted: str, windows: tuple[Shape, ...]
) -> ArrayType:
    require_same_dtype("a convolution", a, b)
    both = [Window(*fields) for fields in windows]
    if wanted not in _LABELS or len(both) != 2 or not all(w.is_valid for w in both):
        raise InvalidValueError(f"a convolution cannot give {wanted!r} with windows {both}")
    given = _named(a, b, wanted)
    shapes = _shapes(given, both) if len(a.shape) == len(b.shape) == 5 else {}
    if any(x.shape != shapes.get(name) for name, x in given.items()):
        raise ShapeError(f"shapes {a.shape} and {b.shape} do not fit a convolution with {both}")
    reaches = [max(w.padded_length, w.size * w.positions, w.stride, w.dilation) for w in both]
    if math.prod(filter(None, (*shapes["input"][:3], *reaches))) > _LARGEST_PATCHES:
        raise ShapeError(f"a convolution of shape {shapes['input']} with {both} is too large")
    return ArrayType(shapes[wanted], a.dtype)


def _by_patches(given: _Arrays, wanted: str, windows: Sequence[Window]) -> Value:
    """One matrix product for each group, whose columns are the positions in all examples."""
    down, across = windows
    images = {name: move_axis(x, 0, 2) for name, x in given.items() if name != "kernel"}
    if wanted == "input":
        patches = contract(given["kernel"], images["output"], spec="gocij,gonhw->gcijnhw")
        return move_axis(fold(fold(patches, 4, down, 2), 4, across, 2), 2, 0)
    patches = unfold(unfold(images["input"], 4, across, 2), 4, down, 2)
    if wanted == "kernel":
        return contract(images["output"], patches, spec="gonhw,gcijnhw->gocij")
    return move_axis(contract(given["kernel"], patches, spec="gocij,gcijnhw->gonhw"), 2, 0)


def _patch_size(shapes: dict[str, Shape]) -> int:
    """The number of elements in the patches of one example."""
    return math.prod((*shapes["input"][1:3], *shapes["kernel"][3:], *shapes["output"][3:]))


def _by_chunks(given: _Arrays, wanted: str, windows: Sequence[Window]) -> Value:
    """Take so many examples at a time that their patches stay in the cache."""
    shapes = _shapes(given, windows)
    # Each chunk reads the whole kernel, so its patches should be no smaller.
    room = max(_CHUNK, math.prod(shapes["kernel"]))
    examples, most = shapes["input"][0], max(room // _patch_size(shapes), 1)
    if examples <= most:
        return _by_patches(given, wanted, windows)
    size = min(range(most, most // 2, -1), key=lambda size: -examples % size)
    count = -(-examples // size)

    def chunked(x: Value) -> Value:
        return reshaped(padded(x, 0, 0, count * size - examples), (count, size, *x.shape[1:]))

    images = {name: chunked(x) for name, x in given.items() if name != "kernel"}

    def part(*chunks: Value) -> Value:
        return _by_patches(given | dict(zip(images, chunks)), wanted, windows)

    if wanted == "kernel":
        zero = full_like(ArrayType(shapes[wanted], given["input"].dtype), 0)
        add_part = lambda total, *chunks: [total + part(*chunks)]
        return scan_values(add_part, [zero], [*images.values()])[0]
    (stacked,) = scan_values(lambda *chunks: [part(*chunks)], [], [*images.values()])
    return slice_along(reshaped(stacked, (count * size, *shapes[wanted][1:])), 0, slice(examples))


def _by_bands(given: _Arrays, wanted: str, windows: Sequence[Window]) -> Value:
    """Cut large images into overlapping bands of rows, and treat each band as an example."""
    shapes, (down, across) = _shapes(given, windows), windows
    height = max(down.positions * _LARGEST_EXAMPLE // _patch_size(shapes), 1)
    count = -(-down.positions // height)
    if count == 1:
        return _by_chunks(given, wanted, windows)
    height = -(-down.positions // count)
    spare = count * height - down.positions
    # The bands are the taps of a window, and the rows within a band are its positions.
    after = max(down.after, down.after + spare * down.stride - down.leftover)
    bands = {
        "input": Window(down.length, count, 1, height * down.stride, down.before, after),
        "output": Window(down.positions, count, 1, height, 0, spare),
    }
    within = down._replace(length=bands["input"].positions, before=0, after=0)

    def cut(name: str, x: Value) -> Value:
        x = unfold(x, 3, bands[name], 1)
        return reshaped(x, (x.shape[0] * count, *x.shape[2:]))

    given = {name: x if name == "kernel" else cut(name, x) for name, x in given.items()}
    out = _by_chunks(given, wanted, (within, across))
    if wanted == "kernel":
        return out
    return fold(reshaped(out, (out.shape[0] // count, count, *out.shape[1:])), 3, bands[wanted], 1)


def _expand(a: Value, b: Value, *, wanted: str, windows: Any) -> Value:
    result = _convolution_type(a, b, wanted=wanted, windows=windows)
    if not (a.size and b.size and result.size):
        return full_like(result, 0)
    given = _named(cast(a, widened(a.dtype)), cast(b, widened(b.dtype)), wanted)
    return cast(_by_bands(given, wanted, [Window(*w) for w in windows]), result.dtype)


def _convolution_forward(xp: Any, a: RealArray, b: RealArray, **params: Any) -> RealArray:
    with resume(EVAL):
        return _expand(a, b, **params)


def _solve(arrays: _Arrays, wanted: str, windows: Any) -> Value:
    operands = [arrays[name] for name in _LABELS if name != wanted]
    return convolution(*operands, wanted=wanted, windows=windows)


def _convolution_vjp(
    g: Value, needs: Sequence[bool], _: Any, a: Value, b: Value, *, wanted: str, windows: Any
) -> list[Value | None]:
    given = _named(a, b, wanted)
    arrays = given | {wanted: g}
    return [_solve(arrays, name, windows) if needed else None for name, needed in zip(given, needs)]


def _convolution_jvp(
    tangents: Sequence[Value | None], _: Any, a: Value, b: Value, **params: Any
) -> Value | None:
    pairs = [(tangents[0], b), (a, tangents[1])]
    return add_all(
        [convolution(x, y, **params) for x, y in pairs if x is not None and y is not None]
    )


def _convolution_batch(
    batched: Sequence[bool], a: Value, b: Value, *, wanted: str, windows: Any
) -> Value:
    """The batch joins the axis that only the batched operands share with the result."""
    given, size = _named(a, b, wanted), batch_size(batched, (a, b))
    flags = dict(zip(given, batched)) | {wanted: True}
    label = next(k for k in "ngco" if all((k in _LABELS[name]) == flags[name] for name in flags))
    example = {name: ArrayType(x.shape[flags[name] :], x.dtype) for name, x in given.items()}
    result = _convolution_type(*example.values(), wanted=wanted, windows=windows)

    def merged(name: str, x: Value) -> Value:
        axis, shape = _LABELS[name].index(label), x.shape[1:]
        return reshaped(move_axis(x, 0, axis), replaced(shape, axis, size * shape[axis]))

    out = _solve({n: merged(n, x) if flags[n] else x for n, x in given.items()}, wanted, windows)
    axis = _LABELS[wanted].index(label)
    return move_axis(reshaped(out, (*result.shape[:axis], size, *result.shape[axis:])), axis, 0)


convolution: Primitive = Primitive(
    "convolution",
    forward=_convolution_forward,
    infer=_convolution_type,
    vjp=_convolution_vjp,
    jvp=_convolution_jvp,
    batch=_convolution_batch,
    expand=_expand,
)
