"""The two cases in which a derivative rule cannot simply be called.

Rules are written with Python's operators. On real arrays those go straight to the array library,
past every trace. That is quick, but a debugger would not see them, and a device's library would
apply its own rules of promotion. Both engines therefore call such rules through a stand-in.
"""

from __future__ import annotations

import operator

from fnad.backends.device_rules import following_data, with_device_rules
from fnad.core.observing import OBSERVERS, observed, with_observed_rules
from fnad.core.primitive import Primitive
from fnad.core.types import Value


def intercepted(primitive: Primitive, on_device: bool) -> Primitive:
    """`primitive`, or a stand-in whose rules a debugger sees and a device can run."""
    if on_device:
        primitive = with_device_rules(primitive)
    return with_observed_rules(primitive) if OBSERVERS else primitive


def intercepted_sum(a: Value, b: Value) -> Value:
    """`a + b`, which the backward pass computes as a rule would."""
    total: Value = observed("a sum of gradients", lambda: following_data(operator.add, a, b), a, b)
    return total
