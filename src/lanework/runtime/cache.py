"""The cache folder.

Machine code is named by the hash of the generated source, the target and the toolchain's version,
so it is never stale. An entry's file is the SHA-256 of its content, followed by the content.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32


def folder() -> Path:
    """Return ``LANEWORK_CACHE``, or the user's cache folder."""
    return Path(os.environ.get("LANEWORK_CACHE") or platformdirs.user_cache_dir("lanework"))


def digest(text: str) -> str:
    """Return a short name that no other text has."""
    return hashlib.sha256(text.encode()).hexdigest()[:40]


def read(name: str) -> bytes | None:
    """Return an entry, if it is there and whole."""
    with contextlib.suppress(OSError):
        stored = (folder() / digest(name)).read_bytes()
        if hashlib.sha256(content := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return content
    return None


def write(name: str, content: bytes) -> None:
    """Store an entry, all at once. A folder that is read-only or full only costs time."""
    path = folder() / digest(name)
    draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def cached(source: str, toolchain: str, build: Callable[[], bytes]) -> bytes:
    """Return what `build` makes of a source, from the disk if it is there."""
    name = f"{toolchain}\n{source}"
    if (code := read(name)) is None:
        write(name, code := build())
    return code
