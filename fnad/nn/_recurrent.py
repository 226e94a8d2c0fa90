"""One time step of a recurrent network. The weights of a cell's gates are stacked by rows."""

from __future__ import annotations

from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.types import DType, Value
from fnad.nn._layers import affine
from fnad.nn._operands import promoted, real_operand, require_shape, result
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.elementary import expit, tanh
from fnad.primitives.logic import cast
from fnad.primitives.regions import slice_along


def lstm_cell(
    x: ArrayLike,
    state: tuple[ArrayLike, ArrayLike],
    weight_ih: ArrayLike,
    weight_hh: ArrayLike,
    bias_ih: ArrayLike | None = None,
    bias_hh: ArrayLike | None = None,
) -> tuple[ArrayLike, ArrayLike]:
    """The next `(h, c)` of an LSTM, from `x[..., inputs]` and `state = (h, c)`, `[..., hidden]`.

    The weights are `[4 * hidden, inputs]` and `[4 * hidden, hidden]`. Their rows hold the input,
    forget, cell and output gates, in PyTorch's order.
    """
    if not isinstance(state, tuple | list) or len(state) != 2:
        raise ArgumentError("lstm_cell's state must be the pair (h, c). Start both at zero.")
    x, h, c, *weights = promoted(x, *state, weight_ih, weight_hh, bias_ih, bias_hh)
    from_x, from_h, dtype = _projections("lstm_cell", 4, x, h, *weights)
    c = cast(require_shape(c, h.shape, "Like h, lstm_cell's c"), from_x.dtype)
    input_gate, forget_gate, candidate, output_gate = _split(from_x + from_h, 4)
    c = expit(forget_gate) * c + expit(input_gate) * tanh(candidate)
    return result(expit(output_gate) * tanh(c), dtype), result(c, dtype)


def gru_cell(
    x: ArrayLike,
    h: ArrayLike,
    weight_ih: ArrayLike,
    weight_hh: ArrayLike,
    bias_ih: ArrayLike | None = None,
    bias_hh: ArrayLike | None = None,
) -> ArrayLike:
    """The next `h` of a GRU, from `x[..., inputs]` and `h[..., hidden]`.

    The weights are `[3 * hidden, inputs]` and `[3 * hidden, hidden]`. Their rows hold the reset,
    update and new gates. As in PyTorch, the reset gate applies after the product with `weight_hh`.
    """
    x, h, *weights = promoted(x, h, weight_ih, weight_hh, bias_ih, bias_hh)
    from_x, from_h, dtype = _projections("gru_cell", 3, x, h, *weights)
    (reset_x, update_x, new_x), (reset_h, update_h, new_h) = _split(from_x, 3), _split(from_h, 3)
    candidate = tanh(new_x + expit(reset_x + reset_h) * new_h)
    kept = expit(update_x + update_h)
    return result(candidate + kept * (cast(h, candidate.dtype) - candidate), dtype)


def _projections(
    name: str,
    gates: int,
    x: Value,
    h: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias_ih: Value | None,
    bias_hh: Value | None,
) -> tuple[Value, Value, DType]:
    """What `x` and `h` each add to the gates, and the dtype of the cell's results."""
    if not (x.ndim and h.ndim) or x.shape[:-1] != h.shape[:-1]:
        raise ShapeError(
            f"{name} needs x[..., inputs] and h[..., hidden] with the same leading axes, but their"
            f" shapes are {x.shape} and {h.shape}."
        )
    rows, context = gates * h.shape[-1], f"For x of shape {x.shape} and h of shape {h.shape},"

    def project(source: Value, weight: Value, bias: Value | None, suffix: str) -> Value:
        require_shape(weight, (rows, source.shape[-1]), f"{context} {name}'s weight_{suffix}")
        if bias is not None:
            require_shape(bias, (rows,), f"{context} {name}'s bias_{suffix}")
            bias = cast(bias, source.dtype)
        return affine(source, cast(weight, source.dtype), bias)

    x, dtype = real_operand(x, name)
    from_x = project(x, weight_ih, bias_ih, "ih")
    return from_x, project(cast(h, x.dtype), weight_hh, bias_hh, "hh"), dtype


def _split(x: Value, count: int) -> list[Value]:
    width = x.shape[-1] // count
    return [slice_along(x, x.ndim - 1, slice(i * width, (i + 1) * width)) for i in range(count)]
