"""Writes nests of loops that index by their counters, and use lengths known only at run time.

A nest changes a vector `y`, a matrix `z`, a number `s` and a vector `d` of any length. It is valid
for all values, as the checks run it on others than it was written for, and those stay moderate.
"""

STATE = "y, z, s, d"


class NestWriter:
    def __init__(self, random, length):
        self.pick, self.random, self.length = random.choice, random, length
        self.integers, self.in_branch = ["k"], 0

    def integer(self):
        i, j = self.pick(self.integers), self.pick(self.integers)
        return self.pick(
            [i, i, f"{i} + 1", f"{i} - 1", f"-{i}", f"{i} + {j}", f"2 * {i}", "1", "-2"]
        )

    def position(self, length):
        """Most are affine, so that steps can be independent. A loop's index is at most 4."""
        i = self.pick(self.integers)
        plain = [i, f"{i} + 1", f"-1 - {i}", f"{length - 1} - {i}"] * (length > 5)
        return self.pick([*plain, f"({self.integer()}) % {length}", "0"])

    def slice(self):
        start, stop = (self.pick([self.integer(), self.integer(), ""]) for _ in range(2))
        window = f"{(i := self.pick(self.integers))} : {i} + 2"
        return self.pick(
            [f"{start}:{stop}{self.pick(['', '', ':2', ':-1', ':-3'])}"] * 4 + [window]
        )

    def selector(self):
        positions = f"np.arange({self.pick(self.integers)}) % {self.length}"
        others = ["y > 0.2", "x < s", "np.nonzero(x > 0)[0][::-1]", positions]
        return self.pick([*(self.slice() for _ in range(4)), *others])

    def vector(self, selector):
        """As long as `y[selector]`."""
        a, b = (f"{self.pick(['x', 'y', 'y', 'y[::-1]'])}[{selector}]" for _ in range(2))
        forms = [a, f"{a} * {b}", f"{a}[::-1] * s", f"np.cumsum({a}) / 9", f"np.sort({a}) - {b}"]
        forms += [
            f"np.where({a} > 0.1, {b}, s)",
            f"np.cumprod(np.sin({a}))",
            f"{a} + np.arange({b}.shape[0])",
        ]
        return f"np.sin({self.pick(forms)})"

    def number(self):
        selector, rows, columns = self.selector(), self.slice(), self.slice()
        a, b = self.vector(selector), self.vector(selector)
        element = f"y[{self.position(self.length)}]"
        forms = [f"{a}.sum()", f"{a} @ {b}", f"np.append({a}, s).max()", f"{a}.prod()", "y @ y"]
        forms += [f"x[{self.position(self.length)}] * {element}", f"{element} * s", "d.sum()"] * 2
        forms += [
            f"z.T[{self.position(6)}][{self.position(7)}]",
            f"(z[{rows}, {columns}] ** 2).sum()",
        ]
        forms += [f"(z[{rows}] @ z[0, :, None]).sum()", f"z.ravel()[{self.position(42)}] * s"]
        return f"np.sin({self.pick(forms)})"

    def statement(self):
        selector, rows, columns = self.selector(), self.slice(), self.slice()
        return self.pick(
            [
                f"y[{selector}] = {self.vector(selector)}",
                f"y[{selector}] {self.pick('*-')}= 0.5 * {self.number()}",
                *[f"y[{self.position(self.length)}] {self.pick(['', '*'])}= {self.number()}"] * 3,
                *[f"z[{self.position(7)}, {self.position(6)}] = {self.number()}"] * 2,
                f"z[1:][{self.position(6)}][{columns}] *= {self.number()}",
                f"z[{rows}, {columns}] = np.outer(z[{rows}, 0], np.cos(z[0, {columns}]))",
                f"s = {self.number()}",
                self.new_d(selector),
            ]
        )

    def new_d(self, selector):
        """A mask leaves its length to run time, as a carry's fixed length may not change."""
        if self.in_branch:  # Outside jit a branch that is taken sees its lengths, all fixed.
            return "d = np.sin(d) * s"
        forms = ["d", "(d[1:] * s)", self.vector(selector)]
        return f"d = np.append({self.pick(forms)}[:9], s); d = d[d > s - 0.7]"

    def block(self, depth):
        lines = []
        for _ in range(self.pick([1, 1, 2, 3])):
            is_simple = depth >= 2 or self.random.random() < (0.6 if depth else 0.3)
            lines += [self.statement()] if is_simple else self.control(depth)
        return lines

    def control(self, depth):
        kind, index = self.pick(["for", "for", "for", "if", "while"]), f"i{depth}"
        upper = self.pick([*self.integers, "4", "3"])
        options = self.pick(["", "", "", ", checkpoint=True"])
        self.integers += [index] * (kind != "if")
        self.in_branch += kind == "if"
        body = self.block(depth + 1)
        self.in_branch -= kind == "if"
        self.integers = [name for name in self.integers if name != index]
        head, tail = [f"{STATE} = state"], STATE
        if kind == "for":
            call = f"{STATE} = lax.fori_loop({self.pick('01')}, {upper}, body, ({STATE}){options})"
        elif kind == "if":
            head += ["y, z = y.copy(), z.copy()"]
            call = f"{STATE} = lax.cond(s > 0.1, body, lambda state: state, ({STATE}))"
        else:
            head, tail = [f"{index}, {STATE} = state"], f"{index} + 1, {STATE}"
            test = f"lambda state: state[0] < {upper} + (state[3] > 0.2) * ({upper} < 4)"
            call = f"_, {STATE} = lax.while_loop({test}, body, (0, {STATE}){options})"
        parameters = f"{index}, state" if kind == "for" else "state"
        return [
            f"def body({parameters}):",
            *(f"    {x}" for x in [*head, *body, f"return {tail}"]),
            call,
        ]


def write_nest(random):
    """The lines of a function of an array `x` and an integer `k` below 4, which gives a vector."""
    length = random.choice([3, 7, 12, 40, 300])
    return [
        f"x = np.sin(np.resize(np.real(x), {length}) + data(({length},), 'float64', 0))",
        "y, z, s, d = x * 0.9, np.resize(x, (7, 6)) * 0.8, x[0] * 0.7, x[: k + 1] * 0.6",
        *NestWriter(random, length).block(0),
        "return np.append(y, [z[k].sum(), (z * z).sum(), s, (d * d).sum()])",
    ]
