import os
from pathlib import Path

from hypothesis import settings

# Tests share compiled kernels with one another, but leave the user's own cache alone.
os.environ.setdefault("BILLHOOK_CACHE", str(Path(__file__).parents[1] / ".kernel_cache"))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
