"""`gateway langgraph import`."""

import json
import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt
from typer.testing import CliRunner

from gateway import Task, Unavailable
from gateway.cli.app import app
from tests.integrations.langgraph.support import THREAD, DeltaLog, Receipt, chain, on, says
from tests.servers import Postgres


@pytest.fixture
def run_import(gateway):
    def run(source, *options):
        connection = ["--url", gateway.url, "--token", gateway.identity()]
        return CliRunner().invoke(app, ["langgraph", "import", str(source), *connection, *options])

    return run


@pytest.fixture
def file(tmp_path):
    return tmp_path / "old threads #1.db"


@pytest.fixture
def old(file):
    with closing(sqlite3.connect(file, check_same_thread=False)) as connection:
        yield SqliteSaver(connection)


def waiting(saver):
    inner = chain(None, DeltaLog, c=says("c"), d=lambda state: {"log": [interrupt("which?")]})
    return chain(saver, DeltaLog, a=says("a"), b=inner)


def history(graph, config=THREAD):
    return [(past.config, past.values, past.next, past.interrupts) for past in graph.get_state_history(config)]


def moves_whole(old, source, saver, run_import):
    token = "ghp_" + "aB3dE6gH9j" * 3 + "kL2mN5"
    waiting(old).invoke({"log": []}, THREAD)
    chain(old).invoke({"log": [token]}, on("Zoë's chat"))

    result = run_import(source)

    assert result.exit_code == 0, result.output
    assert "/2] t: 6 checkpoints imported" in result.stdout
    assert history(waiting(saver)) == history(waiting(old))
    assert waiting(saver).invoke(Command(resume="d"), THREAD) == waiting(old).invoke(Command(resume="d"), THREAD)
    assert chain(saver).get_state(on("Zoë's chat")).values["log"][0].startswith("[REDACTED:")
    assert token not in str([list(saver.list(None)), result.output])


def test_threads_move_from_sqlite_redacted_and_carry_on_from_their_interrupt(old, file, saver, run_import):
    moves_whole(old, file, saver, run_import)


def test_threads_move_from_postgresql_too(saver, run_import):
    with Postgres(fsync="off") as server, PostgresSaver.from_conn_string(server.url()) as old:
        old.setup()
        moves_whole(old, server.url(), saver, run_import)

        refused = run_import(server.url().replace(server.password, "wrong-password"))
        assert (refused.exit_code, "wrong-password" in refused.output) == (2, False)


def test_a_second_import_finishes_the_first_and_a_third_changes_nothing(
    gateway, old, file, saver, run_import, monkeypatch
):
    def save_twice(*given, **options):
        if next(saves) >= 2:
            raise Unavailable("down")
        return save(*given, **options)

    chain(old).invoke({"log": []}, THREAD)
    save, saves = Task.save, iter(range(100))
    with monkeypatch.context() as patch:
        patch.setattr(Task, "save", save_twice)
        assert run_import(file).exit_code == 1

    assert "t: 2 checkpoints imported" in run_import(file).stdout
    assert history(chain(saver)) == history(chain(old))
    epoch = gateway.operator().view("t").epoch
    (outcome,) = json.loads(run_import(file, "--json").stdout)["threads"]
    assert (outcome["status"], gateway.operator().view("t").epoch) == ("up_to_date", epoch)


@pytest.mark.parametrize("since", ["run", "rewound"])
def test_a_thread_that_has_moved_on_here_is_left_alone(gateway, old, file, saver, client, run_import, since):
    chain(old).invoke({"log": []}, THREAD)
    run_import(file)
    if since == "run":
        chain(saver).invoke({"log": ["here"]}, THREAD)
    else:
        gateway.operator().rewind("t", list(client.history("t"))[1].checkpoint_id)
    chain(old).invoke({"log": ["there"]}, THREAD)
    expected = history(chain(saver))

    assert "left alone, since" in run_import(file).stdout
    assert history(chain(saver)) == expected


def test_a_thread_with_classes_of_the_users_needs_their_module_and_holds_up_no_other(old, file, saver, run_import):
    chain(old).invoke({"log": [Receipt(number=7)]}, THREAD)
    chain(old).invoke({"log": []}, on("u"))

    refused = run_import(file)

    assert (refused.exit_code, f"--module {Receipt.__module__}" in refused.stdout) == (1, True)
    assert "1 thread imported" in refused.stdout
    assert run_import(file, "--module", Receipt.__module__, "--thread", "t").exit_code == 0
    assert chain(saver).get_state(THREAD).values["log"][0] == Receipt(number=7)


def test_a_pickle_is_refused(old, file, client, run_import):
    old.serde = JsonPlusSerializer(pickle_fallback=True)
    chain(old).invoke({"log": [range(3)]}, THREAD)

    result = run_import(file)

    assert (result.exit_code, "holds a pickle" in result.stdout) == (1, True)
    assert list(client.list_tasks()) == []


def test_an_encrypted_source_needs_its_key(old, file, saver, run_import, monkeypatch):
    old.serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32)
    chain(old).invoke({"log": []}, THREAD)

    for key, said in (("", "set LANGGRAPH_AES_KEY"), ("x" * 32, "check LANGGRAPH_AES_KEY"), ("k" * 32, "1 thread imp")):
        monkeypatch.setenv("LANGGRAPH_AES_KEY", key)
        assert said in run_import(file).stdout
    assert chain(saver).get_state(THREAD).values == {"log": ["a", "b"]}


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_a_source_that_is_no_savers_is_refused_and_left_as_it_is(file, run_import, content):
    if content is not None:
        file.write_bytes(content)

    result = run_import(file)

    assert (result.exit_code, "Traceback" in result.output) == (2, False)
    assert (file.read_bytes() if file.exists() else None) == content
