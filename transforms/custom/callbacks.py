"""The primitive for an opaque call whose operands are not known yet.

What such a function saves is known only once it has run, so its rule cannot be traced ahead.
Instead each transform adds a step to `opaque_call(*operands, name, site, steps, types)`, and the
callback applies those transforms eagerly. The steps, innermost first, are:

("vmap", flags, size)
    A loop over the first axis of the flagged operands.
("vjp", flags, count) and ("jvp", flags, count)
    The derivative in the flagged operands. After the operands come the `count` results, only so
    that they are computed first, and then the cotangents of the inexact ones, or the tangents.

`types` has the shape and dtype of each result. `site` is a `Site`, or the plain data that
`saving` makes of one.
"""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from fnad.core.errors import InvalidProgramError, MutationError, TracedValueError, UnsupportedError
from fnad.core.primitive import Cotangent, MultiResultPrimitive
from fnad.core.program import require_types, split
from fnad.core.tracing import EVAL, resume, without_derivatives
from fnad.core.types import ArrayType, DType, Shape, Value, is_numeric, stacked_type, type_of
from fnad.primitives import slicing
from fnad.primitives.families import batch_size
from fnad.primitives.shapes import full_like, or_zeros, reshaped, stop_gradient
from fnad.primitives.slicing import concatenate
from fnad.transforms.autodiff.backward import backward, unmasked
from fnad.transforms.autodiff.forward import ForwardTrace
from fnad.transforms.autodiff.recording import ReverseTrace
from fnad.transforms.control.programs import Flags, present
from fnad.transforms.custom import descriptions
from fnad.transforms.custom.calls import Call, any_unknown, inexact, spread
from fnad.transforms.custom.definition import not_differentiable
from fnad.transforms.custom.opaque import OpaqueRun, Results
from fnad.transforms.signatures import Fixed

Step = tuple[str, Flags, int]
OnValues = Callable[..., list[Value]]

# Recent runs are kept up to about this size, so that a derivative need not repeat them.
_MOST_BYTES_KEPT = 16 << 20
_BYTES_PER_RUN = 4096


class Site:
    """One call of an opaque function in a program, and its recent runs."""

    def __init__(self, call: Call, declared: Results) -> None:
        self.call, self.declared = call, declared
        self._runs: OrderedDict[tuple[bytes, ...], OpaqueRun] = OrderedDict()
        self._lock = threading.Lock()
        types = [*(call.leaves[i] for i in call.places), *declared[0]]
        self._capacity = 1 + _MOST_BYTES_KEPT // (_BYTES_PER_RUN + sum(t.nbytes for t in types))

    def __repr__(self) -> str:
        return "..."

    def run(self, *operands: Value, again: bool) -> list[Value]:
        """Call the function, or with `again` use the last run on these operands if it is kept."""
        run = self._runs.get(_content(operands)) if again else None
        if run is None:
            run = EagerOpaqueRun(self.call, operands, self.declared)
            self.keep(operands, run)
        return run.apply(operands)

    def keep(self, operands: Sequence[Value], run: OpaqueRun) -> None:
        key = _content(operands)
        with self._lock:
            self._runs.pop(key, None)
            self._runs[key] = run
            if len(self._runs) > self._capacity:
                self._runs.popitem(last=False)

    def params(self) -> dict[str, Any]:
        return {
            "name": self.call.name,
            "site": self,
            "steps": (),
            "types": _listed(self.declared[0]),
        }


def _content(operands: Sequence[Value]) -> tuple[bytes, ...]:
    return tuple(without_derivatives(operand).tobytes() for operand in operands)


class EagerOpaqueRun(OpaqueRun):
    """A run whose backward rule is called back, if it cannot be traced and jit or vmap needs it."""

    def pull_back(
        self, needs: Sequence[bool], args: Sequence[Value], outs: Sequence[Value], gs: list[Value]
    ) -> list[Value]:
        try:
            return super().pull_back(needs, args, outs, gs)
        except (TracedValueError, UnsupportedError, MutationError):
            if not any_unknown(gs):
                raise
        site = Site(self.call, (list(map(type_of, outs)), self.structure))
        site.keep(args, self)
        return _pull_back(tuple(needs), args, outs, gs, site.params())


def _site(name: str, site: Any) -> Site:
    return site if isinstance(site, Site) else _restored(descriptions.find(name), Fixed(site))


@functools.lru_cache(maxsize=64)
def _restored(definition: Any, description: Fixed) -> Site:
    return Site(*descriptions.restore(definition, description.value))


def _listed(types: Sequence[Value]) -> tuple[Any, ...]:
    return tuple((type_.shape, type_.dtype) for type_ in types)


def _infer(
    *operands: ArrayType, name: str, site: Any, steps: Any, types: tuple[tuple[Shape, DType], ...]
) -> list[ArrayType]:
    if not all(min(shape, default=0) >= 0 and is_numeric(dtype) for shape, dtype in types):
        raise InvalidProgramError(f"the result types of the opaque call {name} are malformed")
    if not all(kind in _TRANSFORMS and count >= 0 for kind, _, count in steps):
        raise InvalidProgramError(f"the opaque call {name} has an unknown step")
    results = [ArrayType(*type_) for type_ in types]
    if not isinstance(site, Site):  # It comes from a file.
        takes, gives = _types_after(steps, _site(name, site))
        require_types(f"the operands of the opaque call {name}", operands, takes)
        require_types(f"the results of the opaque call {name}", results, gives)
    return results


def _types_after(steps: Sequence[Step], site: Site) -> tuple[list[ArrayType], list[ArrayType]]:
    """What a call takes and gives once `steps` are applied to it."""
    takes, gives = [site.call.leaves[i] for i in site.call.places], site.declared[0]
    for kind, flags, count in steps:
        flagged = [type_ for type_, flag in zip(takes, flags, strict=True) if flag]
        if kind == "vmap":
            takes = [stacked_type(t, count) if flag else t for t, flag in zip(takes, flags)]
            gives = [stacked_type(type_, count) for type_ in gives]
        elif count != len(gives):
            raise InvalidProgramError(f"a step counts {count} results of {len(gives)}")
        elif kind == "vjp":
            takes, gives = [*takes, *gives, *inexact(gives, gives)], flagged
        else:
            takes, gives = [*takes, *gives, *flagged], inexact(gives, gives)
    return takes, gives


def _forward(
    xp: Any, *args: Value, name: str, site: Any, steps: tuple[Step, ...], types: Any
) -> list[Value]:
    expected = [ArrayType(*type_) for type_ in types]
    again = any(kind != "vmap" for kind, _, _ in steps)
    function: OnValues = functools.partial(_site(name, site).run, again=again)
    for kind, flags, count in steps:
        function = functools.partial(_TRANSFORMS[kind], function, flags, count)
    with resume(EVAL):
        if any(kind == "vmap" and not count for kind, _, count in steps):
            return [full_like(type_, 0) for type_ in expected]
        outs = function(*args)
    if list(map(type_of, outs)) != expected:
        raise InvalidProgramError(f"the opaque call {name} does not give its declared types")
    return [out.copy() for out in outs]  # The run keeps its own.


def _looped(function: OnValues, batched: Flags, size: int, *args: Value) -> list[Value]:
    def example(x: Value, i: int) -> Value:
        return slicing.index(x, key=(i, *map(range, x.shape[1:])))

    rows = [
        function(*[example(x, i) if flag else x for x, flag in zip(args, batched)])
        for i in range(size)
    ]
    return [concatenate(*[reshaped(y, (1, *y.shape)) for y in ys], axis=0) for ys in zip(*rows)]


def _pulled(function: OnValues, needs: Flags, count: int, *operands: Value) -> list[Value]:
    args, _, gs = split(operands, len(needs), count)
    with ReverseTrace("grad") as trace:
        inputs = [trace.new_input(x) if needed else x for x, needed in zip(args, needs)]
        outs = function(*inputs)
    seeds = zip([trace.split(y)[1] for y in inexact(outs, outs)], gs)
    wanted = [x for x, needed in zip(inputs, needs) if needed]
    return list(map(or_zeros, backward(trace.tape, seeds, [x.slot for x in wanted]), wanted))


def _pushed(function: OnValues, active: Flags, count: int, *operands: Value) -> list[Value]:
    args, _, tangents = split(operands, len(active), count)
    given = iter(tangents)
    with ForwardTrace("jvp") as trace:
        outs = function(
            *[trace.join(x, next(given)) if flag else x for x, flag in zip(args, active)]
        )
    return [or_zeros(trace.split(y)[1], y) for y in inexact(outs, outs)]


_TRANSFORMS: dict[str, OnValues] = {"vmap": _looped, "vjp": _pulled, "jvp": _pushed}


def _with_step(params: dict[str, Any], step: Step, results: Sequence[Value]) -> dict[str, Any]:
    return params | {"steps": (*params["steps"], step), "types": _listed(results)}


def _refuse_settings(needs: Flags, params: dict[str, Any]) -> None:
    for needed, role in zip(needs, _site(params["name"], params["site"]).call.roles):
        if needed and role:
            raise not_differentiable(params["name"], role)


def _pull_back(
    needs: Flags, args: Sequence[Value], outs: Sequence[Value], gs: Sequence[Value], params: Any
) -> list[Value]:
    wanted = [x for x, needed in zip(args, needs) if needed]
    operands = [*args, *map(stop_gradient, outs), *map(or_zeros, gs, inexact(outs, outs))]
    found = iter(opaque_call(*operands, **_with_step(params, ("vjp", needs, len(outs)), wanted)))
    return [next(found) if needed else None for needed in needs]


def _vjp(needs: Flags, *args: Value, **params: Any) -> Any:
    _refuse_settings(needs, params)
    outs = opaque_call(*args, **params)

    def pullback(gs: Sequence[Cotangent]) -> list[Value]:
        return _pull_back(needs, args, outs, inexact(list(map(unmasked, gs)), outs), params)

    return outs, pullback, [True] * len(outs)


def _jvp(tangents: Sequence[Value], *args: Value, **params: Any) -> Any:
    active = present(tangents)
    _refuse_settings(active, params)
    outs = opaque_call(*args, **params)
    operands = [*args, *map(stop_gradient, outs), *(t for t in tangents if t is not None)]
    pushing = _with_step(params, ("jvp", active, len(outs)), inexact(outs, outs))
    return outs, spread(opaque_call(*operands, **pushing), outs)


def _batch(batched: Flags, *args: Value, **params: Any) -> list[Value]:
    size = batch_size(batched, args)
    results = [stacked_type(ArrayType(*type_), size) for type_ in params["types"]]
    return opaque_call(*args, **_with_step(params, ("vmap", batched, size), results))  # type: ignore[no-any-return]


opaque_call: MultiResultPrimitive = MultiResultPrimitive(
    "opaque_call",
    forward=_forward,
    infer=_infer,
    value_and_pullback=_vjp,
    value_and_tangent=_jvp,
    batch=_batch,
    runs_user_code=True,
    safe_operands=lambda choose, *args, **_: (
        args
    ),  # It may raise, and no value is known to be harmless.
)
