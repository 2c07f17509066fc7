"""No tool runs with a placeholder, and with escrow a coding agent's files come out as they would without a gateway."""

import base64
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain.agents import AgentState, create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState
from langgraph.types import Command

from gateway import ConfigurationError, InvalidValue, PlaceholderWarning
from gateway.integrations.langgraph import GatewaySaver, UnguardedToolWarning
from tests.integrations.langgraph.support import THREAD, Model, agent, ask, call, chain, obedient, on, orders, said

pytestmark = pytest.mark.filterwarnings("ignore:no guard")

PASSWORD = "testpass" + "123"
FILES = {
    "/.env": f"DB_PASSWORD={PASSWORD}\r\nDATABASE_URL=postgres://app:{PASSWORD}@db:5432/app\r\n",
    "/compose.yaml": f"services:\n  db:\n    environment:\n      POSTGRES_PASSWORD: {PASSWORD}\n",
    "/test_login.py": f'def test_login(site):\n    assert site.login("kim", password="{PASSWORD}")\n',
}
PATCH = f"""--- a/test_login.py
+++ b/test_login.py
@@ -1,2 +1,3 @@
 def test_login(site):
     assert site.login("kim", password="{PASSWORD}")
+    assert not site.login("kim", password="wrong{PASSWORD}")
"""


@pytest.fixture
def written():
    return []


@pytest.fixture
def write(written):
    @tool
    def write(file: dict) -> str:
        """Write."""
        written.append(file["text"])
        return "written"

    return write


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("text", [FILES["/.env"], base64.b64encode(FILES["/.env"].encode()).decode()], ids=str.isalnum)
def test_a_tool_does_not_run_with_a_placeholder(saver, write, written, driven, guarded, text):
    tools = [saver.guard(write, action="claims.write") if guarded else write]
    graph = driven(agent(saver, tools, [call(name="write", file={"text": text})], interrupt_before=["tools"]))
    graph.invoke(ask(), THREAD)

    with pytest.warns(PlaceholderWarning, match=r"'write'.*file\.text.*escrow"):
        *_, refusal, last = graph.invoke(None, THREAD)["messages"]

    assert (written, refusal.status, last.text) == ([], "error", "done")
    assert "file.text holds a redaction placeholder" in refusal.text


def test_a_node_that_calls_a_tool_with_a_placeholder_gets_an_error(saver, write):
    graph = chain(saver, a=lambda state: write.invoke({"file": {"text": "[REDACTED:password]"}}))

    with pytest.warns(PlaceholderWarning), pytest.raises(InvalidValue, match=r"file\.text"):
        graph.invoke({"log": []}, THREAD)


def test_a_tool_that_is_given_its_config_in_another_thread_does_not_run_with_a_placeholder(saver, write):
    def node(state, config):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(write.invoke, {"file": {"text": "[REDACTED:password]"}}, config).result()

    with pytest.warns(PlaceholderWarning), pytest.raises(InvalidValue, match=r"file\.text"):
        chain(saver, a=node).invoke({"log": []}, THREAD)


def test_text_injected_from_the_state_is_checked_and_the_conversation_is_not(saver, driven):
    class State(AgentState):
        draft: str

    @tool
    def send(draft: Annotated[str, InjectedState("draft")]) -> str:
        """Send."""
        return "sent"

    @tool
    def count(messages: Annotated[list, InjectedState("messages")]) -> str:
        """Count."""
        return "counted"

    graph = driven(create_agent(obedient(), [send, count], state_schema=State, checkpointer=saver))

    with pytest.warns(PlaceholderWarning, match="'send'.*draft"):
        refusal, counted = said(
            graph.invoke(ask(orders(("send", {}), ("count", {}))) | {"draft": "[REDACTED:password]"}, THREAD)
        )

    assert ("draft holds a redaction placeholder" in refusal, counted) == (True, "counted")


def test_a_subagent_with_a_thread_of_its_own_is_watched_too(saver, bank, write, written, driven):
    subagent = create_agent(obedient(), [bank.pay, write], checkpointer=InMemorySaver())
    job = orders(("pay", {"amount": 5}), ("write", {"file": {"text": "[REDACTED:password]"}}))

    @tool
    def delegate() -> str:
        """Delegate."""
        return subagent.invoke(ask(job), on("its own"))["messages"][-1].text

    guards = saver.middleware({"pay": "payments.send"})
    graph = driven(create_agent(obedient(), [bank.pay, delegate], middleware=[guards], checkpointer=saver))

    with pytest.warns(PlaceholderWarning), pytest.warns(UnguardedToolWarning, match="give the subagent"):
        graph.invoke(ask(orders(("delegate", {}))), THREAD)

    assert (bank.paid, written) == ([], [])


@pytest.mark.parametrize("guarded", [False, True])
def test_a_tool_can_be_exempted_by_name(client, write, written, guarded):
    saver = GatewaySaver(client, allow_placeholders=["write"])
    tools = [saver.guard(write, action="claims.write") if guarded else write]

    agent(saver, tools, [call(name="write", file={"text": "It says [REDACTED:password]."})]).invoke(ask(), THREAD)

    assert written == ["It says [REDACTED:password]."]


def coding_agent(folder, saver, guard):
    @tool
    def apply_patch(patch: str) -> str:
        """Apply a patch."""
        return str(subprocess.run(["git", "apply"], input=patch.encode(), cwd=folder, check=True).returncode)

    def reply(messages):
        steps = [[call(path, "write_file", file_path=path, content=text)] for path, text in FILES.items()]
        if messages[0].text == "Set it up.":
            steps[1:] = [[call("job", "task", description="The rest.", subagent_type="general-purpose")]]
        else:
            steps[:1], steps[2:] = [], [[call("patch", "apply_patch", patch=PATCH)]]
        return [*steps, "done"][sum(message.type == "ai" for message in messages)]

    options = {"backend": FilesystemBackend(folder), "interrupt_on": {"write_file": True, "apply_patch": True}}
    return create_deep_agent(Model(reply=reply), [guard(apply_patch)], checkpointer=saver, **options)


def test_with_escrow_a_coding_agent_writes_the_same_bytes_across_pauses_and_restarts(own_gateway, tmp_path):
    own_gateway.add_policy_data(
        actions={"repo.patch": {"approvals": 1}}, escrow={"kinds": ["password", "url_password"], "seconds": 3600}
    )
    memory, outcomes = InMemorySaver(), []

    def on_the_gateway(folder):
        saver = GatewaySaver(own_gateway.client())
        return coding_agent(folder, saver, lambda tool: saver.guard(tool, action="repo.patch"))

    for name, build in (
        ("memory", lambda folder: coding_agent(folder, memory, lambda tool: tool)),
        ("ours", on_the_gateway),
    ):
        (folder := tmp_path / name).mkdir()
        output, pauses = build(folder).invoke(ask("Set it up."), THREAD), 0
        while "__interrupt__" in output:
            if name == "ours" and own_gateway.approver().view("t").pending_actions:
                assert PASSWORD not in own_gateway.approver().view("t").model_dump_json()
                own_gateway.approve("t")
            output = build(folder).invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
            pauses += 1
        files = {file.name: file.read_bytes() for file in folder.iterdir()}
        outcomes.append(
            (pauses, files, [getattr(message, "tool_calls", message.text) for message in output["messages"]])
        )

    assert outcomes[0] == outcomes[1]
    assert (outcomes[1][0], outcomes[1][1]["test_login.py"].count(PASSWORD.encode())) == (4, 2)
    seen = own_gateway.operator().history("t", state=True)
    assert PASSWORD not in "".join(checkpoint.model_dump_json() for checkpoint in seen)


def test_a_subagent_without_the_middleware_cannot_use_a_tool_that_it_names(saver, bank):
    guards = saver.middleware({"pay": "payments.send"})
    graph = create_deep_agent(obedient(), [bank.pay], middleware=[guards], checkpointer=saver)
    job = {"description": orders(("pay", {"amount": 5})), "subagent_type": "general-purpose"}

    with pytest.warns(UnguardedToolWarning, match="give the subagent that middleware"):
        (told,) = said(graph.invoke(ask(orders(("task", job))), THREAD))

    assert ("only the main agent" in told, bank.paid) == (True, [])


def test_a_subagent_with_the_middleware_is_guarded_by_it(gateway, saver, bank, write):
    guards = saver.middleware({"pay": "payments.send", "write": "claims.write"})
    payer = {"name": "payer", "description": "Pays.", "system_prompt": "", "tools": [bank.pay], "middleware": [guards]}
    graph = create_deep_agent(obedient(), [bank.pay, write], middleware=[guards], subagents=[payer], checkpointer=saver)
    job = {"description": orders(("pay", {"amount": 5})), "subagent_type": "payer"}
    graph.invoke(ask(orders(("task", job))), THREAD)
    gateway.approve("t")

    assert said(graph.invoke(None, THREAD)) == ["paid 5"]


def test_a_misspelt_tool_name_is_an_error_before_any_tool_runs(saver, bank):
    guards = saver.middleware({"pya": "payments.send"})
    graph = create_agent(obedient(), [bank.pay], middleware=[guards], checkpointer=saver)

    with pytest.raises(ConfigurationError, match="no tool 'pya'"):
        graph.invoke(ask(orders(("pay", {"amount": 5}))), THREAD)
    assert bank.paid == []
