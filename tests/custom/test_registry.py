"""What a custom function tells of itself, and the life of its name."""

import numpy as np
import pytest

import fnad
from fnad import errors, registry

X = np.arange(3.0)


def test_name_and_counts():
    @fnad.custom_function
    def polar(ctx, x, y=1.0, *, degrees=False):
        return np.hypot(x, y), np.arctan2(y, x)

    assert (polar.name, polar.n_inputs, polar.n_outputs) == ("polar", 2, None)
    polar.backward(lambda ctx, by_radius, by_angle: (None, None))
    assert polar.n_outputs == 2
    total = fnad.custom_jvp(lambda *terms: sum(terms))
    jitted = fnad.jit(total)
    assert jitted(1.0, 2.0) == jitted(2.0, 1.0) == 3
    assert (total.n_inputs, total.n_outputs, jitted.cache_info().misses) == (None, 1, 1)
    assert fnad.custom_function(polar.__wrapped__, opaque=True, out_like=(X, X)).n_outputs == 2


def test_a_name_can_be_shadowed_in_a_scope_and_freed(tmp_path):
    register = fnad.custom_function(name="scoped", opaque=True, out_like=lambda x: x)

    def twice(ctx, x):
        return 2 * x

    def thrice(ctx, x):
        return 3 * x

    path = tmp_path / "graph"
    with registry.scope():
        graph = fnad.trace(first := register(twice), X)
        graph.save(path)
        with pytest.raises(errors.ArgumentError, match="unregister"):
            register(thrice)
        with registry.scope():
            register(thrice)
            assert fnad.load(path)(X)[1] == 3
            with pytest.raises(errors.UnsupportedError, match="no name to be found by"):
                graph.save(path)
        assert fnad.load(path)(X)[1] == 2
        assert registry.unregister("scoped") is first
        assert first(X)[1] == 2
        with pytest.raises(errors.ArgumentError, match="No custom function"):
            registry.unregister("scoped")
        register(thrice)
    assert "scoped" not in registry.functions
