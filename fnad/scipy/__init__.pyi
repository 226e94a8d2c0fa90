"""`__init__.py` reads this list, and imports each module when it is first used.

Editors take a name for public only if it is imported `as` itself.
"""

from . import fft as fft
from . import integrate as integrate
from . import interpolate as interpolate
from . import linalg as linalg
from . import ndimage as ndimage
from . import optimize as optimize
from . import signal as signal
from . import sparse as sparse
from . import spatial as spatial
from . import special as special
from . import stats as stats
