"""`fnad.lax` as plain Python, to compare with. Carries are copied, as a loop's are."""

import copy

import numpy as np


def fori_loop(lower, upper, body, val, checkpoint=False):
    val = copy.deepcopy(val)
    for i in range(lower, upper):
        val = body(i, val)
    return val


def while_loop(test, body, val, checkpoint=False):
    val = copy.deepcopy(val)
    while test(val):
        val = body(val)
    return val


def scan(step, carry, xs, reverse=False, checkpoint=False):
    carry, ys = copy.deepcopy(carry), [None] * len(xs)
    for k in range(len(xs))[:: -1 if reverse else 1]:
        carry, y = step(carry, xs[k])
        ys[k] = copy.deepcopy(y)
    return carry, np.stack(ys)


def map(f, xs):
    return np.stack([f(x) for x in xs])


def cond(pred, yes, no, *operands):
    return (yes if pred else no)(*operands)
