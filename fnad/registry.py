"""Read-only views of the operations that fnad knows, by name."""

from collections.abc import Mapping
from types import MappingProxyType

from fnad.core.primitive import PRIMITIVES, Primitive

__all__ = ["primitives"]

primitives: Mapping[str, Primitive] = MappingProxyType(PRIMITIVES)
