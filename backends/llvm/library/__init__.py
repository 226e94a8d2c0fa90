"""Operations that have no loops of ours, but for which NumPy or SciPy ships native code."""

from __future__ import annotations

from fnad.backends.llvm.library import fft, lapack, sorting
from fnad.backends.llvm.library.call import CallSite

__all__ = ["CallSite", "emit_natively"]

_ROUTINES = fft.ROUTINES | lapack.ROUTINES | sorting.ROUTINES


def emit_natively(call: CallSite) -> bool:
    """Emit the node and return True, or return False if it has to be run by Python."""
    emit = _ROUTINES.get(call.node.primitive)
    return bool(emit and emit(call))
