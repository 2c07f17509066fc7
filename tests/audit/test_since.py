"""Earlier heads, restores and generations."""

import codecs
import json

import pytest

from gateway.audit.format import BLOCK_SIZE
from gateway.audit.heads import verify_head
from gateway.audit.verifier import NotEvidence, Restore, head_note, verify
from gateway.model.keys import SigningKey
from tests.audit.simulator import KEYS, Log, failure, story

NOTE = story().note()
EVIDENCE = b"".join(story().lines())
STRANGERS_NOTE = story(Log(SigningKey.generate("log"))).note()


def restored(abandoned_head=NOTE):
    """The story's log, put back to just after its first save."""
    log = Log().create()
    log.restore(2, abandoned_head)
    return log


def test_a_log_extends_each_of_its_earlier_heads():
    log = Log()
    notes = [log.pad(size).note() for size in (0, 1, 7, BLOCK_SIZE, BLOCK_SIZE + 1, BLOCK_SIZE + 3)]
    lines = log.lines()
    assert {verify(lines, KEYS, since=note).note for note in notes} == {notes[-1]}


@pytest.mark.parametrize(("size", "why"), [(0, "shortened"), (11, "shortened"), (12, "rewritten"), (20, "rewritten")])
def test_no_silent_rollback_a_log_signed_anew_fails_against_an_earlier_head(size, why):
    lines = Log().pad(size).lines()
    assert verify(lines, KEYS).events == size
    error = failure(lines, since=NOTE)
    assert error.code == "since"
    assert f"was {why}" in error.why
    assert "no restore accounts" in error.why


@pytest.mark.parametrize("size", [3, 30])
def test_no_silent_rollback_an_abandoned_head_names_its_restore(size):
    error = failure(restored().pad(size).lines(), since=NOTE)
    assert error.code == "since"
    assert "was shortened" in error.why
    assert "restore at record 2, which began generation 2, cites the abandoned head of 12 events; keep" in error.why


@pytest.mark.parametrize("cited", [None, Log().create().note()])
def test_no_silent_rollback_a_restore_that_cites_less_than_was_lost_is_told_apart(cited):
    assert "does not account for the earlier head" in failure(restored(cited).lines(), since=NOTE).why


def test_a_head_from_before_the_backup_survives_restores():
    log = restored()
    between = log.note()
    log.restore(5)
    for since in (Log().create().note(), between):
        summary = verify(log.lines(), KEYS, since=since)
        assert summary.restores == (Restore(2, 2, verify_head(NOTE, KEYS)), Restore(3, 5, None))


@pytest.mark.parametrize("generation", [1, 2])
def test_no_silent_rollback_generations_only_rise(generation):
    log = restored()
    log.restore(generation)
    error = failure(log.lines())
    assert (error.code, error.record) == ("generation", 3)


@pytest.mark.parametrize(("log", "generation"), [(story(), 2), (restored(), 1), (restored(), 3)])
def test_no_silent_rollback_the_heads_generation_is_the_last_restores(log, generation):
    log.generation = generation
    assert failure(log.lines()).code == "generation"


def test_no_silent_rollback_to_an_earlier_generation():
    later = story()
    later.generation = 2
    assert failure(story().lines(), since=later.note()).code == "since"


@pytest.mark.parametrize(
    ("note", "why"),
    [
        (story().note(tenant="other"), "/other/1"),
        (story().note(deployment="dep_2"), "/dep_2/"),
        (STRANGERS_NOTE, "no trusted log key"),
    ],
    ids=["tenant", "deployment", "key"],
)
def test_any_other_head_must_be_this_logs(note, why):
    earlier, abandoned = failure(story().lines(), since=note), failure(restored(note).lines())
    assert (earlier.code, earlier.line, abandoned.code, abandoned.record) == ("since", None, "generation", 2)
    assert why in earlier.why
    assert why in abandoned.why


@pytest.mark.parametrize("clean", [NOTE.encode(), EVIDENCE], ids=["note", "evidence"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data,
        lambda data: data.rstrip(),
        lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"  \n\n"),
        lambda data: data.decode().encode("utf-16"),
    ],
)
def test_an_earlier_head_is_read_from_a_note_or_from_evidence(clean, saved):
    assert head_note(saved(clean)) == NOTE


@pytest.mark.parametrize(
    "data", [b"", b"\xff\x00", NOTE.encode()[:50], EVIDENCE[:50], json.dumps(KEYS.jwks()).encode()], ids=len
)
def test_an_unreadable_earlier_head_is_refused(data):
    with pytest.raises(NotEvidence, match="earlier head"):
        head_note(data)
