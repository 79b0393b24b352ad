from tests.runtime.memory_checks import poisoned_memory  # noqa: F401
