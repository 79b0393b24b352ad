import time

import psutil


def wait_until(condition, timeout=120):
    """Poll `condition` and return its first true value. `timeout` is in seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} s."
        time.sleep(0.02)
    return value


def has_ended(pid):
    """A zombie counts as ended, as a container may have no init process to reap it."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
