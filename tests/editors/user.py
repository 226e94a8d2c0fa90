"""Code for a checker to read. It must report each line that is marked, and no other."""

from typing import assert_type

import numpy
from numpy.typing import NDArray

import fnad
import fnad.numpy as np
from fnad.scipy import special, stats
from fnad.scipy.sparse.linalg import spsolve

Vector = NDArray[numpy.float64]


def loss(w: Vector, x: Vector, *, decay: float = 0.0) -> float:
    return float(np.sum(np.tanh(w * x)) + decay * np.linalg.norm(w))


@fnad.jit(static_argnames="n")
def repeated(x: Vector, n: int) -> Vector:
    return np.tile(x, n)


@fnad.custom_function
def scaled(ctx: object, x: Vector, factor: float) -> Vector:
    return x * factor


class Model:
    @fnad.jit
    def predict(self, x: Vector) -> Vector:
        return x


def use(x: Vector) -> None:
    assert_type(fnad.jit(loss)(x, x, decay=0.1), float)
    assert_type(fnad.value_and_grad(loss)(x, x)[0], float)
    assert_type(repeated(x, 2), Vector)
    assert_type(Model().predict(x), Vector)
    assert_type(scaled(x, 2.0), Vector)
    assert_type(fnad.incremental(loss).stats.executed, int)
    fnad.jit(fnad.vmap(fnad.grad(loss)))(x, x, decay=0.1)
    print(repeated.cache_info().hits, scaled.n_inputs, fnad.vjp(loss, x, x))
    print(np.fft.rfft(x), np.random.default_rng(0).normal(), np.pi, np.polynomial.Polynomial)
    print(special.gammaln(x), stats.norm.logpdf(x), fnad.scipy.linalg.solve(x, x), spsolve)

    np.tahn(x)  # wrong
    np.linalg.slove(x, x)  # wrong
    np.random.nromal()  # wrong
    np.zeros(3, dtpye=float)  # wrong
    special.gammanl(x)  # wrong
    fnad.scipy.optimize.minimise(loss)  # wrong
    print(fnad.scipy.optimise)  # wrong
    fnad.gard(loss)  # wrong
    fnad.lax.scna(loss)  # wrong
    fnad.jit(loss, static_argnum=1)  # wrong
    fnad.jit(loss)(x)  # wrong
    fnad.grad(loss)(x, x, decya=0.1)  # wrong
    fnad.jit(fnad.vmap(fnad.grad(loss)))(x, x, x)  # wrong
    fnad.value_and_grad(loss)(x, "x")  # wrong
    fnad.hessian(loss)(x)  # wrong
    fnad.checkpoint(loss)(x)  # wrong
    fnad.incremental(loss)(x)  # wrong
    fnad.custom_vjp(loss)(x)  # wrong
    fnad.no_grad()(loss)(x)  # wrong
    fnad.vjp(loss, x)  # wrong
    repeated(x, m=2)  # wrong
    scaled(x)  # wrong
    Model().predict(x, x)  # wrong
