"""The enumerations that rows store. A job's subprocess imports them without SQLAlchemy."""

from enum import StrEnum


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE_STATES = (JobState.QUEUED, JobState.RUNNING)


class ItemKind(StrEnum):
    MODEL = "model"
    DATASET = "dataset"
    PROFILE = "profile"
    BENCHMARK = "benchmark"
    CHECK = "check"
    COMPARISON = "comparison"
    COMPILATION = "compilation"
