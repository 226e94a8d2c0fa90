"""Turns LLVM IR into machine code for this processor."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from typing import ParamSpec, TypeVar, cast

import llvmlite.binding as llvm

from fnad.backends.llvm.builder import Module
from fnad.backends.llvm.half_routines import half_routines
from fnad.core.errors import InvalidValueError, UnsupportedError

P = ParamSpec("P")
T = TypeVar("T")

# Held around every use of LLVM, and across a fork, so that no child inherits a half-done compile.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)

# What each level of the x86-64 ABI adds to the one before, as LLVM names it.
_X86_LEVELS = {
    "x86-64": "sse2",
    "x86-64-v2": "cx16 popcnt sse3 ssse3 sse4.1 sse4.2",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}

# The loader leaves its table of imported addresses out of the one block that it reserves, so it
# could land beyond the reach of the code. A writable page in that block gives it room.
_ROOM_FOR_IMPORTS = "\n@room_for_imports = global i64 0"


def once(function: Callable[P, T]) -> Callable[P, T]:
    """Like `functools.cache`, but racing threads get the same result, as native code needs."""
    cached = cast("Callable[P, T]", cache(function))

    @wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with _lock:
            return cached(*args, **kwargs)

    return locked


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
    """Describe the processor that we run on, or the lesser one that `FNAD_CPU` names."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), dict(llvm.get_host_cpu_features())
    if requested := os.environ.get("FNAD_CPU"):
        cpu, features = requested, _features_of_level(requested, features)
    avx512 = features.get("avx512vl", False)
    arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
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


def _new_machine(optimise: bool) -> llvm.TargetMachine:
    # Higher levels compile more slowly and do nothing more for explicit vectors. The default code
    # model, "large", would spend a register and an instruction on the address of each constant.
    processor = host()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        processor.cpu, processor.features, opt=int(optimise), reloc="pic", codemodel="small"
    )


# A machine builds its instruction tables on first use, so those that compile are kept.
_machine = once(_new_machine)


def _simplify(parsed: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Inline and put locals in registers. Code generation hoists and shares what is left."""
    with (
        llvm.create_pipeline_tuning_options(1) as options,
        llvm.create_pass_builder(machine, options) as builder,
    ):
        _passes().run(parsed, builder)


@once
def _passes() -> llvm.ModulePassManager:
    # Kept, since llvmlite never frees a pass manager.
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes


def _check_imports(module: Module) -> None:
    """The loader would leave a missing function as a null pointer, and say nothing."""
    for name, text in module.definitions.items():
        imported = text.startswith("declare") and not name.startswith("llvm.")
        if imported and not hasattr(ctypes.pythonapi, name):
            raise UnsupportedError(
                f"Compiled code calls {name!r}, which this system's C library lacks."
            )


def _compile(source: str, optimise: bool) -> bytes:
    machine = _machine(optimise)
    # A context keeps every constant and type that it has seen, so each module has its own.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as parsed:
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        if optimise:
            _simplify(parsed, machine)
        return bytes(machine.emit_object(parsed))


def _load(object_code: bytes) -> llvm.ExecutionEngine:
    # An engine takes over its machine. Only llvmlite's memory manager keeps sections together.
    with llvm.create_context() as context, llvm.parse_assembly("", context) as empty:
        engine = llvm.create_mcjit_compiler(empty, _new_machine(False), use_lmm=True)
        engine.remove_module(empty)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return engine


def _unload(engine: llvm.ExecutionEngine) -> None:
    with _lock:
        engine.close()


class NativeCode:
    """A compiled module. Its functions are valid for as long as this object lives."""

    def __init__(self, module: Module, *, optimise: bool = True) -> None:
        """Without `optimise`, the compile is several times quicker and the code as much slower."""
        _check_imports(module)
        source = str(module) + _ROOM_FOR_IMPORTS
        if sys.platform == "linux" and not host().is_arm and re.search(r"\bhalf\b", source):
            source += f"\n{half_routines()}"
        with _lock:
            self._engine = _load(_compile(source, optimise))
        # Not at exit, when other threads may still be running this code.
        weakref.finalize(self, _unload, self._engine).atexit = False

    def address(self, name: str) -> int:
        """The address of an exported function."""
        with _lock:
            address = int(self._engine.get_function_address(name))
        if not address:
            raise LookupError(f"The module exports no function {name!r}.")
        return address
