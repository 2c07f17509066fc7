"""What a token's OAuth client means for one task.

An on-behalf-of token can name the person alone, and show the agent only as its client. So a task remembers the
clients of its owners' tokens, and a token of such a client is the agent's, whoever it names.
"""

from gateway.model.errors import Reason
from gateway.model.identity import Caller, Identity
from gateway.service.core.records import TaskRecord

REVIEWERS = frozenset({"approver", "operator"})

BORROWED = Reason(
    "borrowed_token",
    "the token was issued to the client that this task's agent uses, so the agent may be holding it; approve or "
    "steer from another client, such as the console, or list this one in the issuer's people_clients",
)


def remember(record: TaskRecord, caller: Caller) -> None:
    """The caller is running the task, or asks to."""
    if caller.identity == record.owner:
        own = [caller.client] if caller.client else []
        record.owners_clients = list(dict.fromkeys([*(record.owners_clients or ()), *own]))
        add(record, own)


def add(record: TaskRecord, clients: list[str] | None) -> None:
    record.clients = list(dict.fromkeys([*(record.clients or ()), *(clients or ())])) or None


def suspect(caller: Caller) -> str | None:
    """The client of a token that passes for a person's own, unless the settings vouch for it."""
    return None if caller.people_client or caller.identity.on_behalf_of is not None else caller.client


def is_agents(record: TaskRecord, client: str | None) -> bool:
    """Across issuers, since Entra gives one client's tokens under two."""
    return client is not None and client.lower() in map(str.lower, [*(record.clients or ()), *record.principals])


def is_borrowed(record: TaskRecord, caller: Caller) -> bool:
    return is_agents(record, suspect(caller))


def without_borrowed_roles(record: TaskRecord, caller: Caller) -> Caller:
    """Done before policy is asked, so that it holds under any policy."""
    return _no_reviewer(caller) if is_borrowed(record, caller) else caller


def as_known_to(record: TaskRecord, caller: Caller) -> Caller:
    """A task from before `people_clients` was set is owned in the person's name. Its agent keeps it that way."""
    person = caller.identity.on_behalf_of
    if not caller.delegated_by_client or record.owner != Identity(issuer=caller.identity.issuer, subject=str(person)):
        return caller
    if record.owners_clients is not None and caller.client not in record.owners_clients:
        return caller
    former = {"identity": record.owner, "earlier_actors": (caller.identity.subject,), "delegated_by_client": False}
    return _no_reviewer(caller).model_copy(update=former)


def _no_reviewer(caller: Caller) -> Caller:
    return caller.model_copy(update={"roles": tuple(role for role in caller.roles if role not in REVIEWERS)})
