from fnad.core.staging import stage
from fnad.core.types import type_of
from fnad.transforms.frontend.flow.effects import Action
from tests.primitives.table import Example, array, case, shapes


@case("debug_print")
def _(draw):
    params = {"texts": ("x = ", ""), "formats": ("",), "loops": ()}
    return Example(
        [array(draw, (), "bool"), array(draw, draw(shapes))], lambda *_: [], params, smooth=False
    )


@case("check_nans")
def _(draw):
    x = array(draw, draw(shapes))
    block, _ = stage(lambda x: [-x], [type_of(x)])
    return Example([x, -x], lambda *_: [], {"block": block}, smooth=False)


@case("perform")
def _(draw):
    params = {"action": Action("nothing", lambda operands: [])}
    args = [array(draw, (), "bool"), array(draw, draw(shapes))]
    return Example(args, lambda *_: [], params, smooth=False)
