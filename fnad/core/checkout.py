"""Imports from a checkout that has no symbolic links.

`backends`, `primitives` and `transforms` lie beside the package, which has links to them. Where Git
may not make links, as on Windows, it leaves plain files in their place.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class _LayerFinder:
    def __init__(self, package_folder: str) -> None:
        self._folder = package_folder

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, layer = name.rpartition(".")
        if package == "fnad" and os.path.isfile(os.path.join(self._folder, layer)):
            return PathFinder.find_spec(name, [os.path.dirname(self._folder)])
        return None


def find_layers_beside(package_folder: str) -> None:
    """Make `fnad.backends` and the others importable, if files stand in the place of links."""
    if os.path.isfile(os.path.join(package_folder, "backends")):
        sys.meta_path.append(_LayerFinder(package_folder))
