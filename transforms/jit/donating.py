"""Chooses the arguments in whose memory a jitted function may leave its results."""

from __future__ import annotations

from collections.abc import Iterable

from fnad.backends.protocol import Donations
from fnad.core.lengths import is_fixed
from fnad.core.program import Program
from fnad.primitives.in_place import chain_to
from fnad.transforms.jit.conclusion import TracedCall
from fnad.transforms.jit.selection import ChosenArguments
from fnad.transforms.signatures import Fixed


def donations_of(staged: TracedCall, selection: ChosenArguments, n_args: int) -> Donations:
    """Where outputs go: into the arguments that were written to, and the donated ones."""
    written, (numbers, names) = _with_returned_arguments(staged), selection
    if not (numbers or names):
        return written
    leaves = zip(staged.arguments.structure.paths(), staged.arguments.leaves)
    paths = [path for path, leaf in leaves if not isinstance(leaf, Fixed)]
    donated = (
        i
        for i, (is_keyword, key, *_) in enumerate(paths, len(staged.captured))
        if (key in names if is_keyword else not numbers.isdisjoint((key, key - n_args)))
    )
    stored = {store.replaces for store in staged.stores.stores} if staged.stores else ()
    free = [i for i in donated if staged.program.inputs[i] not in stored]
    return _paired_with_results(staged.program, free, len(staged.results.dynamic)) | written


def _with_returned_arguments(staged: TracedCall) -> dict[int, int]:
    """The inputs that are written to, by output. One that is also returned is its own result."""
    written, outputs = staged.written_inputs(), staged.program.outputs
    new_values = {argument: outputs[output] for output, argument in written.items()}
    count = len(staged.arguments.dynamic)
    for first, second in staged.aliases:
        if type(first) is int and first < count:
            argument, result = len(staged.captured) + first, second - count
            if new_values.get(argument) is outputs[result]:
                written[result] = argument
    return written


def _paired_with_results(
    program: Program, donated: Iterable[int], n_results: int
) -> dict[int, int]:
    """For the first `n_results` outputs, inputs of the same type from among the `donated`.

    A result that is an input with some parts changed gets that one, as then nothing else moves.
    """
    free = {i: program.inputs[i].type for i in donated}
    types = enumerate(program.output_types[:n_results])
    wanted = {i: t for i, t in types if t.shape and is_fixed(t.shape) and t in free.values()}
    pairs = {}
    for result, type_ in wanted.items():
        if (chain := chain_to(program, result)) and free.get(chain.origin) == type_:
            pairs[result] = chain.origin
            del free[chain.origin]
    for result, type_ in wanted.items():
        alike = (i for i, own in free.items() if own == type_)
        if result not in pairs and (argument := next(alike, None)) is not None:
            pairs[result] = argument
            del free[argument]
    return pairs
