"""Neural-network operations, as pure functions of plain or traced arrays."""

from fnad.nn import initializers
from fnad.nn._activations import (
    elu,
    gelu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    one_hot,
    relu,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    swish,
    tanh,
)
from fnad.nn._convolutions import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d
from fnad.nn._layers import dot_product_attention, dropout, linear
from fnad.nn._losses import cross_entropy
from fnad.nn._normalisation import batch_norm, group_norm, layer_norm
from fnad.nn._pooling import avg_pool2d, max_pool2d
from fnad.nn._recurrent import gru_cell, lstm_cell
from fnad.nn._resizing import interpolate

__all__ = [
    "avg_pool2d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "dot_product_attention",
    "dropout",
    "elu",
    "gelu",
    "group_norm",
    "gru_cell",
    "initializers",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "lstm_cell",
    "max_pool2d",
    "one_hot",
    "relu",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "swish",
    "tanh",
]
