"""An agent that settles a motor claim. It can be killed at any line and run again; insurance_claim.py does that.

Usage: AGENT_TOKEN=... python claim_agent.py GATEWAY_URL TOOLS_URL
"""

import os
import sys
from typing import Any

import httpx

from gateway import Client, Denied, EffectContext, Task

CLAIM = "claim-4711"


def next_step(name: str, **arguments: Any) -> dict[str, Any]:
    """A checkpoint's record: the part that people and policy read."""
    return {"objective": f"Settle {CLAIM}", "next_actions": [{"name": name, "arguments": arguments}]}


def settle_claim(client: Client, tools_url: str) -> Task:
    def call(method: str, path: str, grant: str | None, body: Any = None) -> Any:
        return tools.request(method, path, json=body, headers={"Authorization": f"Bearer {grant}"}).raise_for_status()

    def pay(effect: EffectContext) -> Any:
        return call("POST", "/payments", effect.grant, effect.arguments).json()

    def find_payment(effect: EffectContext) -> Any:
        """After a crash in mid-payment: the receipt if the money moved, and None if it did not."""
        return call("GET", f"/payments/{effect.idempotency_key}", effect.grant).json()

    task = client.open(CLAIM, initial={"status": "awaiting_cover_check"}, record=next_step("claims.check_cover"))
    state = task.state
    print(f"agent: {task.origin} task, {state['status']}", flush=True)

    with httpx.Client(base_url=tools_url, timeout=60, trust_env=False) as tools:
        if state["status"] == "awaiting_cover_check":
            state["cover"] = call("GET", "/cover", task.renew_grant(margin=30)).json()
            state["status"] = "awaiting_damage_assessment"
            task.save(record=next_step("claims.assess"))

        if state["status"] == "awaiting_damage_assessment":
            found = call("GET", "/assessment", task.renew_grant(margin=30)).json()
            state["payout"] = {"payee": found["garage"], "amount": found["damage"] - state["cover"]["excess"]}
            state["status"] = "awaiting_payout"
            task.save(record=next_step("payments.send", **state["payout"]))

        if state["status"] == "awaiting_payout":
            action = {"name": "payments.send", "arguments": state["payout"]}
            state["payment"] = task.effect("payout", action, run=pay, reconcile=find_payment)
            state["status"] = "paid"
            task.save(record={})

    task.complete()
    return task


if __name__ == "__main__":
    with Client(sys.argv[1], token=os.environ["AGENT_TOKEN"]) as client:
        try:
            print("agent: paid", settle_claim(client, sys.argv[2]).state["payment"])
        except Denied as denial:
            print("agent: denied,", ", ".join(sorted(denial.codes)))
            sys.exit(1)
