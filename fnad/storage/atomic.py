"""Replaces a file so that a reader, or a crash, finds either all of the old one or of the new."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_OPEN_FILES = Path("/proc/self/fd")


def write(path: PathLike, chunks: Iterable[bytes | memoryview]) -> None:
    """Write a draft beside `path`, sync it, and rename it. A symbolic link is followed."""
    try:
        old = _replaceable(path)
        target = Path(os.path.realpath(path))
        _replace(target, chunks, old)
    except OSError as error:
        if error.errno is None:
            raise
        # Name the user's path, rather than the draft's or none.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    _sync_folder(target.parent)


def _replaceable(path: PathLike) -> os.stat_result | None:
    """The status of the file at `path`, if there is one. It raises unless that may be replaced."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        raise OSError(errno.EINVAL, "Not a regular file, so it is not replaced")
    # A rename ignores the old file's permissions. This fails for a read-only file, or a folder.
    os.close(os.open(path, os.O_WRONLY))
    return status


def _replace(
    target: Path, chunks: Iterable[bytes | memoryview], old: os.stat_result | None
) -> None:
    draft = target.with_name(f".fnad-{secrets.token_hex(8)}.tmp")
    try:
        unnamed = _unnamed_file(target.parent)
        with open(draft, "xb") if unnamed is None else open(unnamed, "wb") as file:
            if old:
                _copy_permissions(old, file.fileno())
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
            if unnamed is not None:
                # Python follows the link in /proc only if it is given a descriptor too.
                os.link(_OPEN_FILES / str(unnamed), draft, src_dir_fd=unnamed)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _unnamed_file(folder: Path) -> int | None:
    """The descriptor of a new file that vanishes if the process is killed. Only Linux has these."""
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with contextlib.suppress(OSError):  # Some file systems lack them, such as NFS.
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    """As far as the system allows: only root can give a file away, and FAT has no modes."""
    if os.name != "posix":
        return
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _sync_folder(folder: Path) -> None:
    """Make the rename survive a power cut, on the systems that can sync a folder."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
