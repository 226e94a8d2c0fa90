"""Contractions: small and skinny ones become loops that fuse, and the rest matrix products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from fnad.backends.compiler.block import Block, lowers
from fnad.backends.compiler.extents import require_equal
from fnad.backends.compiler.indices import Guard, Index, Position, are_fixed, scaled, whole
from fnad.backends.compiler.lazy import BufferView, Lazy
from fnad.backends.compiler.loop_ir import Buffer
from fnad.backends.compiler.lowering.elementwise import has_operation
from fnad.backends.compiler.lowering.movement import shifted_along
from fnad.backends.compiler.lowering.reductions import as_dtype, reduced
from fnad.backends.compiler.plan_ir import MatrixProduct
from fnad.backends.compiler.scalar_ir import Apply, Expr
from fnad.backends.compiler.stages import TINY_ARRAY, TINY_AXIS, Request
from fnad.core.program import Node, Var
from fnad.core.types import ArrayType, widened
from fnad.primitives.arithmetic import add, multiply
from fnad.primitives.contraction import Labels, contract, parse
from fnad.primitives.shapes import transpose

# Below this many multiplications for each matrix, plain loops beat a call to the matrix product.
_SMALLEST_CALLED = 1000
# Splitting rows or columns into batches pays only if this many stay together.
_SHORTEST_RUN = 16
# A symmetric product is done in panels of at least so many rows, and in no more than so many.
_PANEL_ROWS, _MOST_PANELS = 192, 8

Lengths = Mapping[str, int]


class Term(NamedTuple):
    """An array with a label for each axis."""

    array: Lazy
    labels: str

    def arranged(self, labels: str, lengths: Lengths) -> Lazy:
        """The array with these axes, repeated along those that it lacks."""
        shape = tuple(lengths[label] for label in labels)
        template = tuple(whole(shape)[labels.index(label)] for label in self.labels)
        return self.array.reindexed(shape, template, bijective=len(labels) == len(self.labels))

    def stored(self, block: Block, order: str) -> Term:
        """A copy whose axes lie in memory in `order`."""
        buffer = block.new_buffer(self.array)
        buffer.lay_out(map(self.labels.index, order))
        return Term(block.store(self.array, buffer), self.labels)

    @property
    def view(self) -> BufferView:
        """The array, of a term that is in memory."""
        assert isinstance(self.array, BufferView)
        return self.array

    @property
    def strides(self) -> dict[str, int]:
        return dict(zip(self.labels, self.view.strides))


@lowers(contract)
def _contract(block: Block, node: Node, a: Lazy, b: Lazy) -> Lazy | None:
    labels = parse(node.params["spec"])
    lengths = dict(zip(labels.left + labels.right, a.shape + b.shape))
    if not node.has_fixed_shapes:
        lengths |= dict(zip(labels.out, block.type_of(node.outputs[0]).shape))
        for label, length in zip(labels.left + labels.right, a.shape + b.shape):
            require_equal(block, length, lengths[label])
    m, n, k = (_count(group, lengths) for group in (labels.rows, labels.columns, labels.inner))
    is_skinny = min(m, n) == 1 or k <= 2 or m * n * k < _SMALLEST_CALLED
    if is_skinny or a.dtype.kind in "biu" or not node.has_fixed_shapes:
        can_add = has_operation(block, add, a, b)
        return _as_loops(block, node, labels, lengths) if can_add else None
    if widened(a.dtype).char not in "fdFD":
        return None
    if min(k, m // 2) >= _PANEL_ROWS and (matrix := _gram_operand(block, node, labels)):
        return _symmetric_product(block, node, matrix)
    return as_dtype(_as_matrix_product(block, node, labels, lengths), a.dtype)


def _count(labels: str, lengths: Lengths) -> int:
    return math.prod(lengths[label] for label in labels)


def _as_loops(block: Block, node: Node, labels: Labels, lengths: Lengths) -> Lazy:
    result, total = node.outputs[0], math.prod(lengths.values())
    left, right = (block.spread_over(var, total) for var in node.inputs)
    terms = [Term(left, labels.left), Term(right, labels.right)]
    larger = int(terms[1].array.size > terms[0].array.size)
    terms[larger] = _relaid_outside_loop(block, node.inputs[larger], terms[larger], labels, lengths)
    order = _loop_order(terms[larger], labels, lengths)
    dtype = widened(result.type.dtype)
    x, y = (as_dtype(term.arranged(order, lengths), dtype) for term in terms)

    def element(position: Position, guard: Guard) -> Expr:
        return Apply(multiply, dtype, x.at(position, guard), y.at(position, guard))

    kept = "".join(label for label in order if label in labels.out)
    axes = tuple(axis for axis, label in enumerate(order) if label in labels.inner)
    products = Lazy(x.shape, dtype, element, [x, y], 1)
    sums = reduced(block, products, axes, add, result if kept == labels.out else None)
    sums = sums if kept == labels.out else Term(sums, kept).arranged(labels.out, lengths)
    return as_dtype(sums, result.type.dtype)


def _loop_order(larger: Term, labels: Labels, lengths: Lengths) -> str:
    """Follow the memory of the larger operand if it has all the long axes, else of the result."""
    if all(n == 1 or label in larger.labels for label, n in lengths.items()):
        own = larger.labels
        if isinstance(larger.array, BufferView):
            own = "".join(sorted(own, key=lambda label: -abs(larger.strides[label])))
        return "".join(dict.fromkeys(own + labels.out))
    return labels.out[:-1] + labels.inner + labels.out[-1:]


def _relaid_outside_loop(
    block: Block, var: Var, term: Term, labels: Labels, lengths: Lengths
) -> Term:
    """Transpose a loop-invariant matrix once, before the loop, if it then vectorises better."""
    if not (
        var in block.invariants and isinstance(term.array, BufferView) and len(term.labels) == 2
    ):
        return term
    assert block.parent
    is_tiny = max(term.array.shape) <= TINY_AXIS or term.array.size <= TINY_ARRAY
    if is_tiny or len(labels.inner) != 1 or not are_fixed(term.array.shape):
        return term
    inner, kept = labels.inner, term.labels.replace(labels.inner, "")
    lanes = block.target.vector_bytes // term.array.dtype.itemsize
    # Vectors along the kept axis need no sum across lanes, but many of them spill from registers.
    short_rows = lengths[inner] < 8 * lanes
    fills_vectors = lengths[kept] >= min(2 * lanes, lengths[inner])
    order = inner + kept if short_rows and fills_vectors else kept + inner
    if term.strides[order[-1]] == 1 or min(term.array.shape) >= 8 * lanes:
        return term
    return term.stored(block.parent, order)


Run = tuple[int, ...]  # An extent, then a stride in each array.


def _runs(group: str, lengths: Lengths, *strides: Mapping[str, int]) -> list[Run]:
    """The axes of a group, merged where every array steps through them as one."""
    axes = [(lengths[key], *(s.get(key, 0) for s in strides)) for key in group if lengths[key] > 1]
    runs: list[Run] = []
    for extent, *steps in sorted(axes, key=lambda axis: [abs(step) for step in axis[:0:-1]]):
        if runs and all(step == runs[-1][0] * inner for step, inner in zip(steps, runs[-1][1:])):
            runs[-1] = (runs[-1][0] * extent, *runs[-1][1:])
        else:
            runs.append((extent, *steps))
    return runs


def _product_step(
    a: Term, b: Term, c: Term, labels: Labels, lengths: Lengths
) -> MatrixProduct | None:
    """The product of the arrays in their present layouts, or None if one must be copied first."""
    groups = labels.rows, labels.columns, labels.inner, labels.batch
    strides = a.strides, b.strides, c.strides
    rows, columns, inner, batch = (_runs(group, lengths, *strides) for group in groups)
    (m, a_row, _, c_row), (n, _, b_column, c_column) = rows[0], columns[0]
    is_cut = any(len(runs) > 1 and runs[0][0] < _SHORTEST_RUN for runs in (rows, columns))
    if len(inner) > 1 or is_cut or 1 not in (c_row, c_column):
        return None
    k, a_column, b_row, _ = inner[0]
    a_start, b_start = (view.buffer.flat(view.template).offset for view in (a.view, b.view))
    outer = [*batch, *rows[1:], *columns[1:]]
    return MatrixProduct(
        m,
        n,
        k,
        offsets=(a_start, b_start),
        strides=((a_row, a_column), (b_row, b_column), (c_row, c_column)),
        batch=tuple((extent, in_a, in_b, in_c) for extent, in_a, in_b, in_c in reversed(outer)),
        reads=[a.view.buffer, b.view.buffer],
        writes=[c.view.buffer],
    )


def _as_matrix_product(block: Block, node: Node, labels: Labels, lengths: Lengths) -> Lazy:
    result = node.outputs[0]
    dtype = widened(result.type.dtype)
    if dtype == result.type.dtype:
        operands, buffer = [block.view(var) for var in node.inputs], block.buffer_for(result)
    else:
        operands = [block.store(as_dtype(block.value(var), dtype)) for var in node.inputs]
        buffer = block.new_buffer(ArrayType(result.type.shape, dtype))
    a, b = Term(operands[0], labels.left), Term(operands[1], labels.right)
    c = Term(BufferView.of(buffer), labels.out)

    def by_memory(group: str, term: Term) -> str:
        return "".join(sorted(group, key=lambda label: -abs(term.strides[label])))

    step = _product_step(a, b, c, labels, lengths)
    if step is None:  # Copy the operands whose axes do not merge into rows and columns.
        rows, columns = by_memory(labels.rows, a), by_memory(labels.columns, b)
        inner = by_memory(labels.inner, max(a, b, key=lambda term: term.array.size))
        a = _as_matrices(block, a, labels.batch, rows, inner, lengths)
        b = _as_matrices(block, b, labels.batch, columns, inner, lengths)
        step = _product_step(a, b, c, labels, lengths)
    if step is None:  # Then it is the result's layout that does not fit.
        buffer = block.new_buffer(c.array)
        buffer.lay_out(map(labels.out.index, labels.batch + rows + columns))
        step = _product_step(a, b, Term(BufferView.of(buffer), labels.out), labels, lengths)
    assert step is not None
    step.nodes = [node]
    block.steps.append(step)
    return BufferView.of(buffer)


def _as_matrices(
    block: Block, term: Term, batch: str, outer: str, inner: str, lengths: Lengths
) -> Term:
    """`term`, copied unless the axes of `outer` and of `inner` each merge, in that order."""

    def merges(group: str) -> bool:
        model = Buffer(tuple(lengths[label] for label in group), term.array.dtype)
        return len(_runs(group, lengths, term.strides, dict(zip(group, model.strides)))) == 1

    if merges(outer) and merges(inner):
        return term
    fastest = min(term.labels, key=lambda key: abs(term.strides[key]) or math.inf)
    return term.stored(block, batch + (inner + outer if fastest in outer else outer + inner))


def _gram_operand(block: Block, node: Node, labels: Labels) -> BufferView | None:
    """The real matrix `x`, if the product is `x @ x.T`."""
    if not all(len(x) == 2 for x in labels[:3]) or node.outputs[0].type.dtype.char not in "fd":
        return None
    sides = zip(node.inputs, (labels.left, labels.right), (labels.rows, labels.columns))
    matrices = []
    for var, own, kept in sides:
        is_by_rows, maker = own[0] == kept, block.program.makers.get(var)
        if maker and maker.primitive is transpose and maker.params["axes"] == (1, 0):
            var, is_by_rows = maker.inputs[0], not is_by_rows
        matrices.append((var, is_by_rows))
    (var, is_by_rows), other = matrices
    if other != (var, is_by_rows) or var not in node.inputs:
        return None
    x = block.view(var)
    return x if is_by_rows else x.reindexed(x.shape[::-1], whole(x.shape[::-1])[::-1])


def _symmetric_product(block: Block, node: Node, x: BufferView) -> Lazy:
    """`x @ x.T` for about half the work: panels up to the diagonal, and their mirror images."""
    (n, k), result = x.shape, block.buffer_for(node.outputs[0])
    count = min(n // _PANEL_ROWS, _MOST_PANELS)
    for top, bottom in itertools.pairwise([*(n * i // count & -16 for i in range(count)), n]):
        shape = bottom - top, bottom
        lengths = dict(zip("ijk", (*shape, k)))
        row, step = whole((shape[0], k))
        rows = x.reindexed((shape[0], k), (scaled(row, 1, top), step))
        columns = x.reindexed((shape[1], k), whole((shape[1], k)))
        panel = BufferView.of(block.new_buffer(ArrayType(shape, x.dtype)))
        terms = Term(rows, "ik"), Term(columns, "jk"), Term(panel, "ij")
        product = _product_step(*terms, parse("ik,jk->ij"), lengths)
        assert product is not None
        product.nodes = [node]
        block.steps.append(product)
        mirror = panel.reindexed((top, shape[0]), whole((top, shape[0]))[::-1])
        for axis, part in enumerate((panel, mirror)):
            block.add_stage(
                Request(part.shape, result, shifted_along(axis, Index(top), part)), part
            )
    return BufferView.of(result)
