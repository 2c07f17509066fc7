import asyncio

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from gateway.integrations.langgraph import GatewaySaver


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
