import pytest

from gateway import Gone
from tests.promises.kit import ASSESS, database, declaring, denied, deny_rule, digest, payment, refused


@pytest.fixture
def saved(gateway):
    """The ids of three checkpoints of the task `t`, whose states are 0, 1 and 2."""
    task = gateway.client().start("t", 0)
    return [task.checkpoint_id, *(task.save(step).checkpoint_id for step in (1, 2))]


def states(client, name="t", **options):
    return [checkpoint.state for checkpoint in client.history(name, state=True, **options)]


def test_an_operators_rewind_carries_its_instruction_until_the_next_save(gateway, saved):
    client, operator = gateway.client(), gateway.operator()
    client.resume("t").attach({"write": "undone"}, label=saved[0])
    operator.pause("t")
    operator.rewind("t", saved[0], note="Use the other garage.")
    task = client.resume("t")
    assert (task.state, task.instruction, task.attachments) == (0, "Use the other garage.", {})
    assert (task.last_review.kind, task.last_review.by.subject) == ("rewind", "operator")
    task.save(3)
    assert client.resume("t").instruction is None
    assert states(client) == [3, 0]
    assert states(operator, abandoned=True) == [3, 2, 1, 0]


def test_an_agent_cannot_reach_what_an_operator_rewound_away_from(gateway, saved):
    client = gateway.client()
    gateway.operator().rewind("t", saved[0])
    attempts = [
        lambda: client.rewind("t", saved[1]),
        lambda: client.fork("t", "copy", checkpoint_id=saved[2]),
        lambda: client.inspect("t", saved[1]),
        lambda: client.diff("t", saved[0], saved[2]),
        lambda: states(client, abandoned=True),
    ]
    for attempt in attempts:
        with denied("checkpoint_abandoned"):
            attempt()
    assert states(client, client.fork("t", "copy", history=True).task_id) == [0]


def test_an_owners_own_rewind_is_no_review_and_abandons_nothing(gateway, saved):
    client = gateway.client()
    assert client.rewind("t", saved[0]).last_review is None
    client.rewind("t", saved[2])
    assert client.resume("t").state == 2


@pytest.mark.parametrize(("stop", "code"), [("pause", "task_paused"), ("terminate", "task_closed")])
def test_an_owner_cannot_steer_out_of_what_an_operator_stopped(gateway, saved, stop, code):
    client = gateway.client()
    getattr(gateway.operator(), stop)("t")
    attempts = [
        lambda: client.rewind("t", saved[0]),
        lambda: client.fork("t", "copy"),
        lambda: client.inspect("t"),
        lambda: client.prune("t", saved[:1]),
        lambda: client.delete("t"),
        lambda: client.complete("t"),
    ]
    for attempt in attempts:
        with denied(code):
            attempt()
    for attempt in (client.continue_, client.pause, client.erase, lambda name: client.handoff(name, "friend")):
        with pytest.raises(Exception, match="role_missing"):
            attempt("t")


def test_a_completed_task_can_be_read_and_forked_but_not_resumed(gateway, saved):
    client = gateway.client()
    assert client.complete("t").status == "completed"
    with denied("task_closed"):
        client.resume("t")
    assert client.resume(client.fork("t", "copy", checkpoint_id=saved[1]).task_id).state == 1
    with refused("task_exists"):
        client.fork("t", "copy")


def test_a_handoff_can_name_an_agent_and_its_person(gateway, saved):
    gateway.operator().handoff("t", {"subject": "helper", "on_behalf_of": "ann"}, note="Yours now.")
    for other in (gateway.client(), gateway.client("helper"), gateway.client("ann")):
        with denied("not_owner"):
            other.resume("t")
    assert gateway.client("helper", on_behalf_of="ann").resume("t").instruction == "Yours now."


def test_the_last_review_is_a_policy_input(own_gateway):
    own_gateway.add_policy("house", deny_rule("resume", "is_null(input.task.last_review)"))
    client = own_gateway.client()
    client.start("t", 1, record=declaring(payment()))
    with denied("house_rule", "approval_required"):
        client.resume("t")
    own_gateway.approve("t")
    assert client.resume("t").last_review.kind == "approve"


def test_a_diff_names_each_change_exactly(gateway):
    client = gateway.client()
    task = client.start("t", {"n": 1, "log": ["a", "b", "c"], "gone": None, "same": [1], "keys": {"x": 1, "y": 2}})
    old = task.checkpoint_id
    task.save(
        {"n": 1.0, "log": ["a", "new", "b", "c"], "same": [1], "keys": {"y": 2, "x": 1}}, record={"objective": "o"}
    )
    assert [(entry.path, entry.change) for entry in client.diff("t", old, task.checkpoint_id)] == [
        (["state", "n"], "changed"),
        (["state", "log", 1], "added"),
        (["state", "gone"], "removed"),
        (["state", "keys"], "reordered"),
        (["record", "objective"], "added"),
    ]
    assert client.diff("t", old, old) == []


def test_history_is_paged_and_keeps_namespaces_apart(gateway):
    client = gateway.client(local=True)
    task = client.start("t", 0)
    for step in range(1, 45):
        task.save(step, namespace="side" if step % 2 else "", label=f"step-{step}")
    assert states(client) == list(range(44, -1, -1))
    assert states(client, namespace="side", limit=2) == [43, 41]
    assert (client.inspect("t", namespace="side").state, client.inspect("t", label="step-2").state) == (43, 2)
    with refused("checkpoint_not_found"):
        client.inspect("t", label="step-1")
    with refused("invalid"):
        client.rewind("t", client.inspect("t", namespace="side").checkpoint_id)


def test_tasks_are_listed_filtered_and_paged(gateway):
    first, second, operator = gateway.client(), gateway.client("other"), gateway.operator()
    for number in range(6):
        owner, record = first if number < 4 else second, declaring(payment()) if number == 5 else None
        owner.start(f"t{number}", 1, tags=[f"mod-{number % 2}"], agent={"type": f"type-{number % 3}"}, record=record)
    gateway.client(on_behalf_of="ann").start("t6", 1)
    operator.pause("t1")

    def names(client, **filters):
        return "".join(summary.task_id[1] for summary in client.list_tasks(**filters))

    assert names(operator) == "0123456"
    assert (names(first), names(first, owner="other")) == ("0123", "")
    assert (names(operator, status="paused"), names(operator, pending=True)) == ("1", "5")
    assert (names(operator, tag="mod-1"), names(operator, tag="mod-1", after="t1", limit=1)) == ("135", "3")
    assert (names(operator, owner="other"), names(operator, agent_type="type-0")) == ("45", "03")


def test_pruning_frees_only_what_nothing_else_needs(own_gateway):
    def chunks():
        with database(own_gateway) as db:
            return db.execute("SELECT count(*) FROM chunks").fetchone()[0]

    client = own_gateway.client()
    pages = [[f"{page}-{line}" * 20 for line in range(400)] for page in range(3)]
    task = client.start("t", pages[0], label="first", record=declaring(payment()))
    ids = [task.checkpoint_id, *(task.save(page).checkpoint_id for page in pages[1:])]
    task.attach({"write": pages[2]})
    task.effect("k", ASSESS, run=lambda _: "result")
    own_gateway.approver().reject("t", digest(payment()), note="No.")
    client.fork("t", "copy", checkpoint_id=ids[1])
    before = chunks()

    assert client.prune("t", ids[:2]).checkpoint_id == ids[2]
    assert chunks() < before
    for pruned in (lambda: client.inspect("t", ids[0]), lambda: client.inspect("t", label="first")):
        with pytest.raises(Gone):
            pruned()
    with refused("last_checkpoint"):
        client.prune("t", ids[2:])
    assert client.resume("t").attachments == {"write": pages[2]}

    client.delete("t")
    copy = client.resume("copy")
    assert (copy.state, copy.rejections[0].note, copy.start_effect("k", ASSESS).result) == (pages[1], "No.", "result")

    own_gateway.operator().erase("t")
    assert chunks() == 0
    with refused("task_not_found"):
        client.resume("copy")
    own_gateway.verify()


def test_pruning_the_head_moves_the_task_back(gateway, saved):
    assert gateway.client().prune("t", saved[1:]).checkpoint_id == saved[0]
    assert gateway.client().resume("t").state == 0


def test_revocations_are_listed_once_and_lifted_once(gateway):
    operator = gateway.operator()
    everywhere, again, one = operator.revoke("x"), operator.revoke("x"), operator.revoke("x", issuer="local")
    assert everywhere == again
    assert {entry.revocation_id for entry in operator.list_revocations()} == {again.revocation_id, one.revocation_id}
    operator.reinstate(everywhere.revocation_id)
    with denied("identity_revoked"):
        gateway.client("x").start("t", 1)
    with refused("revocation_not_found"):
        operator.reinstate(everywhere.revocation_id)
