import os
import shutil

import pytest

from gateway.model.errors import Unavailable
from tests.storage.helpers import stored_tenants, write_tenants
from tests.storage.processes import in_processes, write_many


def test_eight_writer_processes_and_failing_disk_writes_lose_nothing(opened):
    database = opened().database
    confirmed = in_processes(write_many, [(database.path, who, who % 2 == 1) for who in range(8)])
    assert [len(names) for names in confirmed] == [30, 20] * 4
    assert set(stored_tenants(database)) == {name for names in confirmed for name in names}
    with database.read() as tx:
        assert tx.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"


def test_commits_are_synced_to_a_private_file(opened):
    database = opened().database
    with database.write() as tx:
        assert [tx.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")] == ["wal", 2]
    assert os.name == "nt" or database.path.stat().st_mode & 0o077 == 0


def test_a_file_restored_while_serving_is_followed(opened, tmp_path):
    database = opened().database
    write_tenants(database, "old")
    database.close()
    shutil.copytree(tmp_path / "data", tmp_path / "backup")
    write_tenants(database, "new")

    shutil.rmtree(tmp_path / "data")
    with pytest.raises(Unavailable, match="file is gone"):
        write_tenants(database, "nowhere")
    (tmp_path / "backup").rename(tmp_path / "data")
    write_tenants(database, "after")
    assert stored_tenants(opened().database) == ["after", "old"]


def test_a_file_that_is_no_database_is_named_as_such_and_left_alone(opened, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database\n" * 100)
    with pytest.raises(Unavailable, match=r"not SQLite's.*its -wal and -shm files"):
        opened(database="notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "not a database\n" * 100
