"""The process-wide compilation lock, which survives `fork` and KeyboardInterrupt."""

import os
import threading
from collections.abc import Callable

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit half a compilation, nor LLVM's own locks in a held state.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def run_with_compilation_lock[T](work: Callable[[], T]) -> T:
    """Return `work()`, called while no other thread compiles. The lock is reentrant."""
    acquired: list[bool] = []
    try:
        # One C call both acquires and records it. With `with`, a signal can arrive in between.
        acquired.extend(map(_lock.acquire, [True]))
        return work()
    finally:
        if acquired:
            _lock.release()
