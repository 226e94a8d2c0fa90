"""A script that hands every kind of transformed function to worker processes.

It is run as `__main__`, where pickle and cloudpickle differ most, and is also imported.
"""

import functools
import multiprocessing
import operator
import sys

import numpy as np

import fnad


def cube(x):
    return np.sum(x**3)


@fnad.jit
@fnad.grad
def decorated(x):
    return np.sum(x**3)


@functools.partial(fnad.jit, static_argnames="power")
def recursive(x, power=3):
    return x * recursive(x, power - 1) if power else 1.0


@fnad.custom_function(name="load_test_square")
def square(ctx, x):
    ctx.x = x
    return x * x


@square.backward
def _(ctx, g):
    return 5 * ctx.x * g  # Not the true derivative, so that the loss of the rule would show.


@fnad.custom_jvp
def exponential(x):
    return np.exp(x)


@exponential.defjvp
def _(primals, tangents):
    return exponential(*primals), 2 * exponential(*primals) * tangents[0]


def clip_forward(x):
    return cube(x), x


def clip_backward(x, g):
    return (np.clip(g * x, 0, 1),)


def seven_times(tangent, out, x):
    return 7 * np.sum(tangent)


clipped, sloped = fnad.custom_vjp(cube), fnad.custom_jvp(cube)
clipped.defvjp(clip_forward, clip_backward)
sloped.defjvps(seven_times)


class Model:
    def __init__(self, scale):
        self.scale = scale

    @fnad.jit
    def __call__(self, x):
        return self.scale * x

    @fnad.checkpoint
    def energy(self, x):
        return self.scale * cube(x)


X = np.linspace(0.5, 2, 4)
FUNCTIONS = {
    "decorated": decorated,
    "recursive": recursive,
    "stack": fnad.jit(fnad.vmap(fnad.value_and_grad(cube), in_axes=0)),
    "jacobians": fnad.jacfwd(fnad.jacrev(fnad.hessian(cube))),
    "checkpoint": fnad.grad(fnad.checkpoint(cube)),
    "autocast": fnad.autocast(cube, np.float16),
    "incremental": fnad.incremental(cube),
    "graph": fnad.trace(cube, X),
    "custom_function": fnad.jacrev(square),
    "custom_jvp": fnad.jit(fnad.jacfwd(exponential)),
    "custom_vjp under another name": fnad.grad(clipped),
    "defjvps under another name": fnad.grad(sloped),
    "method": fnad.grad(Model(3.0).energy),
    "object": Model(2.0),
    "fnad.numpy": fnad.vmap(fnad.numpy.sin),
}


def traces_of(function):
    function(X)
    return function.cache_info().misses


def main(method):
    functions = list(FUNCTIONS.values())
    want = [function(X) for function in functions]  # Workers start after this has compiled.
    if method == "joblib":
        import joblib

        functions.append(fnad.jit(lambda x: decorated(x) + exponential(x)))
        want.append(functions[-1](X))
        got = joblib.Parallel(2)(joblib.delayed(function)(X) for function in functions)
    else:
        with multiprocessing.get_context(method).Pool(1) as pool:
            got = pool.starmap_async(operator.call, [(f, X) for f in functions]).get(100)
            assert pool.apply(traces_of, [decorated]) == 1  # A worker keeps its compiled code.
            assert pool.apply(operator.getitem, [[decorated], 0]) is decorated
    np.testing.assert_equal(got, want)


if __name__ == "__main__":
    main(sys.argv[1])
