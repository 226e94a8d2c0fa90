"""Which elements of one input each element of a program's result is computed from.

The program is run on `Sets` in the place of all that is not constant. It is a linearised program,
so what has no derivative, or has a rule of its own, is already accounted for. An operation that has
no rule here makes all its results depend on all its operands, which is safe but may be wasteful.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from fnad.core.casting import convert
from fnad.core.lengths import is_fixed
from fnad.core.primitive import Primitive
from fnad.core.program import Constant, Node, Program, Var, operand_types, replay
from fnad.core.tracing import EVAL, resume
from fnad.core.types import ArrayType, RealArray
from fnad.primitives import arithmetic, contraction, control, gathering, logic, signals, slicing
from fnad.primitives.linalg import solves
from fnad.primitives.reductions import cumsum
from fnad.primitives.regions import dynamic_index, dynamic_update
from fnad.primitives.sums import reduce_sum
from fnad.transforms.control.programs import build
from fnad.transforms.sparsity.sets import EMPTY, Names, Unions


class Sets(NamedTuple):
    """An array that is not known: for each element, the set of inputs that it depends on."""

    names: Names
    # Whether even its shape is unknown, so that one name stands for all its elements.
    is_shapeless: bool = False


# `Sets`, or a real array if it is known.
Abstract: TypeAlias = Any
_Rule = Callable[..., "Sequence[Abstract] | Names | None"]
_SomeRule = TypeVar("_SomeRule", bound=_Rule)
_RULES: dict[Primitive, _Rule] = {}


def pattern_of(program: Program) -> sparse.csr_array:
    """The dependence of the last result on the last input, as a boolean matrix."""
    *others, last = program.input_types
    unions = Unions(last.size)
    inputs = Sets(np.arange(1, last.size + 1).reshape(last.shape))
    with resume(EVAL), np.errstate(all="ignore"):
        result = _run(unions, program, [*(_uniform(EMPTY, t) for t in others), inputs])[-1]
    return unions.as_matrix(np.broadcast_to(_names(result), program.output_types[-1].shape))


def _uniform(name: Any, type_: ArrayType) -> Sets:
    if not is_fixed(type_.shape):
        return Sets(np.array(name), is_shapeless=True)
    return Sets(np.broadcast_to(name, type_.shape))


def _names(x: Abstract) -> Names:
    return x.names if type(x) is Sets else np.broadcast_to(EMPTY, np.shape(x))


def _run(
    unions: Unions, program: Program, args: Sequence[Abstract], owned: Collection[Var] = ()
) -> list[Abstract]:
    """The program's results. The inputs that are `owned` may be overwritten."""
    values, writable = dict(zip(program.inputs, args, strict=True)), set(owned)
    read = lambda var: var.value if isinstance(var, Constant) else values[var]
    for position, node in enumerate(program.nodes):
        if not node.outputs:
            continue
        operands = list(map(read, node.inputs))
        if node.primitive.overwrites:  # A copy for each write would make a filling loop quadratic.
            target = node.inputs[0]
            if not (target in writable and program.last_uses[target] == position):
                operands[0] = _copy(operands[0])
            writable.update(node.outputs)
        values.update(zip(node.outputs, _apply(unions, node, operands), strict=True))
    return list(map(read, program.outputs))


def _copy(x: Abstract) -> Abstract:
    return x._replace(names=x.names.copy()) if type(x) is Sets else np.array(x)


def _apply(unions: Unions, node: Node, operands: list[Abstract]) -> Sequence[Abstract]:
    primitive, unknown = node.primitive, [x for x in operands if type(x) is Sets]
    if not (unknown or node.has_effects):
        return replay(node, operands)
    found = None
    if not any(x.is_shapeless for x in unknown) and (rule := _rule_for(primitive)):
        found = rule(unions, node, *operands)
    if found is None:
        everything = unions.of_all([x.names for x in unknown])
        return [_copy(_uniform(everything, var.type)) for var in node.outputs]
    return found if isinstance(found, list) else [Sets(np.asarray(found))]


def _rule_for(primitive: Primitive) -> _Rule | None:
    if primitive in _RULES:
        return _RULES[primitive]
    if primitive.inlines:
        return lambda unions, node, *args: list(
            map(_copy, _run(unions, node.params["program"], args))
        )
    if primitive.signature:
        return _elementwise
    if primitive.moves:
        return _moved
    return _expanded if primitive.expand else None


def _rule(*primitives: Primitive) -> Callable[[_SomeRule], _SomeRule]:
    def register(function: _SomeRule) -> _SomeRule:
        _RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


@_rule(convert)
def _elementwise(unions: Unions, node: Node, *args: Abstract) -> Names:
    names = list(map(_names, args))
    return unions.elementwise(names, np.broadcast_shapes(*[x.shape for x in names]))


@_rule(logic.where)
def _where(unions: Unions, node: Node, condition: Abstract, *choices: Abstract) -> Names:
    if type(condition) is Sets:
        return _elementwise(unions, node, condition, *choices)
    return np.where(condition, *map(_names, choices))


@_rule(arithmetic.multiply)
def _multiply(unions: Unions, node: Node, *factors: Abstract) -> Names:
    names = _elementwise(unions, node, *factors)
    constant = next((x for x in factors if type(x) is not Sets), None)
    return names if constant is None else np.where(constant == 0, EMPTY, names)


@_rule(logic.require)
def _require(unions: Unions, node: Node, x: Abstract, _: Abstract) -> list[Abstract]:
    return [_copy(x)]


@_rule(control.barrier)
def _barrier(unions: Unions, node: Node, *args: Abstract) -> list[Abstract]:
    return list(map(_copy, args))


def _moved(unions: Unions, node: Node, *args: Abstract) -> Names | None:
    """An operation that only moves elements moves their sets, if it is known where to."""
    assert node.primitive.moves
    arrays = list(map(_names, args[node.primitive.moves]))
    if Sets in map(type, positions := args[len(arrays) :]):
        return None
    return np.array(node.primitive.forward(np, *arrays, *positions, **node.params))


def _written(read: Primitive, unions: Unions, node: Node, x: Any, part: Any, *where: Any) -> Names:
    """For an operation that writes to the elements which `read` would give."""
    names = x.names if type(x) is Sets else _names(x).copy()
    if Sets in map(type, where):
        return unions.elementwise([names, unions.of_all([_names(part)])], names.shape).copy()
    params = {k: v for k, v in node.params.items() if k not in ("mode", "distinct", "donate")}
    added = _names(part)
    if node.params["mode"] == "add":
        old = read.forward(np, names, *where, **params)
        added = np.broadcast_to(added, old.shape)
        if read is gathering.gather:  # Its positions may repeat.
            places = read.forward(np, np.arange(names.size).reshape(names.shape), *where, **params)
            added = unions.new(names.size, places, added)[places]
        added = unions.elementwise([old, added], old.shape)
    return node.primitive.forward(np, names, added, *where, **params, mode="set", donate=True)  # type: ignore[no-any-return]


_RULES[slicing.update] = functools.partial(_written, slicing.index)
_RULES[dynamic_update] = functools.partial(_written, dynamic_index)
_RULES[gathering.scatter] = functools.partial(_written, gathering.gather)


@_rule(reduce_sum)
def _sum(unions: Unions, node: Node, x: Sets) -> Names:
    return unions.along(x.names, node.params["axes"]).squeeze(node.params["axes"])


@_rule(cumsum)
def _running_sum(unions: Unions, node: Node, x: Sets) -> Names:
    terms = np.moveaxis(x.names, node.params["axis"], 0)
    totals = terms.copy()
    for k in range(1, len(terms)):
        totals[k] = unions.elementwise([totals[k - 1], terms[k]], terms.shape[1:])
    return np.moveaxis(totals, 0, node.params["axis"])


@_rule(solves.solve, solves.triangular_solve, solves.swap_rows)
def _solve(unions: Unions, node: Node, *args: Abstract) -> Names | None:
    """The systems of a stack do not mix, nor do the columns of a right-hand side."""
    *matrices, b = map(_names, args)
    if any(x.any() for x in matrices):
        return None
    return np.broadcast_to(unions.along(b, [b.ndim - 2]), b.shape).copy()


@_rule(contraction.contract)
def _product(unions: Unions, node: Node, a: Abstract, b: Abstract) -> Names:
    labels = contraction.parse(node.params["spec"])
    sizes = dict(zip(labels.left + labels.right, _names(a).shape + _names(b).shape))

    def as_matrices(x: RealArray, term: str, own: str) -> RealArray:
        groups = labels.batch, own, labels.inner
        ordered = x.transpose([term.index(label) for label in "".join(groups)])
        return ordered.reshape([math.prod(sizes[label] for label in group) for group in groups])

    def through(names: Names, other: Abstract, term: str, own: str) -> Names:
        """The sets of each (batch, row of `names`, row of `other`)."""
        if type(other) is Sets:
            return unions.along(names, [2])
        factors = as_matrices(other, term, own)
        batch, column, inner = np.nonzero(factors)
        shape = len(names), names.shape[1], factors.shape[1]
        places = np.arange(math.prod(shape)).reshape(shape)
        found = unions.new(places.size, places[batch, :, column], names[batch, :, inner])
        return found.reshape(places.shape)

    left, right = (labels.left, labels.rows), (labels.right, labels.columns)
    parts = []
    if _names(a).any():
        parts.append(through(as_matrices(_names(a), *left), b, *right))
    if _names(b).any():
        parts.append(through(as_matrices(_names(b), *right), a, *left).swapaxes(1, 2))
    groups = labels.batch, labels.rows, labels.columns
    shape, order = tuple(math.prod(sizes[label] for label in g) for g in groups), "".join(groups)
    names = unions.elementwise(parts, shape).reshape([sizes[label] for label in order])
    return names.transpose([order.index(label) for label in labels.out])


@_rule(signals.convolve)
def _convolve(unions: Unions, node: Node, *args: Abstract) -> Names:
    short, long = sorted(map(_names, args), key=lambda x: x.shape[-1])
    span, taps = node.params["span"], short.shape[-1]
    padded = np.pad(long, [(0, 0)] * (long.ndim - 1) + [(taps - 1, taps - 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, taps, -1)
    reached = unions.along(windows[..., span.start : span.stop, :], [long.ndim])[..., 0]
    parts = [reached, unions.along(short, [short.ndim - 1])]
    return unions.elementwise(parts, np.broadcast_shapes(*[x.shape for x in parts]))


def _expanded(unions: Unions, node: Node, *args: Abstract) -> list[Abstract]:
    expand = node.primitive.expand
    assert expand
    return _run(unions, build(lambda *xs: [expand(*xs, **node.params)], operand_types(node)), args)


def _either(unions: Unions, options: Sequence[Abstract], type_: ArrayType) -> Abstract:
    """What stands for any one of the options."""
    if Sets not in map(type, options) and all(np.array_equal(options[0], x) for x in options):
        return options[0]
    names = list(map(_names, options))
    if not is_fixed(type_.shape):
        return _uniform(unions.of_all(names), type_)
    return Sets(unions.elementwise(names, type_.shape).copy())


@_rule(control.cond)
def _cond(unions: Unions, node: Node, chosen: Abstract, *args: Abstract) -> list[Abstract]:
    branches = node.params["branches"]
    if type(chosen) is not Sets:
        branches = [branches[min(max(int(chosen), 0), len(branches) - 1)]]
    results = zip(*[_run(unions, branch, args) for branch in branches])
    if len(branches) == 1:
        return [_copy(x) for (x,) in results]
    return [_either(unions, options, var.type) for options, var in zip(results, node.outputs)]


@_rule(control.loop)
def _loop(unions: Unions, node: Node, *args: Abstract) -> list[Abstract] | None:
    it = control.Loop.of(node)
    count, consts, carries, xs = it.inputs(args)
    if type(count) is Sets or it.may_leave_early or it.n_joined:
        return None if xs else _any_number_of_steps(unions, it, consts, carries)
    variables = it.inputs(it.body.inputs).carries
    results = it.outputs(it.body.outputs).carries
    # A carry is its own from one step to the next if only writes to it lead to its result.
    owned = {var for var, result in zip(variables, results) if _is_written(it.body, var, result)}
    carries, steps = list(map(_copy, carries)), []
    for k in range(int(count))[:: -1 if it.reverse else 1]:
        rows = [Sets(x.names[k]) if type(x) is Sets else x[k] for x in xs]
        found = it.outputs(_run(unions, it.body, [np.int64(k), *consts, *carries, *rows], owned))
        carries = [x if var in owned else _copy(x) for x, var in zip(found.carries, variables)]
        steps.append(list(map(_copy, found.ys)))
    if not steps or any(type(y) is Sets and y.is_shapeless for ys in steps for y in ys):
        return None
    stacks = list(map(_stacked, zip(*steps[:: -1 if it.reverse else 1])))
    return [np.int64(count), *carries, *stacks]


def _is_written(body: Program, carry: Var, result: Var) -> bool:
    for node in reversed(body.nodes):
        if node.primitive.overwrites and result in node.outputs:
            result = node.inputs[0]
    return result is carry


def _stacked(rows: Sequence[Abstract]) -> Abstract:
    return Sets(np.stack(list(map(_names, rows)))) if Sets in map(type, rows) else np.stack(rows)


def _any_number_of_steps(
    unions: Unions, it: control.Loop, consts: list[Abstract], carries: list[Abstract]
) -> list[Abstract]:
    """Take steps until a further one adds nothing to what the carries may depend on."""

    def extent(values: Sequence[Abstract]) -> list[int]:
        return [unions.as_matrix(x.names).nnz if type(x) is Sets else -1 for x in values]

    types, index = it.outputs(it.result_types), Sets(np.array(EMPTY))
    before = None
    while (now := extent(carries)) != before:
        found = it.outputs(_run(unions, it.body, [index, *consts, *carries]))
        pairs = zip(zip(carries, found.carries), types.carries)
        carries, before = [_either(unions, options, type_) for options, type_ in pairs], now
    pieces = zip(found.ys + found.joined, types.ys + types.joined)
    return [index, *carries, *(_uniform(unions.of_all([_names(y)]), t) for y, t in pieces)]
