"""How each family of primitives becomes lazy arrays and steps. Importing registers them."""

from fnad.backends.compiler.lowering import (
    control,
    elementwise,
    gathering,
    movement,
    products,
    reductions,
    regions,
    signals,
)

__all__ = [
    "control",
    "elementwise",
    "gathering",
    "movement",
    "products",
    "reductions",
    "regions",
    "signals",
]
