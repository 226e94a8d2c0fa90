"""A strict stand-in for CuPy, over NumPy, so that the backend's Python can run with no GPU.

It has only the names and keywords that fnad uses, which `test_real_cupy.py` holds to the real
ones. It refuses what CuPy refuses, and where CuPy promises nothing it does the unhelpful thing.
"""

import contextlib
import sys

import pytest

from fnad.transforms.frontend.rewriting.functions import ARRAY_LIBRARIES
from tests.devices.standin import cuda, cupy, cupyx
from tests.devices.standin.cuda import traffic

ARRAY_LIBRARIES.add(__name__)  # CuPy's own code is not rewritten either.

MODULES = {
    "cupy": cupy,
    "cupy.cuda": cuda,
    "cupyx": cupyx,
    "cupyx.scipy.linalg": cupyx.scipy.linalg,
    "cupyx.scipy.sparse": cupyx.scipy.sparse,
    "cupyx.scipy.special": cupyx.scipy.special,
}

__all__ = ["MODULES", "cupy", "installed", "traffic"]


@contextlib.contextmanager
def installed():
    """Make `import cupy` give the stand-in for a block, after which fnad has forgotten it."""
    from fnad.core.backend import DEVICE_BACKENDS

    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, module in MODULES.items():
                patch.setitem(sys.modules, name, module)
            yield cupy
    finally:
        DEVICE_BACKENDS.pop(cupy.ndarray, None)
