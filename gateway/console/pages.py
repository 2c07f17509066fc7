"""The pages that only look."""

from starlette.responses import Response

from gateway.console import review, story
from gateway.console.visitor import Visitor
from gateway.model.errors import Denied, IntegrityError, NotFound, PolicyUnavailable
from gateway.model.jsonvalue import encode
from gateway.model.limits import MIB

CARDS = 25
DIFFERENCES = 200


def inbox(visitor: Visitor) -> Response:
    listed = visitor.call("list_tasks", needs_approval=True, after=visitor.query("after"), limit=CARDS)
    cards: list[review.Card] = []
    broken: list[tuple[str, str]] = []
    after, size = listed.next, 0
    for position, summary in enumerate(listed.tasks):
        if len(cards) >= CARDS or size > MIB:
            after = listed.tasks[position - 1].task_id
            break
        try:
            task = visitor.call("view", {"task": summary.task_id})
            wanted = [action for action in task.pending_actions if action.approvals_required]
            cards += review.cards(visitor, task, wanted)
            size += sum(len(encode(action.action)) for action in wanted)
        except (IntegrityError, PolicyUnavailable) as error:
            broken.append((summary.task_id, str(error)))
        except (Denied, NotFound):
            continue  # policy may give each team its own tasks, and a task may have just been deleted
    waiting = [card for card in cards if card.pending.status == "awaiting_approval"]
    others = [card for card in cards if card.pending.status != "awaiting_approval"]
    return visitor.page("inbox", waiting=waiting, others=others, broken=broken, after=after)


def tasks(visitor: Visitor) -> Response:
    filters = {name: visitor.query(name) for name in ("status", "owner", "tag")}
    listed = visitor.call("list_tasks", after=visitor.query("after"), **filters)
    return visitor.page("tasks", listed=listed, filters={name: value or "" for name, value in filters.items()})


def task(visitor: Visitor) -> Response:
    view = visitor.call("view")
    awaited = {action.digest for action in view.pending_actions}
    rejections = [
        (rejection, review.circumstances(view, rejection.action_digest))
        for rejection in reversed(view.rejections)
        if rejection.action_digest not in awaited
    ]
    cards = review.cards(visitor, view, view.pending_actions)
    return visitor.page("task", task=view, cards=cards, rejections=rejections)


def timeline(visitor: Visitor) -> Response:
    view, looks = visitor.call("view"), visitor.query("looks") is not None
    page = visitor.call("timeline", before=visitor.query("before"), looks=looks, limit=100)
    return visitor.page("timeline", task=view, lines=story.lines(page.events), before=page.next, looks=looks)


def checkpoints(visitor: Visitor) -> Response:
    view = visitor.call("view")
    operates = visitor.caller is not None and "operator" in visitor.caller.roles
    page = visitor.call("history", before=visitor.query("before"), abandoned=operates)
    return visitor.page("checkpoints", task=view, page=page)


def diff(visitor: Visitor) -> Response:
    view, old, new = visitor.call("view"), visitor.query("old"), visitor.query("new")
    answer = visitor.call("diff", old=old, new=new)
    shown, total = answer.differences[:DIFFERENCES], len(answer.differences)
    return visitor.page("diff", task=view, old=old, new=new, differences=shown, total=total, withheld=answer.withheld)


def effects(visitor: Visitor) -> Response:
    view, every = visitor.call("view"), visitor.call("list_effects").effects
    unknown_first = sorted(every, key=lambda effect: (effect.status == "unknown", effect.started_at), reverse=True)
    skip = visitor.query("skip") or ""
    start = int(skip) if skip.isdecimal() and len(skip) < 10 else 0
    end = start + CARDS
    return visitor.page("effects", task=view, effects=unknown_first[start:end], skip=end if end < len(every) else None)
