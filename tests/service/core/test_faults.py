import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.faults import checks
from benchmarks.faults.driver import fault_run
from gateway.service.scrub import scrubbing
from tests.promises.kit import context, database


def test_eight_processes_and_a_failing_disk_give_successes_or_503s_and_lose_nothing(own_gateway):
    agent, token = own_gateway.client(), own_gateway.identity()
    tasks = [agent.start(f"t{number}", None) for number in range(8)]
    command = [sys.executable, Path(__file__).with_name("writers.py"), own_gateway.folder]
    work = json.dumps([[task.id, task.lease, token] for task in tasks])
    reports = json.loads(subprocess.run(command, input=work, text=True, capture_output=True, check=True).stdout)
    for task, outcomes in zip(tasks, reports, strict=True):
        assert {tuple(each) for each in outcomes if isinstance(each, list)} == {(503, "storage_unavailable")}
        assert isinstance(outcomes[-1], str), "it did not recover"
        acknowledged = {each: [task.id, step] for step, each in enumerate(outcomes) if isinstance(each, str)}
        stored = {each.checkpoint_id: each.state for each in agent.history(task.id, state=True)}
        assert stored == acknowledged | {task.checkpoint_id: None}
    with database(own_gateway) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    own_gateway.verify()
    assert scrubbing.scrub(context(own_gateway), "default").findings == []


def test_the_short_fault_run_breaks_no_promise_and_its_checks_can_fail():
    result = fault_run(operations=200, faults=6)
    assert result.violations == []
    assert len(result.figures["faults"]) == 6
    assert all(result.figures[name] for name in ("retries", "checkpoints_pruned", "releases", "effect_starts"))

    histories, events, stored = result.histories, result.events, result.stored
    assert checks.violations(histories, events, {})
    for missing in ("save", "release", "effect_start", "prune"):
        assert checks.violations(histories, [event for event in events if event["type"] != missing], stored)
    for doubled in ("releases", "starts"):
        twice = [replace(history, **{doubled: getattr(history, doubled) * 2}) for history in histories]
        assert checks.violations(twice, events, stored)
