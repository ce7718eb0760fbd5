"""From the log that a kernel's ``print`` appends to, to standard output."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable

import numpy as np

from lanework.compiler.messages import Template, render, tag_of
from lanework.lang.memory import LOG_WORDS, LONGEST_LINE
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device


class Log:
    """Words on a device: their count, and then each line's tag, thread and numbers."""

    def __init__(self, device: Device) -> None:
        self._words = Buffer.empty(device, 1 + LOG_WORDS + LONGEST_LINE, np.uint32)
        self._templates: dict[tuple[int, int], Template] = {}
        self.address = self._words.address
        # A full log is read to its end, which the last line may not reach.
        device.upload(self._words[-LONGEST_LINE:].address, np.zeros(LONGEST_LINE, np.uint32))
        self._clear()

    def _clear(self) -> None:
        self._words.device.upload(self.address, np.zeros(1, np.uint32))
        self._words.device.synchronize()

    def expect(self, templates: Iterable[Template]) -> None:
        """Learn what a program may print."""
        self._templates |= {tag_of(template): template for template in templates}

    def flush(self, by_thread: bool) -> None:
        """Wait for the launches so far, and write their lines by thread or as they came."""
        device, count = self._words.device, np.empty(1, np.uint32)
        device.download(self.address, count)
        if not (used := int(count[0])):
            return
        host = np.empty(min(1 + used, self._words.size), np.uint32)
        device.download(self.address, host)
        self._clear()
        words, lines = host[1:].tolist(), []
        stream = iter(words)
        while len(words) - operator.length_hint(stream) < min(used, LOG_WORDS):
            template = self._templates[next(stream), next(stream)]
            lines.append((next(stream) | next(stream) << 32, render(template, stream)))
        if by_thread:
            lines.sort(key=lambda line: line[0])
        sys.stdout.write("".join(text for _, text in lines))
        if used >= LOG_WORDS:
            print(f"[only {len(lines):,} lines were kept; print from fewer threads]")
