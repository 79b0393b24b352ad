"""Migrate a database to this release's schema, or reject it unmodified."""

import contextlib
import itertools
import sqlite3
from collections.abc import Callable
from pathlib import Path

import sqlalchemy
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from billhook.errors import UserError

MIGRATIONS = "billhook.migrations:"


def upgrade_database(
    database: Path, migrations: str = MIGRATIONS, before_create: Callable[[], None] = lambda: None
) -> None:
    """Back up `database` and run the pending Alembic `migrations` in one transaction.

    `before_create` is called if the database has no schema yet, and may raise to prevent one.
    """
    config = Config()
    config.set_main_option("script_location", migrations)
    scripts = ScriptDirectory.from_config(config)
    # Foreign keys stay off here: with them on, rebuilding a table deletes its children.
    engine = sqlalchemy.create_engine(sqlalchemy.URL.create("sqlite", database=str(database)))
    try:
        with engine.connect() as connection:
            current = MigrationContext.configure(connection).get_current_revision()
            if current == scripts.get_current_head():
                return
            if current is None:
                before_create()
            else:
                if current not in {script.revision for script in scripts.walk_revisions()}:
                    raise UserError(
                        f"{database} was written by a newer release of Billhook, and has not been "
                        "modified. Upgrade Billhook, or choose another --home."
                    )
                _back_up_database(database, current)
            # Python's driver would commit each DDL statement separately.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
            connection.commit()
    except sqlalchemy.exc.DatabaseError as error:
        raise UserError(f"Cannot open the database {database}: {error.orig}.") from error
    finally:
        engine.dispose()


def _back_up_database(database: Path, revision: str) -> None:
    directory = database.parent / "backups"
    directory.mkdir(mode=0o700, exist_ok=True)
    # A restored backup is migrated again, and must not replace the earlier copy.
    suffixes = itertools.chain([""], (f"-{index}" for index in itertools.count(2)))
    paths = (directory / f"{database.stem}-{revision}{suffix}.db" for suffix in suffixes)
    backup = next(path for path in paths if not path.exists())
    with (
        contextlib.closing(sqlite3.connect(database)) as source,
        contextlib.closing(sqlite3.connect(backup)) as copy,
    ):
        source.backup(copy)
