"""LLVM text to machine code in this process."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from lanework.compiler.codegen.llvm import PACKABLE, Processor
from lanework.runtime.cache import cached

_LIBRARY_NUMBERS = itertools.count()
# The code comes inlined, vectorised and with repeated operations shared, so these few passes make
# it as fast as -O2 does, in a seventh of the time.
_TIDYING = ("sroa", "instruction_combine", "simplify_cfg")
_PASSES = ("sroa", "simplify_cfg", "instruction_combine", "loop_rotate", "loop_unroll", *_TIDYING)
# -O3 copies a loop for each of its invariant branches, which takes seconds in a long program.
_LONG_SOURCE = 40_000


class Target(NamedTuple):
    """A processor, in LLVM's terms."""

    triple: str
    cpu: str
    features: str = ""

    @property
    def processor(self) -> Processor:
        """What the code's shape depends on. Gathers are slow before Sapphire Rapids."""
        features = self.features.split(",")
        return Processor(wide="+avx512f" in features, fast_gathers="+avx512fp16" in features)


@functools.cache
def host_target() -> Target:
    """Return this processor, or the older one that ``LANEWORK_CPU_TARGET`` names."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    if name := os.environ.get("LANEWORK_CPU_TARGET"):
        return Target(triple, name)
    return Target(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@functools.cache
def _machine(target: Target) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


def optimized(source: str, target: Target, scalar: bool = False) -> Any:
    """Return a module after LLVM's passes: all of ``-O3`` or ``-O2`` if `scalar` or packable."""
    machine, module = _machine(target), llvm.parse_assembly(source)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    if scalar or source.startswith(PACKABLE):
        options = llvm.create_pipeline_tuning_options(3 if len(source) < _LONG_SOURCE else 2)
        options.slp_vectorization = True
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        return module
    manager = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def compile_object(source: str, target: Target, scalar: bool = False) -> bytes:
    """Return an object file."""
    code: bytes = _machine(target).emit_object(optimized(source, target, scalar))
    return code


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(use_jit_link=True)


def load(
    source: str, exports: list[str], imports: Mapping[str, int] = {}, scalar: bool = False
) -> Mapping[str, int]:
    """Return the addresses of a module's symbols, which hold while the result is alive."""
    target = host_target()
    toolchain = f"llvmlite {llvmlite.__version__} {llvm.llvm_version_info} {target} {_PASSES} slp"
    builder = llvm.JITLibraryBuilder().add_current_process()
    builder.add_object_img(
        cached(source, toolchain, lambda: compile_object(source, target, scalar))
    )
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    library: Mapping[str, int] = builder.link(_linker(), f"library{next(_LIBRARY_NUMBERS)}")
    return library
