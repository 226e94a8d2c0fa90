"""Writes random programs as Python source, running each statement in NumPy as it goes.

Variables named `v1` are results of arithmetic, `w2` may be views, and `a3` are parameters.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from tests.fuzz import expressions
from tests.fuzz.dialects import NUMPY, WRAPPERS, data
from tests.fuzz.nests import write_nest

DOUBLE = ["float64"] * 6 + ["int64", "bool"]
DTYPE_SETS = [DOUBLE, DOUBLE, [*DOUBLE, "complex128", "complex128", "int8", "uint32"]]
DTYPE_SETS += [["float32"] * 4 + ["float64", "int32", "bool", "uint8", "complex64"]]
DTYPE_SETS += [["float16", "float32", "float64", "bool", "int8", "uint8", "int16", "uint64"]]
SCALARS = ["2", "1", "0", "-1", "3", "0.5", "1.0", "-1.5", "0.0", "True"]
STORABLE = {"b": ["True"], "u": ["2", "1", "0", "True"], "i": ["2", "1", "0", "-1", "True"]}
# Unrolled or empty; whole vectors and tails; and enough for threads and blocked products.
LENGTHS = [[0, 1, 2, 3], *[[1, 2, 3, 3, 4]] * 5, *[[1, 3, 5, 8, 17, 33]] * 3, [2, 7, 67, 130, 700]]
MOST_ELEMENTS, LARGEST_VALUE = 300_000, 1000
TEMPLATES = [expressions.ARITHMETIC] * 4 + [expressions.REDUCTIONS, expressions.MOVES] * 2
TEMPLATES += [expressions.DISCRETE, expressions.PRODUCTS, expressions.VIEWS, expressions.VIEWS]


@dataclass
class Program:
    """The source of `program(*args)`. `epsilon` is that of its least precise dtype."""

    source: str
    args: list
    epsilon: float
    special: bool


def fits(shape, target):
    return len(shape) <= len(target) and all(m in (1, n) for m, n in zip(shape[::-1], target[::-1]))


def owner(x):
    return x if getattr(x, "base", None) is None else owner(x.base)


def converted(code, source, dtype):
    """`code` cast from one dtype to another, avoiding the casts that C leaves undefined."""
    source, dtype = np.dtype(source), np.dtype(dtype)
    if source.kind == "c" and dtype.kind != "c":
        code = f"np.real({code})"
    if source.kind in "fc" and dtype.kind in "iu":
        code = f"np.clip(np.nan_to_num({code}), 0, 99)"
    return f"np.array({code}).astype('{dtype}')"


class Writer:
    """What the scopes of one program share."""

    def __init__(self, random, order):
        self.random, self.order = random, order
        self.dtypes, self.lengths = random.choice(DTYPE_SETS), random.choice(LENGTHS)
        self.special = not order and random.random() < 0.4
        if self.special:  # Complex arithmetic on infinities differs among builds of NumPy.
            self.dtypes = [dtype for dtype in self.dtypes if "complex" not in dtype]
        self.numbers, self.epsilon = itertools.count(), np.finfo(float).eps

    def seed(self):
        return self.random.randrange(1000)

    def shape(self):
        shape = [self.random.choice(self.lengths) for _ in range(self.random.choice([1, 2, 2, 3]))]
        return tuple(shape if math.prod(shape) <= MOST_ELEMENTS else shape[:1])

    def argument(self, like):
        random = self.random
        if like and random.random() < 0.2:
            return random.choice([0.7, -1.3, 2, np.float64(0.4), np.int64(1)])
        shape = self.shape()
        if like and random.random() < 0.7:
            shape = tuple(random.choice([n, n, n, 1]) for n in like[random.randrange(2) :])
        dtype = random.choice(self.dtypes if like or not self.order else self.dtypes[:3])
        x = data(shape, dtype, self.seed(), self.special)
        return np.asfortranarray(x) if x.ndim > 1 and random.random() < 0.1 else x

    def accepts(self, value):
        x = np.asarray(value)
        if x.size > MOST_ELEMENTS or x.ndim > 4 or x.dtype.kind not in "biufc":
            return False
        if x.dtype.kind in "fc":
            if not (self.special or np.all(np.abs(x) < LARGEST_VALUE)):
                return False
            if x.dtype.kind == "c" and self.order > 1 and not x.all():
                return False  # There the modulus has no second derivative.
            self.epsilon = max(self.epsilon, float(np.finfo(x.dtype).eps))
        return True


class Fields(dict):
    """The fields of one template, each made when it is first asked for."""

    def __init__(self, scope, name):
        super().__init__(a=name)
        self.scope, self.writer, self.pick = scope, scope.writer, scope.writer.random.choice
        self.x = np.asarray(scope.values[name])
        self.indexed = "..."

    def __missing__(self, field):
        self[field] = getattr(self, f"_{field}")()
        return self[field]

    def _b(self):
        return self.scope.operand(self.x.shape, may_grow=True)

    _c = _b

    def _any(self):
        return self.scope.variable(lambda y: np.size(y) * self.x.size < MOST_ELEMENTS)

    def _fitting(self):
        return self.scope.operand(self.x.shape, dtype=self.x.dtype)

    def _value(self):
        shape = np.shape(self.scope.evaluate(f"{self['a']}[{self.indexed}]"))
        return self.scope.operand(shape, dtype=self.x.dtype)

    def _spread(self):
        target = f"{self['a']}[{self.indexed}]"
        return f"np.full(np.shape({target}), {self._value()}, '{self.x.dtype}')"

    def _constant(self):
        return self.scope.constant(self.x.shape)

    def _cast(self):
        return converted(self["a"], self.x.dtype, self.pick(self.writer.dtypes))

    def _mask(self):
        other = self.scope.variable(lambda y: np.shape(y) == self.x.shape)
        return self.pick([f"np.real({other}) > 0.3", self.scope.constant(self.x.shape, "bool")])

    def _axis(self):
        return self.pick(range(-self.x.ndim, self.x.ndim))

    def _axes(self):
        return self.pick([None, *[tuple(i for i in range(self.x.ndim) if self._flag())] * 3])

    def _flag(self):
        return self.pick([False, True])

    def _small(self):
        return self.pick(range(-3, 4))

    def _padding(self):
        return self.pick(["'constant'", "'edge'", "'wrap'", "'reflect'"])

    def _order(self):
        return self.pick(list(itertools.permutations(range(self.x.ndim))))

    def _shape(self):
        shape = self.x.shape
        return self.pick([-1, shape[::-1], (*shape[:1], -1), (-1, *shape[-1:])])

    def _matrix(self):
        columns = self.pick([(), *[(n,) for n in self.writer.lengths]])
        return self.scope.constant((*self.x.shape[-1:], *columns))

    def _item(self, n):
        low, high = sorted(self.pick(range(n + 1)) for _ in range(2))
        spans = [":", ":", "::-1", f"{low}:{high + 1}", f"{low}::2", f"{high}:{low}:-2", "None, :"]
        elements = [str(self.pick(range(-n, n))), self._traced(n, ())] if n else []
        return self.pick(spans + elements)

    def _traced(self, n, shape):
        """An index that depends on a variable."""
        name = self.scope.variable(lambda y: np.size(y) > 0)
        is_integer = np.asarray(self.scope.values[name]).dtype.kind in "iu"
        start = f"np.int64(np.ravel({name})[0])" if is_integer else f"np.argmax({name})"
        start = name if type(self.scope.values[name]) is int else start
        offsets = f" + indices({shape}, {n}, {self.writer.seed()})" if shape else ""
        return f"({start}{offsets}) % {n}" + self.pick(["", f" - {n}"])

    def _key(self):
        self.indexed = ", ".join(map(self._item, self.x.shape[: self.pick([1, 2, 4])])) or "..."
        return self.indexed

    def _fancy(self):
        shape = self.pick([(self.pick(self.writer.lengths[:4]),)] * 3 + [(2, 3)])
        items = [self.pick([":", self._item(n)]) for n in self.x.shape]
        for axis in {self._axis(), self._axis()}:
            n = self.x.shape[axis]
            known = f"indices({shape}, {n}, {self.writer.seed()})"
            items[axis] = self.pick([known, self._traced(n, shape)])
        self.indexed = ", ".join(items)
        return self.indexed

    def _update(self):
        method = self.pick(["set", "add", "set", "add", "multiply", "min", "max"])
        key = self.pick([self._key, self._fancy])()
        return f"updated({self['a']}, np.s_[{key}], '{method}', {self._value()})"


class Scope:
    """The body of one function. It may write only to arrays that it made, and to its carries."""

    def __init__(self, writer, outer, depth):
        self.writer, self.random, self.depth = writer, writer.random, depth
        self.values, self.lines, self.own = dict(outer), [], []
        self.functions = {}

    def name(self, prefix):
        return f"{prefix}{next(self.writer.numbers)}"

    def parameter(self, value, writable=False):
        name = self.name("a")
        self.values[name] = value.copy("K") if isinstance(value, np.ndarray) else value
        self.own += [self.values[name]] * writable
        return name

    def evaluate(self, code):
        return eval(code, NUMPY | self.values | self.functions)

    def variable(self, suits=lambda value: True):
        """Recent variables are likelier, which makes long chains."""
        names = [name for name, value in self.values.items() if suits(value)]
        return self.random.choice(names + names[-1:] * len(names) + names[-2:])

    def constant(self, shape, dtype=None):
        dtype = dtype or self.random.choice(self.writer.dtypes)
        return f"data({shape}, '{dtype}', {self.writer.seed()})"

    def operand(self, shape, dtype=None, may_grow=False):
        """Something that broadcasts to `shape`, and that can be stored as `dtype`."""

        def suits(y):
            y = np.asarray(y)
            storable = dtype is None or np.can_cast(y.dtype, dtype, "same_kind")
            return storable and (fits(y.shape, shape) or (may_grow and fits(shape, y.shape)))

        names = [name for name, value in self.values.items() if suits(value)]
        if names and self.random.random() < 0.7:
            return self.random.choice(names)
        constant = self.constant(shape[self.random.randrange(2) :], dtype)
        scalars = STORABLE.get(getattr(dtype, "kind", None), SCALARS)
        return self.random.choice([constant, f"({self.random.choice(scalars)})"])

    def bind(self, names, code):
        values = self.evaluate(code)
        values = values if len(names) > 1 else [values]
        if not all(map(self.writer.accepts, values)):
            raise ValueError("too large")
        earlier = {id(owner(x)) for x in self.values.values()}
        self.own += [owner(x) for x in values if id(owner(x)) not in earlier]
        self.values.update(zip(names, values))
        self.lines.append(f"{', '.join(names)} = {code}")

    def grow(self, count):
        for _ in range(count):
            kinds = [self.compute] * 6 + [self.write] * 2
            kinds += [self.control] * (2, 1, 0)[self.depth]
            kind, before = self.random.choice(kinds), (self.lines, self.values)
            for _ in range(4):
                self.lines, self.values = (part.copy() for part in before)
                try:
                    kind()
                    break
                except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError):
                    self.lines, self.values = before

    def compute(self):
        templates = self.random.choice(TEMPLATES)
        template, source, own = self.random.choice(templates), self.variable(), list(self.own)
        is_view = templates is expressions.VIEWS
        self.bind([self.name("w" if is_view else "v")], template.format_map(Fields(self, source)))
        if is_view and not self.owns(self.values[source]):
            self.own = own  # A reshape that copies here may not copy another example of a batch.

    def owns(self, x):
        return id(owner(x)) in map(id, self.own)

    def write(self):
        # A loop may give a scalar for an array with no axes, and a view of that is a copy.
        is_array = lambda x: isinstance(x, np.ndarray) and x.ndim and owner(x).ndim
        is_own = lambda x: is_array(x) and x.flags.writeable and self.owns(x)
        if not any(map(is_own, self.values.values())):
            self.bind([self.name("w")], f"{self.variable(is_array)}.copy()")
        fields = Fields(self, self.variable(is_own))
        statement = self.random.choice(expressions.WRITES).format_map(fields)
        exec(statement, NUMPY | self.values)
        self.lines.append(statement)

    def result(self, model=None, own=None):
        """Code for a result, which has the type of `model` if that is given."""
        name = self.variable()
        if model is None:
            return f"np.array({name})" if not hasattr(self.values[name], "dtype") else name
        x, model = np.asarray(self.values[name]), np.asarray(model)
        same = lambda y: (
            isinstance(y, np.ndarray) and (y.shape, y.dtype) == (model.shape, model.dtype)
        )
        if any(map(same, self.values.values())) and self.random.random() < 0.5:
            return self.random.choice([self.variable(same), own or self.variable(same)])
        code = name if fits(x.shape, model.shape) else f"np.sum({name}) / {max(x.size, 1)}"
        code = f"np.tanh({code})" if x.dtype.kind == "f" else code
        code = f"np.add({own or self.constant(model.shape, model.dtype)}, {code})"
        return converted(code, self.evaluate(code).dtype, model.dtype)

    def function(self, values, finish, *, carries=(), closed=False):
        """The name, the parameters and the lines of a new function of `values`.

        It unpacks `carries` from the tuple `carry`. `finish(body, *their_names)` gives its result.
        If it is `closed`, it sees no outer variable.
        """
        body = Scope(self.writer, {} if closed else self.values, self.depth + 1)
        names = [body.parameter(value) for value in values]
        own = [body.parameter(value, writable=True) for value in carries]
        body.grow(self.random.randrange(1, 4))
        name, result = self.name("f"), finish(body, *own)
        lines = [f"{', '.join(own)}, = carry"] * bool(own) + body.lines + [f"return {result}"]
        return name, names, lines

    def define(self, name, parameters, lines):
        source = [f"def {name}({', '.join(parameters)}):", *(f"    {line}" for line in lines)]
        namespace = NUMPY | self.values
        exec("\n".join(source), namespace)
        self.functions[name] = namespace[name]
        self.lines += source
        return name

    def control(self):
        self.random.choice(
            [self.loop, self.loop, self.branch, self.call, self.map, *[self.nest] * 3]
        )()

    def predicate(self):
        name = self.variable(lambda x: np.size(x) > 0)
        return f"np.real(np.ravel({name})[-1]) > 0.2"

    def count(self):
        return f"np.argmax({self.variable(lambda x: np.size(x) > 0)}) % 4"

    def loop(self):
        random = self.random
        typed = lambda x: hasattr(x, "dtype")
        starts = [self.variable(typed) for _ in range(random.choice([1, 1, 2]))]
        carries, init = [self.values[name] for name in starts], f"({', '.join(starts)},)"
        names = [self.name("w") for _ in starts]

        def carried(body, *own):
            return f"({', '.join(body.result(x, name) for x, name in zip(carries, own))},)"

        kind = random.choice(["scan", "scan", "fori", "while"])
        if kind == "scan":
            xs = self.variable(lambda x: np.ndim(x) and 0 < len(x) < 40)
            finish = lambda body, *own: f"{carried(body, *own)}, {body.result()}"
            step, row, lines = self.function([self.values[xs][0]], finish, carries=carries)
            self.define(step, ["carry", *row], lines)
            code = f"lax.scan({step}, {init}, {xs}, reverse={random.random() < 0.3})"
            names, code = [*names, self.name("w")], f"(lambda c, y: (*c, y))(*{code})"
        elif kind == "fori":
            known = random.random() < 0.5
            upper = random.choice([0, 1, 2, 3, 5]) if known else self.count()
            step, i, lines = self.function([0 if known else np.int64(0)], carried, carries=carries)
            self.define(step, [*i, "carry"], lines)
            code = f"lax.fori_loop(0, {upper}, {step}, {init})"
        else:
            finish = lambda body, i, *own: f"{i} + 1, *{carried(body, *own)}"
            step, _, lines = self.function([], finish, carries=[np.int64(0), *carries])
            self.define(step, ["carry"], lines)
            bound = random.choice(["", "", ", max_steps=4", ", checkpoint=True"])
            test = f"lambda carry: carry[0] < {self.count()}"
            code = f"lax.while_loop({test}, {step}, (np.int64(0), *{init}){bound})[1:]"
        self.bind(names, code if len(names) > 1 else f"{code}[0]")

    def nest(self):
        source = self.variable(lambda x: np.size(x) > 0)
        function = self.define(self.name("f"), ["x", "k"], write_nest(self.random))
        finite = f"np.nan_to_num({source} * np.float64(1), posinf=1, neginf=-1)"
        self.bind([self.name("w")], f"{function}({finite}, {self.count()})")

    def branch(self):
        operand, model = self.variable(), self.values[self.variable()]
        count = self.random.choice([2, 2, 3])
        finish = lambda body: body.result(model)
        branches = [
            self.define(*self.function([self.values[operand]], finish)) for _ in range(count)
        ]
        code = f"lax.switch({self.count()} - 1, [{', '.join(branches)}], {operand})"
        if count == 2:
            code = f"lax.cond({self.predicate()}, {', '.join(branches)}, {operand})"
        self.bind([self.name("w")], code)

    def call(self):
        wrapper = self.random.choice([*WRAPPERS, "checkpoint"])
        custom = wrapper.startswith("with")
        inexact = lambda x: hasattr(x, "dtype") and x.dtype.kind in "fc"
        operand = self.variable(inexact) if custom else self.variable()
        finish = lambda body: body.variable(inexact) if custom else body.result()
        function = self.define(*self.function([self.values[operand]], finish, closed=custom))
        self.bind([self.name("w")], f"{wrapper}({function})({operand})")

    def map(self):
        xs = self.variable(lambda x: np.ndim(x) and 0 < min(x.shape) <= max(x.shape) < 40)
        axis = self.random.randrange(self.values[xs].ndim)
        row = np.moveaxis(self.values[xs], axis, 0)[0]
        function = self.define(*self.function([row], lambda body: body.result()))
        mapped = not axis and self.random.random() < 0.3
        code = f"lax.map({function}, {xs})" if mapped else f"vmap({function}, {axis})({xs})"
        self.bind([self.name("w")], code)


def write_program(random, order):
    """One with derivatives up to `order`. With none it may meet NaN."""
    writer = Writer(random, order)
    args = [writer.argument(None)]
    args += [writer.argument(args[0].shape) for _ in range(random.randrange(3))]
    for arg in args:
        writer.accepts(np.ones((), np.result_type(arg)))
    scope = Scope(writer, {}, 0)
    names = [scope.parameter(arg) for arg in args[::-1]][::-1]
    scope.grow(random.choice([2, 2, 3, 3, 3, 4, 5, 8]))
    unused = [name for name in scope.values if "\n".join(scope.lines).count(name) < 2]
    results = dict.fromkeys([*unused[-3:], *list(scope.values)[-1:], scope.variable()])
    lines = [*scope.lines, f"return {', '.join(results)},"]
    source = "\n    ".join([f"def program({', '.join(names)}):", *lines])
    return Program(source, args, writer.epsilon, writer.special)
