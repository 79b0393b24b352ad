"""The project archive format: `project.json`, and each bundle under `files/DIGEST/`.

An archive comes from a client, so every document in it is validated as a request would be.
"""

import json
import re
import zipfile
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from billhook import documents
from billhook.errors import UserError
from billhook.jobs.results import OPTION_CLASSES, get_document_class, summarize_report
from billhook.jobs.tasks import TASKS, ApplyTask, CheckpointTask, NamesTask
from billhook.limits import require_within
from billhook.planning.goal import Goal
from billhook.planning.plan import Plan
from billhook.recipes.schedule import Schedule
from billhook.schemas.report import Report
from billhook.store.files import Bundle, hash_and_sync_directory
from billhook.store.kinds import ACTIVE_STATES, JobState
from billhook.store.projects import refresh_project, set_item_name
from billhook.store.store import Store
from billhook.store.tables import Base, Document, Item, Job, Project, SavedPlan, generate_id

FORMAT = 2
MANIFEST = "project.json"
MAX_MANIFEST_BYTES = 256 << 20
_MANIFEST_PATH = re.compile(r"([^/]+/)?project\.json")
_ID = re.compile(r"\b[0-9a-f]{16}\b")


@dataclass(frozen=True)
class ArchivedJob:
    kind: str
    title: str
    state: str
    error: str | None
    worker: str | None
    task: dict[str, Any]
    retryable: bool = True
    dismissed: bool = False


@dataclass(frozen=True)
class ArchivedItem:
    id: str
    created_at: datetime
    kind: str
    name: str
    ready: bool
    bundle: str | None
    options: dict[str, Any]
    outcome: dict[str, Any] | None
    documents: dict[str, dict[str, Any]]
    job: ArchivedJob
    companion_bundle: str | None = None


@dataclass(frozen=True)
class ArchivedPlan:
    id: str
    created_at: datetime
    model_id: str
    name: str
    notes: str
    speed_profile_id: str | None
    loss_profile_id: str | None
    goal: dict[str, Any]
    plan: dict[str, Any]
    schedule: dict[str, Any]
    parameter_names: dict[str, str]
    eval_dataset_id: str | None = None


@dataclass(frozen=True)
class Manifest:
    """The content of `project.json`."""

    format: int
    name: str
    description: str
    items: tuple[ArchivedItem, ...]
    plans: tuple[ArchivedPlan, ...]

    def list_bundles(self) -> list[str]:
        """Return the digests of the items' bundles."""
        digests = (digest for item in self.items for digest in (item.bundle, item.companion_bundle))
        return sorted({digest for digest in digests if digest is not None})


@dataclass(frozen=True)
class ExtractedArchive:
    """A validated archive in a scratch directory."""

    directory: Path
    manifest: Manifest
    bundles: dict[str, Bundle]


def describe_project(session: Session, project: Project) -> Manifest:
    """Return the manifest of a project's archive."""
    items = tuple(
        _copy_row(
            ArchivedItem,
            item,
            documents=_read_documents(session, item),
            job=_copy_row(ArchivedJob, item.job),
        )
        for item in session.scalars(select(Item).where(Item.project_id == project.id))
    )
    saved_plans = session.scalars(select(SavedPlan).where(SavedPlan.project_id == project.id))
    plans = tuple(_copy_row(ArchivedPlan, plan) for plan in saved_plans)
    return Manifest(FORMAT, project.name, project.description, items, plans)


def _read_documents(session: Session, item: Item) -> dict[str, dict[str, Any]]:
    rows = session.execute(select(Document.name, Document.body).where(Document.item_id == item.id))
    return dict(rows.tuples().all())


def _copy_row[T](cls: type[T], row: Base, **overrides: Any) -> T:
    names = {field.name for field in fields(cls)} - overrides.keys()  # type: ignore[arg-type]
    return cls(**{name: getattr(row, name) for name in names}, **overrides)


def is_project_archive(path: Path) -> bool:
    """Return whether the file is a zip with a manifest at its root or in one directory."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        return False
    prefixes = [name.removesuffix(MANIFEST) for name in names if _MANIFEST_PATH.fullmatch(name)]
    return any(
        len(names) == 1 or any(name.startswith(f"{prefix}files/") for name in names)
        for prefix in prefixes
    )


def find_archive_root(directory: Path) -> Path | None:
    """Return `directory` or its subdirectory if that is an extracted archive.

    Some browsers extract a downloaded archive, which users then upload or compress again.
    """
    for path in (directory / MANIFEST, *directory.glob(f"*/{MANIFEST}")):
        names = {entry.name for entry in path.parent.iterdir() if not entry.name.startswith(".")}
        if path.is_file() and names <= {MANIFEST, "files"}:
            return path.parent
    return None


def read_archive(directory: Path) -> ExtractedArchive:
    """Validate an extracted archive. Its ids are replaced, as the project may be here already."""
    path = directory / MANIFEST
    if not path.is_file():
        raise UserError(f"This is not a project archive: it has no {MANIFEST}.")
    require_within(path.stat().st_size, MAX_MANIFEST_BYTES, MANIFEST, "bytes")
    try:
        data = json.loads(path.read_bytes())
        text = json.dumps(data, ensure_ascii=False, allow_nan=False)
        text.encode()  # An unpaired surrogate cannot be stored.
    except (ValueError, RecursionError) as error:
        raise UserError(f"The archive's {MANIFEST} is corrupt: {error}") from error
    if isinstance(data, dict) and data.get("format", FORMAT) not in range(1, FORMAT + 1):
        raise UserError(
            f"The archive has format {data['format']!r}, from a newer release of Billhook; this "
            f"release reads up to {FORMAT}. Upgrade Billhook."
        )
    manifest = documents.load(Manifest, data)
    old_ids = [*(item.id for item in manifest.items), *(plan.id for plan in manifest.plans)]
    new_ids = {old_id: generate_id() for old_id in old_ids}
    if len(new_ids) != len(old_ids) or not all(map(_ID.fullmatch, old_ids)):
        raise UserError("The archive is corrupt: its ids are malformed or repeated.")
    text = _ID.sub(lambda match: new_ids.get(match[0], match[0]), text)
    manifest = documents.load(Manifest, json.loads(text))
    _validate_references(manifest)
    manifest = replace(
        manifest,
        items=tuple(map(_validate_item, manifest.items)),
        plans=tuple(map(_validate_plan, manifest.plans)),
    )
    bundles = {digest: _validate_bundle(directory, digest) for digest in manifest.list_bundles()}
    return ExtractedArchive(directory, manifest, bundles)


def _validate_document(cls: type | None, body: dict[str, Any]) -> dict[str, Any]:
    if cls is None:
        raise UserError("The archive has an item, job or document of an unknown kind.")
    return documents.dump(documents.load(cls, body))


def _validate_item(item: ArchivedItem) -> ArchivedItem:
    job = replace(item.job, task=_validate_document(TASKS.get(item.job.kind), item.job.task))
    if job.state in ACTIVE_STATES or job.state not in list(JobState):
        job = replace(job, state=JobState.CANCELLED)  # An import starts no job.
    if job.state != JobState.SUCCEEDED and job.kind in (
        NamesTask.job_kind,
        CheckpointTask.job_kind,
    ):
        job = replace(job, retryable=False)  # Archives omit the attachment that it needs.
    options = item.options
    if job.kind == ApplyTask.job_kind and "dataset_id" not in options:  # Format 1.
        options = options | {key: job.task[key] for key in ("dataset_id", "eval_dataset_id")}
    report = item.documents.get("report")
    outcome = summarize_report(documents.load(Report, report)) if report else None
    return replace(
        item,
        created_at=item.created_at.replace(tzinfo=UTC),
        options=_validate_document(OPTION_CLASSES.get(item.kind), options),
        outcome=documents.dump(outcome) if outcome else None,
        documents={
            name: _validate_document(get_document_class(name), body)
            for name, body in item.documents.items()
        },
        job=job,
    )


def _validate_plan(plan: ArchivedPlan) -> ArchivedPlan:
    return replace(
        plan,
        created_at=plan.created_at.replace(tzinfo=UTC),
        goal=_validate_document(Goal, plan.goal),
        plan=_validate_document(Plan, plan.plan),
        schedule=_validate_document(Schedule, plan.schedule),
    )


def _validate_references(manifest: Manifest) -> None:
    kinds = {item.id: item.kind for item in manifest.items}
    for plan in manifest.plans:
        profile_ids = filter(None, (plan.speed_profile_id, plan.loss_profile_id))
        if kinds.get(plan.model_id) != "model" or any(
            kinds.get(profile_id) != "profile" for profile_id in profile_ids
        ):
            raise UserError(f"The archive lacks a model or profile of the plan {plan.name}.")


def _get_bundle_directory(archive_directory: Path, digest: str) -> Path:
    return archive_directory / "files" / digest


def _validate_bundle(archive_directory: Path, digest: str) -> Bundle:
    directory = _get_bundle_directory(archive_directory, digest)
    if re.fullmatch("[0-9a-f]{64}", digest) and directory.is_dir():
        bundle = hash_and_sync_directory(directory)
        if bundle.digest == digest:
            return bundle
    raise UserError("The archive is corrupt: some of its files are missing or changed.")


def add_project(store: Store, session: Session, archive: ExtractedArchive) -> Project:
    """Store the archive's project in the write transaction `session`."""
    manifest = archive.manifest
    session.add(project := Project(name=manifest.name, description=manifest.description))
    session.flush()
    for digest, bundle in archive.bundles.items():
        store.publish_bundle(session, _get_bundle_directory(archive.directory, digest), bundle)
    for archived in sorted(manifest.items, key=lambda item: item.created_at):
        columns = dict(vars(archived))
        name, job, bodies = (columns.pop(key) for key in ("name", "job", "documents"))
        item = Item(**columns, project_id=project.id, job_id=generate_id())
        set_item_name(session, item, name)
        session.add(item)
        if archived.bundle:
            directory = _get_bundle_directory(archive.directory, archived.bundle)
            store.attach_bundle(session, item, directory, archive.bundles[archived.bundle])
        session.flush()
        ids = {"id": item.job_id, "project_id": project.id, "item_id": item.id}
        progress = float(job.state == JobState.SUCCEEDED)
        session.add(Job(**vars(job), **ids, created_at=item.created_at, progress=progress))
        session.add_all(Document(item_id=item.id, name=key, body=bodies[key]) for key in bodies)
    session.add_all(SavedPlan(**vars(plan), project_id=project.id) for plan in manifest.plans)
    refresh_project(session, project.id)
    return project
