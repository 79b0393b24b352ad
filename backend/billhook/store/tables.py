"""The database's tables. A change here needs a migration."""

import secrets
from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, DateTime, Dialect, ForeignKey, Index, MetaData, String, TypeDecorator
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    attribute_keyed_dict,
    mapped_column,
    relationship,
)

from billhook.store.kinds import JobState

Json = dict[str, Any]


def generate_id() -> str:
    """Return a random id. SQLite reuses integer ids, so an old link could open another row."""
    return secrets.token_hex(8)


def get_current_time() -> datetime:
    """Return the current time in UTC."""
    return datetime.now(UTC)


def format_label(name: str, index: int) -> str:
    """Return the label of the item with this `name` and `name_index`."""
    return name if index == 1 else f"{name} ({index})"


class UtcDateTime(TypeDecorator[datetime]):
    """Restores the time zone, which SQLite does not store."""

    impl = DateTime
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value else None


class Base(DeclarativeBase):
    metadata = MetaData(
        # SQLite can only alter a constraint that has a name.
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        Json: JSON(none_as_null=True),
        list[Json]: JSON,
        list[str]: JSON,
        datetime: UtcDateTime,
        str: String,
    }


class Record(Base):
    __abstract__ = True

    id: Mapped[str] = mapped_column(primary_key=True, default=generate_id, sort_order=-1)
    created_at: Mapped[datetime] = mapped_column(
        default=get_current_time, index=True, sort_order=-1
    )


def _make_owner_column(table: str) -> Mapped[str]:
    return mapped_column(ForeignKey(f"{table}.id", ondelete="CASCADE"), index=True)


class Project(Record):
    __tablename__ = "projects"

    name: Mapped[str]
    description: Mapped[str] = mapped_column(default="")
    # Both are derived from the project's models, and cached so that listing is one query.
    model_id: Mapped[str | None]
    best: Mapped[Json | None]


class Item(Record):
    """The result of a job: one of `ItemKind`."""

    __tablename__ = "items"
    __table_args__ = (Index("ix_items_name", "project_id", "kind", "name"),)

    project_id: Mapped[str] = _make_owner_column("projects")
    kind: Mapped[str]
    name: Mapped[str]
    name_index: Mapped[int] = mapped_column(default=1)
    """Distinguishes the project's items of the same kind and name, counting from 1."""
    options: Mapped[Json]
    """The request that created it, with defaults resolved."""
    ready: Mapped[bool] = mapped_column(default=False)
    """Whether it has results. They are kept if a later job fails."""
    outcome: Mapped[Json | None]
    bundle: Mapped[str | None]
    companion_bundle: Mapped[str | None]
    """A model's tokenizer and configuration files."""
    files: Mapped[list[Json]] = mapped_column(default=list)
    """The first `MAX_LISTED_FILES` files of `bundle`."""
    file_count: Mapped[int] = mapped_column(default=0)
    size: Mapped[int] = mapped_column(default=0)
    job_id: Mapped[str]
    """The id of its newest job."""

    job: Mapped[Job] = relationship(primaryjoin="foreign(Item.job_id) == Job.id", viewonly=True)
    documents: Mapped[dict[str, Document]] = relationship(
        primaryjoin="and_(Item.id == Document.item_id, ~Document.name.contains(':'))",
        collection_class=attribute_keyed_dict("name"),
        viewonly=True,
    )
    """Excludes the per-layer documents, named "layer:ID", of which there may be thousands."""

    @property
    def label(self) -> str:
        """The name, numbered if the project had another item of this kind and name."""
        return format_label(self.name, self.name_index)


class Document(Base):
    """One of an item's results. These are large, so they have their own table."""

    __tablename__ = "documents"

    item_id: Mapped[str] = mapped_column(
        ForeignKey("items.id", ondelete="CASCADE"), primary_key=True
    )
    name: Mapped[str] = mapped_column(primary_key=True)
    body: Mapped[Json] = mapped_column(deferred=True)


class Job(Record):
    """One run of a task. The table is also the job queue."""

    __tablename__ = "jobs"

    project_id: Mapped[str] = _make_owner_column("projects")
    item_id: Mapped[str] = _make_owner_column("items")
    kind: Mapped[str]
    title: Mapped[str]
    state: Mapped[str] = mapped_column(default=JobState.QUEUED, index=True)
    step: Mapped[str] = mapped_column(default="")
    progress: Mapped[float] = mapped_column(default=0.0)
    error: Mapped[str | None]
    attempts: Mapped[int] = mapped_column(default=0)
    retryable: Mapped[bool] = mapped_column(default=True)
    """False if it failed because of its inputs, so that it would fail again."""
    dismissed: Mapped[bool] = mapped_column(default=False)
    failed_input_id: Mapped[str | None] = mapped_column(index=True)
    """The item whose failure made this job fail. The job is queued again when that item is."""
    requested_worker: Mapped[str | None]
    worker: Mapped[str | None]
    cpu: Mapped[str | None]
    """The CPU that the job must run on, once a worker has been chosen or has started it."""
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    attachment: Mapped[str | None]
    """A bundle that was uploaded for this job only."""
    input_ids: Mapped[list[str]] = mapped_column(default=list)
    """The ids of the items that it reads."""
    task: Mapped[Json] = mapped_column(deferred=True)

    project: Mapped[Project] = relationship(viewonly=True, lazy="joined")


class SavedPlan(Record):
    __tablename__ = "plans"

    project_id: Mapped[str] = _make_owner_column("projects")
    model_id: Mapped[str] = _make_owner_column("items")
    name: Mapped[str]
    notes: Mapped[str] = mapped_column(default="")
    revision: Mapped[int] = mapped_column(default=1)
    speed_profile_id: Mapped[str | None]
    loss_profile_id: Mapped[str | None]
    eval_dataset_id: Mapped[str | None]
    goal: Mapped[Json]
    plan: Mapped[Json] = mapped_column(deferred=True)
    schedule: Mapped[Json] = mapped_column(deferred=True)
    parameter_names: Mapped[Json] = mapped_column(deferred=True, default=dict)


class BundleRecord(Base):
    """A bundle that this database published. No other bundle is ever deleted."""

    __tablename__ = "bundles"

    digest: Mapped[str] = mapped_column(primary_key=True)


class BrowserSession(Base):
    """A signed-in browser. Deleting the row revokes its session token."""

    __tablename__ = "browser_sessions"

    token_hash: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[datetime]
