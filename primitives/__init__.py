"""The built-in operations: one file for each family, every rule of an operation side by side."""

from fnad.primitives import contraction, elementary, gathering, operators, reductions

__all__ = ["contraction", "elementary", "gathering", "operators", "reductions"]
