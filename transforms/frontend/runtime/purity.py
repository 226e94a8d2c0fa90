"""What is known of the effects of code that is not rewritten.

A traced arm or a compiled loop may call it only if all that it does shows in its result and its
arguments. Compiled code cannot be looked into, so that is known only by where it comes from.
"""

from __future__ import annotations

import enum
import re
from types import FunctionType, ModuleType
from typing import Any

from fnad.transforms.frontend.rewriting.functions import Author, author_of

# fmt: off
_PURE_PACKAGES = frozenset({
    "abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses",
    "decimal", "enum", "fractions", "functools", "itertools", "math", "numbers", "operator", "re",
    "scipy", "statistics", "string", "textwrap", "types", "typing", "warnings",
})
# The exceptions among the functions of those and of NumPy.
_WITH_EFFECTS = frozenset({
    "__import__", "breakpoint", "dump", "eval", "exec", "fromfile", "genfromtxt", "input", "load",
    "loadmat", "loadtxt", "memmap", "open", "save", "savemat", "savetxt", "savez",
    "savez_compressed", "set_printoptions", "seterr", "showwarning", "tofile", "warn_explicit",
})
# The methods of SciPy's matrices, distributions and interpolators change nothing, but for these.
_PURE_CLASSES = "scipy.sparse.", "scipy.stats._distn", "scipy.interpolate."
_CHANGING = re.compile(r"__(i(add|sub|mul|truediv)|set.*)__|(set|add|sort|sum|eliminate)_.*|"
                       r"setdiag|resize|prune|extend|update|rvs")
_LABELLED_EFFECTS = re.compile(r"(read|open|load|save)_.*|(re)?set_options?|sample|info|plot|hist|"
                               r"__call__|to_(?!numpy|frame|series|list|data|array).*")
# fmt: on


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def module_of(function: Any) -> str:
    home = getattr(function, "__objclass__", function)  # A compiled method has only its class's.
    if getattr(home, "__name__", None) == "SuperLU":  # It claims to be a built-in.
        return "scipy.sparse.linalg"
    return str(getattr(home, "__module__", None) or type(function).__module__)


def has_known_effects(function: Any) -> bool:
    """For a function of NumPy's or a built-in, most of which have none."""
    return name_of(function) in _WITH_EFFECTS


def is_pure(function: Any) -> bool:
    """For a library's function. Methods are not trusted, as they may change their object."""
    module = module_of(function)
    if author_of(module) is Author.ARRAYS:
        return "random" not in module
    if author_of(module) is Author.LABELLING:  # Those that change their object are found apart.
        return not _LABELLED_EFFECTS.fullmatch(name_of(function))
    if isinstance(function, enum.EnumMeta) or hasattr(function, "cache_info"):
        return True
    is_bound = not isinstance(getattr(function, "__self__", None), ModuleType | None)
    is_method = type(function) is FunctionType and "." in function.__qualname__
    if is_method and module.startswith(_PURE_CLASSES):
        return not _CHANGING.fullmatch(name_of(function))
    if is_bound or is_method or has_known_effects(function) or not hasattr(function, "__module__"):
        return False
    # The compiled half of `operator` is `_operator`.
    return str(function.__module__).partition(".")[0].lstrip("_") in _PURE_PACKAGES
