"""A claim survives its agent's death, waits for approval with no process running, and is paid once."""

import os
import subprocess
import sys
from pathlib import Path

from claim_agent import CLAIM
from tool_server import back_office

from gateway.testing import TemporaryGateway

with TemporaryGateway() as gateway, back_office(gateway.url) as office:

    def start_agent() -> subprocess.Popen[bytes]:
        command = [sys.executable, Path(__file__).with_name("claim_agent.py"), gateway.url, office.url]
        return subprocess.Popen(command, env=os.environ | {"AGENT_TOKEN": gateway.identity("claims-agent")})

    office.assessor_away = True
    agent = start_agent()
    office.assessor_called.wait(60)
    agent.kill()
    agent.wait()
    print("The damage assessment hung, and the agent was killed.", flush=True)

    office.assessor_away = False
    start_agent().wait()

    approver = gateway.approver("anna")
    (pending,) = approver.view(CLAIM).pending_actions
    approver.approve(CLAIM, pending.digest)
    print("anna approves", pending.action["arguments"], flush=True)
    start_agent().wait()

    print(
        f"Cover checks: {office.cover_checks}. Payments: {len(office.payments)}. Task: {approver.view(CLAIM).status}."
    )
