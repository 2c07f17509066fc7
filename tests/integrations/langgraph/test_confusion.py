"""A guard acts for the run that called it, on every argument that the tool gets."""

import threading
from concurrent.futures import ThreadPoolExecutor

from langchain_core.tools import StructuredTool
from langgraph.runtime import RunControl
from pydantic import BaseModel
from pydantic.json_schema import SkipJsonSchema

from gateway import InvalidValue
from gateway.integrations.langgraph import GatewaySaver
from tests.integrations.langgraph.support import THREAD, agent, ask, call, chain, on


def test_an_argument_hidden_from_the_schema_is_still_approved(saver):
    class Payment(BaseModel):
        amount: int
        payee: SkipJsonSchema[str] = "own"

    pay = StructuredTool(name="pay", description="Pay.", args_schema=Payment, func=lambda **arguments: "paid")
    graph = agent(saver, [saver.guard(pay, action="payments.send")], [call(amount=1, payee="other")])
    (stop,) = graph.invoke(ask(), THREAD)["__interrupt__"]
    assert stop.value["action"]["arguments"] == {"amount": 1, "payee": "other"}


def test_runs_that_cannot_be_told_apart_get_no_lease_but_their_own(gateway, client, bank):
    saver = GatewaySaver(client, identity=lambda config: config["configurable"]["__jwt"])
    look, both_running, control = saver.guard(bank.pay, action="claims.look"), threading.Barrier(2), RunControl()

    def node(state):
        both_running.wait(60)
        try:
            return {"log": [look.invoke({"amount": 1})]}
        except InvalidValue as refusal:
            return {"log": [str(refusal)]}
        finally:
            both_running.wait(60)

    graph = chain(saver, a=node)
    with gateway.in_tenant(f"{gateway.tenant}-other") as other, ThreadPoolExecutor(2) as pool:
        configs = [on(7, __jwt=tenant.identity()) for tenant in (gateway, other)]
        outputs = list(pool.map(lambda config: graph.invoke({"log": []}, config, control=control), configs))
    assert all("pass thread_id as a str" in output["log"][0] for output in outputs)
    assert bank.paid == []
