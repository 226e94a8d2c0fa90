"""Saving replaces a regular file whole, or leaves all as it was: for graphs and checkpoints."""

import errno
import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

import fnad
from tests.llvm.isolated import needs_posix

X = np.arange(1000.0)
IS_ROOT = os.name == "posix" and os.geteuid() == 0


@pytest.fixture(params=["graph", "checkpoint"])
def save(request):
    if request.param == "graph":
        return fnad.trace(np.sin, X, trainable_argnums=0).save
    return lambda path: fnad.tree.save(path, X)


@pytest.fixture(params=["unnamed drafts", "named drafts"])
def old(request, tmp_path, monkeypatch):
    """A file that is there already, on either kind of system."""
    if request.param == "named drafts":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    (path := tmp_path / "old").write_bytes(b"old")
    return path


def is_untouched(old):
    return old.read_bytes() == b"old" and list(old.parent.iterdir()) == [old]


@needs_posix
def test_a_file_is_replaced_and_keeps_its_permissions(save, old):
    old.chmod(0o604)
    owner = (1234, 5678) if IS_ROOT else (os.geteuid(), os.getegid())
    os.chown(old, *owner)
    with old.open("rb") as reader:
        save(old)
        assert reader.read() == b"old"
    now = old.stat()
    assert (stat.S_IMODE(now.st_mode), now.st_uid, now.st_gid) == (0o604, *owner)
    assert old.read_bytes().endswith(X.tobytes()) and list(old.parent.iterdir()) == [old]


@needs_posix
def test_a_new_file_follows_the_umask(save, old):
    before = os.umask(0o027)
    try:
        save(new := old.with_name("n" * 255))
    finally:
        os.umask(before)
    assert stat.S_IMODE(new.stat().st_mode) == 0o640


@pytest.mark.parametrize("name", ["old", "absent"])
@needs_posix
def test_a_symbolic_link_is_followed(save, old, name):
    (link := old.with_name("latest")).symlink_to(name)
    save(link)
    assert link.is_symlink() and old.with_name(name).read_bytes().endswith(X.tobytes())


@needs_posix
def test_only_a_regular_file_is_replaced(save, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "link").symlink_to("pipe")
    (tmp_path / "loop").symlink_to("loop")
    modes = lambda: {path: path.lstat().st_mode for path in tmp_path.rglob("*")}
    before = modes()
    for path in [*before, tmp_path / "absent" / "file"]:
        with pytest.raises(OSError) as caught:
            save(path)
        assert caught.value.filename == str(path)
    assert modes() == before


@pytest.mark.skipif(IS_ROOT, reason="root may write to anything")
@needs_posix
def test_what_is_read_only_is_respected(save, old):
    for locked, mode in ((old, 0o444), (old.parent, 0o555)):
        locked.chmod(mode)
        with pytest.raises(PermissionError, match="old"):
            save(old)
        locked.chmod(mode | 0o200)
        assert is_untouched(old)


@needs_posix
def test_running_out_of_room_part_way(save, old):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (X.nbytes // 2, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            save(old)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(old))
    assert is_untouched(old)


@pytest.mark.parametrize("step", [pytest.param("fchmod", marks=needs_posix), "fsync", "replace"])
def test_ctrl_c(save, old, monkeypatch, step):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(old)
    assert is_untouched(old)


KILLED = """
import os, signal, sys
import fnad

os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
fnad.tree.save(sys.argv[1], 1)
"""


def test_a_killed_process_leaves_no_draft(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        pytest.skip("this system has no unnamed files")
    (old := tmp_path / "old").write_bytes(b"old")
    done = subprocess.run([sys.executable, "-c", KILLED, old], timeout=100)
    assert done.returncode == -signal.SIGKILL and is_untouched(old)
