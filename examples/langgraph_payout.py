"""A LangChain agent whose state and payments go through the gateway. Its model is scripted, so it needs no API key.

pip install '.[langgraph]'
python examples/langgraph_payout.py
"""

from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.types import Command

from gateway import Denied
from gateway.integrations.langgraph import GatewaySaver, current_effect
from gateway.testing import TemporaryGateway

payments: dict[str, int] = {}


@tool
def send_payment(claim: str, amount: int) -> str:
    """Pay out a claim."""
    effect = current_effect()  # a real bank would get effect.grant as the bearer token
    payments[effect.idempotency_key] = amount
    print(f"  bank: paid {amount} for {claim}")
    return f"Paid {amount}."


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self


def main() -> None:
    payout = {"name": "send_payment", "args": {"claim": "claim-4711", "amount": 1200}, "id": "call_1"}
    model = ScriptedModel(messages=iter([AIMessage("", tool_calls=[payout]), *["The claim is paid."] * 2]))
    config: RunnableConfig = {"configurable": {"thread_id": "claim-4711"}}

    with TemporaryGateway() as gateway:
        saver = GatewaySaver(gateway.client("claims-agent"), strict=True)
        agent = create_agent(model, [saver.guard(send_payment, action="payments.send")], checkpointer=saver)

        print("The agent asks to pay, and stops for approval.")
        output = agent.invoke({"messages": [("user", "Settle claim 4711. My password is Tr0ub4dor&3.")]}, config)
        request, waiting = output["__interrupt__"][0].value, agent.get_state(config)
        print("  action:", request["action"])
        print("  stored:", waiting.values["messages"][0].content)

        print("An approver approves exactly that action, and the agent carries on.")
        gateway.approver("dana").approve(request["task_id"], request["digest"])
        print("  agent:", agent.invoke(Command(resume=True), config)["messages"][-1].content)

        print("Time travel to before the payment replays its result.")
        print("  tool:", agent.invoke(None, waiting.config)["messages"][-2].content)
        print("  payments made:", len(payments))

        print("A revoked agent gets nothing.")
        gateway.operator().revoke("claims-agent")
        try:
            agent.invoke({"messages": [("user", "Pay it again.")]}, config)
        except Denied as denial:
            print("  denied:", ", ".join(sorted(denial.codes)))


if __name__ == "__main__":
    main()
