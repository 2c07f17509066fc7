import threading

from gateway.service.background.jobs import Job, JobRunner
from tests.promises.kit import context
from tests.replicas import eventually


def test_a_job_repeats_after_a_failure_whose_message_is_not_logged_and_a_slow_one_holds_nobody_up(gateway, caplog):
    finished, began = [], threading.Event()

    def flaky(*_):
        if not finished:
            raise ValueError("-".join(["some", "state"]))

    jobs = [
        Job("slow", lambda _: 0.01, lambda _, stopping: (began.set(), stopping.wait())),
        Job("flaky", lambda _: 0.01, flaky),
        Job("off", lambda _: None, flaky),
    ]
    with JobRunner(context(gateway), jobs, lambda *outcome: finished.append(outcome)):
        eventually(lambda: len(finished) >= 2 and began.is_set())
    assert finished[:2] == [("flaky", False), ("flaky", True)]
    assert {name for name, _ in finished} == {"flaky", "slow"}
    assert "ValueError" in caplog.text
    assert "some-state" not in caplog.text
