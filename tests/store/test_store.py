import contextlib
import shutil
import sqlite3

import pytest

from billhook.errors import UserError
from billhook.store.files import hash_and_sync_directory
from billhook.store.store import DATABASE, Store
from billhook.store.tables import Item, Project


def publish_text(store, content, is_referenced=False):
    with store.files.create_temporary_directory() as directory, store.write() as session:
        (directory / "file").write_text(content)
        digest = store.publish_bundle(session, directory, hash_and_sync_directory(directory))
        if is_referenced:
            session.add(Project(id=content, name=content))
            session.flush()
            columns = {"kind": "model", "name": content, "options": {}, "job_id": "job"}
            session.add(Item(project_id=content, bundle=digest, **columns))
    return digest


def add_model(data_directory, content):
    with contextlib.closing(Store(data_directory)) as store:
        return publish_text(store, content, is_referenced=True)


def test_a_second_server_on_one_data_directory_is_rejected(tmp_path):
    with contextlib.closing(Store(tmp_path)), pytest.raises(UserError, match="Another Billhook"):
        Store(tmp_path)
    Store(tmp_path).close()


def test_equal_files_are_stored_once_and_deleted_when_unreferenced(tmp_path):
    with contextlib.closing(Store(tmp_path)) as store:
        pinned, duplicate, _ = (publish_text(store, content) for content in "aab")
        assert pinned == duplicate
        with store.pin_files([pinned]):
            store.collect_garbage()
            assert store.files.list_digests() == {pinned}
    with contextlib.closing(Store(tmp_path)) as store:
        assert store.files.list_digests() == set()
    assert not (tmp_path / "quarantine").exists()


@pytest.mark.parametrize("name", ["files", "scratch", "checkpoints"])
def test_a_directory_of_the_user_is_never_deleted(tmp_path, name):
    (directory := tmp_path / name / "thesis").mkdir(parents=True)
    with pytest.raises(UserError, match=DATABASE):
        Store(tmp_path)
    assert directory.exists()


@pytest.mark.parametrize("has_header", [False, True])
def test_an_empty_database_beside_stored_files_is_rejected(tmp_path, has_header):
    digest = add_model(tmp_path, "weights")
    (tmp_path / DATABASE).write_bytes(b"")
    if has_header:
        with contextlib.closing(sqlite3.connect(tmp_path / DATABASE)) as connection:
            connection.execute("VACUUM")
    for _ in range(2):  # The first attempt must not initialize the database for the second.
        with pytest.raises(UserError, match="missing or empty"):
            Store(tmp_path)
    assert (tmp_path / "files" / digest / "file").read_text() == "weights"


def test_files_that_an_older_database_lacks_are_quarantined_and_restored(tmp_path):
    first = add_model(tmp_path, "first")
    shutil.copy(tmp_path / DATABASE, tmp_path / "older")
    second = add_model(tmp_path, "second")
    shutil.copy(tmp_path / DATABASE, tmp_path / "newer")

    shutil.copy(tmp_path / "older", tmp_path / DATABASE)
    with contextlib.closing(Store(tmp_path)) as store:
        assert store.files.list_digests() == {first}
    assert (tmp_path / "quarantine" / second / "file").read_text() == "second"

    shutil.copy(tmp_path / "newer", tmp_path / DATABASE)
    with contextlib.closing(Store(tmp_path)) as store:
        assert store.files.list_digests() == {first, second}
