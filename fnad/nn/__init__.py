"""Neural-network operations, as pure functions of plain or traced arrays."""

from fnad.nn._activations import gelu, log_softmax, one_hot, relu, sigmoid, silu, softmax, softplus
from fnad.nn._images import avg_pool2d, conv2d, max_pool2d
from fnad.nn._layers import dot_product_attention, dropout, linear
from fnad.nn._losses import cross_entropy
from fnad.nn._normalisation import batch_norm, layer_norm

__all__ = [
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "cross_entropy",
    "dot_product_attention",
    "dropout",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool2d",
    "one_hot",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
