"""Research programs that run unchanged on fnad and on JAX.

Each takes the library and its NumPy-like module, and returns a tuple of arrays.
"""

import functools
import itertools
import math

import numpy as onp
from numpy.random import default_rng

PROGRAMS = {}


def program(function):
    return PROGRAMS.setdefault(function.__name__, function)


def at(ad, x):
    """The two libraries' spellings of an updated copy."""
    return x.at if ad.__name__ == "jax" else ad.at(x)


def _standardize(a):
    return (a - a.mean(0)) / a.std(0)


def _mlp_init(rng, sizes):
    return [
        {"w": rng.normal(size=(m, n)) / math.sqrt(m), "b": 0.1 * rng.normal(size=n)}
        for m, n in itertools.pairwise(sizes)
    ]


def _mlp(params, x, act):
    for layer in params[:-1]:
        x = act(x @ layer["w"] + layer["b"])
    return x @ params[-1]["w"] + params[-1]["b"]


def _flat(ad, np, tree):
    return np.concatenate([np.ravel(leaf) for leaf in ad.tree.leaves(tree)])


@program
def gp(ad, np):
    """GP regression on the diabetes data: type-II maximum likelihood by scipy.optimize."""
    from scipy.optimize import minimize
    from sklearn.datasets import load_diabetes

    X, y = load_diabetes(return_X_y=True)
    X, y = _standardize(X[:, [2, 3, 8]]), _standardize(y)
    Xs, X, y = X[80:90], X[:80], y[:80]
    sla = ad.scipy.linalg

    def kernel(theta, A, B):
        d = (A[:, None, :] - B[None, :, :]) / np.exp(theta[:3])
        return np.exp(2 * theta[3] - 0.5 * np.sum(d**2, axis=-1))

    def factor(theta):
        return np.linalg.cholesky(kernel(theta, X, X) + np.exp(2 * theta[4]) * np.eye(len(X)))

    def objective(theta):
        L = factor(theta)
        alpha = sla.cho_solve((L, True), y)
        return 0.5 * y @ alpha + np.sum(np.log(np.diag(L))) + 0.5 * np.sum(theta**2)

    vg, hess = ad.jit(ad.value_and_grad(objective)), ad.jit(ad.hessian(objective))
    v0, g0 = vg(onp.zeros(5))
    theta = minimize(vg, onp.zeros(5), jac=True, method="L-BFGS-B").x
    for _ in range(3):  # Newton polish: the answer must not depend on the stopping rule
        theta = theta - onp.linalg.solve(hess(theta), vg(theta)[1])

    @ad.jit
    def predict(theta):
        L, Ks = factor(theta), kernel(theta, X, Xs)
        V = sla.solve_triangular(L, Ks, lower=True)
        return Ks.T @ sla.cho_solve((L, True), y), np.exp(2 * theta[3]) - np.sum(V**2, axis=0)

    return (v0, g0, theta, vg(theta)[0], hess(theta), *predict(theta))


@program
def hmc(ad, np):
    """Four HMC chains for logistic regression, and the step-size gradient of the energy error."""
    from sklearn.datasets import load_breast_cancer

    X, y = load_breast_cancer(return_X_y=True)
    X, y = _standardize(X[::4, :5]), y[::4].astype(float)
    rng = default_rng(2)
    q0, ps = 0.3 * rng.normal(size=(4, 5)), rng.normal(size=(4, 15, 5))
    log_us = onp.log(rng.random((4, 15)))

    def U(q):
        z = X @ q
        return np.sum(ad.nn.softplus(z) - y * z) + 0.5 * q @ q

    def leapfrog(q, p, eps):
        def body(_, s):
            q, p = s
            p = p - 0.5 * eps * ad.grad(U)(q)
            q = q + eps * p
            return q, p - 0.5 * eps * ad.grad(U)(q)

        q1, p1 = ad.lax.fori_loop(0, 8, body, (q, p))
        return q1, U(q1) + 0.5 * p1 @ p1 - U(q) - 0.5 * p @ p

    def chain(q, ps, log_us):
        def transition(q, noise):
            q1, dH = leapfrog(q, noise[0], 0.15)
            accept = noise[1] < -dH
            q = ad.lax.cond(accept, lambda: q1, lambda: q)
            return q, (q, accept)

        return ad.lax.scan(transition, q, (ps, log_us))[1]

    draws, accepted = ad.jit(ad.vmap(chain))(q0, ps, log_us)
    d_eps = ad.jit(ad.grad(lambda eps: leapfrog(q0[0], ps[0, 0], eps)[1] ** 2))(0.05)
    return draws, np.sum(accepted, axis=1) / 15, d_eps


@program
def pinn(ad, np):
    """Poisson PINN: third derivatives, with the Laplacian computed in two ways."""
    rng = default_rng(4)
    params, pts = _mlp_init(rng, [2, 12, 12, 1]), rng.random((32, 2))

    def u(params, x):
        return np.prod(x * (1 - x)) * _mlp(params, x, np.tanh)[0]

    def laplacian(params, x):
        return np.trace(ad.hessian(u, argnums=1)(params, x))

    def laplacian_linearized(params, x):
        _, hvp = ad.linearize(ad.grad(lambda x: u(params, x)), x)
        return sum(hvp(e)[i] for i, e in enumerate(np.eye(2)))

    def loss(params):
        source = -2 * np.pi**2 * np.sin(np.pi * pts).prod(axis=1)
        return np.mean((ad.vmap(laplacian, (None, 0))(params, pts) - source) ** 2)

    vg = ad.jit(ad.value_and_grad(loss))
    v0, g0 = vg(params)
    for _ in range(10):
        params = ad.tree.map(lambda p, g: p - 2e-3 * g, params, vg(params)[1])
    lap = ad.jit(ad.vmap(laplacian_linearized, (None, 0)))(params, pts)
    return v0, _flat(ad, np, g0), vg(params)[0], lap


@program
def transformer(ad, np):
    """Two causal pre-norm blocks, scanned over stacked weights, with tied embeddings."""
    rng = default_rng(7)
    V, T, D, H, L = 11, 8, 16, 2, 2
    tokens = rng.integers(0, V, (4, T + 1))

    def w(*shape):
        return 0.25 * rng.normal(size=shape)

    params = {
        "embed": w(V, D),
        "pos": w(T, D),
        "blocks": {
            "qkv": w(L, D, 3 * D),
            "out": w(L, H, D // H, D),
            "up": w(L, D, 32),
            "down": w(L, 32, D),
        },
    }

    def norm(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def block(x, p):
        q, k, v = (a.reshape(*a.shape[:2], H, -1) for a in np.split(norm(x) @ p["qkv"], 3, axis=-1))
        scores = np.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(D // H)
        att = ad.nn.softmax(
            np.where(np.tril(np.ones((T, T), dtype=bool)), scores, -np.inf), axis=-1
        )
        x = x + np.einsum("bhqk,bkhd,hde->bqe", att, v, p["out"])
        return x + ad.nn.gelu(norm(x) @ p["up"]) @ p["down"], att  # JAX's default: tanh form

    def loss(params):
        x, att = ad.lax.scan(
            block, params["embed"][tokens[:, :-1]] + params["pos"], params["blocks"]
        )
        logp = ad.nn.log_softmax(np.einsum("...d,vd->...v", norm(x), params["embed"]))
        return -np.mean(np.sum(logp * ad.nn.one_hot(tokens[:, 1:], V), -1)), att

    (v, att), g = ad.jit(ad.value_and_grad(loss, has_aux=True))(params)
    return v, att, g["embed"], g["pos"], _flat(ad, np, g["blocks"])


@program
def implicit(ad, np):
    """Deep equilibrium layer (custom_vjp + while_loop) and Kepler's equation (custom_jvp)."""
    rng = default_rng(12)
    W = rng.normal(size=(6, 6))
    params = {"W": 0.6 * W / onp.linalg.norm(W, 2), "U": rng.normal(size=(6, 3))}
    xs = rng.normal(size=(5, 3))

    def iterate(f, z):
        def unfinished(s):
            return (np.max(np.abs(s[0] - s[1])) > 1e-13) & (s[2] < 500)

        return ad.lax.while_loop(unfinished, lambda s: (s[1], f(s[1]), s[2] + 1), (z, f(z), 0))[1]

    @functools.partial(ad.custom_vjp, nondiff_argnums=(0,))
    def fixed_point(f, a, z0):
        return iterate(lambda z: f(a, z), z0)

    def fwd(f, a, z0):
        z = fixed_point(f, a, z0)
        return z, (a, z)

    def bwd(f, res, z_bar):
        _, pull = ad.vjp(f, *res)
        return pull(iterate(lambda u: z_bar + pull(u)[1], z_bar))[0], np.zeros_like(z_bar)

    fixed_point.defvjp(fwd, bwd)

    def cell(a, z):
        return np.tanh(a[0]["W"] @ z + a[0]["U"] @ a[1])

    def loss(params, xs):
        zs = ad.vmap(lambda x: fixed_point(cell, (params, x), np.zeros(6)))(xs)
        return np.sum((zs - 0.3) ** 2)

    @ad.custom_jvp
    def kepler(M, e):
        return iterate(lambda E: E - (E - e * np.sin(E) - M) / (1 - e * np.cos(E)), M)

    @kepler.defjvp
    def kepler_jvp(primals, tangents):
        E = kepler(*primals)
        return E, (tangents[0] + np.sin(E) * tangents[1]) / (1 - primals[1] * np.cos(E))

    v, (g, g_x) = ad.jit(ad.value_and_grad(loss, (0, 1)))(params, xs)
    second = ad.jit(ad.vmap(ad.grad(ad.grad(kepler, 1), 1), (0, None)))(
        onp.linspace(0.3, 3, 5), 0.4
    )
    return v, g["W"], g["U"], g_x, second


@program
def maml(ad, np):
    """Gradients through three steps of descent, for tasks that are batched on different axes."""
    rng = default_rng(2)
    params = _mlp_init(rng, [1, 8, 1])
    tasks = {"x": rng.normal(size=(4, 6, 1)), "y": rng.normal(size=(6, 4, 1)), "rate": 0.1}

    def loss(params, task):
        return np.mean((_mlp(params, task["x"], ad.nn.relu) - task["y"]) ** 2)

    def adapted_loss(params, task):
        def descend(params, _):
            grads = ad.grad(loss)(params, task)
            return ad.tree.map(lambda p, g: p - task["rate"] * g, params, grads), None

        return loss(ad.lax.scan(descend, params, length=3)[0], task)

    each = ad.vmap(adapted_loss, (None, {"x": 0, "y": 1, "rate": None}))
    value, grads = ad.jit(ad.value_and_grad(lambda params: each(params, tasks).mean()))(params)
    return value, _flat(ad, np, grads)


@program
def variational_autoencoder(ad, np):
    """A whole training loop compiled as one, with keys for minibatches and for the noise."""
    random = ad.random
    key, *keys = random.split(random.key(0), 4)
    data = random.bernoulli(keys[0], 0.4, (10, 6)).astype(float)
    params = 0.3 * random.normal(keys[1], (6, 4)), random.uniform(keys[2], (2, 6), minval=-1)

    def bound(params, x, key):
        mean, log_var = np.split(x @ params[0], 2)
        logits = (mean + np.exp(log_var / 2) * random.normal(key, mean.shape)) @ params[1]
        divergence = 0.5 * np.sum(mean**2 + np.exp(log_var) - 1 - log_var)
        return np.sum(x * logits - np.logaddexp(0, logits)) - divergence

    def step(i, params):
        for_rows, for_noise = random.split(random.fold_in(key, i))
        batch = np.take(data, random.permutation(for_rows, 10)[:4], axis=0)
        each = ad.vmap(ad.grad(bound), (None, 0, 0))(params, batch, random.split(for_noise, 4))
        return tuple(p + 0.1 * g.mean(0) for p, g in zip(params, each))

    return ad.jit(lambda params: ad.lax.fori_loop(0, 5, step, params))(params)


@program
def random_field(ad, np):
    """A linear-chain CRF: marginals as gradients over ragged sequences, and Viterbi paths."""
    rng = default_rng(10)
    scores, moves, lengths = rng.normal(size=(3, 6, 4)), rng.normal(size=(4, 4)), [6, 3, 5]
    logsumexp = ad.scipy.special.logsumexp

    def log_partition(scores, length):
        def step(alpha, item):
            score, position = item
            onward = logsumexp(alpha[:, None] + moves, 0) + score
            return np.where(position < length, onward, alpha), ()

        return logsumexp(ad.lax.scan(step, scores[0], (scores[1:], np.arange(1, 6)))[0])

    def best_path(scores):
        def step(best, score):
            options = best[:, None] + moves
            return options.max(0) + score, options.argmax(0)

        best, pointers = ad.lax.scan(step, scores[0], scores[1:])
        return ad.lax.scan(lambda tag, row: (row[tag], tag), best.argmax(), pointers, reverse=True)

    marginals = ad.jit(ad.vmap(ad.grad(log_partition)))(scores, np.array(lengths))
    return marginals, *ad.vmap(best_path)(scores)


@program
def graph_attention(ad, np):
    """A softmax over each node's incoming edges, from segment maxima and sums."""
    rng = default_rng(11)
    edges, features, weights = rng.integers(0, 6, (2, 14)), *rng.normal(size=(2, 6, 6))

    def loss(weights, senders, receivers):
        h = features @ weights
        scores = np.sum(h[senders] * h[receivers], -1) / 10
        top = at(ad, np.full(6, -np.inf))[receivers].max(scores)
        shares = np.exp(scores - ad.lax.stop_gradient(top)[receivers])
        shares /= at(ad, np.zeros(6))[receivers].add(shares)[receivers]
        h = at(ad, np.zeros_like(h))[receivers].add(shares[:, None] * h[senders])
        return np.sum(np.tanh(h))

    return ad.jit(ad.value_and_grad(loss))(weights, *edges)
