"""An OpenAI Agents SDK run pauses on a payment until the gateway has an approval. The model is scripted."""

import asyncio
from typing import Any

import httpx
from agents import Agent, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call
from tool_server import back_office

from gateway import Denied
from gateway.integrations.openai_agents import current_effect, guarded_tool, run_agent
from gateway.testing import TemporaryGateway

set_tracing_disabled(True)


async def main(gateway: TemporaryGateway, tools_url: str) -> None:
    @guarded_tool(action="payments.send")
    def send_payment(payee: str, amount: int) -> Any:
        """Pay a garage."""
        effect = current_effect()
        headers = {"Authorization": f"Bearer {effect.grant}"}
        answer = httpx.post(f"{tools_url}/payments", json=effect.arguments, headers=headers, trust_env=False)
        return answer.raise_for_status().json()

    call = function_call("send_payment", {"payee": "garage-17", "amount": 1840}, call_id="call_1")
    agent = Agent("Claims", model=ScriptedModel([[call], [assistant_message("Paid.")]]), tools=[send_payment])

    async def attempt() -> None:
        """Each attempt could be a new process, days later."""
        async with gateway.async_client("claims-agent") as client:
            try:
                print("agent:", (await run_agent(client, "claim-4711", agent, "Settle claim 4711.")).output)
            except Denied as denial:
                print("denied:", *denial.codes)

    await attempt()
    approver = gateway.approver("anna")
    (pending,) = approver.view("claim-4711").pending_actions
    approver.approve("claim-4711", pending.digest)
    print("anna approves", pending.action["arguments"])
    await attempt()
    await attempt()  # the run is over, so this only reads its answer


with TemporaryGateway() as gateway, back_office(gateway.url) as office:
    asyncio.run(main(gateway, office.url))
    print("Payments:", len(office.payments))
