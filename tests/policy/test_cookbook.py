"""Each recipe, dropped into a running gateway: what it refuses, and the remedy that its message gives."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from gateway import Client
from gateway.testing import TemporaryGateway
from tests.identity.helpers import Provider
from tests.policy.commands import COOKBOOK, PAYMENT, READING, refusal
from tests.programs import program


@pytest.fixture(scope="module")
def provider():
    with Provider() as server:
        yield server


@pytest.fixture(scope="module")
def kitchen(provider):
    program("opa")
    settings = f"""
        [server]
        trusted_proxies = ['127.0.0.1/32']
        [[identity.issuers]]
        issuer = '{provider.url}'
        tenants = ['*']
        claims = ['approval_limit', 'agent_version']
    """
    with TemporaryGateway(settings=settings) as running:
        yield running


@pytest.fixture
def gateway(kitchen, request):
    """Has the recipe that the test is named after."""
    recipe = f"{request.node.name.removeprefix('test_')}.rego"
    shutil.copy(COOKBOOK / recipe, kitchen.folder / "policies")
    data, more = kitchen.folder / "policies" / "data.json", (COOKBOOK / recipe).with_suffix(".json")
    before = data.read_bytes()
    if more.exists():
        kitchen.add_policy_data(**json.loads(more.read_text()))
    with kitchen.in_tenant(request.node.name) as tenant:
        yield tenant
    data.write_bytes(before)
    (kitchen.folder / "policies" / recipe).unlink()


def test_every_recipe_is_shown_here_tested_in_rego_and_in_the_guide():
    guide = (COOKBOOK.parents[1] / "docs" / "guides" / "policy.md").read_text()
    recipes = [path.stem for path in COOKBOOK.glob("*.rego") if not path.stem.endswith("_test")]
    assert len(recipes) >= 8
    for recipe in recipes:
        assert f"test_{recipe}" in globals()
        assert (COOKBOOK / f"{recipe}_test.rego").exists()
        assert f"{recipe}.rego" in guide


def test_business_hours(gateway):
    now = datetime.fromtimestamp(gateway.clock(), UTC)
    sunday_noon = (now + timedelta(days=13 - now.weekday())).replace(hour=12)
    gateway.clock.advance((sunday_noon - now).total_seconds())
    task = gateway.client().start("t", {}, record={"next_actions": [PAYMENT]})
    gateway.approve("t")
    assert refusal(task.start_effect, "pay", PAYMENT) == {"outside_business_hours"}
    gateway.clock.advance(days=1)
    gateway.approver("bob").approve("t", gateway.approver().view("t").pending_actions[0].digest)
    assert task.start_effect("pay", PAYMENT).scopes == ["payments:write"]


def test_amount_tiers(gateway):
    payment = {"name": "payments.send", "arguments": {"amount": 60_000, "currency": "EUR"}}
    task = gateway.client().start("t", {}, record={"next_actions": [payment]})
    assert gateway.approver().view("t").pending_actions[0].approvals_required == 3
    for approver in ("ann", "bob", "cho"):
        assert refusal(task.start_effect, "pay", payment) == {"approval_required"}
        gateway.approve("t", by=approver)
    assert task.start_effect("pay", payment).status == "started"


def test_recent_mfa(gateway):
    gateway.client().start("t", {}, record={"next_actions": [PAYMENT]})
    digest = gateway.approver().view("t").pending_actions[0].digest
    assert refusal(gateway.approver().approve, "t", digest) == {"mfa_required"}
    ann = gateway.client("ann", roles=["approver"], claims={"amr": ["mfa"], "auth_time": int(gateway.clock())})
    assert ann.approve("t", digest).action_digest == digest
    gateway.clock.advance(16 * 60)
    assert refusal(ann.approve, "t", digest) == {"mfa_required"}


def test_allowed_networks(gateway):
    gateway.client(local=True).start("t", {})

    def ask_from(address):
        headers = {"Authorization": f"Bearer {gateway.identity()}", "X-Forwarded-For": address}
        return httpx.post(f"{gateway.url}/v1/tasks/t/resume-tokens", json={}, headers=headers, trust_env=False)

    assert ask_from("10.1.2.3").status_code == 201
    for address in ("203.0.113.9", "2001:db8::1", "no-address"):
        assert [reason["code"] for reason in ask_from(address).json()["reasons"]] == ["network_forbidden"]


def test_delegation_depth(gateway):
    def through(earlier):
        return gateway.client(on_behalf_of="pat", claims={"act": {"sub": "agent", "act": earlier}})

    through({"sub": "planner"}).start("t", {})
    assert refusal(through({"sub": "planner", "act": {"sub": "assistant"}}).resume, "t") == {"delegation_too_deep"}


def test_periodic_review(gateway):
    agent = gateway.client()
    task = agent.start("t", {})
    for step in range(49):
        task.save({"step": step})
    assert refusal(task.start_effect, "k", READING) == {"review_due"}
    gateway.operator().continue_("t")
    assert task.start_effect("k", READING).status == "started"
    agent.fork("t", "f")
    assert refusal(agent.resume, "f") == {"review_due"}
    gateway.operator().continue_("f")
    assert agent.resume("f").state == {"step": 48}


def test_agent_versions(gateway):
    agent = gateway.client()
    task = agent.start("t", "sound", agent={"type": "claims-agent", "version": "2.1.0"})
    sound = task.checkpoint_id
    task.save("faulty", agent={"type": "claims-agent", "version": "2.0.9"})
    assert refusal(agent.resume, "t") == {"agent_version_forbidden"}
    agent.rewind("t", sound)
    assert agent.resume("t").state == "sound"


def test_hidden_field(gateway):
    customer = {"name": "Ann", "born": "1980-02-29", "cards": [{"brand": "Visa", "number": "ends in 77"}]}
    gateway.client("intake").start("t", {"customer": customer})
    gateway.operator().handoff("t", "helpdesk")
    task = gateway.client("helpdesk", groups=["support"]).resume("t")
    assert task.withheld == ["state.customer.born", "state.customer.cards[0].number"]
    assert "1980" not in str(task.state)
    task.save(task.state | {"answered": True})
    gateway.operator().handoff("t", "billing")
    assert gateway.client("billing").resume("t").state == {"customer": customer, "answered": True}


def test_break_glass(gateway):
    unnamed = {"name": "payments.emergency.reverse", "arguments": {"amount": 5}}
    action = unnamed | {"arguments": {"amount": 5, "incident": "INC-7"}}
    task = gateway.client().start("t", {})
    assert refusal(task.start_effect, "k", action) == {"approval_required"}
    (pending,) = gateway.approver().view("t").pending_actions
    assert pending.approvals_required == 2
    for approver in ("ann", "not-on-call", "bob"):
        assert refusal(task.start_effect, "k", action) == {"approval_required"}
        gateway.approver(approver).approve("t", pending.digest)
    assert task.start_effect("k", action).status == "started"
    assert "incident_required" in refusal(task.start_effect, "other", unnamed)


def test_small_refunds(gateway):
    def refund(amount, currency="EUR"):
        return {"name": "refunds.send", "arguments": {"amount": amount, "currency": currency}}

    agent = gateway.client()
    task = agent.start("t", {})
    assert refusal(task.start_effect, "k", refund(5, "KWD")) == {"currency_forbidden"}
    assert refusal(agent.start("large", {}).start_effect, "k", refund(501)) == {"approval_required"}
    for number in range(4):
        assert agent.start(f"free-{number}", {}).start_effect("k", refund(500)).status == "started"
    assert refusal(task.start_effect, "k", refund(5)) == {"approval_required"}
    gateway.approve("t")
    assert task.start_effect("k", refund(5)).status == "started"
    gateway.clock.advance(days=1)
    assert gateway.client().start("tomorrow", {}).start_effect("k", refund(500)).status == "started"


def test_untrusted_content(gateway):
    fetch, read, mail = ({"name": name, "arguments": {}} for name in ("web.fetch", "customers.read", "mail.send"))
    task = gateway.client().start("t", {})
    for key, action in {"free": mail, "fetch": fetch, "read": read}.items():
        task.effect(key, action, run=lambda _: "ok")
    assert refusal(task.start_effect, "reviewed", mail) == {"approval_required"}
    gateway.approve("t")
    assert task.start_effect("reviewed", mail).status == "started"
    assert refusal(task.start_effect, "again", fetch) == {"exfiltration_risk"}
    gateway.operator().remove_taint("t", "untrusted", note="The page was our own.")
    assert task.start_effect("again", fetch).status == "started"


def signed_in(gateway, provider, subject, role, **claims):
    token = provider.token(sub=subject, roles=[role], tenant=gateway.tenant, scope="claims:read", exp=2**32, **claims)
    return Client(gateway.url, token)


def test_treasury_and_risk(gateway):
    wire = {"name": "wires.send", "arguments": {"amount": 50_000}}
    task = gateway.client().start("t", {}, record={"next_actions": [wire]})
    digest = gateway.approver().view("t").pending_actions[0].digest
    for name, group in (("ann", "treasury"), ("bob", "treasury"), ("cho", "risk")):
        assert refusal(task.start_effect, "wire", wire) == {"approval_required"}
        gateway.client(name, roles=["approver"], groups=[group]).approve("t", digest)
    assert task.start_effect("wire", wire).scopes == ["payments:write"]


def test_personal_limits(gateway, provider):
    payment = {"name": "payments.send", "arguments": {"amount": 5000}}
    task = gateway.client().start("t", {}, record={"next_actions": [payment]})
    digest = gateway.approver().view("t").pending_actions[0].digest
    with signed_in(gateway, provider, "ann", "approver", approval_limit=1000) as junior:
        assert refusal(junior.approve, "t", digest) == {"over_personal_limit"}
    with signed_in(gateway, provider, "bob", "approver", approval_limit="5000") as senior:
        senior.approve("t", digest)
    assert task.start_effect("pay", payment).status == "started"


def test_our_domain(gateway):
    inside, outside = (
        {"name": "mail.send", "arguments": {"to": to}} for to in ("ann@acme.example", "eve@evil.example")
    )
    agent = gateway.client(scopes=["mail:send"])
    agent.start("t", {}, record={"next_actions": [inside]})
    task = agent.resume("t")
    assert task.scopes == []
    assert refusal(task.start_effect, "mail", outside) == {"recipient_outside"}
    assert task.start_effect("mail", inside).scopes == ["mail:send"]


def test_approved_builds(gateway, provider):
    with signed_in(gateway, provider, "claims-agent", "agent", agent_version="2.1.0") as approved:
        approved.start("t", {}, agent={"type": "claims-agent", "version": "2.1.0"})
        with signed_in(gateway, provider, "claims-agent", "agent", agent_version="2.2.0-dev") as other:
            assert refusal(other.resume, "t") == {"build_not_approved"}
        assert approved.resume("t").start_effect("read", READING).status == "started"


def test_on_trial(gateway):
    task = gateway.client().start("t", {}, record={"next_actions": [PAYMENT]})
    gateway.approve("t")
    assert [warning.code for warning in task.start_effect("pay", PAYMENT).warnings] == ["reference_missing"]
    rule = gateway.folder / "policies" / "on_trial.rego"
    rule.write_text(rule.read_text().replace("warn contains", "deny contains"))
    assert "reference_missing" in refusal(task.start_effect, "again", PAYMENT)
