"""Machine code on disk.

An entry is named by the hash of the generated source, the target and the toolchain's version, so it
is never stale. Its file is the code's own SHA-256 followed by the code.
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


def cached(source: str, toolchain: str, build: Callable[[], bytes]) -> bytes:
    """Return what `build` makes of a source, from the disk if it is there and whole."""
    path = folder() / hashlib.sha256(f"{toolchain}\n{source}".encode()).hexdigest()[:40]
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(code := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return code
    code = build()
    draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    # A folder that is read-only or full only costs time.
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    return code
