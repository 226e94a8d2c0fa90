"""Control flow: the primitives that hold programs, and the functions of `fnad.lax` over them."""

from fnad.transforms.control import call, cond, loop, native

__all__ = ["call", "cond", "loop", "native"]
