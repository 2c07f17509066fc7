"""The claim agent's process is killed on each side of every request that it makes around its payment."""

import os
import queue
import re
import signal
import subprocess
import sys

import httpx
import pytest

from examples import claim_agent
from examples.claim_agent import CLAIM, settle_claim
from examples.tool_server import back_office
from gateway import Denied
from tests.client.proxy import Drop, Proxy

PAYOUT = {"payee": "garage-17", "amount": 1840}
STEPS = ["declare", "start", "pay", "settle", "save", "complete"]
LEAVE_THE_PAYMENT_UNMADE = [("after", "start"), ("before", "pay")]


def step_of(call):
    if call.path.endswith("/checkpoints"):
        return "declare" if b"payments.send" in call.body else "save" if b'"paid"' in call.body else None
    names = {"POST effects": "start", "POST payments": "pay", "PUT payout": "settle", "POST complete": "complete"}
    if re.fullmatch("/payments/.+", call.path):
        return "look up"
    return names.get(f"{call.method} {call.path.rpartition('/')[2]}")


class Claim:
    def __init__(self, gateway, office, to_gateway, to_tools):
        self.gateway, self.office, self.to_gateway, self.to_tools = gateway, office, to_gateway, to_tools
        self.approvals = 0

    def run_process(self, kill=None):
        """Returns its exit status and the steps that it reached. The approver answers before the first start."""
        steps, processes = [], queue.Queue()

        def at(side, call):
            step = step_of(call)
            if side == "before" and (step or steps):
                steps.append(step)
            if (side, step) == ("before", "start") and not self.approvals:
                self.approve()
            if (side, step) == kill:
                process = processes.get()
                process.kill()
                process.wait()
                raise Drop

        for proxy in (self.to_gateway, self.to_tools):
            proxy.before, proxy.after = lambda call: at("before", call), lambda call: at("after", call)
        command = [sys.executable, claim_agent.__file__, self.to_gateway.url, self.to_tools.url]
        with subprocess.Popen(command, env=os.environ | {"AGENT_TOKEN": self.gateway.identity()}) as process:
            processes.put(process)
        return process.returncode, steps

    def kill(self, side, step):
        assert self.run_process(kill=(side, step))[0] == -signal.SIGKILL

    def approve(self):
        self.approvals += len(self.gateway.approve(CLAIM))

    def finish(self):
        """With no operator: the agent runs again, and an approver answers if asked."""
        client = self.gateway.client()
        if client.view(CLAIM).status != "completed":
            try:
                settle_claim(client, self.office.url)
            except Denied as denial:
                if denial.codes != {"approval_required"}:
                    raise
                self.approve()
                settle_claim(client, self.office.url)
        assert client.view(CLAIM).status == "completed"
        assert self.office.payments == [PAYOUT]
        assert client.inspect(CLAIM).state["payment"] == {"receipt": 1, **PAYOUT}
        assert [effect.status for effect in client.list_effects(CLAIM)] == ["done"]


@pytest.fixture
def claim(gateway):
    with (
        back_office(gateway.url, gateway.tenant) as office,
        Proxy(gateway.url) as to_gateway,
        Proxy(office.url) as to_tools,
    ):
        yield Claim(gateway, office, to_gateway, to_tools)


def test_the_steps_are_every_request_from_declaring_the_payment_to_the_end(claim):
    assert claim.run_process() == (0, STEPS)


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("step", STEPS)
def test_killed_at_any_point_the_agent_pays_exactly_once_and_finishes(claim, side, step):
    claim.kill(side, step)
    claim.finish()
    # Starting spends the approval. Only a payment that started and never reached the bank needs another.
    assert claim.approvals == (2 if (side, step) in LEAVE_THE_PAYMENT_UNMADE else 1)
    assert claim.office.cover_checks == 1


@pytest.mark.parametrize("first", ["before", "after"])
def test_killed_again_while_recovering_the_agent_still_pays_once(claim, first):
    claim.kill(first, "pay")
    claim.kill("after", "look up")
    claim.kill("after", "settle")
    claim.finish()


def test_a_payment_that_arrives_after_its_sender_was_replaced_is_not_made_again(claim):
    claim.kill("before", "pay")
    (delayed,) = claim.to_tools.to("/payments")
    claim.finish()
    assert claim.to_tools.forward(delayed)[0] == 200
    assert claim.office.payments == [PAYOUT]


def test_the_tool_server_pays_only_what_a_grant_is_for(gateway, claim):
    action = {"name": "payments.send", "arguments": PAYOUT}
    task = gateway.client().start("t", {}, record={"next_actions": [action]})
    gateway.approve("t")
    grant = task.start_effect("payout", action).grant

    def pay(grant, payment):
        headers = {"Authorization": f"Bearer {grant}"}
        return httpx.post(f"{claim.office.url}/payments", json=payment, headers=headers, trust_env=False).status_code

    assert [pay("none", PAYOUT), pay(task.renew_grant(), PAYOUT), pay(grant, PAYOUT | {"amount": 9})] == [401, 403, 403]
    assert claim.office.payments == []
    assert pay(grant, PAYOUT) == 200
