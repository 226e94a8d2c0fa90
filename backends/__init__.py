"""What runs primitives: array libraries, and the compiler with its code generators.

Each array library has a folder, which meets `protocol.Backend`. NumPy's is the host.
"""

from fnad.backends.cupy import CupyBackend
from fnad.backends.registry import register

register(CupyBackend())
