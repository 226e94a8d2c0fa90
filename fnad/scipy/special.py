"""SciPy's special functions, for use inside transforms.

Every name of `scipy.special` is here, and on plain arrays does what SciPy's does. Those in
`__all__` take traced arrays too, and the others then raise by name.
"""

import fnad.scipy._counterparts.log_space  # noqa: F401
from fnad.numpy.scipy_special.namespace import TRACEABLE as _TRACEABLE
from fnad.numpy.scipy_special.namespace import special_mirror as _special_mirror

__all__ = _TRACEABLE
__getattr__ = _special_mirror(globals())


def __dir__() -> list[str]:
    return __all__
