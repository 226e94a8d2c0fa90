"""Checks the parameters of a loaded operation against the annotations of its rules.

`infer` checks that a parameter's value fits the operands, but assumes that it has the right Python
type. That holds for a traced program, and not for a file.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import typing
from types import UnionType
from typing import Any, NamedTuple

import numpy as np

from fnad.core.errors import InvalidProgramError
from fnad.core.lengths import Length, filled
from fnad.core.primitive import Primitive
from fnad.core.tracing import Params, Tracer
from fnad.core.types import Value
from fnad.storage.plain import malformed


class Setting(NamedTuple):
    annotation: Any
    is_required: bool


# The aliases of `fnad.core.types` are strings, which a rule's own module may be unable to resolve.
_NAMES_IN_ALIASES = {"np": np, "Any": Any, "Tracer": Tracer, "Value": Value}


@functools.cache
def settings_of(primitive: Primitive) -> dict[str, Setting]:
    """The keywords that `infer` or `forward` names, and that both take."""
    found: dict[str, Setting] = {}
    refused = {"donate"}  # Only eager code passes it. From a file it could overwrite an input.
    rules = [(rule, inspect.signature(rule)) for rule in (primitive.infer, primitive.forward)]
    for rule, signature in rules:
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY:
                annotation, is_required = found.get(name, (Any, False))
                if annotation is Any and name in rule.__annotations__:
                    annotation = typing.get_type_hints(rule, localns=_NAMES_IN_ALIASES)[name]
                found[name] = Setting(
                    annotation, is_required or parameter.default is parameter.empty
                )
    for _, signature in rules:
        if all(p.kind is not p.VAR_KEYWORD for p in signature.parameters.values()):
            refused |= found.keys() - signature.parameters.keys()
    return {name: setting for name, setting in found.items() if name not in refused}


def check_settings(primitive: Primitive, params: Params) -> None:
    settings = settings_of(primitive)
    required = {name for name, setting in settings.items() if setting.is_required}
    if not required <= params.keys() <= settings.keys():
        raise InvalidProgramError(
            f"{primitive} takes the parameters {sorted(settings)}, not {sorted(params)!r:.80}"
        )
    for name, value in params.items():
        is_sized = name == "shape" and (primitive.sized_by_operands or primitive.overwrites)
        fixed = filled(value, itertools.repeat(0)) if is_sized and type(value) is tuple else value
        if not _conforms(fixed, settings[name].annotation):
            raise malformed(f"the parameter {name} of {primitive}", value)


def _conforms(value: Any, annotation: Any) -> bool:
    origin, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (UnionType, typing.Union):
        return any(_conforms(value, part) for part in parts)
    if type(value) is tuple and origin in (tuple, Any):
        if not parts or parts[-1] is ...:
            parts = (parts[0] if parts else Any,) * len(value)
        return len(value) == len(parts) and all(map(_conforms, value, parts))
    if type(value) is int:
        return origin in (int, Any) and -(2**63) < value < 2**63
    if origin is Any:
        return not isinstance(value, list | dict | Length)
    return isinstance(value, np.dtype) if origin is np.dtype else type(value) is origin
