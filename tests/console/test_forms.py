import pytest

from gateway import Denied
from gateway.console import pages
from gateway.console.app import FORMS
from tests.console.support import LOOKUP, PAYMENT, declare, link_code, payment
from tests.promises.kit import back_up


def pending_of(gateway):
    return gateway.approver().view("claim").pending_actions


def test_no_form_is_taken_without_its_origin_its_token_and_a_session(gateway, plain):
    declare(gateway)
    client, stranger = plain(gateway, roles=["approver", "operator"]), plain(gateway, roles=None)
    fields = client.hidden("/console/tasks/claim") | {"sure": "yes", "subject": "other"}
    another_sessions = plain(gateway).hidden("/console/tasks")
    before = gateway.events()
    for path in (f"/console{path.format(task='claim')}" for path in FORMS):
        for origin in ("https://other.example", "null", ""):
            assert client.post(path, data=fields, headers={"origin": origin}).status_code == 403
        for token in ({"csrf": ""}, {"csrf": "é"}, another_sessions):
            assert client.post(path, data=fields | token).status_code == 403
        assert stranger.post(path, data=fields).status_code == 401
        assert client.get(path, params=fields).status_code == 404
    assert [event for event in gateway.events() if event not in before] == []
    assert client.submit("pause", fields).status_code == 303


@pytest.mark.parametrize("path", ["", "/", "/sign-in", "/nowhere", "/tasks/none", "/tasks/%3Cb%3E", "/static/link.js"])
def test_every_answer_carries_the_strict_headers(gateway, plain, path):
    answer = plain(gateway).get(f"/console{path}")
    policy = answer.headers["content-security-policy"]
    assert {"default-src 'none'", "frame-ancestors 'none'", "form-action 'self'"} <= set(policy.split("; "))
    assert "unsafe" not in policy
    assert answer.status_code < 500
    assert (answer.headers["cache-control"] == "no-store") == ("static" not in path)


@pytest.mark.parametrize("target", ["//other.example", "https://other.example", "/console/tasks/../../v1", "/v1/tasks"])
def test_a_form_leads_only_to_the_consoles_own_pages(gateway, plain, target):
    assert plain(gateway, roles=None).sign_in(link_code(gateway), next=target).headers["location"] == "/console/"


def test_policy_decides_as_it_does_for_the_api(gateway, plain):
    task = declare(gateway, state={"kept": "from approvers"})
    approver, owner = plain(gateway), plain(gateway, "agent", roles=["agent", "approver"])
    assert "role_missing" in approver.submit("pause").text
    assert "self_approval" in owner.submit("approve").text
    assert "role_missing" in plain(gateway, roles=["operator"]).submit("approve").text
    for page in ("checkpoints", f"diff?old={task.checkpoint_id}&new={task.checkpoint_id}"):
        assert approver.get(f"/console/tasks/claim/{page}").status_code == 403
    assert plain(gateway.in_tenant(f"{gateway.tenant}-other")).get("/console/tasks/claim").status_code == 404
    fields = approver.hidden("/console/tasks/claim")
    gateway.operator().revoke("reviewer")
    assert "identity_revoked" in approver.submit("approve", fields).text
    assert pending_of(gateway)[0].approvals == []


def test_nothing_is_shown_while_policy_is_down_and_one_broken_task_spoils_no_other(own_gateway, plain):
    declare(own_gateway, objective="Pay the roofer")
    declare(own_gateway, payment(count="many"), task="broken")
    client = plain(own_gateway)
    with own_gateway.outage():
        answer = client.get("/console/")
    assert (answer.status_code, "account-1" in answer.text) == (503, False)
    own_gateway.add_policy(
        "mine",
        """package gateway.manage
        deny contains {"code": "private", "message": "no"} if input.operation == "objective"
        deny contains {"code": "many", "message": "no"} if to_number(input.actions[_].arguments.count) > 5
        """,
    )
    page = client.get("/console/").text
    assert ("account-1" in page, "Pay the roofer" in page) == (True, False)
    assert "broken</a> cannot be shown" in page


@pytest.mark.parametrize("who", ["approver", "client"])
def test_a_stale_page_never_overrules_a_rejection_or_a_retraction(gateway, plain, who):
    declare(gateway)
    client = plain(gateway)
    fields = client.hidden("/console/")
    getattr(gateway, who)().reject("claim", fields["digest"])
    assert client.submit("approve", fields).status_code == 409
    assert pending_of(gateway) == []


def test_a_rejection_that_the_page_shows_can_be_overruled(gateway, plain):
    task = declare(gateway)
    gateway.approver().reject("claim", pending_of(gateway)[0].digest)
    assert plain(gateway).submit("approve").status_code == 303
    assert task.effect("pay", PAYMENT, run=lambda _: "paid") == "paid"


@pytest.mark.parametrize("rejected", [False, True])
def test_an_approval_is_refused_until_its_page_has_shown_that_the_action_ran_elsewhere(gateway, plain, rejected):
    declare(gateway)
    if rejected:
        gateway.approver().reject("claim", pending_of(gateway)[0].digest)
    client = plain(gateway)
    fields = client.hidden("/console/tasks/claim")
    other = declare(gateway, task="other")
    gateway.approve("other")
    other.start_effect("pay", PAYMENT)
    assert client.submit("approve", fields, again="yes").status_code == 409
    page = client.get("/console/tasks/claim").text
    assert ("was already started" in page, 'name="again"' in page) == (True, True)
    assert client.submit("approve").status_code == 422
    assert client.submit("approve", again="yes").status_code == 303


def test_a_double_click_approves_once(gateway, plain):
    declare(gateway)
    client = plain(gateway)
    fields = client.hidden("/console/")
    assert [client.submit("approve", fields).status_code for _ in range(2)] == [303, 303]
    assert len(pending_of(gateway)[0].approvals) == 1


def test_a_stale_page_never_settles_a_later_attempt(gateway, plain):
    task, client = declare(gateway, LOOKUP), plain(gateway, roles=["operator"])
    task.start_effect("look", LOOKUP)
    fields = client.hidden("/console/tasks/claim/effects")
    assert "is not JSON" in client.submit("settle", fields, status="done", result="{oops").text
    assert client.submit("settle", fields, status="failed").status_code == 303
    task.start_effect("look", LOOKUP)
    assert client.submit("settle", fields, status="failed").status_code == 409
    assert gateway.operator().list_effects("claim")[0].status == "unknown"


def test_bad_forms_are_refused_with_a_remedy_and_change_nothing(gateway, plain):
    declare(gateway)
    client = plain(gateway, roles=["operator"])
    assert "tick the box" in client.submit("terminate").text
    assert "give the subject" in client.submit("handoff").text
    assert client.submit("rewind").status_code == 422
    assert "n" * 4001 in client.submit("pause", note="n" * 4001).text
    assert client.submit("pause", note="n" * 200_000).status_code == 413
    assert client.post("/console/tasks/claim/pause", content=b"note=%ff").status_code == 422
    view = gateway.operator().view("claim")
    assert (view.status, view.epoch) == ("active", 1)


def test_the_inbox_pages_and_leaves_no_mark_on_tasks_that_need_nobody(gateway, plain, monkeypatch):
    monkeypatch.setattr(pages, "CARDS", 2)
    for name in "abc":
        declare(gateway, LOOKUP, task=f"{name}-free")
        asking = declare(gateway, LOOKUP, task=f"{name}-asks")
        with pytest.raises(Denied):
            asking.start_effect("pay", PAYMENT)
    client = plain(gateway)
    first = client.get("/console/").text
    assert (first.count("<article"), "/console/?after=b-asks" in first) == (2, True)
    second = client.get("/console/?after=b-asks").text
    assert (second.count("<article"), "c-asks" in second, "More tasks" in second) == (1, True, False)
    assert {event["task"] for event in gateway.events() if event.get("operation") == "view"} == {
        "a-asks",
        "b-asks",
        "c-asks",
    }
    assert len(list(gateway.approver().list_tasks(needs_approval=True))) == 3


def test_a_waiting_agents_denials_are_one_line_of_the_timeline(gateway, plain):
    declare(gateway)
    for _ in range(3):
        with pytest.raises(Denied):
            gateway.client().resume("claim")
    page = plain(gateway).get("/console/tasks/claim/timeline").text
    assert (page.count("Not allowed to resume"), "3 times" in page, "approval_required" in page) == (1, True, True)


def test_a_task_that_a_restore_lost_has_its_pages(own_gateway, plain):
    restore = back_up(own_gateway)
    own_gateway.client().start("claim", 1).start_effect("k", LOOKUP)
    restore()
    own_gateway.operator().acknowledge_restore()
    console = plain(own_gateway, roles=["operator"])
    pages = [console.get(f"/console/tasks/claim{tab}") for tab in ("", "/checkpoints", "/timeline", "/effects")]
    assert [page.status_code for page in pages] == [200] * 4
    assert "The database lost this effect" in pages[-1].text


def test_a_pause_reaches_the_forks_unless_the_box_is_ticked(gateway, plain):
    declare(gateway, LOOKUP)
    gateway.client().fork("claim", "copy")
    console = plain(gateway, roles=["operator"])
    assert 'href="/console/tasks/claim"' in console.get("/console/tasks/copy").text.partition("Fork of")[2]
    for ticked, status in (({"leave_forks": "yes"}, "active"), ({}, "paused")):
        csrf = console.hidden("/console/tasks/claim")["csrf"]
        assert console.post("/console/tasks/claim/pause", data={"csrf": csrf, **ticked}).status_code == 303
        assert gateway.operator().view("copy").status == status
