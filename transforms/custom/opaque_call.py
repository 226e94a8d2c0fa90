"""`opaque_call`: a call of an opaque function as plain data, which is how a graph file holds it.

In `opaque_call(*operands, name, site, steps, types)`, `name` is that of a registered function,
`site` describes its arguments and results, and `types` has the shape and dtype of each result.
`steps` are the callbacks around the `Site`, innermost first: ("vmap", flags, batch size) for
`Looped`, and ("vjp" or "jvp", flags, number of results inside) for `Pulled` or `Pushed`.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from fnad.core.errors import InvalidProgramError, UnsupportedError
from fnad.core.primitive import MultiResultPrimitive
from fnad.core.program import Constant, Program, require_types
from fnad.core.staging import StagingTrace
from fnad.core.tracing import Params
from fnad.core.trees import Tree, flatten_in_order
from fnad.core.types import ArrayType, DType, Shape, Value
from fnad.numpy.handles.array import Kind
from fnad.numpy.handles.convert import handle
from fnad.transforms.boundary import Form
from fnad.transforms.custom.callback import Callback, Looped, callback, run_callback
from fnad.transforms.custom.callback_rule import Pulled, Pushed, callback_op
from fnad.transforms.custom.calls import Call, as_plain
from fnad.transforms.custom.definition import FUNCTIONS, Definition
from fnad.transforms.custom.opaque import Site
from fnad.transforms.custom.primitive import custom_call
from fnad.transforms.signatures import Fixed

Description = tuple[Any, ...]

_SEQUENCES = {"tuple": tuple, "list": list}
_STEPS = {Looped: "vmap", Pulled: "vjp", Pushed: "jvp"}


class _Leaf:
    def __init__(self, value: Value, form: Form) -> None:
        self.value, self.kind = value, form.kind.name


def find(name: str) -> Definition:
    """The opaque function that is registered as `name`."""
    definition = getattr(FUNCTIONS.get(name), "_definition", None)
    if definition is None or not definition.opaque:
        raise UnsupportedError(
            f"This graph calls the opaque custom function {name!r}, which is not registered."
            f" Define it with fnad.custom_function(name={name!r}, opaque=True), or import it."
        )
    return definition  # type: ignore[no-any-return]


def describe(function: Callback) -> Params:
    """The parameters of the `opaque_call` that stands for `function`."""
    types = tuple((type_.shape, type_.dtype) for type_ in function.types()[1])
    steps: Description = ()
    while isinstance(function, Looped | Pulled | Pushed):
        number = function.size if isinstance(function, Looped) else len(function.inner.types()[1])
        steps, function = ((_STEPS[type(function)], function.flags, number), *steps), function.inner
    if not isinstance(function, Site):
        raise UnsupportedError(
            "A graph that calls back into Python cannot be saved, unless the function has a name"
            " to be found by: use fnad.custom_function(name=..., opaque=True)."
        )
    call, (results, structure) = function.call, function.declared
    if not call.definition.registered:
        raise UnsupportedError(
            f"The opaque function {call.name} cannot be saved, as it has no name to be found by."
            " Give it one with fnad.custom_function(name=..., opaque=True)."
        )
    arguments = call.assemble(call.present(call.operand_types, _Leaf))
    site = _encode((*arguments, structure.unflatten(results)), call.name)
    return {"name": call.name, "site": site, "steps": steps, "types": types}


def _encode(tree: Tree, name: str) -> Description:
    kind = type(tree)
    if kind is _Leaf and isinstance(tree.value, ArrayType):
        return "operand", tree.value.shape, tree.value.dtype, tree.kind
    if kind is _Leaf:
        return "array", Program((), (), [Constant(tree.value)]), tree.kind
    if kind is ArrayType:
        return "type", tree.shape, tree.dtype
    if kind in (tuple, list):
        return kind.__name__, *(_encode(item, name) for item in tree)
    if kind is dict:
        return "dict", *(_encode(item, name) for item in itertools.chain(*tree.items()))
    if kind is complex:
        return "complex", tree.real, tree.imag
    if tree is None or kind in (bool, int, float, str) or isinstance(tree, np.dtype):
        return "value", tree
    raise UnsupportedError(
        f"A call of the opaque function {name} cannot be saved, as it takes or gives a"
        f" {kind.__name__}. Use arrays, numbers, strings, and tuples, lists or dicts of those."
    )


@functools.lru_cache(maxsize=64)
def _site(definition: Definition, description: Fixed) -> Site:
    """Calls with one description share a site, so that a derivative finds the run before it."""
    trace = StagingTrace(definition.name)  # It only marks which leaves are operands.

    def decode(item: Description) -> Tree:
        match item:
            case ("operand", shape, dtype, kind):
                return handle(trace.new_input(ArrayType(shape, dtype)), Kind[kind])
            case ("array", Program(outputs=[Constant() as constant]), kind):
                return as_plain(constant.value, Form(Kind[kind]))
            case ("type", shape, dtype):
                return ArrayType(shape, dtype)
            case ("tuple" | "list" as kind, *items):
                return _SEQUENCES[kind](map(decode, items))
            case ("dict", *items):
                return dict(zip(map(decode, items[::2]), map(decode, items[1::2])))
            case ("complex", real, imaginary):
                return complex(real, imaginary)
            case ("value", value):
                return value
        raise InvalidProgramError(f"the opaque call {definition.name} is malformed")

    args, settings, results = decode(description.value)
    call = Call(definition, args, settings)
    call.take_operands()
    return Site(call, flatten_in_order(results))


def _restored(name: str, site: Any, steps: Any, **_: Any) -> tuple[Callback, tuple[str, ...]]:
    """The inverse of `describe`, and the roles of the function's own operands."""
    innermost = _site(find(name), Fixed(site))
    function: Callback = innermost
    for kind, flags, number in steps:
        takes, gives = function.types()
        fits = number >= 0 if kind == "vmap" else kind in ("vjp", "jvp") and number == len(gives)
        if not fits or len(flags) != len(takes):
            raise InvalidProgramError(f"the opaque call {name} has a malformed step")
        if kind == "vmap":
            function = Looped(function, flags, number)
        else:
            function = (Pulled if kind == "vjp" else Pushed)(function, flags)
    return function, innermost.call.roles


def _infer(
    *operands: ArrayType,
    name: str,
    site: Any,
    steps: tuple[tuple[str, tuple[bool, ...], int], ...],
    types: tuple[tuple[Shape, DType], ...],
) -> list[ArrayType]:
    results = [ArrayType(*type_) for type_ in types]
    gives = callback.infer(*operands, name=name, callee=_restored(name, site, steps)[0])
    require_types(f"the results of the opaque call {name}", results, gives)
    return results


def _as_custom_call(rule: Any) -> Any:
    """A rule of `custom_call`, applied to the call that an `opaque_call` stands for."""
    return lambda *args, **params: rule(
        *args, **vars(callback_op(params["name"], *_restored(**params)))
    )


opaque_call = MultiResultPrimitive(
    "opaque_call",
    forward=lambda xp, *args, **params: run_callback(_restored(**params)[0], *args),
    infer=_infer,
    value_and_pullback=_as_custom_call(custom_call.value_and_pullback),
    value_and_tangent=_as_custom_call(custom_call.value_and_tangent),
    batch=_as_custom_call(custom_call.batch),
    runs_user_code=True,
    safe_operands=callback.safe_operands,
)
