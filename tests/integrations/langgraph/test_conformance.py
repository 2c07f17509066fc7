import asyncio

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver

from gateway.integrations.langgraph import GatewaySaver
from tests.integrations.langgraph.support import THREAD, chain, on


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


def test_a_checkpoint_put_straight_from_another_saver_can_be_run_on(saver):
    other = InMemorySaver()
    chain(other, options={"interrupt_before": ["b"]}).invoke({"log": []}, THREAD)
    found = other.get_tuple(THREAD)
    saver.put(THREAD, found.checkpoint, found.metadata, {})

    assert chain(saver).invoke(None, THREAD) == {"log": ["a", "b"]}
