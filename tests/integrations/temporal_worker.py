"""A worker for the tests, which run it themselves or, to kill it, as a process."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager
from datetime import timedelta

import httpx
from temporalio import activity, workflow
from temporalio.client import Client as Temporal
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from examples.temporal_claim import Claims
from gateway import AsyncClient
from gateway.integrations.temporal import TaskReference, run_task

RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.2), backoff_coefficient=1)


@workflow.defn
class Claim:
    @workflow.run
    async def run(self, complete: bool, heartbeat_seconds: float) -> TaskReference:
        return await workflow.execute_activity(
            "settle",
            complete,
            result_type=TaskReference,
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=heartbeat_seconds),
            retry_policy=RETRY,
        )


@asynccontextmanager
async def working(temporal, queue, gateway_url, token, tools_url):
    """Yields the state that each run of the work began with."""
    began = []
    async with (
        AsyncClient(gateway_url, token) as client,
        httpx.AsyncClient(base_url=tools_url, trust_env=False) as tools,
    ):

        async def work(task):
            began.append(dict(task.state))
            await Claims(client, tools).work(task)

        @activity.defn
        async def settle(complete: bool) -> TaskReference:
            return await run_task(client, "t", work, initial={}, complete=complete)

        options = {"workflow_runner": UnsandboxedWorkflowRunner(), "max_cached_workflows": 0}
        async with Worker(temporal, task_queue=queue, workflows=[Claim], activities=[settle], **options):
            yield began


async def main(address, queue, gateway_url, tools_url):
    async with working(await Temporal.connect(address), queue, gateway_url, os.environ["AGENT_TOKEN"], tools_url):
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
