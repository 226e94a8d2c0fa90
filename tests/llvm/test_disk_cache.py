import errno
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import fnad
from fnad.backends.llvm.runtime import disk_cache, engine
from tests.llvm.isolated import needs_posix, run_isolated


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FNAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def is_hit(source, code=b"code"):
    if (found := disk_cache.load(source)) is None:
        disk_cache.store(source, code)
    assert found in (None, code)
    return found is not None


def full_of_addresses(weights):
    """It points to constants, LAPACK, NumPy, SciPy, the thread pool, the heap and an error."""

    def f(x, row):
        y = np.linalg.solve(np.eye(200) + x @ (weights * x), np.sort(x))
        y = scipy.special.digamma(2 + np.abs(np.fft.fft(np.partition(y, 3))))[row]
        return y[y > 1]

    return f


def check_in_a_process(seed, may_plan=True, may_compile=True):
    if not may_compile:
        engine._compile = None
    rng = np.random.default_rng(seed)
    f, x = full_of_addresses(rng.random(200) / 100), rng.random((200, 200))
    np.testing.assert_allclose((compiled := fnad.jit(f))(x, np.int64(3)), f(x, 3), rtol=1e-7)
    assert ("fnad.backends.compiler.planning" in sys.modules) == may_plan
    with pytest.raises(IndexError, match=r"(?s)index 777 is out of bounds.*test_disk_cache"):
        compiled(x, np.int64(777))


def test_a_later_process_needs_neither_to_plan_nor_to_compile(folder):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda seed: run_isolated(check_in_a_process, seed), [0, 1]))
        # A program with other constants is planned anew, and comes to the same machine code.
        later = [(0, False, False), (2, True, False)]
        list(pool.map(lambda arguments: run_isolated(check_in_a_process, *arguments), later))


def test_stored_code_gets_masks_and_writes_an_argument_once(folder):
    def step(w):
        w[3] += 1.0
        w -= fnad.grad(lambda w: np.sum(np.sqrt(w)[:4]))(w)

    for _ in range(2):
        fnad.jit(step)(w := np.array([1.0, 1.0, 1.0, 0.0, *[0.0] * 30]))
        assert w.tolist() == [0.5] * 4 + [0.0] * 30


def test_a_program_that_calls_back_into_python(folder):
    for _ in range(2):
        np.testing.assert_allclose(fnad.jit(scipy.linalg.expm)(np.eye(2)), np.e * np.eye(2))


def test_a_changed_program_is_compiled_anew(folder):
    x = np.arange(3.0)
    for scale in (3.0, 5.0, 3.0):
        np.testing.assert_array_equal(fnad.jit(partial(np.multiply, scale))(x), x * scale)


@needs_posix
def test_it_is_in_the_users_cache_folder_unless_turned_off(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert not is_hit("a") and not is_hit("a") and not entries(tmp_path)
    monkeypatch.delenv("FNAD_CACHE_DIR")
    assert not is_hit("a") and is_hit("a")
    assert "fnad" in entries(tmp_path)[0].parts


@needs_posix
def test_it_is_private(folder):
    is_hit("a")
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *folder.rglob("*")]} == {
        0
    }
    entries(folder)[0].chmod(0o666)
    assert not is_hit("a") and is_hit("a")


@needs_posix
def test_an_entry_of_another_user_is_not_run(folder, monkeypatch):
    is_hit("a")
    monkeypatch.setattr(os, "geteuid", lambda own=os.geteuid(): own + 1)  # noqa: B008
    assert not is_hit("a")


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    is_hit("a")
    (path,) = entries(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert not is_hit("a") and is_hit("a")


def test_an_entry_is_no_good_under_another_name(folder):
    is_hit("a", b"one"), is_hit("b", b"other")
    first, second = entries(folder)
    data = first.read_bytes(), second.read_bytes()
    first.write_bytes(data[1]), second.write_bytes(data[0])
    assert not is_hit("a", b"one") and not is_hit("b", b"other")


def test_a_folder_that_cannot_be_made_costs_only_a_compile(folder):
    folder.write_text("a file in its place")
    assert not is_hit("a") and not is_hit("a")


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", refuse)
    assert not is_hit("a") and not entries(folder)


def test_it_is_bounded_and_keeps_what_is_in_use(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 5000)
    monkeypatch.setattr(disk_cache, "SHARDS", 1)
    code = bytes(1000)
    is_hit("in use", code)
    (other := entries(folder)[0].with_name("notes.txt")).write_text("not an entry")
    for number in range(12):
        for path in entries(folder):  # A clock may be too coarse to tell these steps apart.
            os.utime(path, (earlier := path.stat().st_mtime - 10, earlier))
        assert is_hit("in use", code) and not is_hit(str(number), code)
    assert other.exists() and sum(path.stat().st_size for path in entries(folder)) <= 5000
