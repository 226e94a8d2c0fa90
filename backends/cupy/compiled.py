"""A program compiled for one GPU."""

from __future__ import annotations

import importlib

from fnad.backends.cuda.executable import Executable
from fnad.backends.placement import common_gpu, moved, own_constants_move
from fnad.core.program import Program
from fnad.core.types import Value


class Compiled:
    """Runs the kernels on their GPU, whichever is the current one."""

    launch = None

    def __init__(self, program: Program, gpu: int) -> None:
        self._gpu, self._xp = gpu, importlib.import_module("cupy")
        with self._xp.cuda.Device(gpu):
            self._executable = Executable(program, self._xp)

    def __call__(self, *args: Value) -> list[Value]:
        common_gpu(args)
        operands = [moved(x, self._gpu) if x.shape else x for x in args]
        with self._xp.cuda.Device(self._gpu), own_constants_move():
            return self._executable(*operands)
