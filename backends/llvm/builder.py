"""Writes LLVM IR as text.

`llvmlite.ir` builds an object for each instruction, which would cost more than LLVM's own work
on a small function. Types here are plain strings: "i64", "ptr", "<8 x double>".
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache

from fnad.backends.llvm.symbols import Address, Symbol, Words

FLOAT_NAMES = {"half": "f16", "float": "f32", "double": "f64"}
# The global variable that the loader fills with the addresses of a module's symbols.
ADDRESS_TABLE = "addresses"


def vector(element: str, lanes: int) -> str:
    """The type of `lanes` elements. One lane is the scalar type itself."""
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def split_type(type_: str) -> tuple[str, int]:
    """The element type and the number of lanes."""
    if type_[0] != "<":
        return type_, 1
    lanes, _, element = type_[1:-1].split()
    return element, int(lanes)


def suffix(type_: str) -> str:
    """How a type is spelled in an intrinsic's name: "v8f64"."""
    element, lanes = split_type(type_)
    name = "p0" if element == "ptr" else FLOAT_NAMES.get(element, element)
    return name if lanes == 1 else f"v{lanes}{name}"


def _literal(element: str, number: float) -> str:
    if element == "ptr":
        return "null"
    if element == "half":
        return "0xH" + struct.pack(">e", number).hex()
    if element == "float":
        number = struct.unpack("f", struct.pack("f", number))[0]
    return "0x" + struct.pack(">d", number).hex() if element in FLOAT_NAMES else str(int(number))


def _arithmetic(
    on_floats: str, on_integers: str, *, reflected: bool = False
) -> Callable[[IRValue, IRValue | float], IRValue]:
    def method(self: IRValue, other: IRValue | float) -> IRValue:
        a, b = (self.like(other), self) if reflected else (self, self.like(other))
        return a.binary(on_floats if self.is_float else on_integers, b)

    return method


def _comparison(on_floats: str, on_integers: str) -> Callable[[IRValue, IRValue | float], IRValue]:
    return lambda self, other: self.compare(on_floats if self.is_float else on_integers, other)


class IRValue:
    """A register or a constant. Operators emit instructions, and take integers as signed."""

    __slots__ = ("function", "name", "type")

    def __init__(self, function: IRFunction, type_: str, name: str) -> None:
        self.function, self.type, self.name = function, type_, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def element(self) -> str:
        return split_type(self.type)[0]

    @property
    def lanes(self) -> int:
        return split_type(self.type)[1]

    @property
    def is_float(self) -> bool:
        return split_type(self.type)[0] in FLOAT_NAMES

    def like(self, other: IRValue | float) -> IRValue:
        """`other`, a number being made a constant of this value's type."""
        return other if isinstance(other, IRValue) else self.function.constant(self.type, other)

    def binary(self, opcode: str, other: IRValue | float) -> IRValue:
        return self.function.emit(self.type, f"{opcode} {self}, {self.like(other).name}")

    def compare(self, predicate: str, other: IRValue | float) -> IRValue:
        text = f"{'f' if self.is_float else 'i'}cmp {predicate} {self}, {self.like(other).name}"
        return self.function.emit(vector("i1", self.lanes), text)

    def convert(self, opcode: str, element: str) -> IRValue:
        """Apply a conversion such as "bitcast" or "sitofp" to each lane."""
        target = vector(element, self.lanes)
        return self.function.emit(target, f"{opcode} {self} to {target}")

    def select(self, if_true: IRValue | float, if_false: IRValue | float) -> IRValue:
        """Choose by this condition. At least one choice must be a `IRValue`."""
        model = if_true if isinstance(if_true, IRValue) else if_false
        assert isinstance(model, IRValue)
        text = f"select {self}, {model.like(if_true)}, {model.like(if_false)}"
        return self.function.emit(model.type, text)

    def intrinsic(self, name: str, *others: IRValue | float) -> IRValue:
        """Call `llvm.<name>` on operands of this type, for a result of this type."""
        operands = [self, *map(self.like, others)]
        return self.function.call_external(self.type, f"llvm.{name}.{suffix(self.type)}", *operands)

    def splat(self, lanes: int) -> IRValue:
        """This scalar in every lane. A vector is returned as it is."""
        if lanes == self.lanes:
            return self
        wide = vector(self.type, lanes)
        first = self.function.emit(wide, f"insertelement {wide} poison, {self}, i32 0")
        text = f"shufflevector {first}, {wide} poison, <{lanes} x i32> zeroinitializer"
        return self.function.emit(wide, text)

    def shuffle(self, picks: Sequence[int], other: IRValue | None = None) -> IRValue:
        """A vector of these lanes. The lanes of `other` are numbered after this one's."""
        second = other or f"{self.type} poison"
        text = f"shufflevector {self}, {second}, {self.function.constants('i32', picks)}"
        return self.function.emit(vector(self.element, len(picks)), text)

    def opaque(self) -> IRValue:
        """This value, hidden from loop strength reduction, which is slow with many addresses."""
        return self.function.emit(self.type, f"freeze {self}")

    def lane(self, index: IRValue | int) -> IRValue:
        position = index if isinstance(index, IRValue) else f"i32 {index}"
        return self.function.emit(self.element, f"extractelement {self}, {position}")

    def any(self) -> IRValue:
        """Whether any lane of this condition holds."""
        if self.lanes == 1:
            return self
        return self.function.call_external("i1", f"llvm.vector.reduce.or.{suffix(self.type)}", self)

    def offset(self, element: str, count: IRValue | int) -> IRValue:
        """This pointer moved by `count` elements. A vector of counts gives one of pointers."""
        if not isinstance(count, IRValue):
            if count == 0:
                return self
            count = self.function.constant("i64", count)
        text = f"getelementptr {element}, {self}, {count}"
        return self.function.emit(vector("ptr", count.lanes), text)

    def load(self, type_: str, mask: IRValue | None = None) -> IRValue:
        """Read through this pointer or vector of pointers. Lanes masked off read as zero."""
        function = self.function
        if mask is None and self.lanes == 1:
            return function.emit(type_, f"load {type_}, {self}, align 1")
        name = "load" if self.lanes == 1 else "gather"
        name = f"llvm.masked.{name}.{suffix(type_)}.{suffix(self.type)}"
        return function.call_external(type_, name, *self._masked(mask), function.constant(type_, 0))

    def store(self, value: IRValue, mask: IRValue | None = None) -> None:
        """Write through this pointer or vector of pointers, skipping lanes masked off."""
        if mask is None and self.lanes == 1:
            self.function.instruct(f"store {value}, {self}, align 1")
            return
        name = "store" if self.lanes == 1 else "scatter"
        name = f"llvm.masked.{name}.{suffix(value.type)}.{suffix(self.type)}"
        self.function.call_external("void", name, value, *self._masked(mask))

    def copy_to(self, target: IRValue, nbytes: IRValue | int) -> None:
        """Copy from this pointer to memory that does not overlap."""
        function = self.function
        size = nbytes if isinstance(nbytes, IRValue) else function.constant("i64", nbytes)
        volatile = function.constant("i1", 0)
        function.call_external("void", "llvm.memcpy.p0.p0.i64", target, self, size, volatile)

    def prefetch(self) -> None:
        """Hint that this address will be read. It need not be valid."""
        read, to_nearest_cache, data = (self.function.constant("i32", n) for n in (0, 3, 1))
        self.function.call_external("void", "llvm.prefetch.p0", self, read, to_nearest_cache, data)

    def atomic_load(self, type_: str) -> IRValue:
        """Read a word, seeing all that its writer did before an `atomic_store` or `atomic`."""
        return self.function.emit(type_, f"load atomic {type_}, {self} acquire, align 8")

    def atomic_store(self, value: IRValue) -> None:
        self.function.instruct(f"store atomic {value}, {self} release, align 8")

    def atomic(self, operation: str, value: IRValue) -> IRValue:
        """Apply "add", "sub" or "xchg" to the word at this pointer. Returns what it held."""
        return self.function.emit(value.type, f"atomicrmw {operation} {self}, {value} seq_cst")

    def _masked(self, mask: IRValue | None) -> tuple[IRValue, IRValue, IRValue]:
        constant = self.function.constant
        return self, constant("i32", 1), mask or constant(vector("i1", self.lanes), 1)

    def __neg__(self) -> IRValue:
        return self.function.emit(self.type, f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> IRValue:
        return self.binary("xor", -1)

    __add__ = _arithmetic("fadd", "add")
    __radd__ = _arithmetic("fadd", "add", reflected=True)
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", reflected=True)
    __mul__ = _arithmetic("fmul", "mul")
    __rmul__ = _arithmetic("fmul", "mul", reflected=True)
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __rtruediv__ = _arithmetic("fdiv", "sdiv", reflected=True)
    __mod__ = _arithmetic("frem", "srem")
    __and__ = _arithmetic("and", "and")
    __or__ = _arithmetic("or", "or")
    __xor__ = _arithmetic("xor", "xor")
    __lshift__ = _arithmetic("shl", "shl")
    __rshift__ = _arithmetic("ashr", "ashr")
    __lt__ = _comparison("olt", "slt")
    __le__ = _comparison("ole", "sle")
    __gt__ = _comparison("ogt", "sgt")
    __ge__ = _comparison("oge", "sge")
    equals = _comparison("oeq", "eq")
    differs = _comparison("une", "ne")


class Local:
    """A mutable local, which LLVM keeps in a register."""

    def __init__(self, function: IRFunction, type_: str) -> None:
        self.type, self.slot = type_, function.allocate(type_)

    def get(self) -> IRValue:
        return self.slot.load(self.type)

    def set(self, value: IRValue) -> None:
        self.slot.store(value)


class Record:
    """Eight-byte fields in memory, laid out in the order of `layout`, which gives their types."""

    def __init__(self, pointer: IRValue, layout: Mapping[str, str]) -> None:
        self.pointer, self._layout = pointer, layout

    def address(self, field: str) -> IRValue:
        return self.pointer.offset("i64", list(self._layout).index(field))

    def __getitem__(self, field: str) -> IRValue:
        return self.address(field).load(self._layout[field])

    def __setitem__(self, field: str, value: IRValue | int) -> None:
        if not isinstance(value, IRValue):
            value = self.pointer.function.constant(self._layout[field], value)
        self.address(field).store(value)


class IRFunction:
    """The body of one function, written in order."""

    def __init__(self, module: IRModule, returns: str, parameters: Sequence[str]) -> None:
        """A parameter is a type, then any attributes: "ptr noalias"."""
        self.module, self.returns = module, returns
        self.parameters = [
            IRValue(self, p.split(" no")[0], f"%a{i}") for i, p in enumerate(parameters)
        ]
        self._signature = ", ".join(f"{p} %a{i}" for i, p in enumerate(parameters))
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def instruct(self, text: str) -> None:
        """Append an instruction with no result."""
        self._lines.append(text)

    def emit(self, type_: str, text: str) -> IRValue:
        """Append an instruction, and return its result."""
        name = self._fresh("%v")
        self._lines.append(f"{name} = {text}")
        return IRValue(self, type_, name)

    def constant(self, type_: str, number: float) -> IRValue:
        """A number in every lane. For "ptr" the number is an address."""
        if type_ == "ptr" and number:
            return self.symbol(number if isinstance(number, Address) else Address(number))
        element, lanes = split_type(type_)
        text = _literal(element, number)
        return IRValue(self, type_, text if lanes == 1 else f"splat ({element} {text})")

    def symbol(self, symbol: Symbol) -> IRValue:
        """A pointer to something of this process. The text names only its place in a table."""
        symbols = self.module.symbols
        number, _ = symbols.setdefault(symbol.key, (len(symbols), symbol))
        slot = f"getelementptr (ptr, ptr @{ADDRESS_TABLE}, i64 {number})"
        return self.emit("ptr", f"load ptr, ptr {slot}, align 8, !invariant.load !{{}}")

    def constants(self, element: str, numbers: Sequence[float]) -> IRValue:
        """A vector with one number in each lane."""
        if len(numbers) == 1:
            return self.constant(element, numbers[0])
        items = ", ".join(f"{element} {_literal(element, number)}" for number in numbers)
        return IRValue(self, vector(element, len(numbers)), f"<{items}>")

    def allocate(self, type_: str, count: int = 1) -> IRValue:
        """Stack memory that lasts until the function returns."""
        name = self._fresh("%v")
        shape = type_ if count == 1 else f"[{count} x {type_}], align 64"
        self._allocations.append(f"{name} = alloca {shape}")
        return IRValue(self, "ptr", name)

    def variable(self, initial: IRValue) -> Local:
        variable = Local(self, initial.type)
        variable.set(initial)
        return variable

    def array_of(self, items: Sequence[IRValue]) -> IRValue:
        """A pointer to these values of one type, on the stack."""
        start = self.allocate(items[0].type if items else "ptr", max(len(items), 1))
        for number, item in enumerate(items):
            start.offset(item.type, number).store(item)
        return start

    def static(self, name: str, size: int) -> IRValue:
        """The module's zeroed block of `size` bytes called `name`, which outlasts each call."""
        definition = f"@{name} = internal global [{size} x i8] zeroinitializer, align 128"
        self.module.definitions[name] = definition
        return IRValue(self, "ptr", f"@{name}")

    def table(self, words: Sequence[int]) -> IRValue:
        """A pointer to these 64-bit integers, which may be addresses."""
        return self.symbol(Words(words))

    def call(
        self, returns: str, callee: str | int | IRValue, *arguments: IRValue, attributes: str = ""
    ) -> IRValue:
        """Call a function of this module by name, or any function by address or pointer."""
        if isinstance(callee, int):
            callee = self.constant("ptr", callee)
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        text = f"call {returns} {target}({', '.join(map(str, arguments))}) {attributes}"
        if returns != "void":
            return self.emit(returns, text)
        self.instruct(text)
        return IRValue(self, "void", "")

    def call_external(self, returns: str, name: str, *arguments: IRValue) -> IRValue:
        """Call an intrinsic or a C library function, declaring it."""
        if name not in self.module.definitions:
            types = ", ".join(argument.type for argument in arguments)
            self.module.definitions[name] = f"declare {returns} @{name}({types})"
        return self.call(returns, name, *arguments)

    def label(self) -> str:
        return self._fresh("b")

    def place(self, label: str) -> None:
        """Start the block `label`. The one before must have ended in a jump or a return."""
        self.instruct(f"{label}:")

    def jump(self, label: str) -> None:
        self.instruct(f"br label %{label}")

    def branch(self, condition: IRValue, if_true: str, if_false: str) -> None:
        self.instruct(f"br {condition}, label %{if_true}, label %{if_false}")

    def leave(self, result: IRValue | None = None) -> None:
        """Return early. What follows in the same block is never run."""
        self.instruct(f"ret {result or 'void'}")
        self.place(self.label())

    @contextmanager
    def when(self, condition: IRValue, *, rarely: bool = False) -> Iterator[None]:
        """Run the enclosed code only if `condition` holds."""
        if rarely:
            condition = condition.intrinsic("expect", 0)
        inside, after = self.label(), self.label()
        self.branch(condition, inside, after)
        self.place(inside)
        yield
        self.jump(after)
        self.place(after)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[IRValue], None]]:
        """An endless loop. Yields `stop_if(condition)`, which leaves it."""
        top, after = self.label(), self.label()

        def stop_if(condition: IRValue) -> None:
            rest = self.label()
            self.branch(condition, after, rest)
            self.place(rest)

        self.jump(top)
        self.place(top)
        yield stop_if
        self.jump(top)
        self.place(after)

    @contextmanager
    def loop(
        self, start: IRValue | int, stop: IRValue | int, step: IRValue | int = 1
    ) -> Iterator[IRValue]:
        """`for i in range(start, stop, step)` on i64, for a positive step."""
        first = start if isinstance(start, IRValue) else self.constant("i64", start)
        counter = self.variable(first)
        with self.when(first < stop), self.repeat() as stop_if:
            index = counter.get()
            yield index
            following = index.binary("add nsw", step)
            counter.set(following)
            stop_if(following >= stop)

    def text(self, result: IRValue | None = None) -> str:
        """The parameters and the body, ending with the return of `result`."""
        body = "\n".join([*self._allocations, *self._lines, f"ret {result or 'void'}"])
        return f"({self._signature}) nounwind {{\n{body}\n}}"


class IRModule:
    """A set of functions and declarations, by name."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        # By its key, each thing that the code points to, and its place in their table.
        self.symbols: dict[Hashable, tuple[int, Symbol]] = {}
        self._names_by_body: dict[str, str] = {}

    def function(self, returns: str, parameters: Sequence[str]) -> IRFunction:
        """Begin a function, which `define` or `share` then adds."""
        return IRFunction(self, returns, parameters)

    def define(
        self,
        name: str,
        function: IRFunction,
        result: IRValue | None = None,
        *,
        exported: bool = False,
    ) -> str:
        """Add `function`, ending with the return of `result`. Only `exported` ones are visible."""
        linkage = "" if exported else "internal "
        self.definitions[name] = (
            f"define {linkage}{function.returns} @{name}{function.text(result)}"
        )
        return name

    def share(self, prefix: str, function: IRFunction, result: IRValue | None = None) -> str:
        """Add `function` under a fresh name, unless an identical one exists. Returns the name."""
        body = function.text(result)
        if body not in self._names_by_body:
            name = f"{prefix}{len(self._names_by_body)}"
            self._names_by_body[body] = self.define(name, function, result)
        return self._names_by_body[body]

    def address_table(self) -> str:
        """The variable for the addresses of `symbols`, with one place to spare."""
        table = f"externally_initialized global [{len(self.symbols) + 1} x ptr] zeroinitializer"
        return f"@{ADDRESS_TABLE} = dso_local {table}"

    def __str__(self) -> str:
        return "\n\n".join([*self.definitions.values(), self.address_table()])
