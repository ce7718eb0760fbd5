"""The CPU back end: LLVM IR in which one warp is one ``<32 x T>`` value under an execution mask.

The result defines ``void @run(ptr arguments, i64 first, i64 stop)``, which runs a range of units. A
unit is a block, or in a launch by ``over`` a warp of the last axis. In ``@cost`` the runtime keeps
the time of a unit, beside the least time for which a call is worth making.
"""

__lazy_modules__ = ["lanework.compiler.codegen.llvm.entry"]

from lanework.compiler.codegen.llvm.entry import PACKABLE, emit_llvm
from lanework.compiler.codegen.llvm.processor import Processor

__all__ = ["PACKABLE", "Processor", "emit_llvm"]
