import ctypes

import numpy as np
import pytest

from fnad.backends.llvm.runtime.ufuncs import scalar_address
from fnad.primitives.special.scipy_ufuncs import ORIGINS, scipy_ufunc

CALLABLE = [primitive for primitive in ORIGINS if scalar_address(primitive.name)]


@pytest.mark.parametrize("primitive", CALLABLE, ids=repr)
def test_the_c_function_is_the_primitive(primitive):
    count = scipy_ufunc(ORIGINS[primitive].function).nin
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * count, ctypes.c_int)
    function = prototype(scalar_address(primitive.name))
    for last in (0.3, -0.6, 0.0, 7.5):
        args = [*[2.0, 3.0, 4.0][: count - 1], last]
        np.testing.assert_equal(function(*args, 0), primitive(*args))


def test_which_primitives_have_an_address():
    assert all(map(scalar_address, ["digamma", "log_ndtr", "betaln", "jv", "i0e"]))
    assert not any(map(scalar_address, ["add", "airy_ai", "wofz", "spherical_jn"]))
