"""Workers that save, resume and start effects over plain HTTP, and note everything that they are told."""

import random
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx

_PATIENCE_SECONDS = 300
_TASKS_EACH = 3
_ACTION = {"name": "claims.assess", "arguments": {}}


class Broken(Exception):
    """The gateway gave an answer that no fault excuses."""


@dataclass
class History:
    """One worker's."""

    operations: Counter = field(default_factory=Counter)
    setbacks: Counter = field(default_factory=Counter)
    saves: list = field(default_factory=list)
    """(task, checkpoint, state, milestone), for each that was acknowledged, in order."""
    releases: list = field(default_factory=list)
    """(token, task, checkpoint, epoch)"""
    starts: list = field(default_factory=list)
    """(task, key)"""


@dataclass
class _Held:
    name: str
    lease: str | None = None
    checkpoint: str | None = None
    state: dict | None = None
    spent: str | None = None


class Worker:
    def __init__(self, number, urls, identity, seed):
        self.history = History()
        self._urls = urls
        self._random = random.Random(f"{seed}/{number}")
        self._tasks = [_Held(f"task-{number}-{each}") for each in range(_TASKS_EACH)]
        self._http = httpx.Client(headers={"authorization": f"Bearer {identity}"}, trust_env=False, timeout=60)
        self._racers = ThreadPoolExecutor(len(urls))

    def run(self, going_on):
        with self._http, self._racers:
            while going_on():
                task = self._random.choice(self._tasks)
                kinds = [self.save, self.save_changes, self.resume, self.effect, self.inspect]
                operation = self._random.choices(kinds, [35, 35, 15, 8, 7])[0] if task.lease else self.save
                operation(task)
                self.history.operations[operation.__name__] += 1

    def save(self, task):
        kept = task.state["messages"][-8:] if task.state else []
        state = {"messages": [*kept, self._message()]}
        self._save(task, state, {"state": state})

    def save_changes(self, task):
        message = self._message()
        changes = [{"op": "append", "path": ["messages"], "values": [message]}]
        self._save(
            task, {"messages": [*task.state["messages"], message]}, {"base": task.checkpoint, "changes": changes}
        )

    def resume(self, task):
        """Redeems each token at both replicas at once, and tries the last one again."""
        if task.spent:
            self._note_releases(task, task.spent, [self._call("POST", "resume", {"token": task.spent})])
        released = []
        while not released:
            token = _expect(self._call("POST", f"tasks/{task.name}/resume-tokens", {}), 201)["token"]
            released = self._note_releases(task, token, self._race("resume", {"token": token}))
        task.lease, task.spent = released[-1]["lease"], token
        self._compare(task, released[-1])

    def effect(self, task):
        key, path = uuid.UUID(int=self._random.getrandbits(128)).hex, f"tasks/{task.name}/effects"
        start = {"key": key, "action": _ACTION, "lease": task.lease}
        for answer in self._race(path, start):
            if answer.status_code == 201:
                self.history.starts.append((task.name, key))
            else:
                _expect(answer, 409, "effect_unknown")
        _expect(self._call("PUT", f"{path}/{key}", {"status": "done", "result": task.name, "lease": task.lease}), 200)
        if _expect(self._call("POST", path, start), 200)["result"] != task.name:
            raise Broken(f"an effect of {task.name} lost its result")

    def inspect(self, task):
        self._compare(task, _expect(self._call("GET", f"tasks/{task.name}/checkpoints/latest"), 200))

    def _message(self):
        return " ".join(self._random.choices(["claim", "garage", "quote", "hail", "roof", "paid", "due"], k=400))

    def _save(self, task, state, body):
        milestone = self._random.random() < 0.1
        body |= {"lease": task.lease, "milestone": milestone}
        saved = _expect(self._call("POST", f"tasks/{task.name}/checkpoints", body), 201)
        task.lease, task.checkpoint, task.state = task.lease or saved["lease"], saved["checkpoint_id"], state
        self.history.saves.append((task.name, task.checkpoint, state, milestone))

    def _note_releases(self, task, token, answers):
        released = [answer.json() for answer in answers if answer.status_code == 200]
        self.history.releases += [(token, task.name, each["checkpoint_id"], each["epoch"]) for each in released]
        for answer in answers:
            if answer.status_code != 200:
                _expect(answer, 409, "token_spent", "token_stale")
        return released

    def _compare(self, task, found):
        if (found["checkpoint_id"], found["state"]) != (task.checkpoint, task.state):
            raise Broken(f"{task.name} did not come back as it was last acknowledged")

    def _race(self, path, body):
        return list(self._racers.map(lambda first: self._call("POST", path, body, first), range(len(self._urls))))

    def _call(self, method, path, body=None, replica=None):
        """Repeats a request at one replica after the other, under one Idempotency-Key, until it has an answer."""
        replica = self._random.randrange(len(self._urls)) if replica is None else replica
        headers, deadline = {"idempotency-key": str(uuid.uuid4())}, time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                answer = self._http.request(method, f"{self._urls[replica]}/v1/{path}", json=body, headers=headers)
            except httpx.TransportError:
                self.history.setbacks["no answer"] += 1
            else:
                if answer.status_code != 503 or "retry-after" not in answer.headers:
                    return answer
                self.history.setbacks[answer.json()["code"]] += 1
                time.sleep(0.1)
            replica = (replica + 1) % len(self._urls)
        raise Broken(f"{method} {path} got no answer in {_PATIENCE_SECONDS} s")


def _expect(answer, status, *codes):
    if answer.status_code != status or (codes and answer.json()["code"] not in codes):
        request = answer.request
        raise Broken(f"{request.method} {request.url.path} answered {answer.status_code}: {answer.text[:300]}")
    return answer.json()
