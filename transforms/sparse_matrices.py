"""Sparse matrices at the edge of a transform.

Inside one, a matrix is always one of SciPy's, whose pattern is on the host and whose entries may be
traced, or on a device. Outside, a matrix on a device is one of that backend's own.
"""

from __future__ import annotations

from typing import Any

from fnad.backends.placement import device_of, moved
from fnad.backends.protocol import Device
from fnad.backends.registry import CPU, is_on_device, sparse_backend_of
from fnad.transforms.boundary import is_array_like
from fnad.transforms.frontend.state.structures import own_dict, with_parts


def is_sparse(value: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices that keep their entries in one array, `data`."""
    is_scipys = type(value).__module__.startswith("scipy.sp")
    return is_scipys and is_array_like((own_dict(value) or {}).get("data"))


def is_any_sparse(value: Any) -> bool:
    """Whether it is such a matrix of SciPy's, or one of a backend's own."""
    return is_sparse(value) or sparse_backend_of(value) is not None


def with_data(matrix: Any, data: Any) -> Any:
    """A sparse matrix like `matrix`, with other entries. SciPy would not take traced ones."""
    return with_parts(type(matrix), vars(matrix) | {"data": data})


def as_scipys(value: Any) -> Any:
    """A backend's sparse matrix in its form for a transform. Anything else stays as it is."""
    if (backend := sparse_backend_of(value)) is None:
        return value
    matrix = backend.to_host(value)
    return with_data(matrix, moved(matrix.data, device_of(value.data)))


def as_backends(value: Any) -> Any:
    """The inverse of `as_scipys`."""
    if not (is_sparse(value) and is_on_device(value.data)):
        return value
    backend, number = device_of(value.data)
    return backend.put_sparse(with_data(value, moved(value.data, CPU)), number)


def moved_sparse(matrix: Any, device: Device) -> Any:
    """SciPy's or a backend's matrix on `device`."""
    if backend := sparse_backend_of(matrix):
        if device_of(matrix.data) == device:
            return matrix
        matrix = backend.to_host(matrix)
    return device.backend.put_sparse(matrix, device.number)
