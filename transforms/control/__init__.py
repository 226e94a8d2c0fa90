"""Control flow: the primitives that hold programs, and the functions of `fnad.lax` over them."""

from fnad.transforms.control import call, cond, native, scan, while_loop

__all__ = ["call", "cond", "native", "scan", "while_loop"]
