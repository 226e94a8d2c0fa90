"""The parts of SciPy that take traced arrays. Each module has all of SciPy's names.

Under a transform, calls of SciPy itself come here, so a program need not import this. It is for
code that is not rewritten. A module's `__all__` lists what is covered.
"""

import lazy_loader as _lazy_loader

# The modules are listed in __init__.pyi.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
