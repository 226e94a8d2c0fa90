"""What the methods of `Array` call, gathered to meet its protocol `Operations`."""

from types import ModuleType

from fnad.numpy import _array_api
from fnad.numpy.handles.at import at
from fnad.numpy.handles.convert import as_array, start_serving_array_api, wrap
from fnad.numpy.handles.dispatch import call_function
from fnad.numpy.handles.flat import FlatIterator
from fnad.numpy.handles.indexing import assign, get_item, set_flat, set_item
from fnad.numpy.handles.operators import binary, in_place, python_integer, python_number, unary
from fnad.numpy.handles.python_rounding import python_round
from fnad.numpy.handles.ufuncs import call_ufunc
from fnad.numpy.handles.view import ArrayView

__all__ = [
    "ArrayView",
    "FlatIterator",
    "array_namespace",
    "as_array",
    "assign",
    "at",
    "binary",
    "call_function",
    "call_ufunc",
    "get_item",
    "in_place",
    "python_integer",
    "python_number",
    "python_round",
    "set_flat",
    "set_item",
    "unary",
    "wrap",
]


def array_namespace() -> ModuleType:
    """The Array API namespace, for a library that is about to work on handles."""
    start_serving_array_api()
    return _array_api
