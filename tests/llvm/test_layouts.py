"""An interpreter or a library that is not laid out as generated code expects is refused."""

import ctypes

import numpy as np
import pytest

import fnad
from fnad.backends.llvm.runtime import blas, layouts
from fnad.errors import UnsupportedError
from tests.llvm.isolated import run_isolated


def swapping(a, b):
    return lambda fields: {{a: b, b: a}.get(name, name): type_ for name, type_ in fields.items()}


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("LIST", swapping("length", "items"), "this Python"),
        ("TYPE_OFFSET", lambda offset: offset - 8, "this Python"),
        ("ARRAY", swapping("base", "shape"), "NumPy"),
        ("NUMPY_ABI", lambda version: version + 1, "NumPy"),
    ],
)
def test_another_layout_is_refused(monkeypatch, name, change, named):
    layouts.require_known_layouts.__wrapped__()
    monkeypatch.setattr(layouts, name, change(getattr(layouts, name)))
    with pytest.raises(UnsupportedError, match=f"cannot compile for {named}"):
        layouts.require_known_layouts.__wrapped__()


def compile_for_another_numpy():
    layouts.NUMPY_ABI += 1
    with pytest.raises(UnsupportedError, match="cannot compile for NumPy"):
        fnad.jit(np.sin)(np.ones(3))
    assert fnad.grad(np.sin)(0.0) == 1


def test_the_check_comes_before_any_compiled_code():
    run_isolated(compile_for_another_numpy)


def test_lapack_with_64_bit_integers_is_refused(monkeypatch):
    @ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int64)] * 3)
    def ilaver(major, minor, patch):
        major[0], minor[0], patch[0] = 3, 12, 0

    blas._require_32_bit_integers.__wrapped__()
    monkeypatch.setattr(
        blas, "capsule_pointer", lambda _: ctypes.cast(ilaver, ctypes.c_void_p).value
    )
    with pytest.raises(UnsupportedError, match="64-bit integers"):
        blas._require_32_bit_integers.__wrapped__()
