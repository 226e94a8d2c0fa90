"""A safetensors file with a JSON document, a version and a checksum in its metadata."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import safetensors

from fnad.core.types import DType, RealArray
from fnad.storage import atomic
from fnad.storage.atomic import PathLike
from fnad.storage.plain import BadFileError, beyond_limit, decode_dtype
from fnad.storage.tensors import Tensors

MOST_HEADER_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Container:
    """One kind of file. `holds` is its name in messages, and the key of its document.

    It is written in `version`, and read in that or any earlier one.
    """

    format: str
    version: int
    holds: str

    @staticmethod
    def checksum(text: str, tensors: Tensors) -> str:
        digest = hashlib.sha256(text.encode())
        for name, array in sorted(tensors.items()):
            digest.update(json.dumps([name, array.dtype.name, *array.shape]).encode())
            digest.update(_bytes_of(array))
        return digest.hexdigest()

    def write(self, path: PathLike, text: str, tensors: Tensors) -> None:
        metadata = {
            "format": self.format,
            "version": str(self.version),
            self.holds: text,
            "sha256": self.checksum(text, tensors),
        }
        atomic.write(path, _serialised(metadata, tensors))

    def read(self, path: PathLike) -> tuple[str, Tensors, int]:
        """The document's text and the tensors, which match the checksum, and the file's version."""
        _check_header_size(path)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata, names = file.metadata() or {}, file.keys()
                version = self._version_of(metadata)
                if any(file.get_slice(name).get_dtype() == "BF16" for name in names):
                    decode_dtype("bfloat16")  # safetensors needs NumPy to know it already.
                tensors = {name: file.get_tensor(name) for name in names}
        except BadFileError:
            raise
        except (safetensors.SafetensorError, TypeError, ValueError, AttributeError) as error:
            raise BadFileError(f"it is truncated or damaged ({error!s:.200})") from None
        text = metadata.get(self.holds, "")
        if self.checksum(text, tensors) != metadata.get("sha256"):
            raise BadFileError("it is damaged, as it does not match its checksum")
        return text, tensors, version

    @contextlib.contextmanager
    def decoding(self, *explained: type[Exception]) -> Iterator[None]:
        """A block that hands a file's data to constructors, whose errors are the file's fault.

        Errors of the `explained` types are clear already, and pass as they are.
        """
        try:
            yield
        except BadFileError:
            raise
        except explained:
            raise
        except RecursionError:
            raise BadFileError("it goes past the limit of nesting") from None
        except (ValueError, TypeError, LookupError, OverflowError, AttributeError) as error:
            raise BadFileError(f"its {self.holds} is malformed: {error!s:.200}") from error

    def _version_of(self, metadata: dict[str, str]) -> int:
        if metadata.get("format") != self.format:
            raise BadFileError(
                f"it is a safetensors file, but holds no fnad {self.holds}. fnad.load reads graphs,"
                " fnad.tree.load checkpoints, and safetensors.numpy.load_file any tensors"
            )
        if (version := metadata.get("version")) not in [str(n + 1) for n in range(self.version)]:
            raise BadFileError(
                f"its format has the version {version!s:.20}, and this fnad reads up to version"
                f" {self.version}. For a newer file, upgrade fnad"
            )
        return int(metadata["version"])


def _bytes_of(array: RealArray) -> memoryview:
    return memoryview(array.reshape(-1).view(np.uint8))


def _serialised(metadata: dict[str, str], tensors: Tensors) -> list[bytes | memoryview]:
    """The bytes of the file, as views of the arrays.

    safetensors' own writers either copy all the data, or use a temporary file of their own, which
    a killed process leaves behind.
    """
    # With the widest elements first, every tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda item: (-item[1].itemsize, item[0]))
    entries: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name, array in ordered:
        start, end = end, end + array.nbytes
        code = _dtype_code(array.dtype)
        entries[name] = {"dtype": code, "shape": array.shape, "data_offsets": [start, end]}
    header = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > MOST_HEADER_BYTES:
        raise beyond_limit("bytes of header", MOST_HEADER_BYTES)
    return [len(header).to_bytes(8, "little"), header, *(_bytes_of(array) for _, array in ordered)]


def _dtype_code(dtype: DType) -> str:
    regular = f"{dtype.kind.upper()}{8 * dtype.itemsize}"
    return {"bool": "BOOL", "bfloat16": "BF16"}.get(dtype.name, regular)


def _check_header_size(path: PathLike) -> None:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise BadFileError("it is not a regular file")
    with open(path, "rb") as file:
        size = int.from_bytes(file.read(8), "little")
    if size + 8 > status.st_size:
        raise BadFileError("it is truncated, or is not a safetensors file")
    if size > MOST_HEADER_BYTES:
        raise beyond_limit("bytes of header", MOST_HEADER_BYTES)
