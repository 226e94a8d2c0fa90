"""Holds a random Python program, under each transform, to its plain run and finite differences."""

import dataclasses
import linecache
import re
import warnings

import numpy as np

import fnad
from fnad import errors
from tests.fuzz.python_sources import OUTSIDE, PRELUDE, SourceWriter

REFUSALS = errors.TracedValueError, errors.UnsupportedError, errors.MutationError
# Longer programs are few, but would take most of the time.
MOST_LINES = 35
# Where a call would fail in two ways, compiled code may meet either first.
RAISED = "an error of the program's own"


@dataclasses.dataclass
class Case:
    source: str
    has_effects: bool
    seed: int

    def __str__(self):
        return self.source


def draw_case(random):
    has_effects = random.random() < 0.4
    sources = iter(SourceWriter(random, has_effects).function, None)
    source = next(each for each in sources if each.count("\n") <= MOST_LINES)
    return Case(source, has_effects, random.getrandbits(32))


def simpler(case):
    """Cases with one statement or clause less, or with a block in the place of its statement."""
    source = case.source
    for depth in (4, 8, 12, 16):
        for part in re.finditer(rf"(?m)^ {{{depth}}}(?! ).*\n(( {{{depth + 1}}}.*\n)*)", source):
            for kept in {"", re.sub(r"(?m)^    ", "", part[1])}:
                yield dataclasses.replace(
                    case, source=source[: part.start()] + kept + source[part.end() :]
                )


def total(results):
    """One number that depends on all the results."""
    weighed = [
        np.sum(y * np.cos(np.arange(np.size(y)) + i).reshape(np.shape(y)))
        for i, y in enumerate(results)
    ]
    return sum(weighed)


def compiled(source):
    """As a notebook compiles a cell: it has no file, but its lines are kept."""
    name = f"<program {hash(source)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    return compile(source, name, "exec")


exec(compiled(PRELUDE), HELPERS := {"__name__": __name__})


class Runner:
    """Each run gets a new copy of the module, and so of the state outside the function."""

    def __init__(self, case):
        self.code = compiled(case.source)
        random = np.random.default_rng(case.seed)
        self.points, self.direction = random.uniform(-1, 1, (2, 6)), random.normal(size=6)
        self.integers = random.integers(0, 7, 2).tolist()

    def calls(self, transform, shift=0.0, count=2):
        """For each call in turn, its results and then all that it can change, or else its error."""
        module = {**HELPERS}
        exec(OUTSIDE, module)
        exec(self.code, module)
        function, found = transform(module["program"]), []
        for x, k in zip(self.points[:count] + shift * self.direction, self.integers):
            try:
                results = function(x, k)
            except (AssertionError, ValueError) as error:
                if not re.search("unstable|math domain|nonnegative input", str(error)):
                    raise
                return [*found, RAISED]
            world, next_draw = module["WORLD"], module["RNG"].random()
            state = [x, world.position.copy(), world.speed, list(module["HISTORY"]), next_draw]
            found.append((results, state))
        return found


def difference(got, want, tolerance):
    """What is wrong with `got`, if anything."""
    if isinstance(got, str) or isinstance(want, str):
        return got != want and f"{got!r} for {want!r}"
    if isinstance(want, list | tuple):
        if len(got) != len(want):
            return f"{got!r} for {want!r}"
        found = (difference(*pair, tolerance) for pair in zip(got, want))
        return next((f"[{i}]{text}" for i, text in enumerate(found) if text), False)
    is_same = np.shape(got) == np.shape(want) and np.allclose(got, want, tolerance, tolerance)
    return not is_same and f": {got!r} for {want!r}"


def scalar(program):
    return lambda x, k: total(program(x, k))


class Checker:
    def __init__(self, case):
        self.run, self.has_effects, self.seed = Runner(case), case.has_effects, case.seed
        self.is_excused = False

    def agree(self, what, got, compute, tolerance=1e-9):
        """`compute(shift)` is the oracle. A result is excused if that is changed by rounding."""
        if problem := difference(got, want := compute(0.0), tolerance):
            is_sensitive = any(difference(compute(h), want, tolerance) for h in (1e-14, -1e-14))
            assert is_sensitive, f"{what}: {problem}"
            self.is_excused = True

    def same(self, what, transform, oracle):
        self.agree(what, self.run.calls(transform), lambda shift: self.run.calls(oracle, shift))

    def slope(self):
        direction = self.run.direction
        of_copy = lambda f: lambda x, k: fnad.grad(scalar(f))(x.copy(), k) @ direction
        (got,) = self.run.calls(of_copy, count=1)

        def by_differences(step):
            ends = [self.run.calls(scalar, h, count=1)[0] for h in (step, -step)]
            return np.nan if str in map(type, ends) else (ends[0][0] - ends[1][0]) / (2 * step)

        if not isinstance(got, str) and difference(got[0], want := by_differences(1e-6), 1e-6):
            # With a jump or a sharp bend nearby, the difference depends on the step.
            others = by_differences(1e-7), by_differences(1e-5)
            assert any(difference(x, want, 1e-6) for x in others), f"slope: {got[0]} for {want}"
            self.is_excused = True

    def check(self):
        """Compiling takes most of the time, so each program gets one of the checks that need it."""
        direction, with_gradient = self.run.direction, lambda f: fnad.value_and_grad(scalar(f))
        along = lambda f: lambda x, k: fnad.jvp(lambda x: scalar(f)(x, k), (x,), (direction,))
        batch = lambda x: np.stack([x, -x, x[::-1]])
        mapped = lambda f: lambda x, k: fnad.vmap(with_gradient(f), (0, None))(batch(x), k)
        looped = lambda f: lambda x, k: [*zip(*[with_gradient(f)(y, k) for y in batch(x)])]
        self.same("grad", lambda f: lambda x, k: with_gradient(f)(x, k)[0], scalar)
        self.slope()
        projected = lambda value, gradient: (value, gradient @ direction)
        self.same("jvp", along, lambda f: lambda x, k: projected(*with_gradient(f)(x, k)))
        checks = [
            ("jit", fnad.jit, lambda f: f),
            ("jit", fnad.jit, lambda f: f),
            ("jit of grad", lambda f: fnad.jit(with_gradient(f)), with_gradient),
            ("jit of jvp", lambda f: fnad.jit(along(f)), along),
            ("grad of jit", lambda f: with_gradient(fnad.jit(f)), with_gradient),
            ("vmap of grad", mapped, looped),
            ("jit of vmap of grad", lambda f: fnad.jit(mapped(f)), looped),
        ]
        self.same(*checks[self.seed % (5 if self.has_effects else 7)])


def check(case):
    """Raises if fnad is wrong. Returns "agreed", "excused" or "refused"."""
    checker = Checker(case)
    checker.run.calls(lambda f: f)  # A program that has been shrunk may not be valid.
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.filterwarnings("error", "A draw .* cannot be made anew")
            checker.check()
    except (*REFUSALS, UserWarning) as error:
        return "refused: " + str(error).partition("\n")[0]
    return "excused" if checker.is_excused else "agreed"
