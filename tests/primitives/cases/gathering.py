import numpy as np
from hypothesis import strategies as st

from tests.primitives.table import (
    NUMERIC,
    REAL,
    Example,
    array,
    broadcastable,
    case,
    filled_shapes,
    shapes,
)

COMBINE = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


def indexed(draw, dtypes):
    """An array, positions that repeat and may be negative, and the axes that they index."""
    x = array(draw, draw(filled_shapes), dtypes)
    axes = tuple(sorted(draw(st.sets(st.integers(0, x.ndim - 1), min_size=1))))
    shape = draw(shapes)
    sizes = [x.shape[axis] for axis in axes]
    layouts = [shape] + [broadcastable(draw, shape) for _ in axes[1:]]
    return x, [array(draw, s, "int64", -n, n) for s, n in zip(layouts, sizes)], axes


def in_front(x, axes):
    return np.moveaxis(x, axes, range(len(axes)))


@case("gather")
def _(draw):
    x, indices, axes = indexed(draw, NUMERIC)
    return Example([x, *indices], lambda x, *indices: in_front(x, axes)[indices], {"axes": axes})


def scatter_case(name, modes, dtypes):
    @case(name)
    def _(draw):
        x, indices, axes = indexed(draw, dtypes)
        mode = draw(st.sampled_from(modes))
        region = in_front(x, axes)[tuple(indices)].shape
        part = array(draw, broadcastable(draw, region), x.dtype, -1.5, 1.5)

        def reference(x, part, *indices):
            x, indices = x.copy(), np.broadcast_arrays(*indices)
            for place in np.ndindex(indices[0].shape):
                target = tuple(positions[place] for positions in indices)
                old, new = in_front(x, axes)[target], np.broadcast_to(part, region)[place]
                in_front(x, axes)[target] = new if mode == "set" else COMBINE[mode](old, new)
            return x

        return Example([x, part, *indices], reference, {"axes": axes, "mode": mode})


scatter_case("scatter", ["set", "add"], NUMERIC)
scatter_case("scatter_combine", ["multiply", "min", "max"], [*REAL, "int64"])
