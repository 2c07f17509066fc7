import subprocess
import sys
import threading

import pytest

from gateway import Fenced, Unavailable
from tests.client.support import ASSESS, eventually

HOUR = 3600


def test_a_background_save_holds_the_moment_of_the_call_and_never_half_a_step(client):
    task = client.start("t", {"steps": []}, record={"completed": []})
    task.state["steps"].append(1)
    task.record["completed"].append(1)
    task.save_later(within=HOUR)
    task.state["steps"].append("half")
    task.record["completed"].append("half")
    task.flush()
    saved = client.inspect("t")
    assert (saved.state, saved.record) == ({"steps": [1]}, {"completed": [1]})
    assert task.record == {"completed": [1, "half"]}


def test_only_the_last_snapshot_of_an_interval_is_saved_with_the_last_record(client):
    task = client.start("t", 0)
    task.save_later(1, within=HOUR, record={"objective": "given once"})
    task.save_later(2, within=HOUR)
    task.save_later(3, within=0.01)
    eventually(lambda: task.seq == 2)
    saved = client.inspect("t")
    assert (saved.seq, saved.state, saved.record) == (2, 3, {"objective": "given once"})


def test_a_waiting_snapshot_never_lands_on_top_of_a_later_save(client):
    task = client.start("t", 0)
    task.save_later(1, within=HOUR)
    task.save(2)
    task.flush()
    assert [checkpoint.state for checkpoint in client.history("t", state=True)] == [2, 0]


def test_a_waiting_snapshot_is_saved_before_an_effect_and_on_closing(gateway, client):
    task, observer = client.start("t", 0), gateway.client()
    task.save_later(1, within=HOUR)
    assert task.effect("assess", ASSESS, run=lambda _: observer.inspect("t").state) == 1
    task.save_later(2, within=HOUR)
    client.close()
    assert observer.inspect("t").state == 2


def test_a_failed_background_save_is_raised_by_the_next_and_nothing_is_lost(through_proxy, proxy, caplog):
    client = through_proxy(retries=0)
    task = client.start("t", 0)
    proxy.lose_requests("/checkpoints")
    task.save_later(1)
    eventually(lambda: "background save of task t failed" in caplog.text)
    with pytest.raises(Unavailable):
        task.save_later(2, within=HOUR)
    task.flush()
    assert client.inspect("t").state == 2


def test_a_snapshot_taken_during_a_save_is_saved_after_it(through_proxy, proxy):
    client, proceed = through_proxy(), threading.Event()
    task = client.start("t", 0)
    proxy.before = lambda _: proceed.wait(60)
    task.save_later(1)
    eventually(lambda: len(proxy.seen) == 2)
    task.save_later(2)
    proceed.set()
    eventually(lambda: task.seq == 3)
    assert [checkpoint.state for checkpoint in client.history("t", state=True)] == [2, 1, 0]


def test_a_fenced_snapshot_is_reported_once_and_does_not_haunt_the_client(client):
    task = client.start("t", 0)
    task.save_later(1, within=HOUR)
    client.resume("t")
    with pytest.raises(Fenced):
        task.flush()
    client.close()


def test_leaving_a_with_block_saves_the_last_snapshot_even_after_an_error(gateway):
    def fail_mid_step():
        with gateway.client().start("t", [0]) as task:
            task.save_later([1], within=HOUR)
            task.state.append("half")
            raise KeyError

    with pytest.raises(KeyError):
        fail_mid_step()
    assert gateway.client().inspect("t").state == [1]


def test_a_waiting_snapshot_is_saved_when_the_program_ends(gateway):
    program = "import sys, gateway; gateway.Client(sys.argv[1], input()).start('t', 0).save_later(1, within=3600)"
    subprocess.run([sys.executable, "-c", program, gateway.url], input=gateway.identity(), text=True, check=True)
    assert gateway.client().inspect("t").state == 1
