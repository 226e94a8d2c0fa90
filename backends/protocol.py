"""What an array library must provide for fnad to compute with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol

from fnad.core.backend import Kernels
from fnad.core.program import Program
from fnad.core.types import RealArray

# For some outputs of a program, an input of the same type in whose memory it may be left. Such an
# input is either unchanged by a call, or is itself the result.
Donations = Mapping[int, int]
NO_DONATIONS: Donations = MappingProxyType({})


class Backend(Protocol):
    """An array library, and the devices that hold its arrays, which it numbers from 0.

    Its arrays have NumPy's dtypes, and NumPy's attributes and methods. Only `xp` and the methods
    may import the library, so that a program that does not use it does not pay for it.
    """

    # What its devices are called: "gpu" stands for the current one, and "gpu:1" for the second.
    kind: str
    # The `__module__` of its array class. `owns` is asked only about classes from there.
    library: str
    # DLPack's codes for the memory of its devices.
    dlpack_types: tuple[int, ...]
    # The package of its sparse matrices, if it has any. They keep their entries in `data`.
    sparse_library: str | None = None

    # A `Device` is part of the keys of compiled code.
    __hash__: ClassVar[Callable[[object], int]] = object.__hash__

    @property
    def xp(self) -> Any:
        """The module of its functions, which forward rules use in the place of `numpy`."""

    # Arrays

    def owns(self, cls: type) -> bool:
        """Whether the instances of `cls` are its arrays."""

    def number_of(self, array: RealArray) -> int:
        """The device that holds one of its arrays."""

    def put(self, array: RealArray, number: int) -> RealArray:
        """A number, a NumPy array, or one of its own from another device, on device `number`."""

    def to_host(self, array: RealArray) -> RealArray:
        """One of its arrays as NumPy's, or one of its sparse matrices as SciPy's."""

    def put_sparse(self, matrix: Any, number: int) -> Any:
        """One of SciPy's sparse matrices as its own, on device `number`, if it has any."""
        return matrix

    # Computation

    def kernels(self) -> Kernels:
        """The function for each primitive. Some operands may be constants on the host."""

    def compile(self, program: Program, number: int, donations: Donations) -> Executable:
        """Code that runs a simplified program on a device."""

    # Devices

    def device_count(self) -> int:
        """It is 0 if the library is missing, or finds no device."""

    def why_no_device(self) -> str:
        """The cause and the cure, as sentences, for when `device_count` is 0."""

    def current_number(self) -> int:
        """The device on which the library now makes arrays, including copies."""

    def selected(self, number: int) -> AbstractContextManager[object]:
        """A block in which this device is the current one."""

    def synchronize(self, number: int) -> None:
        """Wait until the device has done the work given to it."""

    def readings(self, number: int) -> DeviceReadings:
        """What the device is, and how much of its memory is free."""

    def memory(self, number: int) -> MemoryUse:
        """What this process holds there."""

    def release_memory(self, number: int) -> None:
        """Give back what is kept for later arrays."""

    def limit_memory(self, number: int, nbytes: int | None) -> None:
        """Make an allocation raise if the process would then hold more. None lifts the limit."""

    def versions(self) -> dict[str, Any]:
        """The versions of the library and what it runs on, by name. A missing one is None."""


class Executable(Protocol):
    """A compiled program."""

    @property
    def launch(self) -> Callable[[list[Any]], list[RealArray] | None] | None:
        """A quicker way in, if there is one. It returns None for arguments that it cannot take."""

    def __call__(self, *args: RealArray) -> list[RealArray]:
        """The program's results, in new arrays or in those that were donated."""


class MemoryUse(NamedTuple):
    """The bytes in use, those kept for later arrays, and the most that both have come to."""

    allocated: int
    cached: int
    peak: int


class Device(NamedTuple):
    """A place where arrays are kept and computed on. `str` gives the name that users write."""

    backend: Backend
    number: int

    def selected(self) -> AbstractContextManager[object]:
        return self.backend.selected(self.number)

    def synchronize(self) -> None:
        self.backend.synchronize(self.number)

    def __str__(self) -> str:
        return _device_name(self.backend.kind, self.number)


@dataclass(frozen=True)
class DeviceReadings:
    """What `fnad.devices` reports. Sizes are in bytes, and only a GPU has the last three."""

    kind: str
    index: int
    name: str
    total_memory: int
    free_memory: int = field(compare=False)
    compute_capability: tuple[int, int] | None = None
    multiprocessors: int | None = None
    warp_size: int | None = None

    def __str__(self) -> str:
        return _device_name(self.kind, self.index)


def _device_name(kind: str, number: int) -> str:
    return kind if kind == "cpu" else f"{kind}:{number}"
