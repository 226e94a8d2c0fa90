"""Keeps compiled code in the user's cache folder, for later processes.

An entry is named by a hash of all that the code was made from, so it is never stale. Whatever goes
wrong with the folder or an entry costs only a compile.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 256 << 20
# Each of these subfolders has an equal share of the room, so that making room lists only one.
SHARDS = 32
LARGEST_ENTRY = MOST_BYTES // SHARDS // 2

_SUFFIX = ".fnad-code"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> str:
    """Where the cache is. It is empty if the cache is turned off."""
    return os.environ.get("FNAD_CACHE_DIR", platformdirs.user_cache_dir("fnad", appauthor=False))


def _place(source: str) -> tuple[Path, bytes]:
    key = hashlib.sha256(source.encode()).digest()
    return Path(folder(), f"{key[0] % SHARDS:02}", key.hex() + _SUFFIX), key


def load(source: str) -> bytes | None:
    """The code that was stored for `source`, if it is there and whole."""
    with suppress(OSError):
        return _read(*_place(source)) if folder() else None
    return None


def store(source: str, code: bytes) -> None:
    """Keep `code`, which must depend on nothing that `source` does not say."""
    if folder() and len(code) <= LARGEST_ENTRY:
        path, key = _place(source)
        with suppress(OSError):
            _write(path, _checksum(key, code) + code)


def _checksum(key: bytes, code: bytes) -> bytes:
    """It covers the key, so that an entry is no good under another's name."""
    return hashlib.sha256(key + code).digest()


def _read(path: Path, key: bytes) -> bytes | None:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        # The code will be run, so nobody else may have had the chance to write it.
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            return None
        checksum, code = file.read(_CHECKSUM_BYTES), file.read()
    if checksum != _checksum(key, code):
        return None
    with suppress(OSError):  # A folder that cannot be written is still of use.
        os.utime(path)
    return code


def _write(path: Path, entry: bytes) -> None:
    """Other processes see all of an entry or none, as it gets its name only when it is complete."""
    shard = path.parent
    for each in (shard.parent, shard):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(_SUFFIX, dir=shard)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(entry)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    _make_room(shard)


def _make_room(shard: Path) -> None:
    """Remove the entries used longest ago, and so also the drafts of processes that were killed."""
    entries = []
    for path in shard.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # Another process is making room too.
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    room = MOST_BYTES // SHARDS
    for _, size, path in sorted(entries, reverse=True):
        if size <= room:
            room -= size
        else:
            path.unlink(missing_ok=True)
