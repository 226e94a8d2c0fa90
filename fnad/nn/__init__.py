"""Neural-network operations, as pure functions of plain or traced arrays."""

from fnad.nn._activations import gelu, log_softmax, one_hot, relu, sigmoid, silu, softmax, softplus

__all__ = ["gelu", "log_softmax", "one_hot", "relu", "sigmoid", "silu", "softmax", "softplus"]
