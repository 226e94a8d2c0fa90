"""Takes every primitive through its rules on a GPU, with some operands left on the host."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import fnad
from fnad.backends.registry import is_on_device
from tests.devices.checks import fetched, like, on_gpu
from tests.oracles import assert_same
from tests.primitives.test_table import CASES, DOUBLES, as_function

# Their cases hold only on the host, so they are in test_transforms.py and test_api.py.
NAMES = sorted(set(CASES) - {"argpartition", "callback", "opaque_call", "partition", "transfer"})
briefly = settings(max_examples=settings().max_examples // 3, phases=[Phase.generate])


def placed(args, stays):
    return [x if flag else on_gpu(np.asarray(x)) for x, flag in zip(args, stays)]


def tolerance(args):
    """Derivatives on a GPU may come from other formulas, so the narrowest operand sets this."""
    steps = [
        float(np.spacing(np.ones((), x.dtype).real)) for x in args if x.dtype.kind not in "biu"
    ]
    return max(steps, default=1e-16) ** 0.6


def check_derivatives(whole, args, stays):
    def function(*args):
        """The table gives an operand that has no derivative less precision than the others."""
        has_doubles = any(x.dtype in DOUBLES for x in args)
        return whole(
            *[fnad.stop_gradient(x) if has_doubles and x.dtype not in DOUBLES else x for x in args]
        )

    out, pullback = fnad.vjp(function, *args)
    moved = placed(args, stays)
    gradients = fnad.vjp(function, *moved)[1](like(out))
    for gradient, x in zip(gradients, moved):
        assert gradient is None or is_on_device(gradient) == is_on_device(x)
    assert_same(fnad.device_get(gradients), pullback(like(out)), tolerance(args))
    want = fnad.jvp(function, args, like(args))[1]
    assert_same(fetched(fnad.jvp(function, moved, like(args))[1]), want, tolerance(args))


@pytest.mark.parametrize("name", NAMES)
@briefly
@given(data=st.data())
def test_values_derivatives_and_batches(cupy, name, data):
    example = data.draw(CASES[name])
    function, args = as_function(name, example), list(example.args)
    stays = data.draw(st.lists(st.booleans(), min_size=len(args), max_size=len(args)))
    stays[0] = stays[0] and not all(stays)
    want = example.reference(*args)
    assert_same(fetched(function(*placed(args, stays))), want)

    primitive = fnad.registry.primitives[name]
    if example.smooth and primitive.is_differentiable:
        check_derivatives(function, args, stays)

    batch = [x if flag else np.stack([x, x]) for x, flag in zip(args, stays)]
    mapped = fnad.vmap(function, tuple(None if flag else 0 for flag in stays))
    assert_same(fetched(mapped(*placed(batch, stays))), mapped(*batch))


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
@briefly
@given(data=st.data())
def test_compiled(real_gpu, name, data):
    example = data.draw(CASES[name])
    got = fnad.jit(as_function(name, example))(*placed(example.args, [False] * len(example.args)))
    assert_same(fetched(got), example.reference(*example.args))
