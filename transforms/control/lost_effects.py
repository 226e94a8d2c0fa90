"""Warns of what a traced loop body or branch does to the world outside it: that happens once."""

from __future__ import annotations

from typing import Any

from fnad.transforms.boundary import Function
from fnad.transforms.frontend.crossing import result_of
from fnad.transforms.frontend.state.places import UNBOUND, Items, Place
from fnad.transforms.frontend.state.session import current_session
from fnad.transforms.frontend.state.structures import is_same


def warning_of_lost_effects(body: Function) -> Function:
    """`body`, to be called in a region of its own by one of `fnad.lax`'s loops or branches."""

    def watched(*args: Any) -> Any:
        region = current_session().regions[-1]
        region.is_lax_body = True
        result = result_of(body, *args)
        changed = [str(place) for place, old in region.journal.values() if _differs(place, old)]
        if changed or region.has_advanced:
            what = f"changes {changed[0]}" if changed else "advances an iterator"
            region.session.warn(
                f"The function given to {region.name} {what} while it is traced, and"
                " not each time that it runs. Pass that state in and return it, or use Python's own"
                " `for` and `if`."
            )
        return result

    return watched


def _differs(place: Place, old: Any) -> bool:
    """A place that held nothing is taken for a cache, which is as good filled once as often."""
    if old is UNBOUND or old is None:
        return False
    new = place.get()
    return not (is_same(tuple(old), tuple(new)) if type(place) is Items else is_same(old, new))
