import numpy as np
from hypothesis import strategies as st

from tests.primitives.table import NUMERIC, Example, array, case, lengths

# For each label, whether it stands in the left operand, the right one and the result.
ROLES = [(1, 1, 0), (1, 0, 1), (0, 1, 1), (1, 1, 1)]


@case("contract")
def _(draw):
    roles = dict(zip("ijklm", draw(st.lists(st.sampled_from(ROLES), min_size=1, max_size=5))))
    sizes = {label: draw(lengths) for label in roles}
    left, right, out = (
        "".join(draw(st.permutations([label for label in roles if roles[label][term]])))
        for term in range(3)
    )
    spec, dtype = f"{left},{right}->{out}", draw(st.sampled_from([*NUMERIC, "bool"]))
    args = [array(draw, tuple(map(sizes.get, term)), dtype) for term in (left, right)]
    return Example(args, lambda a, b: np.einsum(spec, a, b), {"spec": spec})
