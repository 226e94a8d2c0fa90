"""A program compiled for one GPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from fnad.backends.compiler.pruning import prune
from fnad.backends.cuda.executable import CudaExecutable
from fnad.backends.cuda.stepwise import run_stepwise
from fnad.backends.placement import common_device, moved, own_constants_move
from fnad.backends.protocol import Device
from fnad.core.program import Program
from fnad.core.types import RealArray


class PinnedExecutable:
    """Runs the kernels on the GPU that they were compiled for, whichever is the current one."""

    launch = None

    def __init__(self, program: Program, device: Device) -> None:
        self._device = device
        program, xp = prune(program), device.backend.xp
        self._executable: Callable[..., list[RealArray]] = partial(run_stepwise, program, xp)
        if program.has_fixed_shapes:
            with device.selected():
                self._executable = CudaExecutable(program, xp)

    def __call__(self, *args: RealArray) -> list[RealArray]:
        common_device(args)  # It raises if the arguments are on several.
        operands = [moved(x, self._device) if x.shape else x for x in args]
        with self._device.selected(), own_constants_move():
            return self._executable(*operands)
