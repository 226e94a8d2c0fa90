"""Custom functions of every kind, all with true rules, so finite differences can judge them."""

import math

import numpy as np

import fnad


@fnad.custom_function
def saves_input(ctx, x, y):
    ctx.save_for_backward(x, y)
    return np.sin(x) * y


@saves_input.backward
def _(ctx, g):
    x, y = ctx.saved_tensors
    return g * np.cos(x) * y, g * np.sin(x)


@fnad.custom_function
def saves_output(ctx, x, y):
    # The code has no derivative, so only the rule can give the second one.
    out = fnad.stop_gradient(np.exp(x * y))
    ctx.save_for_backward(x, y, out)
    return out


@saves_output.backward
def _(ctx, g):
    x, y, out = ctx.saved_tensors
    return g * y * out, g * x * out


@fnad.custom_function
def saves_intermediate(ctx, x, y, *, scale=2.0):
    ctx.slope, ctx.sine, ctx.scale = np.cos(x) * y, np.sin(x), scale
    return scale * ctx.sine * y


@saves_intermediate.backward
def _(ctx, g):
    g = g * ctx.scale
    return g * ctx.slope if ctx.needs_input_grad[0] else None, g * ctx.sine


@fnad.custom_vjp
def saves_pullback(x, y):
    return np.tanh(x * y)


saves_pullback.defvjp(
    lambda x, y: fnad.vjp(lambda a, b: np.tanh(a * b), x, y), lambda pullback, g: pullback(g)
)


@fnad.custom_vjp
def calls_itself(x, y):
    return np.exp(x) * y


calls_itself.defvjp(
    lambda x, y: (calls_itself(x, y), (x, y)),
    lambda saved, g: (g * calls_itself(*saved), g * np.exp(saved[0])),
)


@fnad.custom_jvp
def pushes_forward(x, y):
    return np.exp(x) * y


@pushes_forward.defjvp
def _(primals, tangents):
    out = pushes_forward(*primals)
    return out, out * tangents[0] + np.exp(primals[0]) * tangents[1]


@fnad.custom_function(name="tests.opaque_exp", opaque=True, out_like=lambda x, y: x)
def opaque(ctx, x, y):
    assert type(x) is type(y) is np.ndarray
    out = np.array([math.exp(a * b) for a, b in zip(x, y)])
    ctx.save_for_backward(x, y, out)
    return out


@opaque.backward
def _(ctx, g):
    x, y, out = ctx.saved_tensors
    return g * y * out, g * x * out


# Each with the same function in plain NumPy.
EXAMPLES = {
    "saves_input": (saves_input, lambda x, y: np.sin(x) * y),
    "saves_output": (saves_output, lambda x, y: np.exp(x * y)),
    "saves_intermediate": (saves_intermediate, lambda x, y: 2 * np.sin(x) * y),
    "saves_pullback": (saves_pullback, lambda x, y: np.tanh(x * y)),
    "calls_itself": (calls_itself, lambda x, y: np.exp(x) * y),
    "pushes_forward": (pushes_forward, lambda x, y: np.exp(x) * y),
    "opaque": (opaque, lambda x, y: np.exp(x * y)),
}
