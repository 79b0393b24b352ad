import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

import billhook.migrations
from billhook.errors import UserError
from billhook.store.store import DATABASE, Store
from billhook.store.tables import Base, Item, Project
from billhook.store.upgrade import upgrade_database

SCRIPTS = Path(billhook.migrations.__file__).parent
NEXT_RELEASE = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "next", {head!r}

def upgrade():
    with op.batch_alter_table("projects", recreate="always") as projects:
        projects.add_column(sa.Column("colour", sa.String))
    {statement}
"""


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(Store(tmp_path)) as store, store.write() as session:
        session.add(Project(id="p", name="Kept"))
        session.flush()
        session.add(Item(project_id="p", kind="model", name="Kept too", options={}, job_id="j"))
    return tmp_path / DATABASE


def write_next_migration(tmp_path, statement=""):
    scripts = shutil.copytree(SCRIPTS, tmp_path / "scripts")
    head = ScriptDirectory(str(SCRIPTS)).get_current_head()
    (scripts / "versions/next.py").write_text(NEXT_RELEASE.format(head=head, statement=statement))
    return str(scripts)


def dump_database(database):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return "\n".join(connection.iterdump())


def test_the_migrations_create_the_declared_tables(database):
    with sqlalchemy.create_engine(f"sqlite:///{database}").connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_migration_is_backed_up_and_keeps_a_rebuilt_tables_children(database, tmp_path):
    before = dump_database(database)
    upgrade_database(database, write_next_migration(tmp_path))
    (backup,) = (tmp_path / "backups").glob("*.db")
    assert dump_database(backup) == before
    assert "colour" in dump_database(database)
    assert "Kept too" in dump_database(database)


def test_a_failed_migration_changes_nothing(database, tmp_path):
    before = dump_database(database)
    with pytest.raises(UserError, match="no such table"):
        upgrade_database(
            database, write_next_migration(tmp_path, statement="op.drop_table('absent')")
        )
    assert dump_database(database) == before


def test_a_store_from_a_newer_release_is_rejected_unmodified(database, tmp_path):
    upgrade_database(database, write_next_migration(tmp_path))
    (unknown := tmp_path / "files/unknown").mkdir()
    before = database.read_bytes()
    with pytest.raises(UserError, match="newer release"):
        Store(tmp_path)
    assert database.read_bytes() == before
    assert unknown.exists()


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / DATABASE).write_text("These are my notes, and they are long enough.")
    with pytest.raises(UserError, match="not a database"):
        Store(tmp_path)
