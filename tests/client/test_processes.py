"""One client across forks, threads and event loops."""

import asyncio
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from gateway import AsyncClient, Client, ConfigurationError, Unavailable
from gateway.forking import _work, delaying_fork
from gateway.service.admin.initialise import initialise
from gateway.service.service import Service
from gateway.settings import load_settings
from gateway.storage.database.sqlite import SqliteDatabase
from tests.client.support import ASSESS, eventually, forked, in_child, never
from tests.programs import program

HOUR = 3600
USERS = ["ann", "bob", "cyd"]


@pytest.fixture
def tokens(gateway):
    """Each user has a task of that name, whose state is that name."""
    for user in USERS:
        gateway.client(user).start(user, user)
    return {user: gateway.identity(user) for user in USERS}


def connections(gateway):
    """The client ports of the server's open connections."""
    return {connection.client[1] for connection in gateway._running.server._server.server_state.connections.copy()}


def test_forked_workers_each_read_their_own_user_and_leave_the_parents_connection_alone(gateway, tokens):
    others, client = connections(gateway), gateway.client("ann")
    client.view("ann")
    (parents,) = connections(gateway) - others

    def work(user):
        states = {client.acting_as(tokens[user]).inspect(user).state for _ in range(5)}
        client.close()
        return states

    with ExitStack() as children:
        outcomes = [children.enter_context(forked(partial(work, user))) for user in USERS]
        assert [outcome() for outcome in outcomes] == [{user} for user in USERS]
    assert parents in connections(gateway)
    assert client.inspect("ann").state == "ann"


def test_a_child_cannot_use_its_parents_lease_until_it_asks_for_it(gateway):
    client = gateway.client()
    task = client.start("t", 0)
    task.save_later(1, within=HOUR)
    uses = [task.save, task.save_later, task.flush, task.renew_grant, task.complete]
    uses += [partial(task.attach, {"a": 1}), partial(task.effect, "assess", ASSESS, run=never)]

    def work():
        for use in uses:
            with pytest.raises(ConfigurationError, match=r"client\.rejoin"):
                use()
        joined = client.rejoin("t", task.lease)
        joined.save(joined.state + 10)
        with task:
            client.close()

    with task._queue._turn, client.secrets._lock.get():  # as if another thread were saving
        in_child(work)
    assert [checkpoint.state for checkpoint in client.history("t", state=True)] == [10, 0]
    task.flush()
    assert client.inspect("t").state == 1


def test_a_child_that_ends_normally_does_not_save_its_parents_snapshot(gateway):
    script = """import gateway, os, sys
task = gateway.Client(sys.argv[1], input()).start("t", 0)
task.save_later(1, within=3600)
if os.fork():
    os.wait()
    task.save_later(2, within=3600)
"""
    subprocess.run([sys.executable, "-c", script, gateway.url], input=gateway.identity(), text=True, check=True)
    assert [checkpoint.state for checkpoint in gateway.client().history("t", state=True)] == [2, 0]


def test_a_child_cannot_read_on_in_its_parents_export(gateway, tokens):
    auditor = gateway.client("ida", roles=["auditor"])
    lines = auditor.export()
    next(lines)
    with pytest.raises(ConfigurationError, match="export again"):
        in_child(partial(next, lines))
    assert list(lines)


def test_what_a_child_saves_in_process_outlasts_the_parents_closing(tmp_path):
    program("opa")
    initialise(tmp_path)
    with Service(load_settings(tmp_path)) as service:
        token = service.issue_identity("agent", roles=["agent"])
    client, meeting = Client.local(tmp_path, token), multiprocessing.get_context("fork").Barrier(2, timeout=60)
    client.start("t", "parent")

    def work():
        task = client.resume("t")
        meeting.wait()
        meeting.wait()
        task.save("child")

    with forked(work) as outcome:
        meeting.wait()
        client.close()  # if it thinks that it is alone, SQLite deletes the log in which the child is writing
        meeting.wait()
        outcome()
    with Client.local(tmp_path, token) as later:
        assert later.inspect("t").state == "child"


def test_a_child_refuses_a_database_that_was_in_use_as_it_forked(tmp_path):
    database = SqliteDatabase(tmp_path / "gateway.db")

    def open_again():
        SqliteDatabase(database.path).check()

    with database.read(), pytest.raises(ConfigurationError, match="after the fork"):
        in_child(open_again)
    in_child(open_again)


def test_a_fork_waits_for_another_threads_work():
    began, steps = threading.Event(), []

    def work():
        with delaying_fork():
            began.set()
            eventually(lambda: _work.get().forks_waiting)
            with delaying_fork():
                steps.append("finished")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work)
        began.wait(60)
        assert in_child(lambda: steps) == ["finished"]


def test_an_async_client_serves_loop_after_loop_and_a_child_and_leaves_no_connection_behind(gateway, tokens):
    others, client = connections(gateway), gateway.async_client("ann")

    def read(user):
        return asyncio.run(client.acting_as(tokens[user]).inspect(user)).state

    assert [*map(read, USERS), in_child(partial(read, "bob"))] == [*USERS, "bob"]
    eventually(lambda: connections(gateway) <= others)
    asyncio.run(client.close())
    with pytest.raises(Unavailable, match="closed"):
        read("ann")


def test_closing_an_async_client_closes_its_connections_in_other_loops(gateway, tokens, portal):
    others, client = connections(gateway), gateway.async_client("ann")
    portal.call(client.view, "ann")
    assert connections(gateway) - others
    asyncio.run(client.close())
    eventually(lambda: connections(gateway) <= others)


@pytest.mark.parametrize("local", [False, True])
def test_loops_in_several_threads_share_a_client_and_a_task(gateway, tokens, local):
    client = gateway.async_client(local=local)
    task = asyncio.run(client.start("t", {}))

    async def work(user):
        await asyncio.gather(task.save({"by": user}), task.save({"by": user, "last": True}))
        return (await client.acting_as(tokens[user]).inspect(user)).state

    with ThreadPoolExecutor(len(USERS)) as pool:
        assert list(pool.map(lambda user: asyncio.run(work(user)), USERS)) == USERS
    asyncio.run(client.close())
    assert (task.seq, gateway.client().inspect("t").state["last"]) == (7, True)


def test_a_save_that_is_cancelled_while_it_waits_holds_up_no_other(gateway):
    async def main():
        async with gateway.async_client() as client:
            task = await client.start("t", 0)
            first, second, third = (asyncio.create_task(task.save(number)) for number in (1, 2, 3))
            await asyncio.sleep(0)
            second.cancel()
            await asyncio.gather(first, third)

    asyncio.run(main())
    assert [checkpoint.state for checkpoint in gateway.client().history("t", state=True)] == [3, 1, 0]


def test_a_loop_that_is_closed_in_mid_save_holds_up_no_later_save(gateway):
    # In a child, since such a loop leaves its job behind for the rest of the process.
    def main():
        client, loop = gateway.async_client(), asyncio.new_event_loop()
        task = asyncio.run(client.start("t", 0))
        loop.create_task(task.save(1))
        loop.call_soon(loop.stop)
        loop.run_forever()
        loop.close()
        return asyncio.run(asyncio.wait_for(task.save(2), 5)).seq

    assert in_child(main) == 2


def test_background_saves_go_on_in_the_next_loop(gateway, portal):
    client = AsyncClient(gateway.url, gateway.identity())

    async def begin():
        task = await client.start("t", 0)
        task.save_later(1, within=0.2)
        return task

    task = asyncio.run(begin())
    portal.call(partial(task.save_later, 2, within=HOUR))
    eventually(lambda: gateway.client().inspect("t").state == 2)
    portal.call(client.close)
