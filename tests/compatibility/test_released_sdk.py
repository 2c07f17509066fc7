"""The SDK of 3c72d10, frozen in sdk.zip, works against today's server."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.types import Command

from gateway.testing import TemporaryGateway
from tests.compatibility import sdk_program
from tests.compatibility.released import RELEASE, lost_in_a_restore
from tests.programs import program

SDK = RELEASE / "sdk.zip"
ROLES = ("agent", "approver", "operator", "auditor")
RUN_ON_THE_ZIP = "import runpy, sys; sys.path.insert(0, sys.argv[1]); runpy.run_path(sys.argv[2], run_name='__main__')"


@pytest.fixture(scope="module")
def server():
    program("opa")
    with TemporaryGateway() as running:
        yield running


@pytest.fixture(scope="module")
def report(server):
    """What the program printed. Each of its clients finds a restore to acknowledge."""
    tenants = {name: server.in_tenant(name) for name in ("blocking", "async", "langgraph")}

    def start_everywhere(task_id):
        for name in ("blocking", "async"):
            with tenants[name].client() as client:
                client.start(task_id, 1)
                client.resume(task_id)

    start_everywhere("backed-up")
    with lost_in_a_restore(server):
        start_everywhere("lost")
    tokens = {name: {role: view.identity(role, roles=[role]) for role in ROLES} for name, view in tenants.items()}
    done = subprocess.run(
        [sys.executable, "-I", "-c", RUN_ON_THE_ZIP, SDK, sdk_program.__file__],
        input=json.dumps({"url": server.url, "tokens": tokens}),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_program_ran_on_the_frozen_sdk_alone(report):
    assert {Path(file).is_relative_to(SDK) for file in report["files"]} == {True}
    assert not report["sees_service"]


def test_every_method_of_both_clients_and_their_tasks_works(report, server):
    method = r"^python gateway\.((?:Async)?(?:Client|Task)\.[a-z]\w*): (?:async|function)$"
    released = set(re.findall(method, (RELEASE / "surface.txt").read_text("utf-8"), re.MULTILINE))
    assert set(report["called"]) == released - {"Client.local", "AsyncClient.local"}  # those two use no server
    assert [server.in_tenant(name).verify().head.generation for name in ("blocking", "async")] == [2, 2]


def test_a_guarded_payment_is_made_once_across_a_pause_for_approval(report, server):
    with server.in_tenant("langgraph") as tenant:
        [effect] = tenant.operator().list_effects("paid")
    assert (effect.status, report["payments"]) == ("done", [[1200, effect.idempotency_key]])


@pytest.mark.usefixtures("report")
def test_todays_saver_carries_on_the_threads_that_the_old_one_saved(server):
    payments = []
    with server.in_tenant("langgraph") as tenant:
        graph = sdk_program.paying_graph(tenant.client(), payments)
        assert graph.get_state(sdk_program.thread("paid")).values["messages"][-1].content == "Paid 1200."
        tenant.approve("waiting")
        messages = graph.invoke(Command(resume=True), sdk_program.thread("waiting"))["messages"]
    assert [message.content for message in messages] == ["Settle it.", "", "Paid 1200."]
    assert [amount for amount, _ in payments] == [1200]


def finish(tenant, graph, given, config):
    """Approves whatever the thread asks for, as a careless approver would."""
    name = config["configurable"]["thread_id"]
    while "__interrupt__" in (output := graph.invoke(given, config)):
        tenant.approve(name)
        given, config = Command(resume=True), sdk_program.thread(name)
    return [message.text.split("\n")[0] for message in output["messages"][-2:]]


@pytest.mark.usefixtures("report")
@pytest.mark.parametrize("name", ["resumed", "in-code"])
def test_a_thread_that_the_old_saver_left_half_paid_pays_only_the_rest(server, name):
    payments = []
    with server.in_tenant("langgraph") as tenant:
        graph = sdk_program.paying_graph(tenant.client(), payments, sdk_program.TWO_CALLS, direct=name == "in-code")
        assert finish(tenant, graph, Command(resume=True), sdk_program.thread(name)) == ["Paid 10.", "Paid 20."]
    assert [amount for amount, _ in payments] == [20]


@pytest.mark.usefixtures("report")
def test_a_payment_under_the_old_saver_is_not_repeated_for_a_regenerated_call(server):
    payments = []
    with server.in_tenant("langgraph") as tenant:
        graph = sdk_program.paying_graph(tenant.client(), payments, [("new_1", 10), ("new_2", 20)])
        history = graph.get_state_history(sdk_program.thread("regenerated"))
        before_the_model = next(past.config for past in history if past.next == ("ask",))
        assert finish(tenant, graph, None, before_the_model) == ["Paid 10.", "Paid 20."]
    assert [amount for amount, _ in payments] == [20]


@pytest.mark.usefixtures("report")
def test_an_id_that_paid_under_the_old_saver_is_a_new_request_in_a_later_turn(server):
    payments, thread = [], sdk_program.thread("next-turn")
    with server.in_tenant("langgraph") as tenant:
        graph = sdk_program.paying_graph(tenant.client(), payments, sdk_program.TWO_CALLS)
        finish(tenant, graph, Command(resume=True), thread)
        assert finish(tenant, graph, {"messages": [("user", "Once more.")]}, thread) == ["Paid 10.", "Paid 20."]
    assert sorted(amount for amount, _ in payments) == [10, 20, 20]
