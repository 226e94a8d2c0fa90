"""All that rewritten code refers to, by the names that `rewriting/` gives it."""

from builtins import AssertionError, BaseException, slice
from operator import call

from fnad.transforms.frontend.flow.frames import Handled, If, PythonFrame, Suite
from fnad.transforms.frontend.flow.loops import WhileStatement
from fnad.transforms.frontend.runtime import (
    constructors,
    containers,
    draws,
    python_builtins,
    python_math,
    reports,
    surroundings,
)
from fnad.transforms.frontend.runtime.attributes import AttributesOf, OuterVariables, attribute
from fnad.transforms.frontend.runtime.births import made
from fnad.transforms.frontend.runtime.calls import bind
from fnad.transforms.frontend.runtime.conditions import both, choose, either, negation, truth
from fnad.transforms.frontend.runtime.handlers import catches, managed, matched
from fnad.transforms.frontend.runtime.items import ItemsOf, item
from fnad.transforms.frontend.runtime.iteration import for_statement, iterate, unpack
from fnad.transforms.frontend.runtime.operands import see
from fnad.transforms.frontend.runtime.operators import binary, chain, in_place, unary
from fnad.transforms.frontend.runtime.reductions import bind_generator
from fnad.transforms.frontend.runtime.texts import printable

# fmt: off
__all__ = [  # noqa: RUF022
    "call", "bind", "bind_generator", "binary", "unary", "in_place", "attribute", "item",
    "AttributesOf", "ItemsOf", "OuterVariables", "see", "made", "iterate", "unpack", "printable",
    "truth", "negation", "choose", "both", "either", "chain", "catches", "managed", "matched",
    "PythonFrame", "Suite", "If", "Handled", "WhileStatement", "for_statement",
    # The user's code may have given these names other meanings.
    "AssertionError", "BaseException", "slice",
    # Importing these registers what calls of the functions that they are for become.
    "constructors", "containers", "draws", "python_builtins", "python_math", "reports",
    "surroundings",
]
# fmt: on
