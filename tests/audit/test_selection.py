"""One task's evidence from logs that a real gateway would take long to write, or never would."""

import json
import tracemalloc
from dataclasses import replace

import pytest

from gateway.audit.merkle import Tree, leaf_hash
from gateway.audit.selection import Blocks, TaskSelection, excerpt_lines
from gateway.audit.verifier import verify
from gateway.model.encoding import b64
from gateway.model.events import Coverage
from gateway.model.keys import PublicKeys
from tests.audit.simulator import GATEWAY, KEYS, LOG_KEY, SEAL_KEY, Log, failure, story


def task_lines(log, task="claim-t1"):
    selection, blocks = TaskSelection(task, log.add("export", None, task=task)), Blocks()
    for record, leaf in enumerate(log.leaves()):
        selection.see(record, leaf)
    log.add("export", None, actor=GATEWAY, operation="cover", task=task, covers=selection.coverage())
    for leaf in log.leaves():
        blocks.add(leaf)
    records, scope = [blocks.size - 1, *selection.records()], {"scope": "task", "task": task}
    return list(excerpt_lines(log.note(), scope, blocks.roots(), records, lambda start, end: log.entries[start:end]))


@pytest.mark.parametrize("size", [1022, 1023, 2100])
def test_proofs_built_from_blocks_are_those_of_the_whole_tree(size):
    log = story(Log().pad(5)).pad(size - 1)
    log.save(checkpoint="c3")
    lines, seen = task_lines(log), []
    tree = Tree(map(leaf_hash, log.leaves()))
    for line in map(json.loads, lines[1:]):
        assert line["proof"] == [*map(b64, tree.inclusion_proof(line["record"]))]
    assert verify(lines, KEYS, progress=lambda *counts: seen.append(counts)).counts["save"] == 3
    assert seen == [(len(lines) - 2, len(lines) - 2)]


def test_building_proofs_keeps_no_object_for_each_leaf():
    selection, blocks = TaskSelection("claim", "ev_last"), Blocks()
    tracemalloc.start()
    for record in range(20_000):
        leaf = b'{"id":"ev_%d","task":"claim","type":"save"}' % record
        selection.see(record, leaf)
        blocks.add(leaf)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (selection.coverage().events, peak < 20 * 20_000) == (20_000, True)


def test_restores_are_part_of_a_tasks_evidence_and_end_its_approvals():
    log = Log().create()
    log.approve()
    log.generation = 2
    log.add("restore", None, generation=2, decision=log.allow("acknowledge_restore", None))
    log.restore(3)
    lines = task_lines(log)
    assert len(verify(lines, KEYS).restores) == 2
    assert failure([line for line in lines if b'"generation":2' not in line]).code == "incomplete"
    log.start(approvals=["a1"])
    assert failure(task_lines(log)).code == "approval"


def test_a_seal_made_after_its_key_was_compromised_fails_in_a_tasks_or_checkpoints_evidence():
    lines = task_lines(story())
    keys = PublicKeys([LOG_KEY.public, replace(SEAL_KEY.public, compromised_from={"default": 2})])
    assert failure(lines, keys).code == "compromised"
    early, late = (
        [lines[0].replace(b'"scope":"task"', b'"scope":"checkpoint","checkpoint":"%b"' % name), line]
        for name, line in zip((b"c1", b"c2"), (line for line in lines if b'"type":"save"' in line), strict=True)
    )
    assert (verify(early, keys).manifest.checkpoint, failure(late, keys).code) == ("c1", "compromised")


def test_not_repeated_a_task_alone_shows_that_a_done_effect_started_again():
    log = story()
    log.start()
    assert failure(task_lines(log)).code == "effect"


def test_provable_the_tenants_evidence_exposes_a_cover_that_understates():
    log = story()
    task_lines(log)
    assert verify(log.lines(), KEYS).counts["export"] == 2
    covers = Coverage(export=log.add("export", None, task="claim-t1"), events=3)
    log.add("export", None, actor=GATEWAY, operation="cover", task="claim-t1", covers=covers)
    assert failure(log.lines()).code == "coverage"


@pytest.mark.parametrize("operation", [None, "export"])
def test_gated_an_export_of_inputs_needs_its_own_allow(operation):
    log = Log()
    log.add(
        "export",
        None,
        actor=GATEWAY,
        operation="export_inputs",
        decision=operation and log.allow(operation, None, actor=GATEWAY),
    )
    assert failure(log.lines()).code == "decision"
