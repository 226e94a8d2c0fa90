"""Turns LLVM IR into machine code for this processor."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from fnad.backends.llvm.builder import Module


@dataclass(frozen=True)
class Host:
    """What the code generators need to know of the processor."""

    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    has_cheap_masks: bool


@cache
def host() -> Host:
    """Describe the processor that we run on."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    avx512 = bool(features.get("avx512vl"))
    arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    return Host(
        cpu=llvm.get_host_cpu_name(),
        features=features.flatten() + (",-prefer-256-bit" if avx512 else ""),
        vector_bytes=64 if avx512 else 32 if features.get("avx2") else 16,
        vector_registers=32 if avx512 or arm else 16,
        has_fma=arm or bool(features.get("fma")),
        has_cheap_masks=avx512,
    )


class NativeCode:
    """A compiled module. Its functions are valid for as long as this object lives."""

    def __init__(self, module: Module) -> None:
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=host().cpu, features=host().features, opt=1, jit=True
        )
        parsed = llvm.parse_assembly(str(module))
        parsed.verify()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(parsed, builder)
        self._engine = llvm.create_mcjit_compiler(parsed, machine)
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        """The address of an exported function."""
        return int(self._engine.get_function_address(name))
