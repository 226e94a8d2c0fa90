import pytest

from tests.cuda.toolchain import what_is_missing


@pytest.fixture(autouse=True)
def toolchain():
    if reason := what_is_missing():
        pytest.skip(reason)
