"""The redactor's CPU time beside Kingfisher's and detect-secrets', and on dense or hostile inputs.

    python -m benchmarks.redaction.speed [--hostile]

Calls are interleaved, and each figure is a median. The peers come with the `bench` extra.
"""

import argparse
import base64
import json
import time
from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics
from random import Random
from statistics import median
from typing import Any

import orjson

from benchmarks.redaction import scanners
from benchmarks.redaction.chat import chat_state
from benchmarks.redaction.dense import DENSE
from benchmarks.redaction.hostile import HOSTILE
from benchmarks.speed.chat import Chat
from gateway.model.errors import InvalidValue
from gateway.redaction import Redactor

MIB = 1 << 20


def milliseconds(jobs: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            times[name].append(1000 * (time.process_time() - start))
    return {name: median(taken) for name, taken in times.items()}


def beside_peers(redact: Callable[[Any], Any]) -> None:
    from detect_secrets.settings import default_settings

    kingfisher = scanners.kingfisher_scanner()
    manual = [paragraph for topic in topics.values() for paragraph in topic.split("\n\n")]
    for name, paragraphs in (("claims chat", None), ("Python manual chat", manual)):
        clean, planted = (chat_state(MIB, secrets, paragraphs=paragraphs) for secrets in (0, 50))
        if len(redact(planted)[1]) - len(redact(clean)[1]) != 50:
            raise SystemExit("the redactor missed a planted secret, so its time means nothing")
        jobs: dict[str, Callable[[], Any]] = {
            "gateway, no secrets": partial(redact, clean),
            "gateway, 50 secrets": partial(redact, planted),
            "Kingfisher, no secrets": partial(kingfisher.scan, orjson.dumps(clean)),
            "Kingfisher, 50 secrets": partial(kingfisher.scan, orjson.dumps(planted)),
        }
        taken = milliseconds(jobs, 41)
        with default_settings():
            scan = partial(scanners.detect_secrets_in, json.dumps(clean, indent=1))
            taken |= milliseconds({"detect-secrets, no secrets": scan}, 1)
        print(f"1 MiB of {name}")
        for job, duration in taken.items():
            print(f"  {job:28}{duration:9.2f} ms  {duration / taken['Kingfisher, no secrets']:7.2f}x")
    others = {
        "a 1 MiB image": {"image": base64.b64encode(Random(0).randbytes(MIB * 3 // 4)).decode()},
        "4 KiB of chat": chat_state(3500),
        "a small record": {"objective": "Assess the claim", "next_actions": [{"name": "claims.assess"}]},
    }
    for name, value in others.items():
        print(f"{name:30}{milliseconds({name: partial(redact, value)}, 201)[name]:9.3f} ms")


def on_new_text(redact: Callable[[Any], Any]) -> None:
    """RE2 builds its automaton as it goes, so text that it has seen before flatters it."""
    chat = Chat()
    taken = [milliseconds({"": partial(redact, chat.state(MIB))}, 1)[""] for _ in range(41)]
    print(f"1 MiB of chat that never repeats: {taken[0]:.1f} ms at first, then {median(taken[1:]):.2f} ms")


def hostile(redact: Callable[[Any], Any]) -> None:
    """Time grows linearly if 1 MiB takes about four times as long as 256 KiB, or less when it is refused."""
    usual = chat_state(MIB, 50)
    for name, build in (DENSE | HOSTILE).items():
        refused: list[bool] = []

        def attempt(value: Any, refused: list[bool] = refused) -> None:
            try:
                redact(value)
            except InvalidValue:
                refused.append(True)

        values = {"usual": usual, "quarter": build(MIB // 4), "whole": build(MIB)}
        taken = milliseconds({size: partial(attempt, value) for size, value in values.items()}, 3)
        print(
            f"{name:28}{taken['whole']:8.1f} ms {taken['whole'] / taken['usual']:6.1f}x usual "
            f"{taken['whole'] / taken['quarter']:5.1f}x a quarter of it{'  refused' if refused else ''}"
        )
        if refused and name in DENSE:
            raise SystemExit("the redactor refused ordinary text")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hostile", action="store_true")
    redact = partial(Redactor().redact, path=("state",))
    for run in (hostile,) if parser.parse_args().hostile else (on_new_text, beside_peers):
        run(redact)


if __name__ == "__main__":
    main()
