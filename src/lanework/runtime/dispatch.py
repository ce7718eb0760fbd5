"""Launching on arrays that are already on the device: find the variant, or compile it."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from lanework.compiler.frontend import definition, signature_of
from lanework.compiler.signature import NARROW, WIDE, Signature
from lanework.lang.errors import CompileError
from lanework.lang.function import Func
from lanework.runtime import faults, registry
from lanework.runtime.annotations import annotated
from lanework.runtime.arguments import argument_type, leaves, map_arrays
from lanework.runtime.binder import threads_per_step
from lanework.runtime.buffer import Buffer, Shape, as_shape
from lanework.runtime.device import Device
from lanework.runtime.libraries import OWN, library_of
from lanework.runtime.locks import SETUP
from lanework.runtime.scratch import Scratch
from lanework.runtime.settings import CURRENT, device_variable, environment, requested_device
from lanework.runtime.variant import Variant, compile_variant, label_of

if TYPE_CHECKING:
    from lanework.runtime.tools.explanation import Explanation


# So many variants are tried before the arguments' types are worked out.
_RECENT = 8
# So many are kept for one signature. They differ in captured values and in the checks they keep.
_KEPT = 32

check_variable = environment("LANEWORK_CHECK")


class Launcher[**P](functools.partial[None]):
    """A kernel with the size of its launch. Call it with the arguments."""

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
            """Launch."""

    def explain(self, *args: Any, device: str | Device | None = None, **kwargs: Any) -> Explanation:
        """Say how this launch would run, without running it. See `Kernel.explain`."""
        from lanework.runtime.tools.explanation import explain

        (grid, block, place), kernel = self.args, self.func.__self__  # type: ignore[attr-defined]
        return explain(kernel, (grid, block), device or place, args, kwargs)


class Dispatcher[**P]:
    """A kernel that moves no arrays. `Kernel` adds that."""

    def __init__(
        self, function: Callable[P, None], *, checked: bool = True, fast: bool = False
    ) -> None:
        self._func = Func(function)
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self._signature = signature_of(function)
        self._arity = len(self._signature.parameters)
        self._checked = checked
        self._fast = fast
        self._recent: tuple[Variant, ...] = ()
        self._variants: dict[Hashable, list[Variant]] = {}

    def over(self, size: int | Sequence[int], *, device: str | Device | None = None) -> Launcher[P]:
        """Return a launcher of exactly `size` threads, where `size` is a number or a shape."""
        grid = (size,) if type(size) is int and size > 0 else _extents(size, "a launch's size")
        if device is not None and not isinstance(device, Device):
            device = registry.device(device)
        return Launcher(self._launch, grid, None, device)

    def blocks(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *,
        device: str | Device | None = None,
    ) -> Launcher[P]:
        """Return a launcher of `grid` blocks of `block` threads; each is a number or a shape."""
        blocks = (grid,) if type(grid) is int and grid > 0 else _extents(grid, "a grid")
        threads = (block,) if type(block) is int and block > 0 else _extents(block, "a block")
        if 0 in threads:
            raise ValueError(f"a block needs at least one thread, but its shape is {block}")
        if device is not None and not isinstance(device, Device):
            device = registry.device(device)
        return Launcher(self._launch, blocks, threads, device)

    def _launch(
        self, grid: Shape, block: Shape | None, device: Device | None, /, *args: Any, **kwargs: Any
    ) -> None:
        if kwargs or len(args) != self._arity:
            args = self._by_position(args, kwargs)
        if 0 in grid:
            return
        settings = CURRENT.get()
        if device is None:
            device = settings.device or (requested_device() if device_variable() else None)
        for variant in self._recent:
            if fields := variant.bind(grid, block, device, args):
                if variant.simple and settings.step is None and settings.observer is None:
                    variant.executable.launch(0, fields)
                else:
                    issue(variant, fields, args)
                return
        self._run_unfamiliar(grid, block, device, args)

    def _run_unfamiliar(
        self, grid: Shape, block: Shape | None, device: Device | None, args: tuple[Any, ...]
    ) -> None:
        device = device or next(x.device for _, x in leaves(args) if isinstance(x, Buffer))
        issue(*self._find(grid, block, device, args), args)

    def _find(
        self, grid: Shape, block: Shape | None, device: Device, args: tuple[Any, ...]
    ) -> tuple[Variant, tuple[Any, ...]]:
        """Return the variant for arguments whose arrays are on the device, and its fields."""
        for variant in self._recent:
            if fields := variant.bind(grid, block, device, args):
                return variant, fields
        buffers = map_arrays(lambda array: (library_of(array) or OWN).borrow(array), args)
        if any(isinstance(x, Buffer) and x.device is not device for _, x in leaves(buffers)):
            raise ValueError(f"{self} was given an array that is not on {device.name}")
        signature = self._describe(grid, block, device, buffers)
        key = (device, signature, *(type(item) for _, item in leaves(args)))
        with SETUP:
            known = self._variants.setdefault(key, [])
            found = next((v for v in known if v.bind(grid, block, device, args)), None)
            if found is None:
                found = self._compile(signature, device, grid, args, buffers)
                known[:] = found, *known[: _KEPT - 1]
            self._recent = (found, *self._recent[: _RECENT - 1])
        if fields := found.bind(grid, block, device, args):
            return found, fields
        raise CompileError(
            f"{self} uses an outside value that changes at each reading; pass it as an argument",
            definition(self._func),
        )

    def _compile(
        self,
        signature: Signature,
        device: Device,
        grid: Shape,
        args: tuple[Any, ...],
        buffers: tuple[Any, ...],
    ) -> Variant:
        # What decided the signature besides the arguments, for the binder to ask again.
        modes: list[Callable[[], object]] = []
        if not self._checked:
            modes.append(check_variable)
        if self._fast:
            modes.append(lambda: CURRENT.get().reproducible)
        observer, name = CURRENT.get().observer, label_of(self._func)
        with observer.compiling(name, device) if observer else contextlib.nullcontext():
            return compile_variant(self._func, signature, device, grid, args, buffers, modes)

    def _describe(
        self, grid: Shape, block: Shape | None, device: Device, buffers: tuple[Any, ...]
    ) -> Signature:
        if block and math.prod(block) > device.limits.block_threads:
            raise ValueError(
                f"a block of {math.prod(block):,} threads is too large; {device.name} allows "
                f"{device.limits.block_threads:,}"
            )
        kinds = {parameter.kind.name for parameter in self._signature.parameters.values()}
        if kinds & {"VAR_POSITIONAL", "VAR_KEYWORD"}:
            message = "a kernel cannot take *args or **kwargs; pass a tuple"
            raise CompileError(message, definition(self._func))
        constants = annotated(self._func.function, "Const")
        named = zip(self._signature.parameters, buffers, strict=True)
        types = tuple(argument_type(item, name, name in constants) for name, item in named)
        steps = threads_per_step(len(grid), block)
        wide = any(extent * step >= NARROW for extent, step in zip(grid, steps, strict=True))
        checked = self._checked or os.environ.get("LANEWORK_CHECK", "0") not in ("", "0")
        fast = self._fast and not CURRENT.get().reproducible
        return Signature(types, len(grid), block, wide, checked, fast, fast and device.approximates)

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            hint = "; write it in over() or blocks()" * ("argument 'device'" in str(error))
            raise TypeError(f"{self._func.function.__name__}(): {error}{hint}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def __repr__(self) -> str:
        return f"<lw.kernel {self._func.function.__qualname__}>"


def _extents(given: int | Sequence[int], what: str) -> Shape:
    if type(given) is tuple:
        # This is several times quicker than the general way, and is the usual case.
        size = 1
        for extent in given:
            size *= extent if type(extent) is int and extent > 0 else WIDE
        if given and size < WIDE:
            return given
    if getattr(given, "ndim", 0) > 1 or getattr(getattr(given, "dtype", None), "kind", "i") in "fc":
        raise TypeError(f"{what} is a number or a shape, not an array; pass its .shape")
    extents = as_shape(given, what) or (1,)
    if math.prod(extents) >= WIDE:
        raise ValueError(f"{what} must be below 2^48 in all, but is {given}")
    return extents


def issue(variant: Variant, fields: tuple[Any, ...], args: tuple[Any, ...]) -> None:
    """Launch or record a variant, and raise its fault unless that is deferred."""
    settings = CURRENT.get()
    if settings.step is not None:
        settings.step.add(variant, fields, args)
        return
    if variant.simple and settings.observer is None:
        variant.executable.launch(0, fields)
        return
    record = faults.record_for(variant.device, settings.deferred) if variant.checked else None
    if settings.observer is None:
        _start(variant, fields, record)
    else:
        with settings.observer.launching(variant, fields, args) as seen:
            seen.phases = _start(variant, fields, record)
    if record and settings.deferred is None:
        record.raise_fault()


def _start(
    variant: Variant, fields: tuple[Any, ...], record: faults.FaultRecord | None
) -> int | None:
    """Launch, and return what `Scratch.run` does."""
    if variant.needs_scratch:
        return Scratch(variant, fields).run(record)
    variant.executable.launch(record.address if record else 0, fields)
    return None
