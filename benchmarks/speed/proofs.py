"""What a DPoP proof adds to a call.

    python -m benchmarks.speed.proofs

Two clients of one `gateway serve` take turns: one with a bearer token, and one with a token bound to a P-256 key.
"""

from collections.abc import Iterator

from benchmarks.speed.chat import Chat
from benchmarks.speed.kit import KB, deployment, interleaved, print_for_each_database, serving
from gateway import Client, DpopKey
from gateway.model.proof_keys import binding_to
from gateway.service.service import Service
from gateway.settings import load_settings

ROUNDS = 400


def _rows(database: str, settings: str) -> Iterator[str]:
    key, chat = DpopKey(), Chat()
    with deployment(settings) as (folder, token):
        with Service(load_settings(folder)) as service:
            bound = service.issue_identity("agent", roles=["agent"], scopes=["claims:read"], bound_to=binding_to(key))
        with (
            serving("gateway", "serve", cwd=folder) as (url, _),
            Client(url, token) as bearer,
            Client(url, bound, proof=key) as proving,
        ):
            tasks = bearer.start("bearer", {}), proving.start("proving", {})
            for work, (plain, proved) in {
                "save 4 KB": interleaved(ROUNDS, lambda: chat.state(4 * KB), *(task.save for task in tasks)),
                "view a task": interleaved(ROUNDS, lambda: "bearer", bearer.view, proving.view),
            }.items():
                yield f"| {work}, {database} | {plain:.1f} ms | {proved:.1f} ms | {proved - plain:.1f} ms |"


def main() -> None:
    print("| call | bearer | DPoP | added |\n|---|--:|--:|--:|")
    print_for_each_database(_rows)


if __name__ == "__main__":
    main()
