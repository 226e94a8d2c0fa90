"""All that it takes for fnad to compute with `slate`."""

import numpy as np

from fnad.backends.placement import all_moved, common_device, moved, transfer
from fnad.backends.protocol import Backend, Device, DeviceReadings, MemoryUse
from fnad.backends.registry import CPU
from fnad.core.backend import HOST, Kernels
from fnad.core.program import evaluate
from tests.devices.third_library import slate


class SlateKernels(Kernels):
    """Each primitive is NumPy's, on the data inside."""

    def __missing__(self, primitive):
        if primitive is transfer:
            return super().__missing__(primitive)

        def run(*args, **params):
            with common_device(args).selected():
                out = HOST[primitive](*all_moved(args, CPU), **params)
                return [*map(slate.Slate, out)] if primitive.multiple_results else slate.Slate(out)

        return run


class Interpreted:
    launch = None

    def __init__(self, program, device):
        self.program, self.device = program, device

    def __call__(self, *args):
        results = evaluate(self.program, *all_moved(args, self.device))
        with self.device.selected():
            return [moved(x, self.device).copy() for x in results]


class SlateBackend(Backend):
    kind, library, dlpack_types, xp = "slate", slate.__name__, (), slate

    def __init__(self):
        self.compiled = []

    def owns(self, cls):
        return cls is slate.Slate

    def number_of(self, array):
        return array.slot

    def put(self, array, number):
        with slate.using(number):
            return array.copy() if self.owns(type(array)) else slate.Slate(array)

    def to_host(self, array):
        return np.array(array.chalk)

    def kernels(self):
        return SlateKernels(slate)

    def compile(self, program, number, donations):
        self.compiled.append(number)
        return Interpreted(program, Device(self, number))

    def device_count(self):
        return 2

    def why_no_device(self):
        return ""

    def current_number(self):
        return slate.current.get()

    def selected(self, number):
        return slate.using(number)

    def synchronize(self, number):
        """Nothing is queued."""

    def readings(self, number):
        return DeviceReadings(self.kind, number, "a slate", total_memory=100, free_memory=90)

    def memory(self, number):
        return MemoryUse(7, 3, 12)

    def release_memory(self, number):
        """Nothing is cached."""

    def limit_memory(self, number, nbytes):
        """A slate never fills up."""

    def versions(self):
        return {"slate": "1.0"}
