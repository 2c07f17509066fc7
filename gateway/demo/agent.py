"""The claims agent: an ordinary program on the public SDK, run as a process of its own.

It reads its assignment from standard input, and reports what happens on standard output, as lines of JSON.
"""

import json
import sys
from typing import Any

import httpx

from gateway import Client, Denied, EffectContext, Task


def main() -> None:
    job = json.loads(sys.stdin.readline())
    insurer = httpx.Client(base_url=job["insurer"], timeout=60, trust_env=False, verify=False)  # plain HTTP, loopback
    with Client(job["gateway"], job["identity"]) as client, insurer:
        task = _resume(client, job["claim"]) if job["resume"] else _start(client, job["claim"])
        steps = {"verifying_cover": _verify_cover, "awaiting_damage_assessment": _assess, "paying_out": _pay}
        while step := steps.get(task.state["step"]):
            step(task, insurer, job)


def _start(client: Client, claim: str) -> Task:
    return client.start(
        claim,
        {"step": "verifying_cover", "policy": "MOT-20931"},
        record={"objective": "Settle a motor claim", "next_actions": [{"name": "claims.verify_cover"}]},
        agent={"type": "claims-agent", "version": "1"},
    )


def _resume(client: Client, claim: str) -> Task:
    token = client.request_token(claim)
    task = client.redeem(claim, token)
    _report("resumed", state=task.state, seq=task.seq, epoch=task.epoch, scopes=task.scopes, token=token.token)
    return task


def _verify_cover(task: Task, insurer: httpx.Client, _: dict[str, Any]) -> None:
    # The whole answer goes into the state, key and all, as it does in so many agents.
    cover = insurer.post("/cover", json={"policy": task.state["policy"]}).raise_for_status().json()
    state = task.state | {"step": "awaiting_damage_assessment", "cover": cover}
    saved = task.save(state, record=task.record | {"next_actions": [{"name": "claims.assess_damage"}]})
    _report("covered", cover=cover, step=state["step"], seq=saved.seq, redactions=[*map(dict, saved.redactions)])


def _assess(task: Task, insurer: httpx.Client, job: dict[str, Any]) -> None:
    try:
        answer = insurer.post("/assessment", json={"claim": task.id}, timeout=job["patience"])
    except httpx.ReadTimeout:
        _report("timed_out", seconds=job["patience"])
        _wait()
        return
    damage = answer.raise_for_status().json()
    amount = damage["estimate"] - task.state["cover"]["excess"]
    payout = {"name": "payments.send", "arguments": {"to": damage["garage"], "amount": amount, "currency": "EUR"}}
    task.save(task.state | {"step": "paying_out", "payout": payout}, record=task.record | {"next_actions": [payout]})
    _report("assessed", **damage)


def _pay(task: Task, insurer: httpx.Client, _: dict[str, Any]) -> None:
    def send(effect: EffectContext) -> Any:
        headers = {"authorization": f"Bearer {effect.grant}"}
        return insurer.post("/payments", json=effect.arguments, headers=headers).raise_for_status().json()

    try:
        receipt = task.effect("payout", task.state["payout"], run=send)
    except Denied as denial:
        _report("denied", reasons=[[reason.code, reason.message] for reason in denial.reasons])
        _wait()
        return
    _report("paid", receipt=receipt)
    _report("paid_again", receipt=task.effect("payout", task.state["payout"], run=send))
    task.save(task.state | {"step": "paid", "receipt": receipt}, record=task.record | {"next_actions": []})
    _report("finished")


def _report(event: str, **facts: Any) -> None:
    print(json.dumps({"event": event, **facts}), flush=True)


def _wait() -> None:
    """Until told to try again. If the demo has gone, so does its agent."""
    if not sys.stdin.readline():
        sys.exit(1)
