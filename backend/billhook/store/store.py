"""The database and the files of a data directory, kept consistent by transactions."""

import contextlib
import functools
import json
import logging
import shutil
import sqlite3
import threading
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import sqlalchemy
from filelock import FileLock, Timeout
from sqlalchemy import delete, insert, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from billhook.errors import UserError
from billhook.store.disk_reserve import DiskReserve
from billhook.store.files import (
    BUNDLE_DIRECTORY,
    CHECKPOINT_DIRECTORY,
    SCRATCH_DIRECTORY,
    Bundle,
    FileStore,
    remove_directories,
)
from billhook.store.kinds import JobState
from billhook.store.tables import BundleRecord, Item, Job
from billhook.store.upgrade import upgrade_database

log = logging.getLogger(__name__)

DATABASE = "billhook.db"
MAX_LISTED_FILES = 20
MIN_STARTUP_BYTES = 1 << 20
"""Free disk space that opening the database needs, for its log and shared-memory index."""


class Store:
    """An open data directory. A file lock excludes other processes."""

    def __init__(self, data_directory: Path) -> None:
        self.data_directory = data_directory
        self._directory_lock = FileLock(data_directory / "lock", blocking=False, thread_local=False)
        self._reserve = DiskReserve(data_directory / "reserve")
        # SQLite's busy handler sleeps and polls, whereas a lock wakes the next writer at once.
        self._write_lock = threading.Lock()
        self._pinned: list[str] = []
        self._published: set[str] = set()
        """Digests that this process published, also in transactions that then rolled back."""
        database = data_directory / DATABASE
        try:
            self._directory_lock.acquire()
            # Opening an empty file would make SQLite discard the write-ahead log beside it.
            if not database.exists() or database.stat().st_size == 0:
                _reject_orphaned_files(data_directory)
                database.touch(mode=0o600)
            if shutil.disk_usage(data_directory).free < MIN_STARTUP_BYTES:
                self._reserve.release()
            upgrade_database(database, before_create=lambda: _reject_orphaned_files(data_directory))
            self._engine = _create_engine(database)
            self.files = FileStore(data_directory)
            self.files.clear_scratch()
            self._quarantine_unknown_bundles()
            self.collect_garbage()
        except Timeout:
            raise UserError(
                f"Another Billhook server is using {data_directory}. Stop it, or choose another "
                "--home."
            ) from None
        except OSError as error:
            raise UserError(
                f"Cannot use {data_directory} as the data directory: {error.strerror}."
            ) from error
        except UserError:
            self._directory_lock.release()
            raise

    def close(self) -> None:
        """Close the database and release the data directory."""
        self._engine.dispose()
        self._directory_lock.release()

    @contextlib.contextmanager
    def read(self) -> Iterator[Session]:
        """Yield a session on one consistent snapshot of the database."""
        with Session(self._engine) as session:
            session.connection().exec_driver_sql("BEGIN")
            yield session

    @contextlib.contextmanager
    def write(self) -> Iterator[Session]:
        """Yield a session that commits on exit, or rolls back on an exception."""
        with self._write_lock, Session(self._engine, expire_on_commit=False) as session:
            session.connection().exec_driver_sql("BEGIN IMMEDIATE")
            yield session
            session.commit()

    def write_with_reserve[T](self, transaction: Callable[[Session], T]) -> T:
        """Run `transaction`, and once more with the disk reserve released if the write fails."""
        try:
            with self.write() as session:
                return transaction(session)
        except OperationalError:
            self._reserve.release()
        # After a checkpoint SQLite reuses the log's blocks in place of growing it.
        with contextlib.suppress(OperationalError), self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(RESTART)")
        with self.write() as session:
            return transaction(session)

    @contextlib.contextmanager
    def pin_files(self, keys: list[str]) -> Iterator[None]:
        """Exclude bundles (by digest) and checkpoints (by item id) from garbage collection."""
        self._pinned.extend(keys)
        try:
            yield
        finally:
            for key in keys:
                self._pinned.remove(key)

    def publish_bundle(self, session: Session, directory: Path, bundle: Bundle) -> str:
        """Publish a hashed scratch `directory`, and return its digest.

        Call it in the write transaction that first refers to the bundle, so that the garbage
        collector never sees one without the other.
        """
        session.execute(insert(BundleRecord).prefix_with("OR IGNORE"), {"digest": bundle.digest})
        self._published.add(bundle.digest)
        self.files.publish(directory, bundle.digest)
        return bundle.digest

    def attach_bundle(self, session: Session, item: Item, directory: Path, bundle: Bundle) -> None:
        """Publish a hashed scratch `directory` as the files of `item`."""
        item.bundle = self.publish_bundle(session, directory, bundle)
        files = sorted(bundle.files, key=lambda file: not file.name.lower().endswith(".onnx"))
        item.files = [asdict(file) for file in files[:MAX_LISTED_FILES]]
        item.file_count = len(bundle.files)
        item.size = sum(file.size for file in bundle.files)

    def collect_garbage(self) -> None:
        """Delete unreferenced bundles that this database recorded, and obsolete checkpoints."""
        with self.write() as session:
            recorded = self._published.union(session.scalars(select(BundleRecord.digest)))
            unreferenced = recorded - _list_referenced_digests(session) - set(self._pinned)
            resumable = select(Job.item_id).join(Item, Item.job_id == Job.id)
            resumable = resumable.where(Job.state != JobState.SUCCEEDED, ~Job.dismissed)
            checkpoints = self.files.list_checkpoints() - set(self._pinned)
            if checkpoints:
                checkpoints -= set(session.scalars(resumable))
            garbage = self.files.unpublish(unreferenced, checkpoints)
            self._published -= unreferenced
        remove_directories(garbage)
        if unreferenced:
            # A second transaction, because it may need the space that was just freed.
            with contextlib.suppress(OperationalError), self.write() as session:
                for digest in unreferenced - self.files.list_digests():
                    session.execute(delete(BundleRecord).where(BundleRecord.digest == digest))
        self._reserve.allocate()

    def _quarantine_unknown_bundles(self) -> None:
        """The database may be an older backup, which lacks the records of later uploads."""
        with self.read() as session:
            referenced = _list_referenced_digests(session)
            known = referenced.union(session.scalars(select(BundleRecord.digest)))
        present = self.files.list_digests()
        for digest in sorted(present - known):
            path = self.files.quarantine_bundle(digest)
            log.warning("%s does not list the files that are now in %s.", DATABASE, path)
        for digest in referenced - present:
            self.files.restore_bundle(digest)


def _list_referenced_digests(session: Session) -> set[str]:
    digests = {
        *session.scalars(select(Item.bundle)),
        *session.scalars(select(Item.companion_bundle)),
        *session.scalars(select(Job.attachment).where(Job.state != JobState.SUCCEEDED)),
    }
    return {digest for digest in digests if digest}


def _reject_orphaned_files(data_directory: Path) -> None:
    """Raise if a new database would be created beside files that it does not describe."""
    log_path = data_directory / f"{DATABASE}-wal"
    names = [log_path.name] if log_path.exists() and log_path.stat().st_size else []
    for name in (BUNDLE_DIRECTORY, SCRATCH_DIRECTORY, CHECKPOINT_DIRECTORY):
        if any((data_directory / name).glob("*")):
            names.append(name)
    if names:
        raise UserError(
            f"{data_directory} has data in '{names[-1]}', but its {DATABASE} is missing or empty. "
            "Restore the database, or choose an empty directory as --home."
        )


def _create_engine(database: Path) -> sqlalchemy.Engine:
    engine = sqlalchemy.create_engine(
        sqlalchemy.URL.create("sqlite", database=str(database)),
        json_serializer=functools.partial(json.dumps, allow_nan=False, separators=(",", ":")),
        pool_size=16,
        max_overflow=-1,
    )
    sqlalchemy.event.listen(engine, "connect", _configure_connection)
    return engine


def _configure_connection(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `read` and `write` begin their own transactions.
    # With secure_delete=ON, a delete logs every freed page and can exceed the disk reserve.
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=FAST"):
        connection.execute(f"PRAGMA {pragma}")
    # SQLite's own lower() and LIKE fold only ASCII letters.
    connection.create_function("fold_text", 1, fold_text, deterministic=True)


def fold_text(text: str) -> str:
    """Return the form of `text` that searches compare: case-folded, in Unicode NFKC."""
    return unicodedata.normalize("NFKC", text.casefold())
