"""Exports, and what happens to a file between the gateway and the auditor."""

import codecs
import io
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from gateway.audit.evidence import Entry, evidence_lines
from gateway.audit.format import BLOCK_SIZE
from gateway.audit.heads import Head, sign_head
from gateway.audit.reading import MAX_LINE_BYTES
from gateway.audit.verifier import NotEvidence, read_lines, verify
from gateway.model.errors import IntegrityError
from gateway.model.keys import PublicKeys, SigningKey
from tests.audit.simulator import KEYS, LOG_KEY, SEAL_KEY, Log, failure, story

LOG = story()
LINES = LOG.lines()
DATA = b"".join(LINES)


def with_line(at, *instead, lines=LINES):
    return [*lines[:at], *instead, *lines[at + 1 :]]


def edits(value):
    """Every value that differs from this one in one place."""
    yield from (other for other in (None, True, 1.0, 7, "x", [], {}) if repr(other) != repr(value))
    if isinstance(value, dict):
        yield value | {"extra": None}
        for name, member in value.items():
            yield {key: item for key, item in value.items() if key != name}
            yield from (value | {name: edited} for edited in edits(member))
    elif isinstance(value, list):
        yield [*value, *(value[-1:] or ["A" * 43 + "="])]
        for at, item in enumerate(value):
            yield with_line(at, lines=value)
            yield from (with_line(at, edited, lines=value) for edited in edits(item))


@pytest.fixture(scope="module")
def three_blocks():
    return story().pad(2 * BLOCK_SIZE + 5).lines()


def test_provable_a_summary_says_what_the_log_holds():
    seen = []
    summary = verify(LINES, KEYS, on_event=lambda record, event: seen.append((record, event.leaf())))
    assert (summary.tenant, summary.note, summary.events) == ("default", LOG.note(), 12)
    assert (summary.releases, summary.denials, summary.restores) == (1, 1, ())
    counts = {"decision": 6, "save": 2, "approval": 1, "release": 1, "effect_start": 1, "effect_outcome": 1}
    assert summary.counts == counts
    assert seen == list(enumerate(LOG.leaves()))


@pytest.mark.parametrize("size", [0, 1, BLOCK_SIZE - 1, BLOCK_SIZE, BLOCK_SIZE + 1])
def test_logs_around_a_block_boundary_verify(size):
    assert verify(Log().pad(size).lines(), KEYS).events == size


def test_progress_is_reported_while_lines_are_still_unread(three_blocks):
    unread, reports = iter(three_blocks), []
    verify(unread, KEYS, progress=lambda done, total: reports.append((done, total, unread.__length_hint__())))
    assert reports == [(1024, 2053, 1031), (2048, 2053, 6), (2053, 2053, 0)]


@pytest.mark.parametrize("bend", [lambda e: e[:-1], lambda e: [*e, e[0]], lambda e: e[::-1], lambda e: []])
def test_provable_stored_events_that_are_not_the_signed_ones_are_not_exported(bend):
    with pytest.raises(IntegrityError, match="stored events are not"):
        evidence_lines(LOG.note(), lambda: bend(LOG.leaves()), LOG.entries)
    with pytest.raises(IntegrityError, match="changed while"):
        list(evidence_lines(LOG.note(), LOG.leaves, bend(LOG.entries)))


def test_entries_past_a_full_last_block_are_not_exported():
    log = Log().pad(BLOCK_SIZE)
    with pytest.raises(IntegrityError, match="changed while"):
        list(evidence_lines(log.note(), log.leaves, [*log.entries, log.entries[0]]))


@pytest.mark.parametrize("at", range(len(LINES)))
def test_provable_any_changed_member_fails_at_its_line(at):
    for edited in edits(json.loads(LINES[at])):
        error = failure(with_line(at, json.dumps(edited).encode()))
        assert (error.line, error.record) == (at + 1, at - 2 if at >= 2 else None), edited


@pytest.mark.parametrize("at", range(4))
def test_provable_any_changed_byte_fails_at_its_line(at):
    line = LINES[at]
    for offset in range(len(line) - 1):
        assert failure(with_line(at, line[:offset] + bytes([line[offset] ^ 1]) + line[offset + 1 :])).line == at + 1


@pytest.mark.parametrize("at", range(len(LINES)))
def test_provable_a_dropped_repeated_or_moved_line_fails_there(at):
    assert failure(with_line(at)).line == at + 1
    assert failure(with_line(at, LINES[at], LINES[at])).line == at + 2
    if at:
        assert failure([*LINES[: at - 1], LINES[at], LINES[at - 1], *LINES[at + 1 :]]).line == at


def test_provable_a_truncated_file_fails():
    for length in [*range(len(LINES[0]) + 2), *range(len(LINES[0]), len(DATA) - 1, 37), len(DATA) - 2]:
        assert failure(DATA[:length].splitlines()).code in ("incomplete", "damaged")
    assert str(failure(LINES[:-1])).startswith("line 14, record 11: the file ends where an event should be; copy")


def test_provable_an_editor_who_recomputes_the_hashes_is_caught():
    forged = story(Log().pad(1))
    forged.entries.pop()
    assert failure([LINES[0], *forged.lines()[1:]]).line == 2
    forged.log_key = SigningKey.generate("log")
    assert failure(forged.lines()).code == "head"


def test_provable_faults_in_later_blocks_are_named(three_blocks):
    second = BLOCK_SIZE + 2
    error = failure(with_line(1500, three_blocks[1500].replace(b"deny", b"allow"), lines=three_blocks))
    assert (error.line, error.record) == (1501, 1497)
    block = json.loads(three_blocks[second])
    for edited in (block | {"proof": block["proof"][::-1]}, json.loads(three_blocks[1]) | {"block": 1}):
        assert failure(with_line(second, json.dumps(edited).encode(), lines=three_blocks)).line == second + 1
    assert failure(three_blocks[:second]).code == "incomplete"


def test_provable_a_repeated_member_cannot_show_a_reader_something_else():
    shadowed = LINES[4].replace(b'"event":{', b'"event":{"outcome":"allow",')
    assert json.loads(shadowed) == json.loads(LINES[4])
    assert failure(with_line(4, shadowed)).record == 2


def test_provable_nothing_unchecked_rides_in_the_head():
    header = json.loads(LINES[0])
    header["head"] += "— approved-by-compliance AAAAAAAA\n"
    assert "added" in failure(with_line(0, json.dumps(header).encode())).why


def test_a_head_of_no_events_has_the_empty_root():
    header = json.loads(LINES[0]) | {"head": sign_head(Head("dep_1", "default", 1, 0, bytes(32)), LOG_KEY)}
    assert failure([json.dumps(header).encode()]).code == "head"


@pytest.mark.parametrize(("kept", "code", "line"), [(SEAL_KEY, "head", 1), (LOG_KEY, "seal", 4)])
def test_provable_only_the_given_keys_are_trusted(kept, code, line):
    error = failure(LINES, PublicKeys([kept.public]))
    assert (error.code, error.line) == (code, line)


@pytest.mark.parametrize("member", ["tenant", "task", "task_uid", "checkpoint"])
def test_sealed_a_manifest_must_be_of_the_saved_checkpoint(member):
    log = Log().create()
    log.save(checkpoint="c2", seal=log.seal("t1", "c2", **{member: "other"}))
    error = failure(log.lines())
    assert (error.code, error.record) == ("seal", 2)


@pytest.mark.parametrize(("record", "seal"), [(1, None), (1, LOG.seal(seq=2)), (0, LOG.seal())])
def test_sealed_each_save_and_nothing_else_comes_with_its_own_seal(record, seal):
    log = Log().create()
    log.entries[record] = replace(log.entries[record], seal=seal)
    error = failure(log.lines())
    assert (error.code, error.record) == ("seal", record)


def test_newer_formats_ask_for_an_upgrade():
    log = Log().create()
    log.entries.append(Entry(b'{"type":"unheard_of"}'))
    for lines in (log.lines(), with_line(0, LINES[0].replace(b'"version":1', b'"version":2'))):
        assert "upgrade the verifier" in failure(lines).why


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + DATA,
        DATA.replace(b"\n", b"\r\n"),
        DATA.replace(b"\n", b"\r"),
        b"\n" + DATA.replace(b"\n", b" \t\n\n"),
        DATA.rstrip(),
        DATA.decode().replace("\n", "\r\n").encode("utf-16"),
        "\n".join(json.dumps(json.loads(line), sort_keys=True) for line in LINES).encode(),
    ],
    ids=["bom", "crlf", "cr", "blanks", "no-last-newline", "utf-16", "rewritten"],
)
def test_an_ordinary_copy_reads_like_a_clean_one(data):
    file = io.BytesIO(data)
    assert verify(read_lines(file), KEYS) == verify(LINES, KEYS)
    assert not file.closed


def test_blank_lines_count_towards_the_line_named():
    assert failure([b"\n", *with_line(5, b"\r\n", b"{}\n")]).line == 8


@pytest.mark.parametrize(
    "data",
    [b"\x89PNG\r\n\x1a\n\x00", b"a,b\n1,2\n", json.dumps(KEYS.jwks(), indent=2).encode(), LOG.note().encode(), b"[]"],
    ids=["image", "csv", "keys", "note", "json"],
)
def test_another_kind_of_file_is_not_a_failed_verification(data):
    with pytest.raises(NotEvidence, match="gateway audit export"):
        verify(read_lines(io.BytesIO(data)), KEYS)


@pytest.mark.parametrize("line", [b"garbage", b"\xff\x00", b"[" * 100_000, b"[" * 500 + b"]" * 500, b"1e999"], ids=len)
@pytest.mark.parametrize("at", [0, 1, 2])
def test_a_destroyed_line_is_a_failed_verification(at, line):
    assert failure(with_line(at, line)).line == at + 1


def test_an_over_long_line_is_refused_before_it_is_read():
    file = io.BytesIO(LINES[0] + b" " * (3 * MAX_LINE_BYTES))
    assert "longer than" in failure(read_lines(file)).why
    assert file.tell() < 1.1 * MAX_LINE_BYTES


OFFLINE = """
import json, sys

def refuse_network(event, arguments):
    if event.startswith(("socket.", "subprocess.")):
        raise SystemExit(event)

sys.addaudithook(refuse_network)
from gateway.audit.verifier import read_lines, verify
from gateway.model.keys import PublicKeys
summary = verify(read_lines(sys.stdin.buffer), PublicKeys.from_jwks(json.loads(sys.argv[1])))
print(json.dumps([summary.events, list(sys.modules)]))
"""


def test_provable_with_no_network_and_no_server_code():
    command = [sys.executable, "-c", OFFLINE, json.dumps(KEYS.jwks())]
    events, modules = json.loads(subprocess.run(command, input=DATA, stdout=subprocess.PIPE, check=True).stdout)
    assert events == len(LOG.entries)
    assert not {"fastapi", "uvicorn", "sqlalchemy", "sqlite3", "opa_client", "gateway.service"} & set(modules)
