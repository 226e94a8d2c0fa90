"""The transforms of `scipy.fft` that `numpy.fft` has too."""

from __future__ import annotations

from typing import Any

from scipy import fft

import fnad.numpy as fnp
from fnad.numpy.handles.convert import ArrayLike
from fnad.scipy._counterparts.registry import replaces_each

NAMES = [f"{kind}fft{rank}" for kind in ("", "i", "r", "ir") for rank in ("", "2", "n")]


@replaces_each(*[getattr(fft, name) for name in NAMES])
def _transform(
    function: Any,
    x: Any,
    overwrite_x: bool = False,
    workers: Any = None,
    plan: None = None,
    **options: Any,
) -> ArrayLike:
    if options.get("s") is not None and function.__name__.endswith("n"):
        options["axes"] = options.get("axes") or tuple(range(-len(options["s"]), 0))
    return getattr(fnp.fft, function.__name__)(x, **options)
