"""A know-your-customer case goes from an agent to an analyst, with its findings and without its credentials."""

import secrets

from pydantic import SecretStr

from gateway import Denied, Fenced
from gateway.testing import TemporaryGateway

CASE = "kyc-2291"

with TemporaryGateway() as gateway:
    agent = gateway.client("kyc-agent", scopes=[])
    operator = gateway.operator("olga")
    analyst = gateway.client("amira", roles=[], scopes=[])

    state = {"customer": "Example Trading Ltd", "registry_login": SecretStr(secrets.token_hex()), "checks": {}}
    task = agent.start(CASE, state, record={"objective": "Decide whether to onboard", "pending": ["identity"]})
    state["checks"]["identity"] = "verified"
    task.save(milestone="identity", record=task.record | {"completed": ["identity"], "pending": ["sanctions"]})
    state["checks"]["sanctions"] = "possible match"
    task.save(tags=["needs-analyst"])

    try:
        analyst.resume(CASE)
    except Denied as denial:
        print("amira, before the handoff:", *denial.codes)

    for case in operator.list_tasks(tag="needs-analyst"):
        operator.handoff(case.task_id, "amira", note="Compare the director's date of birth with the list.")
        print(f"olga hands {case.task_id} to amira")

    try:
        task.save()
    except Fenced as error:
        print("the agent tries to save:", error.code)
    try:
        agent.resume(CASE)
    except Denied as denial:
        print("the agent tries to resume:", *denial.codes)

    case = analyst.resume(CASE)
    print("amira is told:", case.instruction)
    print("amira sees:", case.state)
    before = case.checkpoint_id
    case.state["checks"]["sanctions"] = "cleared"
    case.save(record=case.record | {"completed": ["identity", "sanctions"], "pending": []})
    print("the case is", case.complete().status)

    for change in operator.diff(CASE, before, case.checkpoint_id):
        if change.path[0] == "state":
            print(f"amira changed {change.path[-1]} from {change.old!r} to {change.new!r}")
