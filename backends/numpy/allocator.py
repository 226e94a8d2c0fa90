"""Tunes the allocator that NumPy's arrays come from."""

import ctypes
import sys


def keep_freed_memory() -> None:
    """Stop glibc from giving a tape's arrays back to the system after each gradient.

    The next one would fault them all in again, which can take longer than its arithmetic. glibc
    keeps twice the size of the largest block yet freed, up to 64 MiB, so we free such a block.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(31 << 20))))
