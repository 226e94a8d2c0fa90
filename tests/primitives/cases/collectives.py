"""On one rank, every collective gives its operands. `tests/distributed` has several ranks."""

from hypothesis import strategies as st

from fnad.transforms.collectives import STRATEGIES
from tests.primitives.table import INEXACT, NUMERIC, REAL, Example, array, case, shapes


def _on_one_rank(name, dtypes, **choices):
    @case(name)
    def _(draw):
        args = [array(draw, draw(shapes), dtypes) for _ in range(draw(st.sampled_from([2, 1])))]
        params = {key: draw(st.sampled_from(options)) for key, options in choices.items()}
        return Example(args, lambda *xs: xs, {"names": ("[0]", "[1]")[: len(args)], **params})


_on_one_rank("all_sum", [*INEXACT, "int64"], strategy=STRATEGIES)
_on_one_rank("all_mean", INEXACT, strategy=STRATEGIES)
_on_one_rank("all_max", [*REAL, "int64"], strategy=STRATEGIES)
_on_one_rank("merge", INEXACT, strategy=STRATEGIES)
_on_one_rank("replicate", INEXACT, strategy=STRATEGIES)
_on_one_rank("from_root", NUMERIC, root=[0])
_on_one_rank("sum_to_root", INEXACT, root=[0])
