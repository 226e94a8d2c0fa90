"""Takes a program through a stack of transforms, and holds each layer to an oracle.

The oracle of the first layer is built from the program in real NumPy, and that of each later one
from the layer below, which has just been checked.
"""

import dataclasses
import re
import warnings
from dataclasses import dataclass

import numpy as np

import fnad
import fnad.numpy
from tests.fuzz.dialects import FNAD, NUMPY, data
from tests.fuzz.guards import Layout, guarded
from tests.fuzz.programs import Program, write_program
from tests.oracles import without_source

# The clear errors that docs/testing.md lists.
REFUSALS = re.compile("before reshaping|in a plain ndarray|not linear in its|bounds for uint")


@dataclass
class Case:
    program: Program
    stack: list
    layout: Layout
    seed: int

    def __repr__(self):
        types = [
            f"{np.result_type(x)}{list(np.shape(x))}" if np.ndim(x) else repr(x)
            for x in self.program.args
        ]
        stack = " then ".join(self.stack)
        return f"# {stack}, on {', '.join(types)}; {self.layout}\n{self.program.source}"


def draw_case(random):
    layers = ["jit", *["vmap", "vmap", "vjp", "vjp", "vjp", "jvp", "checkpoint"] * 2]
    stack = [random.choice(layers) for _ in range(random.choice([0, 0, 1, 1, 1, 1, 1, 2, 2, 3]))]
    if stack[-1:] in ([], ["checkpoint"]) or ("jit" not in stack and random.random() < 0.22):
        stack.append("jit")
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        program = write_program(random, order=stack.count("vjp") + stack.count("jvp"))
    return Case(program, stack, random.choice(list(Layout)), random.randrange(2**16))


def is_inexact(x):
    return np.result_type(x).kind in "fc"


def distance(a, b):
    """Zero between equal infinities and between NaNs, and infinite from them to all else."""
    a, b = np.asarray(a), np.asarray(b)
    same = (a == b) | ((a != a) & (b != b))
    if not is_inexact(b):
        return np.where(same, 0, np.inf)
    gap = np.abs(a.astype(complex) - b)
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def size_of(x):
    x = np.abs(np.asarray(x, complex))
    return 1 + x[np.isfinite(x)].max(initial=0)


def shifted(x, step):
    """With the type and layout of `x`, as that decides which reshapes are views."""
    return type(x)(x + step) if np.isscalar(x) else np.add(x, step, out=np.empty_like(x))


def pairing(xs, ys):
    return sum(np.sum(np.asarray(x, complex) * y).real for x, y in zip(xs, ys))


class Checker:
    """`excused` counts the disagreements that rounding or a kink can explain."""

    def __init__(self, case):
        self.epsilon, self.special = case.program.epsilon, case.program.special
        self.random, self.excused = np.random.default_rng(case.seed), 0
        self.noise, self.donates = None, case.seed % 4 == 0
        source = re.sub(r"(?m)^( *v\d+ = )(.*)$", r"\1rounded(\2)", case.program.source)
        namespaces = [dialect | {"rounded": self.rounded} for dialect in (NUMPY, FNAD)]
        for namespace in namespaces:
            exec(source, namespace)
        self.reference, program = (namespace["program"] for namespace in namespaces)
        # What a transform is not given stays a plain array, which could take no traced index.
        handle = lambda x: fnad.numpy.asarray(x) if type(x) is np.ndarray else x
        self.function = without_source(lambda *args: program(*map(handle, args)))
        self.args = list(case.program.args)

    def rounded(self, x):
        """`x` itself, but while `noise` is set, off by as much as another rounding could be."""
        if self.noise is None or not hasattr(x, "dtype") or x.dtype.kind not in "fc":
            return x
        error = self.noise.choice([-3, -2, 2, 3], x.shape) * np.finfo(x.dtype).eps
        return x + error.astype(x.dtype) * (1 + abs(fnad.lax.stop_gradient(x)))

    def with_noise(self, compute):
        for seed in range(6):
            self.noise = np.random.default_rng(seed)
            try:
                yield compute()
            finally:
                self.noise = None

    def agree(self, what, got, want, others, tolerance):
        """`others` are answers as good as `want`, and are computed only if `got` is far from it."""
        gaps = [distance(a, b) for a, b in zip(got, want, strict=True)]
        allowed = [tolerance * size_of(b) for b in want]
        if all(np.all(gap <= limit) for gap, limit in zip(gaps, allowed)):
            return
        for other in others:
            spreads = [distance(a, b).max(initial=0) for a, b in zip(other, want)]
            allowed = [max(limit, 10 * spread) for limit, spread in zip(allowed, spreads)]
        for number, (gap, limit) in enumerate(zip(gaps, allowed)):
            assert np.all(gap <= limit), (
                f"{what}: result {number} is\n{got[number]!r}, not\n{want[number]!r}"
            )
        self.excused += 1

    def same_values(self, what, got, compute):
        want = compute()
        types = [[(np.shape(x), np.result_type(x)) for x in side] for side in (got, want)]
        assert types[0] == types[1], f"{what}: the types are {types[0]}, not {types[1]}"
        self.agree(what, got, want, self.with_noise(compute), self.epsilon**0.7)

    def like(self, x, special=False):
        y = data(np.shape(x), np.result_type(x), self.random.integers(2**32), special)
        return y if isinstance(x, np.ndarray) else type(x)(y[()])

    def push(self, layer):
        if layer == "checkpoint":  # It does nothing until another transform is put on top.
            self.function = fnad.checkpoint(self.function)
            return
        self.function, self.args = getattr(self, layer)(self.function, self.reference, self.args)
        self.reference = self.function

    def jit(self, function, reference, args):
        compiled = fnad.jit(function)
        self.same_values("jit", compiled(*args), lambda: reference(*args))
        if self.donates:
            donating = fnad.jit(function, donate_argnums=range(len(args)))
            copies = [x.copy("K") if isinstance(x, np.ndarray) else x for x in args]
            self.same_values("donation", donating(*copies), lambda: reference(*args))
        return lambda *args: (function if self.noise else compiled)(*args), args

    def vmap(self, function, reference, args):
        random = self.random
        size = random.choice([1, 2, 3, 3, 4, 9] if np.size(args[0]) < 1000 else [2])
        axes = [
            int(random.integers(x.ndim + 1))
            if hasattr(x, "ndim") and random.random() < 0.7
            else None
            for x in args
        ]
        axes[0] = 0 if set(axes) == {None} else axes[0]
        other = lambda x, axis: x if axis is None else self.like(x, self.special)
        examples = [args, *[list(map(other, args, axes)) for _ in range(size - 1)]]
        stacked = [xs[0] if i is None else np.stack(xs, i) for *xs, i in zip(*examples, axes)]
        out_axis, chunk_size = random.choice([0, -1]), random.choice([None, None, None, 2])
        result = fnad.vmap(function, tuple(axes), int(out_axis), chunk_size=chunk_size)
        loop = lambda: [np.stack(ys, out_axis) for ys in zip(*[reference(*x) for x in examples])]
        self.same_values("vmap", result(*stacked), loop)
        return result, stacked

    def _partial(self, function, args):
        """Some inexact arguments, a direction in them, and the function of those alone."""
        inexact = [i for i, x in enumerate(args) if is_inexact(x)]
        chosen = [i for i in inexact if self.random.random() < 0.7] or inexact[:1]

        def of_chosen(function, args):
            def restricted(*xs):
                given = dict(zip(chosen, xs))
                outs = function(*[given.get(i, x) for i, x in enumerate(args)])
                return [y for y in outs if is_inexact(y)]

            return restricted

        return chosen, [self.like(args[i]) for i in chosen], of_chosen

    def _check_slopes(self, slopes, reference, xs, tangents):
        if self.epsilon > 1e-6:  # Half precision leaves no digits for a difference.
            return
        step = self.epsilon ** (1 / 3) / 4

        def difference(ahead, behind):
            moved = lambda h: [shifted(x, h * t) for x, t in zip(xs, tangents)]
            pairs = zip(reference(*moved(ahead)), reference(*moved(behind)))
            return [(np.asarray(a, complex) - b) / (ahead - behind) for a, b in pairs]

        spans = [(step, 0), (0, -step), (step / 30, -step / 30), (3 * step, -3 * step)]
        others = (difference(*span) for span in spans)
        # A function that is not finite has no slope to compare.
        want = [np.where(np.isfinite(b), b, a) for a, b in zip(slopes, difference(step, -step))]
        self.agree("slopes", slopes, want, others, self.epsilon**0.3)

    def jvp(self, function, reference, args):
        chosen, tangents, of_chosen = self._partial(function, args)

        def result(*args):
            xs = [args[i] for i in chosen]
            outs, slopes = fnad.jvp(of_chosen(function, args), xs, tangents)
            return *outs, *slopes

        got, xs = result(*args), [args[i] for i in chosen]
        count, oracle = len(got) // 2, of_chosen(reference, args)
        self.same_values("jvp", got[:count], lambda: oracle(*xs))
        self._check_slopes(got[count:], oracle, xs, tangents)
        return result, args

    def vjp(self, function, reference, args):
        chosen, tangents, of_chosen = self._partial(function, args)
        xs, oracle = [args[i] for i in chosen], of_chosen(reference, args)
        weights = list(map(self.like, oracle(*xs)))

        def result(*args):
            outs, pullback = fnad.vjp(of_chosen(function, args), *[args[i] for i in chosen])
            return *outs[:1], *pullback(weights)

        got = result(*args)
        gradients = got[-len(xs) :]
        self.same_values("vjp", got[: -len(xs)], lambda: oracle(*xs)[:1])
        for g, x in zip(gradients, xs):
            assert (g.shape, g.dtype) == (np.shape(x), np.result_type(x)), "a gradient's type"
        forward = lambda: fnad.jvp(of_chosen(function, args), xs, tangents)[1]
        slopes = forward()
        self._check_slopes(slopes, oracle, xs, tangents)
        scale = 1 + pairing(map(np.abs, [*slopes, *gradients]), map(np.abs, weights + tangents))
        self.agree(
            "reverse against forward",
            [pairing(gradients, tangents) / scale],
            [pairing(weights, slopes) / scale],
            self.with_noise(lambda: [pairing(weights, forward()) / scale]),
            self.epsilon**0.7,
        )
        return result, args


def check(case):
    """Raises if fnad is wrong. Returns "agreed", "excused" or "refused"."""
    checker = Checker(case)
    with guarded(case.layout), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            for layer in case.stack:
                checker.push(layer)
        except fnad.errors.FnadError as error:
            if not REFUSALS.search(str(error)):
                raise
            return "refused"
    return "excused" if checker.excused else "agreed"


def simpler(case):
    """Cases with one layer, one statement or one result less."""
    for i in range(len(case.stack)):
        yield dataclasses.replace(case, stack=case.stack[:i] + case.stack[i + 1 :])
    source = case.program.source
    parts = [*re.compile(r" \w+,").finditer(source, source.rindex("return"))]
    for depth in (4, 8, 12):
        parts += re.finditer(rf"(?m)^ {{{depth}}}(?!return| ).*\n( {{{depth + 1}}}.*\n)*", source)
    for part in parts:
        shorter = source[: part.start()] + source[part.end() :]
        yield dataclasses.replace(case, program=dataclasses.replace(case.program, source=shorter))
