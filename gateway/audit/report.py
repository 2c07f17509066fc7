"""A self-contained page on verified evidence: who resumed what, under which policy and approvals, and what was denied.

Give `Report.add` to the verifier as `on_event`. Only a `Summary`, which only a verification makes, yields the page.
"""

import tempfile
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from gateway.audit.report_page import Html, Tone, element, heading, joined, name, page, row, small, table, tags, text
from gateway.audit.report_page import verdict as banner
from gateway.audit.signatures import PASSKEY_EVENTS
from gateway.audit.table import Table
from gateway.audit.verifier import Summary
from gateway.model.events import Event
from gateway.model.identity import Identity
from gateway.model.keys import PublicKeys

ROWS_KEPT = 5000
"""The latest, in each table. A browser cannot show a million."""

_INTERVENTIONS = {
    "steer",
    "rejection",
    "withdrawal",
    "revocation",
    "reinstatement",
    "halt",
    "halt_lifted",
    "delete",
    "erase",
    "restore",
}
_RECOVERIES = {"effect_lost": "effect lost", "undo": "undo of an unanswered call"}
_NONE = element("span", text("none"), style="quiet")
_PROVES = {
    "tenant": "The log is complete up to its signed head, every signature holds, and each release followed an allow.",
    "task": "Every event of this task up to the export is here and in the signed log, and each release followed an "
    "allow. Revocations, and what its forks did, are only in the tenant's evidence.",
    "checkpoint": "The gateway sealed this checkpoint, and its save is in the signed log. Nothing else is covered.",
}


@dataclass(frozen=True)
class Remark:
    """A further verdict for the top of the page."""

    tone: Tone
    headline: str
    explanation: str


@dataclass
class _Section:
    title: str
    explanation: str
    columns: Sequence[str]
    rows: deque[bytes] = field(default_factory=lambda: deque(maxlen=ROWS_KEPT))
    total: int = 0


class Report:
    """Use it in `with`: who gave each approval waits in a temporary file."""

    def __init__(self) -> None:
        start = ("When (UTC)", "Task", "Who")
        self._sections = {
            "resumes": _Section(
                "Resumes", "Who took a task and its state.", (*start, "Checkpoint", "Approved by", "Policy")
            ),
            "denials": _Section(
                "Denials", "What policy denied, and what the gateway refused.", (*start, "Asked to", "Why", "Policy")
            ),
            "effects": _Section(
                "Effects", "Actions that were started.", (*start, "Effect", "Approvals spent", "Policy")
            ),
            "reads": _Section(
                "Reads", "What left without taking a task: state, results and evidence.", (*start, "What", "Policy")
            ),
            "interventions": _Section(
                "Interventions", "Changes to a task's course, or to anyone's authority.", (*start, "What", "Policy")
            ),
        }
        self._policies: OrderedDict[str, tuple[str, str, int, int]] = OrderedDict()
        self._approvals = Table("qq")  # id: where its markup starts in the spool, and its length
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (closed by __exit__)
        self._first_time: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def add(self, record: int, event: Event) -> None:
        self._first_time = self._first_time or event.time
        if event.type == "decision":
            self._count_decision(event)
        for attached in event.attachments or ():
            if attached.replaced:
                overwrote = text(f"overwrite {attached.replaced:,} of the attachments of ")
                self._list(
                    "interventions",
                    record,
                    event,
                    joined(overwrote, element("code", text(attached.checkpoint or attached.to))),
                )
        if event.type == "approval":
            self._keep_approver(event)
        elif event.type == "release":
            checkpoint = joined(element("code", text(event.checkpoint)), small(text(f"epoch {event.epoch}")))
            self._list("resumes", record, event, joined(checkpoint, _retry(event)), self._approvers(event))
        elif event.type == "effect_start":
            effect = joined(element("code", text(event.effect)), _retry(event))
            self._list("effects", record, event, effect, self._approvers(event))
        elif event.outcome == "deny" or event.type == "refusal":
            asked = joined(
                text(event.operation), small(text("refused by the gateway")) if event.outcome != "deny" else Html("")
            )
            self._list("denials", record, event, asked, tags(event.reasons or (), "bad"))
        elif event.type == "read" or (event.type == "export" and event.covers is None):
            self._list("reads", record, event, text(event.operation or event.type))
        elif event.type in _RECOVERIES:
            about = event.effect or event.token
            self._list(
                "interventions",
                record,
                event,
                joined(text(f"{_RECOVERIES[event.type]} "), element("code", text(about or ""))),
            )
        elif event.type in _INTERVENTIONS | PASSKEY_EVENTS or (event.type == "effect_outcome" and event.decision):
            what = f"settle as {event.outcome}" if event.type == "effect_outcome" else event.operation or event.type
            target = small(_person(event.target)) if event.target else Html("")
            self._list(
                "interventions", record, event, joined(text(f"{what} "), tags(event.reasons or (), "warn"), target)
            )

    def page(
        self, summary: Summary, keys: PublicKeys, *, compared: bool = False, remarks: Sequence[Remark] = ()
    ) -> Iterator[bytes]:
        """`compared` says that the verifier was given an earlier head."""
        title = f"Tenant {summary.tenant}" if summary.task is None else f"Task {summary.task}"
        if summary.manifest is not None:
            title = f"Checkpoint {summary.manifest.seq} of task {summary.task}"
        return page(
            "INCOMPLETE" if _is_spoilt(remarks) else "Verified", title, self._body(summary, keys, compared, remarks)
        )

    def _body(self, summary: Summary, keys: PublicKeys, compared: bool, remarks: Sequence[Remark]) -> Iterator[Html]:
        proven = Remark("good", "Verified", _PROVES[summary.scope])
        spoilt = [*remarks, Remark("warn", "Only the log is confirmed", proven.explanation)]
        for remark in spoilt if _is_spoilt(remarks) else [proven, *remarks]:
            yield banner(remark.tone, remark.headline, remark.explanation)
        if summary.restores:
            explanation = "Events logged between a backup and its restore are gone from this log. See Interventions."
            yield banner("warn", f"Restores from a backup: {len(summary.restores):,}", explanation)
        if summary.scope != "checkpoint":
            yield from self._tables()
        yield heading("evidence", "Evidence", "This page is not signed. To rely on it, verify the evidence yourself.")
        yield self._facts(summary, keys, compared)

    def _tables(self) -> Iterator[Html]:
        links = (f'<a href="#{anchor}"><b>{s.total:,}</b>{s.title}</a>' for anchor, s in self._sections.items())
        yield element("nav", *map(Html, links))
        for anchor, section in self._sections.items():
            explanation = section.explanation if section.total else "There were none."
            if section.total > len(section.rows):
                explanation += f" These are the latest {len(section.rows):,} of {section.total:,}; --csv lists all."
            yield heading(anchor, section.title, explanation)
            if section.total:
                yield from table(section.columns, (Html(kept.decode()) for kept in section.rows))
        if self._policies:
            some = f" These are the latest {ROWS_KEPT:,}." if len(self._policies) == ROWS_KEPT else ""
            yield heading("policies", "Policies", f"Each is named by the digest of its files.{some}")
            rows = (
                row(element("code", text(digest)), _time(first), _time(last), text(f"{allows:,}"), text(f"{denials:,}"))
                for digest, (first, last, allows, denials) in self._policies.items()
            )
            yield from table(("Digest", "First decision", "Last decision", "Allowed", "Denied"), rows)

    def _facts(self, summary: Summary, keys: PublicKeys, compared: bool) -> Html:
        trusted = (f"{key.purpose} {key.kid}" for key in keys if key.purpose in ("log", "seal"))
        facts = {
            "Log": name(f"tenant {summary.tenant} of {summary.head.deployment}, generation {summary.head.generation}"),
            "Events": text(f"{summary.events:,} of the {summary.head.size:,} that the head signs"),
            "Period (UTC)": joined(_time(self._first_time), text(" to "), _time(summary.last_time)),
            "Earlier head": text(
                "The log extends the one given." if compared else "None was given, so a rewritten log would not show."
            ),
            "Trusted keys": _lines(*trusted),
            "Signed head": _lines(*summary.note.splitlines()),
        }
        if summary.passkeys:
            facts["Passkeys that signed"] = _lines(*(f"{k.fingerprint} {k.owner.subject}" for k in summary.passkeys))
        if summary.manifest is not None:
            facts = {"Manifest": _lines(*summary.manifest.model_dump_json(indent=2).splitlines())} | facts
        pairs = (joined(element("dt", text(term)), element("dd", fact)) for term, fact in facts.items())
        return element("dl", *pairs, style="card")

    def _list(self, anchor: str, record: int, event: Event, *cells: Html) -> None:
        when = joined(_time(event.time), small(text(f"record {record}")))
        who = joined(_person(event.actor), small(name(event.actor.issuer), text(", from "), name(event.source)))
        decided = event.policy and (event.decision or event.type == "decision")
        policy = element("code", text(str(event.policy)[:12])) if decided else _NONE
        section = self._sections[anchor]
        section.rows.append(row(when, name(event.task) if event.task else _NONE, who, *cells, policy).encode())
        section.total += 1

    def _count_decision(self, event: Event) -> None:
        first, _, allows, denials = self._policies.pop(str(event.policy), (event.time, "", 0, 0))
        allowed = event.outcome == "allow"
        self._policies[str(event.policy)] = first, event.time, allows + allowed, denials + (not allowed)
        if len(self._policies) > ROWS_KEPT:
            self._policies.popitem(last=False)

    def _keep_approver(self, event: Event) -> None:
        signed = text(", signed" if event.signature else "")
        markup = element("div", _person(event.actor), signed, small(_time(event.time))).encode()
        start = self._spool.seek(0, 2)
        self._spool.write(markup)
        for approval in event.approvals or ():
            self._approvals.put(approval, start, len(markup))

    def _approvers(self, event: Event) -> Html:
        found = []
        for start, length in filter(None, map(self._approvals.get, event.approvals or ())):
            self._spool.seek(start)
            found.append(Html(self._spool.read(length).decode()))
        return joined(*found) or _NONE


def failure_page(headline: str, explanation: str) -> Iterator[bytes]:
    """It shows no event: those before a fault are part of something that did not verify."""
    nothing = element("p", text("Nothing in the evidence is reported here, and none of it should be relied on."))
    return page("NOT VERIFIED", "Not verified", [banner("bad", headline, explanation), nothing])


def _is_spoilt(remarks: Sequence[Remark]) -> bool:
    return any(remark.tone == "bad" for remark in remarks)


def _person(identity: Identity) -> Html:
    if identity.on_behalf_of is None:
        return name(identity.subject)
    return joined(name(identity.subject), element("span", text(" for "), style="quiet"), name(identity.on_behalf_of))


def _time(stamp: str | None) -> Html:
    return _NONE if stamp is None else element("time", text(stamp[:19].replace("T", " ")))


def _retry(event: Event) -> Html:
    return tags(["retry"] if event.repeat else [], "warn")


def _lines(*lines: str) -> Html:
    return element("pre", Html("\n".join(map(text, lines))))
