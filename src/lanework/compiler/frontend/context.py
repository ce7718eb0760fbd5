"""The state of one translation, and of each function that is being inlined."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lanework.compiler.frontend.arithmetic import Arithmetic
from lanework.compiler.frontend.source import Capture, assigned_names, locate
from lanework.compiler.frontend.values import Store
from lanework.compiler.frontend.variables import Join, Knowledge, Variables
from lanework.compiler.ir import INT64, Builder, Memory, Op, Parameter, Program, Value
from lanework.compiler.signature import Signature
from lanework.lang.errors import CompileError, Location
from lanework.lang.function import Func

MOST_UNROLLED = 4096
"""The longest loop that may be unrolled."""

_MOST_STEPS = 60_000


@dataclass
class Frame:
    """One call. `key` tells its variables from those of other calls of the same function."""

    func: Func[..., Any]
    key: Hashable
    caller: Location | None
    names: dict[str, Any] = field(default_factory=dict)
    # None in the kernel itself, where a return ends the thread.
    returns: Join | None = None
    # Where `break` and `continue` go, for each loop that is open.
    loops: list[tuple[Join, Join]] = field(default_factory=list)
    # In a generator: what translates the caller's loop body for one item, and the names that stand
    # for the variables which that body assigns, so that they pass through this frame's regions.
    consume: Callable[[Any], bool] | None = None
    borrowed: tuple[str, ...] = ()

    def assigned_in(self, node: ast.stmt) -> list[str]:
        """List the names that a statement may change, and that have a value before it."""
        yields = self.borrowed and any(isinstance(each, ast.Yield) for each in ast.walk(node))
        names = (*assigned_names(node), *(self.borrowed if yields else ()))
        return [name for name in names if name in self.names]

    @property
    def module(self) -> str:
        """The name of the function's module."""
        return self.func.function.__module__ or ""

    def locate(self, node: ast.stmt | ast.expr) -> Location | None:
        """Return the place to blame for a node: the caller's, inside the language's own code."""
        if self.module.startswith("lanework.lang."):
            return self.caller
        return locate(self.func, node, self.caller)


class Section(NamedTuple):
    """An open ``with lw.critical``. `release` frees its locks, and returns the next body."""

    depth: tuple[int, int]
    release: Callable[[], list[Op]]


class Context:
    """Everything that the parts of the translator share."""

    def __init__(
        self,
        name: str,
        signature: Signature,
        knowledge: Knowledge,
        inline: Callable[..., Any],
        call: Callable[..., Any],
    ) -> None:
        self.call: Callable[..., Any] = functools.partial(call, self)
        self.signature = signature
        self.program = Program(name, signature.rank, signature.block, signature.wide)
        self.build = Builder(self.program.body)
        self.inline: Callable[..., Any] = lambda func, *args, **kwargs: inline(
            self, func, args, kwargs
        )
        self.arithmetic = Arithmetic(self.build, signature, self.inline)
        self.variables = Variables(knowledge, self.arithmetic)
        self.frames: list[Frame] = []
        self.captures: dict[tuple[int, str], Capture] = {}
        self.inputs: dict[Hashable, Op] = {}
        # The kind of each tuple that has been an argument, by its identity, and that tuple.
        self.tuples: dict[int, tuple[int, tuple[Any, ...]]] = {}
        self.loop_depth = 0
        self.section: Section | None = None
        self.failures = 0
        # Each shared or local array so far, in order.
        self.declared: list[Store] = []
        self.target_name = "array"
        self._steps = 0

    @property
    def frame(self) -> Frame:
        """The innermost call."""
        return self.frames[-1]

    @property
    def returns_early(self) -> bool:
        """Whether threads may end before the others."""
        return self.variables.knowledge.returns_early

    def declare(self, memory: Memory) -> Store:
        """Number an array, alike in every translation of this kernel."""
        fields = (getattr(memory, each.name) for each in dataclasses.fields(memory))
        key, stores = (memory.path or len(self.declared), *fields), self.variables.knowledge.stores
        store = stores.setdefault(key, Store(len(stores), memory))
        if not memory.path:
            self.declared.append(store)
        return store

    def jump(self, target: Join | None, names: dict[str, Any], depth: tuple[int, int]) -> None:
        """Leave a region or, with None, end the thread.

        `depth` counts the calls that are open there, and the loops of the last of them.
        """
        section = self.section
        leaves_section = section is not None and depth <= section.depth
        body = section.release() if section and leaves_section else self.build.body
        if target is None:
            body.append(Op("return", location=self.build.location))
        else:
            target.leave(body, names)

    def input(self, what: Parameter | tuple[str, int], dtype: Any = INT64) -> Value:
        """Return a parameter or a position. These stand at the top of the program."""
        if what not in self.inputs:
            self.inputs[what] = Op("parameter" if isinstance(what, Parameter) else "position")
            self.inputs[what].attr = what
            self.inputs[what].add_result(dtype)
        return self.inputs[what].result

    def capture(self, capture: Capture) -> None:
        """Note that the code depends on an outside value. The library's own never change."""
        if not self.frame.module.startswith("lanework."):
            self.captures[id(capture.holder), capture.name] = capture

    def intern(self, call: Hashable) -> int:
        """Number a call or a kind, alike in every translation of this kernel."""
        calls = self.variables.knowledge.calls
        return calls.setdefault(call, len(calls) + 1)

    def spend(self) -> None:
        """Count one statement, and stop a kernel that would take minutes to compile."""
        self._steps += 1
        if self._steps + self.build.count > _MOST_STEPS:
            raise CompileError(
                "the kernel is too large once unrolled and inlined; use range for the outer loops"
            )
