"""A model with a little of everything that a file can hold.

samples/version1.fnad is `graph().save(...)` as version 1 of the format wrote it. Never write it
again: it stands for the files that users have.
"""

import collections
import dataclasses
import enum
import math
from pathlib import Path

import numpy

import fnad
import fnad.numpy as np

SAMPLE = Path(__file__).with_name("samples") / "version1.fnad"

Layer = collections.namedtuple("Layer", "w b")
Mode = enum.Enum("Mode", "TRAIN TEST")


@fnad.tree.register_dataclass
@dataclasses.dataclass
class Gate:
    gain: object
    steps: int = dataclasses.field(default=3, metadata={"static": True})


@fnad.custom_function
def halved_gradient(ctx, x):
    ctx.slope = np.cos(x)
    return np.sin(x)


@halved_gradient.backward
def _(ctx, g):
    return 0.5 * g * ctx.slope


@fnad.custom_jvp
def straight_through(x):
    return np.floor(x)


straight_through.defjvps(lambda t, y, x: t)


@fnad.custom_function(name="sample_exp", opaque=True, out_like=lambda x: x)
def opaque_exp(ctx, x, *, scale):
    ctx.y, ctx.scale = numpy.float64(math.exp(scale * x)), scale
    return ctx.y


@opaque_exp.backward
def _(ctx, g):
    return g * ctx.y * ctx.scale


def predict(params, x, activation, *, mode):
    layer, gate = params["layers"][0], params["gate"]
    h = activation(x @ layer.w + layer.b.astype(float) + numpy.arange(3.0))
    h, _ = fnad.lax.scan(lambda c, row: (halved_gradient(c + row), None), h[0], h[::-1])
    h = fnad.lax.fori_loop(0, gate.steps, lambda i, c: c * gate.gain, h)
    h = fnad.lax.cond(h.sum() > 0, np.sort, np.negative, h)
    count = fnad.lax.while_loop(lambda n: n < x[0, 0], lambda n: n + 1, 0)
    h = fnad.checkpoint(np.tanh)(h[None, 1:]) + straight_through(h[np.argmax(h)] * 7)
    y = opaque_exp(h.mean(), scale=0.25) + count + np.abs(params["phase"] * 1j).sum()
    return {"y": y, "extra": (h, None, mode.name, 2)}


def arguments():
    layer = Layer(numpy.linspace(-1, 1, 6).reshape(3, 2).T, numpy.float32([0.5, 0.25, -1]))
    params = collections.OrderedDict(
        layers=[layer], gate=Gate(0.9), phase=numpy.array([1 + 2j, -3j]), nothing=None
    )
    return params, numpy.array([[2.5, 1.0], [-1.0, 0.5]]), numpy.tanh


def graph():
    return fnad.trace(predict, *arguments(), mode=Mode.TEST, trainable_argnums=0)


def gradient(function, params, x):
    return fnad.grad(lambda p: function(p, x, numpy.tanh, mode=Mode.TEST)["y"])(params)
