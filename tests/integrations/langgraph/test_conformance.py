import asyncio

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate

from gateway.integrations.langgraph import GatewaySaver
from tests.integrations.langgraph.support import THREAD, on


@pytest.mark.parametrize("over", ["local", "async http"])
def test_all_81_conformance_tests_pass(gateway, over):
    @checkpointer_test(name="GatewaySaver")
    async def saver():
        if over == "local":
            yield GatewaySaver(gateway.client(local=True))
        else:
            async with gateway.async_client() as client:
                yield GatewaySaver(client)

    results = asyncio.run(validate(saver)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81


def test_writes_may_come_before_a_threads_first_checkpoint(saver):
    checkpoint = empty_checkpoint()
    saver.put_writes(on(checkpoint_id=checkpoint["id"]), [("log", 1)], "task")

    assert saver.get_tuple(saver.put(THREAD, checkpoint, {}, {})).pending_writes == [("task", "log", 1)]
