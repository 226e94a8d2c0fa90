"""A program compiled for one GPU."""

from __future__ import annotations

from fnad.backends.cuda.executable import CudaExecutable
from fnad.backends.placement import common_device, moved, own_constants_move
from fnad.backends.protocol import Device
from fnad.core.program import Program
from fnad.core.types import RealArray


class PinnedExecutable:
    """Runs the kernels on the GPU that they were compiled for, whichever is the current one."""

    launch = None

    def __init__(self, program: Program, device: Device) -> None:
        self._device = device
        with device.selected():
            self._executable = CudaExecutable(program, device.backend.xp)

    def __call__(self, *args: RealArray) -> list[RealArray]:
        common_device(args)  # It raises if the arguments are on several.
        operands = [moved(x, self._device) if x.shape else x for x in args]
        with self._device.selected(), own_constants_move():
            return self._executable(*operands)
