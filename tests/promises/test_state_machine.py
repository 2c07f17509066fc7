"""Saves, crashes, approvals, effects, budgets, taints, halts and more by two workers, held against a simple model."""

import uuid
from collections import Counter
from dataclasses import dataclass, field

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from gateway import Denied, GatewayError
from tests.promises.kit import declaring, digest, payment
from tests.promises.remembering import FETCH, SHELL, refund

QUORUM = {100: 1, 20_000: 2}
"""An action is known here by its amount."""

amounts = st.sampled_from([100, 100, 20_000])
keys = st.sampled_from(["a", "b"])
workers = st.sampled_from([0, 0, 0, 1])
picks = st.integers(0, 5)


@dataclass
class Saved:
    id: str
    state: int
    declared: set
    abandoned: bool = False


@dataclass
class ModelTask:
    name: str
    history: list
    head: Saved
    source: "ModelTask | None" = None
    paused: bool = False
    lease: str | None = None
    requested: set = field(default_factory=set)
    approvals: list = field(default_factory=list)
    """Amount, approver and id."""

    def approved(self, amount):
        return len({approver for given, approver, _ in self.approvals if given == amount}) >= QUORUM[amount]

    def keep_approvals(self, wanted):
        self.approvals = [approval for approval in self.approvals if wanted(approval[0])]


def attempt(call):
    """The result and no codes, or nothing and the codes that refused it."""
    try:
        return call(), set()
    except Denied as denial:
        return None, denial.codes
    except GatewayError as error:
        return None, {error.code}


class Machine(RuleBasedStateMachine):
    def __init__(self, shared, reached):
        super().__init__()
        self.gateway = shared.in_tenant(f"t{uuid.uuid4().hex[:12]}")
        self.agent = self.gateway.client(local=True)
        self.operator = self.gateway.client("operator", roles=["operator"], local=True)
        self.approvers = {name: self.gateway.client(name, roles=["approver"], local=True) for name in ("bea", "cy")}
        self.reached = reached
        self.ledger, self.tool_keys, self.revocation, self.step = {}, {}, None, 0
        self.tokens = []
        self.halt, self.tainted, self.spent, self.others = None, False, {}, {}
        """`spent` is the amount of each refund that counts. `others` has the status of each effect but payments."""

    @initialize(declared=st.sets(amounts))
    def start(self, declared):
        task = self.agent.start("t", 0, record=declaring(*map(payment, declared)))
        first = Saved(task.checkpoint_id, 0, declared)
        self.tasks = [ModelTask("t", [first], first, lease=task.lease)]
        self.held = {0: (self.tasks[0], task)}

    def teardown(self):
        with self.gateway:
            self.gateway.verify()

    def task(self, pick):
        return self.tasks[pick % len(self.tasks)]

    def revoked(self):
        return {"identity_revoked"} if self.revocation else set()

    def halted(self):
        """It is the only reason given, since policy is not asked."""
        return {"halted"} if self.halt else set()

    def expect(self, what, codes, expected):
        assert codes == expected
        self.reached.update([(what, code) for code in codes or ["ok"]])
        return not codes

    def resume_codes(self, model):
        in_ledger = {amount for amount, _ in self.ledger.values()}
        waiting = any(not model.approved(amount) for amount in model.head.declared - in_ledger)
        return self.halted() or self.revoked() | {
            code for code, on in (("task_paused", model.paused), ("approval_required", waiting)) if on
        }

    def take(self, worker, model, task):
        assert (task.state, task.checkpoint_id) == (model.head.state, model.head.id)
        statuses = {key: status for key, (_, status) in self.ledger.items()} | self.others
        assert {effect.key: effect.status for effect in task.effects} == statuses
        assert task.scopes == []
        model.lease, self.held[worker] = task.lease, (model, task)

    @rule(worker=workers, pick=picks)
    def crash_and_resume(self, worker, pick):
        model = self.task(pick)
        task, codes = attempt(lambda: self.agent.resume(model.name))
        if self.expect("resume", codes, self.resume_codes(model)):
            self.take(worker, model, task)

    @rule(pick=picks)
    def request_a_token_for_later(self, pick):
        model = self.task(pick)
        token, codes = attempt(lambda: self.agent.request_token(model.name))
        if self.expect("request", codes, self.resume_codes(model)):
            self.tokens.append((model, token, model.lease, model.head))

    @precondition(lambda self: self.tokens)
    @rule(worker=workers, pick=picks)
    def redeem_an_old_token(self, worker, pick):
        model, token, lease, head = self.tokens[pick % len(self.tokens)]
        task, codes = attempt(lambda: self.agent.redeem(model.name, token))
        self.reached.update([("redeem", code) for code in codes or ["ok"]])
        if task is not None:
            assert (lease, head, self.resume_codes(model)) == (model.lease, model.head, set())
            self.take(worker, model, task)

    @rule(worker=workers, declared=st.sets(amounts))
    def save(self, worker, declared):
        model, task = self.held.get(worker, self.held[0])
        self.step += 1
        saved, codes = attempt(lambda: task.save(self.step, record=declaring(*map(payment, declared))))
        if self.expect("save", codes, self.revoked() or (set() if task.lease == model.lease else {"fenced"})):
            dropped = model.head.declared - declared
            model.keep_approvals(lambda amount: amount not in dropped)
            model.requested -= dropped
            model.head = Saved(saved.checkpoint_id, self.step, declared)
            model.history.append(model.head)

    @rule(pick=picks, amount=amounts, approvers=st.sampled_from([["bea"], ["cy"], ["bea", "cy"]]))
    def approve(self, pick, amount, approvers):
        model = self.task(pick)
        statuses = {status for started, status in self.ledger.values() if started == amount}
        pending = (
            amount in model.requested or statuses == {"failed"} or (amount in model.head.declared and not statuses)
        )
        for name in approvers:
            approval, codes = attempt(
                lambda name=name: self.approvers[name].approve(model.name, digest(payment(amount)))
            )
            if self.expect("approve", codes, set() if pending else {"action_not_pending"}):
                model.approvals.append((amount, name, approval.approval_id))
                model.requested |= {amount} if statuses else set()

    @precondition(lambda self: any(model.approvals for model in self.tasks))
    @rule()
    def withdraw(self):
        model = next(model for model in self.tasks if model.approvals)
        amount, name, approval_id = model.approvals[0]
        self.approvers[name].withdraw(model.name, approval_id)
        model.approvals = [approval for approval in model.approvals if approval[:2] != (amount, name)]

    @rule(worker=workers, key=keys, amount=amounts, then=st.sampled_from(["done", "failed", "crash"]))
    def pay(self, worker, key, amount, then):
        model, task = self.held.get(worker, self.held[0])
        earlier, status = self.ledger.get(key, (amount, None))
        if task.lease != model.lease:
            expected = {"fenced"}
        elif earlier != amount or status == "unknown":
            expected = self.revoked() or {"effect_unknown" if earlier == amount else "effect_mismatch"}
        else:
            expected = self.revoked() | (set() if status == "done" or model.approved(amount) else {"approval_required"})
            expected = expected if status == "done" else self.halted() or expected
        start, codes = attempt(lambda: task.start_effect(key, payment(amount)))
        if codes == {"approval_required"}:
            model.requested.add(amount)
        if not self.expect("pay", codes, expected):
            return
        assert self.tool_keys.setdefault(key, start.idempotency_key) == start.idempotency_key
        if status == "done":
            assert (start.status, start.result, start.grant) == ("done", key, None)
            return
        assert (start.status, start.scopes) == ("started", ["payments:write"])
        for relative in self.tasks:
            relative.keep_approvals(lambda approved: approved != amount)
        model.requested.discard(amount)
        if then != "crash":
            task.settle_effect(key, then, key)
        self.ledger[key] = amount, "unknown" if then == "crash" else then

    @rule(pick=picks, amount=amounts, key=keys, then=st.sampled_from(["done", "failed", "crash"]))
    def ask_approve_and_pay(self, pick, amount, key, then):
        """The usual path, as one step, so that short runs get as far as a payment."""
        self.crash_and_resume(0, pick)
        self.pay(0, key, amount, then)
        self.approve(self.tasks.index(self.held[0][0]), amount, ["bea", "cy"])
        self.pay(0, key, amount, then)
        self.pay(1, key, amount, then)

    @precondition(lambda self: any(status == "unknown" for _, status in self.ledger.values()))
    @rule(outcome=st.sampled_from(["done", "failed"]))
    def operator_settles(self, outcome):
        key = next(key for key, (_, status) in self.ledger.items() if status == "unknown")
        self.operator.settle_effect("t", key, outcome, key)
        self.ledger[key] = self.ledger[key][0], outcome

    def start_other(self, what, action, denials):
        """In a task that was just resumed, if one can be. Returns the effect's key if it started."""
        model, task = self.held[0]
        if task.lease != model.lease:
            self.crash_and_resume(0, self.tasks.index(model))
            model, task = self.held[0]
        key, fenced = f"other-{len(self.others)}", set() if task.lease == model.lease else {"fenced"}
        _, codes = attempt(lambda: task.start_effect(key, action))
        if not self.expect(what, codes, fenced or self.halted() or self.revoked() | denials):
            return None
        self.others[key] = "unknown"
        return key

    @rule(amount=st.sampled_from([500, 1100, 2000]), worker_says_failed=st.booleans())
    def refund(self, amount, worker_says_failed):
        over = sum(self.spent.values()) + amount > 2000
        if key := self.start_other("refund", refund(amount), {"budget_exceeded"} if over else set()):
            self.spent[key] = amount
            if worker_says_failed:
                self.others[key] = self.held[0][1].settle_effect(key, "failed").status

    @precondition(lambda self: self.spent)
    @rule()
    def operator_gives_a_refund_back(self):
        key, _ = self.spent.popitem()
        self.others[key] = self.operator.settle_effect("t", key, "failed").status
        assert sum(usage.used for usage in self.operator.list_budgets("refunds")[0].usage) == sum(self.spent.values())

    @rule(reads_first=st.booleans())
    def run_a_shell(self, reads_first):
        if reads_first and self.start_other("fetch", FETCH, set()):
            self.tainted = True
        self.start_other("shell", SHELL, {"tainted"} if self.tainted else set())

    @precondition(lambda self: self.tainted)
    @rule(pick=picks)
    def remove_the_taint(self, pick):
        self.operator.remove_taint(self.task(pick).name, "untrusted", note="checked")
        self.tainted = False

    @rule(really=st.sampled_from([False, False, True]))
    def halt_or_lift(self, really):
        if self.halt:
            self.halt = self.operator.lift_halt(self.halt.halt_id)
        elif really:
            self.halt = self.operator.halt()
            self.run_a_shell(False)

    @rule(really=st.sampled_from([False, False, True]))
    def revoke_or_reinstate(self, really):
        if self.revocation:
            self.revocation = self.operator.reinstate(self.revocation.revocation_id)
        elif really:
            self.revocation = self.operator.revoke("agent")

    @rule(pick=picks)
    def pause_or_continue(self, pick):
        model = self.task(pick)
        (self.operator.continue_ if model.paused else self.operator.pause)(model.name)
        model.paused, model.lease = not model.paused, None
        reached = [model] if model.paused else []
        for fork in self.tasks:  # each comes after its source
            if any(fork.source is source for source in reached):
                reached.append(fork)
                fork.paused, fork.lease = True, None

    def owner_codes(self, model, target):
        stops = (("task_paused", model.paused), ("checkpoint_abandoned", target.abandoned))
        return self.revoked() | {code for code, on in stops if on}

    @rule(pick=picks, back=picks, by_operator=st.booleans())
    def rewind(self, pick, back, by_operator):
        model = self.task(pick)
        choices = [saved for saved in model.history if not (by_operator and saved.abandoned)]
        target = choices[-1 - back % len(choices)]
        _, codes = attempt(lambda: (self.operator if by_operator else self.agent).rewind(model.name, target.id))
        if self.expect("rewind", codes, set() if by_operator else self.owner_codes(model, target)):
            for later in model.history[model.history.index(target) + 1 :]:
                later.abandoned |= by_operator
            model.head, model.lease, model.paused, model.requested = target, None, False, set()
            model.keep_approvals(lambda amount: amount in target.declared)

    @precondition(lambda self: len(self.tasks) < 3)
    @rule(pick=picks, back=picks)
    def fork(self, pick, back):
        model, name = self.task(pick), f"fork-{len(self.tasks)}"
        target = model.history[-1 - back % len(model.history)]
        summary, codes = attempt(lambda: self.agent.fork(model.name, name, checkpoint_id=target.id))
        if self.expect("fork", codes, self.owner_codes(model, target)):
            first = Saved(summary.checkpoint_id, target.state, target.declared)
            self.tasks.append(ModelTask(name, [first], first, model))


def test_no_promise_breaks_in_any_mix_of_steps(gateway_that_remembers):
    reached = Counter()
    seeded = settings(
        max_examples=30,
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(gateway_that_remembers, reached), settings=seeded)
    worth_reaching = {
        "pay": ["ok", "fenced", "approval_required"],
        "resume": ["ok", "approval_required"],
        "save": ["ok", "fenced"],
        "refund": ["ok", "budget_exceeded"],
        "shell": ["ok", "tainted", "halted"],
    }
    assert {(what, code) for what, codes in worth_reaching.items() for code in codes} <= reached.keys()
