from tests.primitives.table import NUMERIC, Example, array, case, shapes


@case("transfer")
def _(draw):
    """Moves between devices are in tests/devices."""
    return Example([array(draw, draw(shapes), NUMERIC)], lambda x: x, {"gpu": None})
