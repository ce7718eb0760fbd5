"""The lock around what is done once: opening a device, compiling a kernel, starting threads."""

import os
import threading

SETUP = threading.RLock()

if hasattr(os, "register_at_fork"):
    # A child must not inherit the lock, or LLVM's state, from a thread that it does not have.
    os.register_at_fork(
        before=SETUP.acquire,
        after_in_parent=SETUP.release,
        after_in_child=SETUP._at_fork_reinit,  # type: ignore[attr-defined]
    )
