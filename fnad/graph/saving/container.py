"""The safetensors file: its metadata, its checksum, and writing it all or not at all."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import secrets
import stat
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from fnad.core.errors import InvalidProgramError
from fnad.graph.saving.plain import beyond_limit, decode_dtype
from fnad.graph.saving.tensors import Tensors

VERSION = 1
MOST_HEADER_BYTES = 64 * 2**20


def checksum(text: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(tensors.items()):
        digest.update(json.dumps([name, array.dtype.name, *array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write(
    path: str | os.PathLike[str],
    text: str,
    tensors: Tensors,
    check: Callable[[str, Tensors], object],
) -> None:
    """Replace the file, once the new one is on disk and `check` has accepted its contents."""
    if len(text) > MOST_HEADER_BYTES:
        raise beyond_limit("bytes of header", MOST_HEADER_BYTES)
    check(text, tensors)
    metadata = {
        "format": "fnad",
        "version": str(VERSION),
        "graph": text,
        "sha256": checksum(text, tensors),
    }
    target = Path(path).resolve()
    draft = target.with_name(f".fnad-{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        # safetensors makes its files private. Keep the old mode, or the one that a new file gets.
        mode = stat.S_IMODE((target if target.is_file() else draft).stat().st_mode)
        try:
            safetensors.numpy.save_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"{os.fspath(path)} could not be written: {error}") from None
        _check_header_size(draft)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Not every system can sync a folder.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _check_header_size(path: Path) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InvalidProgramError("it is not a regular file")
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
    if size + 8 > status.st_size:
        raise InvalidProgramError("it is truncated, or is not a safetensors file")
    if size > MOST_HEADER_BYTES:
        raise beyond_limit("bytes of header", MOST_HEADER_BYTES)


def read(path: str | os.PathLike[str]) -> tuple[str, Tensors]:
    """The document's text and the tensors, which match the checksum."""
    _check_header_size(Path(path))
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            _check_version(metadata)
            if any(file.get_slice(name).get_dtype() == "BF16" for name in names):
                decode_dtype("bfloat16")  # safetensors needs NumPy to know it already.
            tensors = {name: file.get_tensor(name) for name in names}
    except InvalidProgramError:
        raise
    except (safetensors.SafetensorError, TypeError, ValueError, AttributeError) as error:
        raise InvalidProgramError(f"it is truncated or damaged ({error!s:.200})") from None
    text = metadata.get("graph", "")
    if checksum(text, tensors) != metadata.get("sha256"):
        raise InvalidProgramError("it is damaged, as it does not match its checksum")
    return text, tensors


def _check_version(metadata: dict[str, str]) -> None:
    if metadata.get("format") != "fnad":
        raise InvalidProgramError("it is a safetensors file, but holds no fnad graph")
    if (version := metadata.get("version")) != str(VERSION):
        raise InvalidProgramError(
            f"its format has the version {version!s:.20}, and this fnad reads version {VERSION}."
            " For a newer file, upgrade fnad"
        )
