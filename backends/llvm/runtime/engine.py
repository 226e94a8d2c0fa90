"""Turns LLVM IR into machine code for this processor."""

from __future__ import annotations

import _thread
import ctypes
import mmap
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

import llvmlite
import llvmlite.binding as llvm

from fnad.backends.llvm.builder import ADDRESS_TABLE, IRModule
from fnad.backends.llvm.runtime import disk_cache
from fnad.backends.llvm.runtime.cores import thread_count
from fnad.backends.llvm.runtime.half_routines import half_routines
from fnad.backends.llvm.runtime.layouts import require_known_layouts
from fnad.backends.llvm.runtime.partition import Part, partition
from fnad.backends.llvm.runtime.system import at_fork, c_function
from fnad.backends.llvm.symbols import Symbol
from fnad.core.errors import InvalidValueError, OutOfMemoryError, UnsupportedError

P = ParamSpec("P")
T = TypeVar("T")
# The object code of each part with what it imports from the others, what the parts point to, and
# the functions that they call in the C library.
_Unlinked = tuple[list[tuple[bytes, tuple[str, ...]]], list[Symbol], list[str]]

# Held around each compile, and across a fork, so that no child inherits a half-done compile.
_lock = threading.RLock()
at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

# What each level of the x86-64 ABI adds to the one before, as LLVM names it.
_X86_LEVELS = {
    "x86-64": "sse2",
    "x86-64-v2": "cx16 popcnt sse3 ssse3 sse4.1 sse4.2",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}

# LLVM's loader reserves one block for a part, but forgets the addresses of the functions that it
# calls, and aborts if they do not fit. It does count this section, and then never loads it.
_ROOM_FOR_IMPORTS = """
@room_for_imports = private global [8192 x i8] zeroinitializer, section ".bss.room"
@llvm.compiler.used = appending global [1 x ptr] [ptr @room_for_imports], section "llvm.metadata"
"""
_HALF = re.compile(r"half\b")
_MOST_PARTS = 8
# Generous: a thread has a stack of 8 MiB, and LLVM its own tables.
_BYTES_FOR_A_PART, _BYTES_FOR_A_CHARACTER = 24 << 20, 100

_idle_machines: dict[bool, list[llvm.TargetMachine]] = {False: [], True: []}
_dead_engines: list[llvm.ExecutionEngine] = []


def once(function: Callable[P, T]) -> Callable[P, T]:
    """Like `functools.cache`, but it runs once even if threads race, as code holds its address."""
    results: dict[object, T] = {}

    @wraps(function)
    def cached(*args: P.args, **kwargs: P.kwargs) -> T:
        key = (args, *kwargs.items())
        if key not in results:
            with _lock:
                if key not in results:
                    results[key] = function(*args, **kwargs)
        return results[key]

    return cached


@dataclass(frozen=True)
class Host:
    """What the code generators need to know of the processor."""

    cpu: str
    features: str
    is_arm: bool
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    has_cheap_masks: bool


@once
def host() -> Host:
    """Describe the processor that we run on, or the older level that `FNAD_CPU` names."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), dict(llvm.get_host_cpu_features())
    if requested := os.environ.get("FNAD_CPU"):
        cpu, features = requested, _features_of_level(requested, features)
    avx512 = features.get("avx512vl", False)
    arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    if features.get("avx2"):  # Most processors take longer over a gather than over its loads.
        features["prefer-no-gather"] = True
    if avx512:
        features["prefer-256-bit"] = False
    return Host(
        cpu=cpu,
        features=",".join(f"{'+' if on else '-'}{name}" for name, on in sorted(features.items())),
        is_arm=arm,
        vector_bytes=64 if avx512 else 32 if features.get("avx2") else 16,
        vector_registers=32 if avx512 or arm else 16,
        has_fma=arm or features.get("fma", False),
        has_cheap_masks=avx512,
    )


def _features_of_level(requested: str, available: dict[str, bool]) -> dict[str, bool]:
    features: dict[str, bool] = {}
    supported = []
    for level, added in _X86_LEVELS.items():
        features |= dict.fromkeys(added.split(), True)
        if not all(map(available.get, features)):
            break
        if level == requested:
            return features
        supported.append(level)
    choices = f", or set it to one of {', '.join(supported)}" if supported else ""
    raise InvalidValueError(
        f"FNAD_CPU={requested!r} is not a level that this CPU runs. Unset it{choices}."
    )


def _code_model() -> dict[str, object]:
    # The default code model spends a register and an instruction on the address of each constant.
    # Only on this platform can the loader bring far-off functions within the small model's reach.
    small = sys.platform == "linux" and not host().is_arm
    return {"reloc": "pic", "codemodel": "small"} if small else {"jit": True}


def compiler_identity() -> str:
    """All that decides what machine code comes of some IR."""
    versions = llvmlite.__version__, llvm.llvm_version_info
    return repr((versions, llvm.get_process_triple(), host(), _code_model()))


def _new_machine(optimise: bool) -> llvm.TargetMachine:
    processor, model = host(), _code_model()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    # Our code is vectorised already, so optimisation levels above 1 gain nothing.
    return target.create_target_machine(processor.cpu, processor.features, int(optimise), **model)


@contextmanager
def _borrowed_machine(optimise: bool) -> Iterator[llvm.TargetMachine]:
    """A machine builds its instruction tables on first use, so it is kept for the next compile."""
    try:
        machine = _idle_machines[optimise].pop()
    except IndexError:
        machine = _new_machine(optimise)
    yield machine
    _idle_machines[optimise].append(machine)


@once
def _passes() -> llvm.ModulePassManager:
    """Inline, and put locals in registers. LLVM's back end does the other optimisations."""
    passes = llvm.create_new_module_pass_manager()  # kept, since llvmlite never frees one
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes


def _object_code(part: Part, passes: llvm.ModulePassManager | None) -> bytes:
    """The code of a part, from the disk if it is there."""
    source = part.source + (_ROOM_FOR_IMPORTS if sys.platform == "linux" else "")
    if not host().is_arm and _HALF.search(source):
        source = "\n".join([source, *_half_routines()])
    described = f"{compiler_identity()} {passes is not None} {part.has_scalar_loops}\n{source}"
    if (code := disk_cache.load(described)) is None:
        disk_cache.store(described, code := _compile(source, part.has_scalar_loops, passes))
    return code


def _half_routines() -> Iterable[str]:
    definitions = half_routines().definitions
    if sys.platform != "darwin":
        return definitions.values()
    # macOS has its own. They take a float16 in an integer register, so ours could not stand in.
    _require_c_functions(definitions)
    return ()


def _compile(source: str, has_scalar_loops: bool, passes: llvm.ModulePassManager | None) -> bytes:
    with (
        _borrowed_machine(passes is not None) as machine,
        llvm.create_context() as context,  # a shared one would leak every constant and type
        llvm.parse_assembly(source, context) as parsed,
    ):
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        if passes is not None:
            with (
                llvm.create_pipeline_tuning_options(2 if has_scalar_loops else 1) as options,
                llvm.create_pass_builder(machine, options) as builder,
            ):
                # LLVM's whole pipeline for scalar loops. Such a manager can run only once.
                (builder.getModulePassManager() if has_scalar_loops else passes).run(
                    parsed, builder
                )
        return _emit_object(machine, parsed)


def _emit_object(machine: llvm.TargetMachine, parsed: llvm.ModuleRef) -> bytes:
    """`machine.emit_object` without llvmlite's global lock, so that parts compile in parallel."""
    library = llvm.ffi.lib
    emit = getattr(library.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    with llvm.ffi.OutputString() as error:
        buffer = emit(machine, parsed, 1, error) if emit else None
    if not buffer:
        return bytes(machine.emit_object(parsed))
    start, size = library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
    object_code = ctypes.string_at(start, size)
    library.LLVMPY_DisposeMemoryBuffer(buffer)
    return object_code


def _compile_together(parts: list[Part], compile_: Callable[[Part], bytes]) -> list[bytes]:
    """Compile the parts here, with help from whatever threads the system manages to start.

    `threading.Thread.start` waits for its thread, for ever if that dies for want of memory. So we
    wait only for a part that a thread has claimed.
    """
    results: dict[Part, bytes] = {}
    claims = {part: threading.Lock() for part in parts}

    def work(part: Part) -> None:
        with claims[part]:
            if part not in results:
                results[part] = compile_(part)

    def assist(part: Part) -> None:
        with suppress(Exception):  # the part is then compiled again below, and raises there
            work(part)

    with suppress(RuntimeError):  # the system refuses another thread
        for part in parts[1:]:
            _thread.start_new_thread(assist, (part,))
    try:
        for part in parts:
            work(part)
    finally:
        for part, claim in claims.items():
            with claim:  # No thread may still be in LLVM, or enter it, when this returns.
                results.setdefault(part, b"")
    return [results[part] for part in parts]


def _load(code: bytes, imports: dict[str, int], addresses: list[int]) -> llvm.ExecutionEngine:
    declarations = "\n".join(f"declare void @{name}()" for name in imports)
    with llvm.create_context() as context, llvm.parse_assembly(declarations, context) as declared:
        # An engine owns its machine, so it gets a new one. Only llvmlite's memory manager puts code
        # and data close enough for the small code model.
        engine = llvm.create_mcjit_compiler(declared, _new_machine(False), use_lmm=True)
        for name, address in imports.items():
            engine.add_global_mapping(declared.get_function(name), address)
        engine.remove_module(declared)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    table = (ctypes.c_size_t * len(addresses))(*addresses)
    ctypes.memmove(engine.get_global_value_address(ADDRESS_TABLE), table, ctypes.sizeof(table))
    return engine


def _unload(engines: Iterable[llvm.ExecutionEngine] = ()) -> None:
    """Free these engines, but not during a compile. The garbage collector may call it anywhere."""
    _dead_engines.extend(engines)
    if _lock.acquire(blocking=False):
        try:
            while _dead_engines:
                _dead_engines.pop().close()
        finally:
            _lock.release()


def _c_functions(module: IRModule) -> list[str]:
    declared = (name for name, text in module.definitions.items() if text.startswith("declare"))
    return [name for name in declared if not name.startswith("llvm.")]


def _require_c_functions(names: Collection[str]) -> dict[str, int]:
    """Their addresses. The loader would leave a missing one as a null pointer, and say nothing."""
    found = {name: address for name in names if (address := c_function(name))}
    for name in set(names) - found.keys():
        raise UnsupportedError(
            f"Compiled code calls {name!r}, which this system's C library lacks."
        )
    return found


def _require_room_to_compile(parts: list[Part]) -> None:
    """LLVM ends the process if it is refused memory, so first ask for what it may need."""
    needed = sum(_BYTES_FOR_A_PART + _BYTES_FOR_A_CHARACTER * len(part.source) for part in parts)
    try:
        mmap.mmap(-1, needed, access=mmap.ACCESS_COPY).close()
    except OSError:
        raise OutOfMemoryError(
            f"Compiling needs about {needed >> 20} MiB, which the system refuses."
            " Free some memory, or raise the process's limit."
        ) from None


class NativeCode:
    """A compiled module. Its functions are valid for as long as this object lives. It pickles."""

    def __init__(self, module: IRModule, *, optimise: bool = True) -> None:
        """Without `optimise`, the compile is several times quicker and the code as much slower."""
        parts = partition(module, min(thread_count(), _MOST_PARTS) if optimise else 1)
        _require_room_to_compile(parts)
        with _lock:
            host()  # its first call takes the lock, which the other threads would wait for
            passes = _passes() if optimise else None
            objects = _compile_together(parts, lambda part: _object_code(part, passes))
        symbols = [symbol for _, symbol in module.symbols.values()]
        # The module is in cycles with its functions, which must not keep large constants alive.
        module.symbols = {}
        with_imports = [(code, part.imports) for code, part in zip(objects, parts)]
        self.__setstate__((with_imports, symbols, _c_functions(module)))

    def __getstate__(self) -> _Unlinked:
        return self._unlinked

    def __setstate__(self, unlinked: _Unlinked) -> None:
        require_known_layouts()
        objects, symbols, c_names = self._unlinked = unlinked
        # Windows has several C libraries in a process, and the loader would take any.
        from_c = _require_c_functions(c_names)
        self._engines: list[llvm.ExecutionEngine] = []
        # Not at exit, when other threads may still be running this code.
        weakref.finalize(self, _unload, self._engines).atexit = False
        addresses = [symbol.address for symbol in symbols]
        with _lock:
            for code, names in objects:
                imports = from_c | {name: self.address(name) for name in names}
                self._engines.append(_load(code, imports, addresses))
        _unload()

    def address(self, name: str) -> int:
        """The address of an exported function."""
        with _lock:
            for engine in self._engines:
                if address := engine.get_function_address(name):
                    return int(address)
        raise LookupError(f"The module exports no function {name!r}.")
