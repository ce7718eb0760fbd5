"""A large text file as pieces of whole lines, which several threads can parse."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

PIECE_BYTES = 1 << 18
_LONGEST_LINE = 1 << 20
# One thread reads and stores, and cannot keep more than these busy.
_MOST_THREADS = 4


def pieces_of(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield a file's bytes, cut after line endings of any kind."""
    rest = bytearray()
    while block := stream.read(PIECE_BYTES):
        # A carriage return at the very end may be half of a line ending.
        cut = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        if cut:
            yield b"".join((rest, memoryview(block)[:cut]))
            rest.clear()
        rest += block[cut:]
        if len(rest) >= _LONGEST_LINE:
            raise ValueError("a line has over a million characters, so this is not a table")
    if rest:
        yield bytes(rest)


def lines_of(piece: bytes) -> list[str]:
    """Return a piece's lines, without their endings."""
    # Comments come in any encoding. A bad byte anywhere else is found out later.
    text = piece.decode(errors="replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    return text.removesuffix("\n").split("\n") if text else []


def in_parallel[T](parse: Callable[[bytes], T], pieces: Iterable[bytes]) -> Iterator[T]:
    """Yield what a function makes of each piece, in order, reading only a few pieces ahead."""
    from lanework.runtime.cpu.pool import ready

    threads = min(ready().threads, _MOST_THREADS)
    if threads == 1:
        yield from map(parse, pieces)
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting: collections.deque[Future[T]] = collections.deque()
        for piece in pieces:
            waiting.append(pool.submit(parse, piece))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        for future in waiting:
            yield future.result()
