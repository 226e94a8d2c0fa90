import ctypes
import functools
import math
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fnad.backends.llvm.builder import IRModule
from fnad.backends.llvm.runtime import engine
from fnad.backends.llvm.runtime.engine import NativeCode, host, once
from fnad.backends.llvm.runtime.partition import partition
from tests.llvm.isolated import needs_linux, needs_posix, needs_x86, run_isolated, succeeds_in_fork


def compile_scalar(body, **options):
    module = IRModule()
    f = module.function("double", ["double"])
    module.define("f", f, body(f, *f.parameters), exported=True)
    code = NativeCode(module, **options)
    function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(code.address("f"))
    function.code = code
    return function


@pytest.mark.parametrize("optimise", [True, False])
def test_locals_loops_inlined_calls_and_the_c_library(optimise):
    def body(f, x):
        sine = f.module.function("double", ["double"])
        f.module.define("sine", sine, sine.call_external("double", "sin", *sine.parameters))
        total = f.variable(x)
        with f.loop(0, 3):
            total.set(f.call("double", "sine", total.get(), attributes="alwaysinline") + 0.25)
        return total.get()

    expected = math.sin(math.sin(math.sin(2.0) + 0.25) + 0.25) + 0.25
    assert compile_scalar(body, optimise=optimise)(2.0) == expected


def test_arithmetic_is_neither_fused_nor_reordered():
    x = 1 + 2.0**-30
    assert compile_scalar(lambda f, x: x * x - 1.0)(x) == x * x - 1.0
    assert compile_scalar(lambda f, x: x + 1e20 - 1e20)(x) == 0.0


def test_missing_names_raise_instead_of_crashing():
    with pytest.raises(NotImplementedError, match="no_such_routine"):
        compile_scalar(lambda f, x: f.call_external("double", "no_such_routine", x))
    with pytest.raises(LookupError, match="'g'"):
        compile_scalar(lambda f, x: x).code.address("g")


@pytest.mark.parametrize("count", range(503, 514))
def test_a_page_full_of_symbols_leaves_room_for_imports(count):
    def body(f, x):
        for name in ("sin", "cos", "tan", "sinh"):
            x = f.call_external("double", name, x)
        for number in range(count):
            x += f.table([number]).load("i64").convert("sitofp", "double")
        return x

    start = math.sinh(math.tan(math.cos(math.sin(0.5))))
    expected = functools.reduce(operator.add, range(count), start)  # `sum` would compensate.
    assert compile_scalar(body)(0.5) == expected


def many_functions(f, x):
    """Twelve long functions, which share helpers and a table. Every fourth counts its calls."""
    module = f.module
    for name in ("inlined", "called"):
        helper = module.function("double", ["double"])
        module.define(name, helper, helper.call_external("double", "cos", *helper.parameters))
    for n in range(12):
        g = module.function("double", ["double"])
        (y,) = g.parameters
        for step in range(30):
            y = g.call("double", "inlined", y + step, attributes="alwaysinline")
        entry = g.table([5, 7]).offset("i64", n % 2).load("i64")
        y = g.call("double", "called", y) + entry.convert("sitofp", "double")
        if n % 4 == 0:
            y += (
                g.static("calls", 8).atomic("add", g.constant("i64", 1)).convert("sitofp", "double")
            )
        x = f.call("double", module.define(f"g{n}", g, y, exported=n == 1), x) + x
    return x


@pytest.mark.parametrize("cores", [1, 2, 5])
def test_a_module_compiled_in_parts_is_the_same_program(monkeypatch, cores):
    expected = 0.5
    for n in range(12):
        y = expected
        for step in range(30):
            y = math.cos(y + step)
        expected += math.cos(y) + (5, 7)[n % 2] + (n // 4 if n % 4 == 0 else 0)

    sizes = []

    def recording(module, most):
        sizes.append(len(parts := partition(module, most)))
        return parts

    monkeypatch.setattr(engine, "partition", recording)
    monkeypatch.setattr(engine, "thread_count", lambda: cores)
    function = compile_scalar(many_functions)
    assert function(0.5) == expected
    assert sizes == [cores] and function.code.address("g1")


def test_bad_ir_raises_from_any_part(monkeypatch):
    def body(f, x):
        x = many_functions(f, x)
        definitions = f.module.definitions
        definitions["g4"] = definitions["g4"].replace("fadd", "nonsense")
        return x

    monkeypatch.setattr(engine, "thread_count", lambda: 3)
    with pytest.raises(RuntimeError, match="nonsense"):
        compile_scalar(body)


def convert(values, target, opcode):
    names = {"float16": "half", "float32": "float", "float64": "double"}
    source, result = names[values.dtype.name], np.empty(values.shape, target)
    module = IRModule()
    f = module.function("void", ["ptr", "ptr"])
    with f.loop(0, values.size) as i:
        value = f.parameters[0].offset(source, i).load(source).convert(opcode, names[target])
        f.parameters[1].offset(value.type, i).store(value)
    module.define("f", f, exported=True)
    code = NativeCode(module)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
    signature(code.address("f"))(values.ctypes.data, result.ctypes.data)
    return result


def check_half_conversions():
    def check(values, target, opcode):
        actual, expected = convert(values, target, opcode), values.astype(target)
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))

    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        for wide in ("float32", "float64"):
            check(halves, wide, "fpext")
            exact = np.append(halves.astype(wide), np.array([65504, 65536, 1e30], wide))
            ties = (exact[1:] + exact[:-1]) / 2
            near = [np.nextafter(ties, limit) for limit in (-np.inf, np.inf)]
            check(np.concatenate([exact, ties, *near]), "float16", "fptrunc")


def test_half_conversions_round_as_numpy_does():
    check_half_conversions()


def check_baseline_processor():
    assert (host().vector_bytes, host().has_fma, host().has_cheap_masks) == (16, False, False)
    check_half_conversions()


@needs_x86
def test_a_lesser_processor_can_be_chosen():
    run_isolated(check_baseline_processor, FNAD_CPU="x86-64-v2")


def test_an_unknown_processor_is_refused(monkeypatch):
    monkeypatch.setenv("FNAD_CPU", "pentium")
    with pytest.raises(ValueError, match="FNAD_CPU='pentium'"):
        host.__wrapped__()


def test_threads_compile_together_and_share_what_is_made_once():
    shared = once(lambda: compile_scalar(lambda f, x: -x))

    def job(n):
        return shared(), compile_scalar(lambda f, x: x + n)(0.5)

    with ThreadPoolExecutor(8) as pool:
        functions, results = zip(*pool.map(job, range(24)))
    assert results == tuple(n + 0.5 for n in range(24))
    assert len(set(map(id, functions))) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_posix
def test_a_child_forked_during_a_compile_can_compile():
    inherited, stop = compile_scalar(lambda f, x: x * 3), threading.Event()

    def keep_compiling():
        while not stop.wait(0.001):
            compile_scalar(lambda f, x: x)

    thread = threading.Thread(target=keep_compiling)
    thread.start()
    try:
        for _ in range(3):
            assert succeeds_in_fork(lambda: compile_scalar(lambda f, x: x + 1)(inherited(2)) == 7)
    finally:
        stop.set()
        thread.join()


def check_memory_is_returned():
    def usage_after(count):
        for n in range(count):
            compile_scalar(lambda f, x, n=n: f.call_external("double", "sin", x * (count + n)))
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return np.array([4096 * pages, len(Path("/proc/self/maps").read_text().splitlines())])

    before = usage_after(200)
    resident, mappings = usage_after(2000) - before
    assert mappings < 10
    assert resident < 2000 * 2500  # llvmlite itself loses 1.5 KB in each run of a pass manager


@pytest.mark.slow
@needs_linux
def test_dead_code_returns_its_memory():
    run_isolated(check_memory_is_returned)
