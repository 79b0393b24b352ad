"""The server's components, the request's transactions, and row lookups for the routes."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

from flask import current_app, g
from sqlalchemy.orm import Session
from werkzeug.exceptions import NotFound

from billhook import documents
from billhook.api.credentials import Credentials
from billhook.jobs.queue import ConflictError
from billhook.jobs.scheduler import Scheduler
from billhook.store.kinds import ItemKind
from billhook.store.limits import ServerLimits
from billhook.store.store import Store
from billhook.store.tables import Document, Item, Project, Record, SavedPlan


@dataclass(frozen=True)
class Server:
    """The components of a running workbench."""

    store: Store
    scheduler: Scheduler
    limits: ServerLimits
    credentials: Credentials


def get_server() -> Server:
    """Return the server that handles the current request."""
    return cast(Server, current_app.extensions["billhook"])


def get_read_session() -> Session:
    """Return the request's database snapshot, which lasts until the response is serialized."""
    if "session" not in g:
        g.exit_stack = contextlib.ExitStack()
        g.session = g.exit_stack.enter_context(get_server().store.read())
    return cast(Session, g.session)


def close_read_session(_error: BaseException | None = None) -> None:
    """Close the snapshot. Call it before waiting: it goes stale, and SQLite's log keeps growing."""
    if g.pop("session", None):
        g.exit_stack.close()


@contextlib.contextmanager
def open_write_transaction() -> Iterator[Session]:
    """Yield a write transaction, and reconcile the jobs after it commits."""
    close_read_session()
    with get_server().store.write() as session:
        yield session
    get_server().scheduler.reconcile_jobs()


def run_deletion(transaction: Callable[[Session], None]) -> None:
    """Run a `transaction` that frees disk space, even on a full disk, then delete unused files."""
    close_read_session()
    get_server().store.write_with_reserve(transaction)
    get_server().store.collect_garbage()
    get_server().scheduler.reconcile_jobs()


def find_row[Row: Record](session: Session, table: type[Row], row_id: str) -> Row:
    """Return the row of `table` with `row_id`, or raise `NotFound`."""
    row = session.get(table, row_id)
    if row is None:
        noun = "plan" if table is SavedPlan else table.__name__.lower()
        raise NotFound(f"There is no {noun} with the id {row_id!r}.")
    return row


def find_item(
    session: Session, kind: ItemKind, item_id: str, project: Project | None = None
) -> Item:
    """Return the item of `kind` with `item_id`, in `project` if given, or raise `NotFound`."""
    item = session.get(Item, item_id)
    if item is None or item.kind != kind or (project and item.project_id != project.id):
        scope = " in this project" if project else ""
        raise NotFound(f"There is no {kind} with the id {item_id!r}{scope}.")
    return item


def get_document(item: Item, name: str) -> dict[str, Any]:
    """Return the item's result called `name` as JSON, or raise `ConflictError` or `NotFound`."""
    document = get_read_session().get(Document, (item.id, name))
    if document is None:
        require_ready(item)
        raise NotFound(f"The {item.kind} {item.label} has no {name}.")
    return document.body


def load_document[T](item: Item, name: str, cls: type[T]) -> T:
    """Return the item's result called `name` as the dataclass `cls`. See `get_document`."""
    return documents.load(cls, get_document(item, name))


def require_ready(item: Item) -> None:
    """Raise `ConflictError` unless `item` has results."""
    if not item.ready:
        reason = item.job.error or f"Its job is {item.job.state}."
        raise ConflictError(f"The {item.kind} {item.label} is not ready. {reason}")
