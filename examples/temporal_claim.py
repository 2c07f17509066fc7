"""A Temporal workflow whose activity keeps its state in the gateway. Retries carry it through an approval.

Start `temporal server start-dev`, then: python temporal_claim.py [ADDRESS]
"""

import asyncio
import sys
import uuid
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client as Temporal
from temporalio.common import RetryPolicy
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import httpx

    from gateway import AsyncClient, AsyncTask, EffectContext
    from gateway.integrations.temporal import TaskReference, run_task


class Claims:
    def __init__(self, client: AsyncClient, tools: httpx.AsyncClient) -> None:
        self.client = client
        self.tools = tools

    @activity.defn
    async def settle(self, claim_id: str) -> TaskReference:
        return await run_task(self.client, claim_id, self.work, initial={}, complete=True)

    async def work(self, task: AsyncTask) -> None:
        print(f"activity: {task.origin} task, holding {list(task.state)}", flush=True)
        if "payout" not in task.state:
            task.state["payout"] = {"payee": "garage-17", "amount": 1840}  # a model's costly conclusion
            await task.save()
        action = {"name": "payments.send", "arguments": task.state["payout"]}
        task.state["payment"] = await task.effect("payout", action, run=self.pay, reconcile=self.find_payment)

    async def pay(self, effect: EffectContext) -> Any:
        answer = await self.tools.post("/payments", json=effect.arguments, headers=bearer(effect))
        return answer.raise_for_status().json()

    async def find_payment(self, effect: EffectContext) -> Any:
        answer = await self.tools.get(f"/payments/{effect.idempotency_key}", headers=bearer(effect))
        return answer.raise_for_status().json()


def bearer(effect: EffectContext) -> dict[str, str]:
    return {"Authorization": f"Bearer {effect.grant}"}


@workflow.defn
class SettleClaim:
    @workflow.run
    async def run(self, claim_id: str) -> TaskReference:
        return await workflow.execute_activity_method(
            Claims.settle,
            claim_id,
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=1)),
        )


async def main(address: str = "127.0.0.1:7233") -> None:
    from tool_server import back_office  # here, because Temporal's sandbox imports this file again

    from gateway.testing import TemporaryGateway

    temporal = await Temporal.connect(address)
    queue = f"claims-{uuid.uuid4().hex}"
    with TemporaryGateway() as gateway, back_office(gateway.url) as office:
        tools = httpx.AsyncClient(base_url=office.url, trust_env=False)
        async with gateway.async_client("claims-agent") as client, tools:
            activities = [Claims(client, tools).settle]
            async with Worker(temporal, task_queue=queue, workflows=[SettleClaim], activities=activities):
                handle = await temporal.start_workflow(SettleClaim.run, "claim-4711", id=queue, task_queue=queue)
                while not (reason := last_failure(await handle.describe())):
                    await asyncio.sleep(0.1)
                print("Temporal will retry:", reason)
                gateway.approve("claim-4711", by="anna")
                reference = await handle.result()
            print("The workflow returned a reference to", reference.task_id)
            print("The gateway holds", (await client.inspect(reference.task_id, reference.checkpoint_id)).state)
        print("Payments:", len(office.payments))


def last_failure(description: Any) -> str:
    return "".join(pending.last_failure.message for pending in description.raw_description.pending_activities)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
