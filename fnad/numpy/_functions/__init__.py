"""NumPy's functions written in primitives, by topic. Importing a module registers its functions."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
