"""An agent cannot approve or steer with a token that it holds for somebody else."""

import shutil

import jwt
import pytest

from gateway import Client, Denied
from gateway.testing import TemporaryGateway
from tests.compatibility.released import RELEASE
from tests.identity.helpers import Provider
from tests.programs import program
from tests.promises.kit import ASSESS, back_up, declaring, denied, digest, flush, payment

PAYMENT = digest(payment())


def via(gateway, client, subject="pat", roles=("agent",)):
    return gateway.client(subject, roles=roles, claims={"azp": client} if client else {})


def reviewer(gateway, client):
    return via(gateway, client, "bea", ["approver", "operator"])


CALLS = {
    "approve": lambda client, first: client.approve("t", PAYMENT),
    "continue": lambda client, first: client.continue_("t"),
    "rewind": lambda client, first: client.rewind("t", first),
    "inspect": lambda client, first: client.inspect("t"),
    "fork": lambda client, first: client.fork("t", "copy"),
    "handoff": lambda client, first: client.handoff("t", "heir"),
    "set_scopes": lambda client, first: client.set_scopes("t", ["admin"]),
    "set_retention": lambda client, first: client.set_retention("t", legal_hold=False),
    "terminate": lambda client, first: client.terminate("t"),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_token_of_the_agents_client_neither_approves_nor_steers(gateway, call):
    first = via(gateway, "bot").start("t", 1, record=declaring(payment())).checkpoint_id
    gateway.operator().pause("t")
    with denied("borrowed_token"):
        CALLS[call](reviewer(gateway, "BOT"), first)
    assert ["borrowed_token"] in [event.get("reasons") for event in gateway.events()]
    CALLS[call](reviewer(gateway, "console"), first)


@pytest.mark.parametrize("claim", ["azp", "client_id", "appid", "cid"])
def test_an_agent_is_not_an_operator_of_its_own_task_through_its_person(gateway, claim):
    agent = gateway.client("pat", roles=["agent", "operator"], claims={claim: "bot"})
    agent.start("t", 1)
    gateway.operator().pause("t")
    with denied("borrowed_token"):
        agent.continue_("t")
    gateway.operator().continue_("t")
    assert agent.resume("t").complete().status == "completed"


def test_the_client_is_remembered_through_forks_handoffs_deletion_and_shared_leases(gateway):
    agent = via(gateway, "bot")
    task = agent.start("t", 1, record=declaring(payment()))
    via(gateway, "helper").rejoin("t", task.lease).save(2, record=declaring(payment()))
    agent.fork("t", "copy")
    gateway.operator().handoff("copy", "heir")
    agent.delete("t")
    via(gateway, None).start("t", 1, record=declaring(payment()))
    for name in ("t", "copy"):
        for client in ("bot", "helper"):
            with denied("borrowed_token"):
                reviewer(gateway, client).approve(name, PAYMENT)


def test_an_approval_stops_counting_once_the_agent_is_seen_to_use_its_client(gateway):
    via(gateway, None).start("t", 1, record=declaring(payment()))
    reviewer(gateway, "bot").approve("t", PAYMENT)
    with denied("approval_required"):
        via(gateway, "bot").resume("t")
    assert gateway.approver().view("t").pending_actions[0].approvals_valid == 0


def test_an_agent_neither_settles_nor_erases_through_a_relative_of_its_task(gateway):
    via(gateway, "first").start("t", 1)
    gateway.operator().fork("t", "copy")
    gateway.operator().handoff("copy", "heir")
    via(gateway, "bot", "heir").resume("copy").start_effect("k", ASSESS)
    for client in ("first", "bot"):
        via(gateway, client).start("deleted", 1)
        via(gateway, client).delete("deleted")
    borrowed = reviewer(gateway, "bot")
    for call in (
        lambda: borrowed.settle_effect("t", "k", "failed"),
        lambda: borrowed.erase("t"),
        lambda: borrowed.erase("deleted"),
    ):
        with denied("borrowed_token"):
            call()
    reviewer(gateway, "console").settle_effect("t", "k", "failed")
    reviewer(gateway, "console").erase("t")


def test_an_agent_does_not_review_its_own_task_for_an_approver(gateway):
    gateway.client("bot", on_behalf_of="pat").start("t", 1, record=declaring(payment()))
    gateway.client("bot", on_behalf_of="bea", roles=["approver"]).reject("t", PAYMENT)
    assert gateway.operator().view("t").last_review is None


def test_a_look_by_the_agents_person_does_not_shut_out_the_console(gateway):
    via(gateway, "bot").start("t", 1, record=declaring(payment()))
    person = via(gateway, "console", roles=["approver"])
    person.view("t")
    with pytest.raises(Denied):
        person.resume("t")
    assert reviewer(gateway, "console").approve("t", PAYMENT).approver.subject == "bea"


def test_it_holds_under_a_policy_that_knows_nothing_of_clients_and_after_a_restore(own_gateway):
    gateway, folder = own_gateway, own_gateway.folder / "policies"
    shutil.rmtree(folder)
    shutil.copytree(RELEASE / "init" / "policies", folder)
    via(gateway, None).start("t", 1)
    via(gateway, None).start("u", 1)
    flush(gateway)
    restore = back_up(gateway)
    via(gateway, "bot").resume("t")
    restore()
    gateway.operator().acknowledge_restore()
    with denied("borrowed_token"):
        reviewer(gateway, "bot").continue_("t")
    in_bulk = reviewer(gateway, "bot").continue_restored()
    assert (in_bulk.continued, in_bulk.denied) == (["u"], ["t"])
    assert reviewer(gateway, "console").continue_restored().continued == ["t"]


class Company:
    """A gateway that trusts a provider of on-behalf-of tokens."""

    def __init__(self, gateway, provider):
        self.gateway, self._provider, self._clients = gateway, provider, []

    def configure(self, lines=""):
        with self.gateway.outage("gateway"):
            entry = f'[[identity.issuers]]\nissuer = "{self._provider.url}"\ntenants = ["*"]\n{lines}'
            (self.gateway.folder / "gateway.toml").write_text(entry)

    def via(self, client, person="pat", roles=("agent",), **claims):
        claims |= {"sub": person, "azp": client, "roles": list(roles), "tenant": self.gateway.tenant, "exp": 2**32}
        token = self._provider.token(scope="claims:read payments:write", **claims)
        self._clients.append(Client(self.gateway.url, token, retries=0))
        return self._clients[-1]


@pytest.fixture
def company():
    program("opa")
    with Provider() as provider, TemporaryGateway() as gateway:
        yield (made := Company(gateway, provider))
        for client in made._clients:
            client.close()
        gateway.verify()


def test_with_people_clients_any_other_client_is_an_agent_of_its_own(company):
    company.configure('people_clients = ["console"]')
    bot, operator = company.via("bot"), company.via("console", "bea", ["approver", "operator"])
    task = bot.start("t", 1, record=declaring(payment()))
    owner = operator.view("t").owner
    assert (owner.subject, owner.on_behalf_of) == ("bot", "pat")
    for other in (company.via("other-bot"), company.via("console")):
        with denied("not_owner"):
            other.resume("t")
    borrowed = company.via("other-bot", "bea", ["approver", "operator"])
    with denied("delegated_approver"):
        borrowed.approve("t", PAYMENT)
    with denied("role_missing"):
        borrowed.revoke("anyone")

    # People may share a client with an agent that one of them runs by hand.
    company.via("console").start("by-hand", 1, record=declaring(payment()))
    operator.approve("by-hand", PAYMENT)

    approval, own = operator.approve("t", PAYMENT), company.via("bot", "bea", ["approver"])
    for call in (lambda: own.reject("t", PAYMENT), lambda: own.withdraw("t", approval.approval_id)):
        with denied("borrowed_token"):
            call()
    task = bot.resume("t")
    named = company.via("bot", act={"sub": "planner"})
    named.start("named", 1)
    assert operator.revoke("bot").tasks_stopped == 1
    assert not operator.introspect(task.grant).active
    for call in (
        lambda: task.save(2),
        lambda: named.resume("named"),
        lambda: company.via("bot", "kim").start("new", 1),
    ):
        with denied("identity_revoked"):
            call()
    assert company.via("other-bot").start("new", 1).epoch == 1


def test_turning_people_clients_on_leaves_each_task_with_its_agent(company):
    company.configure()
    ran, old = [], company.via("bot")
    lease = old.start("running", 1).lease
    old.start("deleted", 1).effect("k", ASSESS, run=lambda _: ran.append(1) or "done")
    old.delete("deleted")
    old.start("taken", 1).effect("k", ASSESS, run=lambda _: "done")
    company.via("console", "bea", ["operator"]).handoff("taken", "kim")
    company.via("console", "bea", ["operator"]).delete("taken")
    old.start("handed", 1)
    company.via("console", "bea", ["operator"]).handoff("handed", "kim")
    company.via("console").start("by-hand", 1)

    company.configure('people_clients = ["console"]')
    bot, operator = company.via("bot", roles=["agent", "operator"]), company.via("console", "bea", ["operator"])
    bot.rejoin("running", lease).save(2)
    assert bot.start("deleted", 1).effect("k", ASSESS, run=lambda _: ran.append(2)) == "done"
    assert company.via("other-bot").start("taken", 1).effect("k", ASSESS, run=lambda _: "its own") == "its own"
    company.via("other-bot").delete("taken")
    assert bot.start("taken", 1).effect("k", ASSESS, run=lambda _: ran.append(3)) == "done"
    bot.delete("taken")
    bot.fork("running", "copy")
    bot.start("new", 1)
    task = bot.resume("copy")
    assert (task.state, ran) == (2, [1])
    assert jwt.decode(task.grant, options={"verify_signature": False})["act"] == {"sub": "bot"}
    assert [each.task_id for each in company.via("bot").list_tasks()] == ["copy", "deleted", "new", "running"]

    for client, name in (
        (company.via("other-bot"), "running"),
        (bot, "by-hand"),
        (company.via("bot", "kim"), "handed"),
    ):
        with denied("not_owner"):
            client.resume(name)
    operator.pause("running", leave_forks=True)
    with denied("borrowed_token"):
        bot.continue_("running")
    operator.revoke("bot")
    assert not operator.introspect(task.grant).active
    with denied("identity_revoked"):
        bot.resume("copy")


def test_turning_people_clients_off_leaves_each_task_with_its_agent(company):
    company.configure('people_clients = ["console"]')
    old = company.via("bot")
    lease = old.start("running", 1).lease
    old.fork("running", "copy")
    old.start("deleted", 1).effect("k", ASSESS, run=lambda _: "done")
    old.delete("deleted")
    company.via("bot", act={"sub": "bot"}).start("by-act", 1)

    company.configure()
    bot = company.via("bot", roles=["agent", "operator"])
    bot.rejoin("running", lease).save(2)
    assert bot.resume("copy").state == 1
    assert bot.start("deleted", 1).effect("k", ASSESS, run=lambda _: "again") == "done"
    assert [each.task_id for each in company.via("bot").list_tasks()] == ["copy", "deleted", "running"]
    for client, name in (("other-bot", "running"), ("bot", "by-act")):
        with denied("not_owner"):
            company.via(client).resume(name)
    with denied("borrowed_token"):
        bot.pause("running")
