"""Writes random Python of the kind that a researcher does: it never mentions fnad.

Each value passes through a sine or is damped, so that a program is seldom chaotic.
"""

import textwrap

# What each program may use.
PRELUDE = """\
import dataclasses
import math
import numpy as np

TABLE = np.cos(np.arange(6.0))

@dataclasses.dataclass
class Body:
    position: np.ndarray
    speed: float = 0.0

    def push(self, force):
        self.speed = 0.5 * self.speed + force
        self.position[0] += 0.25 * self.speed

    @property
    def energy(self):
        return math.sin(self.speed * self.position[0])

class Unstable(ValueError):
    pass

def damp(out, factor):
    for i in range(len(out)):
        out[i] *= 0.5 + 0.25 * factor

def first_above(values, level):
    for value in values:
        if value > level:
            return value
    return 0.5 * level

def pairs(values):
    for i in range(1, len(values)):
        yield values[i - 1], values[i]
"""
# These keep their state between calls.
OUTSIDE = """\
WORLD = Body(np.ones(2), 0.25)
HISTORY = []
RNG = np.random.default_rng(0)
"""
START = """\
s, t, n = x[0] * 0.5, 0.25, 0
a, m = np.zeros(6), np.outer(x[:3], x[2:])
v, w, b = a[1:4], m[1], np.cos(x)
body, totals, items = Body(np.array([x[1], 1.0])), {"p": 0.0, "q": x[2]}, [0.5]
"""
RESULTS = ["s", "t", "n", "a", "m", "v", "b", "body.position", "body.speed", 'totals["p"]']
RESULTS += ['totals["q"]', "np.sum(items)", "items[-1]", "len(items)"]
LENGTHS = {"x": 6, "a": 6, "b": 6, "TABLE": 6, "v": 3, "w": 4}


class SourceWriter:
    """With `has_effects`, the program changes what is outside it, and may raise."""

    def __init__(self, random, has_effects):
        self.random, self.has_effects = random, has_effects
        # The variables of the loops that are open.
        self.counters, self.elements = [], []
        self.loops = self.names = 0

    def pick(self, *forms):
        """One of `forms`, with each `{name}` in it replaced by what that method gives."""
        return self.random.choice(forms).format_map(self)

    def __getitem__(self, name):
        return getattr(self, name)()

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    # Expressions.

    def level(self):
        return f"{self.random.uniform(-0.6, 0.6):.3f}"

    def integer(self):
        return self.pick(*self.counters * 3, "k", "n", "1", "2", "int(3 * abs({atom}) + 0.31)")

    def index(self, length):
        forms = [f"({{integer}} + {self.random.randrange(3)}) % {length}", "0", "-1"]
        return self.pick(*forms, f"-1 - {{integer}} % {length}")

    def element(self, names=tuple(LENGTHS)):
        name = self.random.choice(names)
        return f"{name}[{self.index(LENGTHS[name])}]"

    def target(self):
        cell = f"m[{self.index(3)}{self.pick(', ', '][')}{self.index(4)}]"
        own = self.element(("a", "a", "b", "v", "w"))
        forms = ["s", "s", "t", own, own, cell, "body.speed", 'totals["p"]', "body.position[1]"]
        return self.pick(*forms, *[self.element(("x",)), "WORLD.speed"] * self.has_effects)

    def atom(self):
        forms = ["s", "t", "{element}", "{element}", "body.speed", 'totals["q"]', "items[-1]"]
        return self.pick(*forms, *self.elements * 2, "{target}")

    def number(self):
        forms = ["{atom} * {atom}", "{atom} - 0.5 * {atom}", "{atom} + 0.1 * {integer}", "{level}"]
        forms += ["math.cos({atom})", "float({atom})", "max({atom}, {level})", "body.energy"]
        forms += ["{atom} if {condition} else {atom}", "first_above({vector}, {level})"]
        forms += ["{vector}.sum()", "sum(0.3 * u for u in {vector})", "math.hypot({atom}, 0.5)"]
        forms += ["np.dot(v, m[:, {integer} % 4])", "np.array([{atom}, {atom}]).prod()"]
        forms += ["sum(u * z for u, z in pairs(v))", "a[: {integer}].sum()", "b[b > {level}].sum()"]
        forms += ["{atom} + RNG.normal()", "{atom} + WORLD.energy"] * self.has_effects
        return self.pick("np.sin(%s)", "math.sin(%s)") % self.pick(*forms)

    def vector(self):
        return self.pick("x", "a", "b", "v", "w", "a[::-2]", "m[:, 1]", "(b * {atom})")

    def comparison(self):
        forms = ["{atom} > {level}", "{atom} < {level}", "-0.713 < {atom} < {level}"]
        return self.pick(*forms * 2, "{integer} % 2 == 0", "{integer} > 1", "(b > {level}).any()")

    def condition(self):
        forms = ["{comparison} and {comparison}", "{comparison} or not {comparison}"]
        return self.pick(*forms, *["{comparison}"] * 4)

    # Statements.

    def simple(self):
        forms = ["{target} = {number}"] * 4 + ["{target} += 0.3 * {number}"] * 3
        forms += ["n += 1", "n = {integer} % 5", "s, t = t, s", "items.append({number})"]
        forms += ["b = np.sin(b + {number})", "a[1:] = 0.5 * (a[:-1] + b[1:])", "v += {number}"]
        forms += ["m[{integer} % 3] = np.sin(b[:4])", "a[a > {level}] *= 0.5", "m.T[2] *= {number}"]
        forms += ["damp(v, {number})", "damp(m[{integer} % 3], {number})", "body.push({number})"]
        forms += ["np.multiply(b, {number}, out=a)", "a[: {integer}] += 0.3 * {number}"]
        forms += ["b = np.array([np.sin(u + s) for u in b])", "a[0], a[5] = a[5], {number}"]
        forms += ["items += [{number}, {number}]", "body = Body(body.position * 0.5, {number})"]
        effects = ["WORLD.push({number})", "HISTORY.append({number} + x[0])", "x *= 0.9"]
        effects += [
            "assert {atom} < 0.97, 'unstable'",
            "HISTORY.append(math.sqrt({number} + 0.95) + x[0])",
        ]
        return self.pick(*forms, *effects * self.has_effects)

    def jump(self):
        forms = ["break", "break", "continue"] * bool(self.loops) + ["return RESULTS"]
        return self.pick(
            *forms,
            *["raise Unstable('unstable')"] * self.has_effects * (self.random.random() < 0.3),
        )

    def block(self, depth):
        statements = [self.statement(depth) for _ in range(self.random.randint(1, 3))]
        return textwrap.indent("\n".join(statements), "    ")

    def statement(self, depth):
        kinds = [self.branch, self.branch, self.loop, self.loop, self.early_exit, self.other]
        is_compound = depth < 3 and self.random.random() < 0.6 - 0.13 * depth
        return self.random.choice(kinds)(depth + 1) if is_compound else self.simple()

    def branch(self, depth):
        lines = [f"if {self.condition()}:", self.block(depth)]
        if self.random.random() < 0.2:
            lines += [f"elif {self.condition()}:", self.block(depth)]
        if self.random.random() < 0.5:
            lines += ["else:", self.block(depth)]
        return "\n".join(lines)

    def early_exit(self, depth):
        return f"if {self.condition()}:\n{self.block(3)}\n    {self.jump()}"

    def other(self, depth):
        name = self.fresh("f")
        forms = [
            f"try:\n{self.block(depth)}\nfinally:\n    {self.simple()}",
            f'with np.errstate(all="ignore"):\n{self.block(depth)}',
            f"def {name}(u):\n    nonlocal s\n    s = np.sin(s + u)\n{name}({self.number()})",
            f"if {self.condition()}:\n    {name} = {self.number()}\nelse:\n    {name} = None\n"
            f"if {name} is not None:\n    s = {name}",
        ]
        return self.random.choice(forms)

    def loop(self, depth):
        i, u = self.fresh("i"), self.fresh("u")
        header, counters, elements = self.random.choice(
            [
                (f"for {i} in range({self.pick('2', '5', '6', 'k', '{integer} % 7')}):", [i], []),
                (f"for {i} in range({self.pick('1, 7', '5, -1, -1', 'k, 9, 2')}):", [i], []),
                (f"for {u} in {self.vector()}:", [], [u]),
                (f"for {i}, {u} in enumerate({self.vector()}):", [i], [u]),
                (f"for {i}, {u} in zip(range(5), reversed(b)):", [i], [u]),
                (f"for {u} in [{self.number()}, 0.5]:", [], [u]),
                (f"{i} = 0\nwhile {i} < 6 and {self.comparison()}:\n    {i} += 1", [i], []),
                (f"{i} = 0\nwhile True:\n    {i} += 1\n    if {i} > k:\n        break", [i], []),
            ]
        )
        outer = self.counters, self.elements
        self.counters, self.elements = self.counters + counters, self.elements + elements
        self.loops += 1
        lines = [header, self.block(depth)]
        self.loops -= 1
        self.counters, self.elements = outer
        if self.random.random() < 0.15:
            lines += ["else:", self.block(3)]
        return "\n".join(lines)

    def function(self):
        """The source of `program(x, k)`, for six floats and a small integer."""
        statements = [self.statement(0) for _ in range(self.random.randint(2, 4))]
        results = ["s", *self.random.sample(RESULTS, 5)]
        results += ["WORLD.energy"] * self.has_effects  # Or its state would be a mere log.
        body = "\n".join([START + "\n".join(statements), "return RESULTS"])
        body = body.replace("RESULTS", f"[{', '.join(results)}]")
        return f"def program(x, k):\n{textwrap.indent(body, '    ')}\n"
