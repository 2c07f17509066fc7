"""A report writer is killed just after creating its draft. Restarted, it finds that draft, and a changed source."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

from gateway import Client, Denied, EffectContext

TASK = "q3-report"
SOURCE = "files://sales.txt"


def write_report(client: Client, folder: Path, *, hang: bool) -> None:
    def read_source() -> tuple[int, dict[str, Any]]:
        """The total, and a record of the version that it came from."""
        data = (folder / "sales.txt").read_bytes()
        return sum(map(int, data.split())), {
            "resources": [{"uri": SOURCE, "version": hashlib.sha256(data).hexdigest()}]
        }

    def create_draft(effect: EffectContext) -> str:
        """Like most document services, this makes a new draft on every call. It does keep a label of ours."""
        draft = folder / "drafts" / f"{uuid.uuid4().hex}.json"
        draft.write_text(json.dumps({"label": effect.idempotency_key, **effect.arguments}))
        print("writer: created a draft", flush=True)
        if hang:
            input()
        return draft.name

    def find_draft(effect: EffectContext) -> str | None:
        for draft in (folder / "drafts").iterdir():
            if json.loads(draft.read_text())["label"] == effect.idempotency_key:
                print("writer: found the earlier draft")
                return draft.name
        return None

    total, record = read_source()
    try:
        task = client.open(TASK, initial={"total": total}, record=record)
    except Denied as denial:
        if denial.codes != {"resource_changed"}:
            raise
        task = client.resume(TASK, acknowledge=[SOURCE])
        total, record = read_source()
        print(f"writer: {task.acknowledged[0].uri} changed, so the total is {total} and not {task.state['total']}")
        task.save({"total": total}, record=record)

    action = {"name": "reports.create_draft", "arguments": {"title": "Third quarter"}}
    draft = folder / "drafts" / task.effect("draft", action, run=create_draft, reconcile=find_draft)
    draft.write_text(json.dumps(json.loads(draft.read_text()) | {"text": f"Sales came to {task.state['total']}."}))
    task.complete()


def story(folder: Path) -> None:
    from gateway.testing import TemporaryGateway  # the agent's own process needs only the client

    (folder / "drafts").mkdir()
    (folder / "sales.txt").write_text("100\n200\n")
    with TemporaryGateway(settings=f"[[resolvers]]\nprefix = 'files://'\nroot = '{folder}'\n") as gateway:
        gateway.add_policy_data(actions={"reports.*": {"scope": "reports:write"}})
        environment = os.environ | {"AGENT_TOKEN": gateway.identity("writer", scopes=["reports:write"])}
        command = [sys.executable, __file__, gateway.url, str(folder)]

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*command, "--hang"], env=environment, text=True, **pipes) as writer:
            print(writer.stdout.readline(), end="")
            writer.kill()
        (folder / "sales.txt").write_text("100\n250\n")
        print("The writer was killed before it could record that. Meanwhile, a figure was corrected.", flush=True)
        subprocess.run(command, env=environment, check=True)

    print("Drafts:", [json.loads(draft.read_text())["text"] for draft in (folder / "drafts").iterdir()])


if __name__ == "__main__":
    if sys.argv[1:]:
        with Client(sys.argv[1], token=os.environ["AGENT_TOKEN"]) as client:
            write_report(client, Path(sys.argv[2]), hang="--hang" in sys.argv)
    else:
        with tempfile.TemporaryDirectory() as temporary:
            story(Path(temporary))
