"""The test vectors in docs/spec/evidence.md are what the code writes, and fail as the page says."""

import hashlib
import json
import re
from pathlib import Path

import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gateway.audit.verifier import verify
from gateway.model.keys import PublicKeys, SigningKey
from tests.audit.simulator import AGENT, Log, failure

PAGE = Path(__file__).parents[2] / "docs" / "spec" / "evidence.md"
PHRASE = "checkpoint-gateway evidence test vectors"


def vector_log():
    seeds = {purpose: hashlib.sha256(f"{PHRASE}: {purpose}".encode()).digest() for purpose in ("log", "seal")}
    log = Log(*(SigningKey(purpose, Ed25519PrivateKey.from_private_bytes(seed)) for purpose, seed in seeds.items()))
    log.create().resume()
    return log, PublicKeys([log.log_key.public, log.seal_key.public])


LOG, KEYS = vector_log()
VECTORS = PAGE.read_text(encoding="utf-8").split("## Test vectors")[1]
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", VECTORS, re.DOTALL))
EDITS = re.findall(r"^\| (\d+) \| `(.+?)` \| `(.+?)` \| `(\w+)` \| (\w+) \|$", VECTORS, re.MULTILINE)


def test_the_vectors_are_what_the_code_writes():
    assert f"{PHRASE}: " in VECTORS
    assert json.loads(BLOCKS["json"]) == KEYS.jwks()
    assert BLOCKS["text"] == LOG.note()
    assert BLOCKS["jsonl"].encode() == b"".join(LOG.lines())
    assert verify(BLOCKS["jsonl"].encode().splitlines(), KEYS, since=BLOCKS["text"]).releases == 1
    assert len(EDITS) == 6


@pytest.mark.parametrize(("line", "old", "new", "code", "record"), EDITS)
def test_each_broken_vector_fails_as_listed(line, old, new, code, record):
    lines = BLOCKS["jsonl"].encode().splitlines()
    lines[int(line) - 1] = lines[int(line) - 1].replace(old.encode(), new.encode(), 1)
    error = failure(lines, KEYS)
    assert (error.line, error.code, str(error.record).lower()) == (int(line), code, record)


def test_a_leaf_is_rfc_8785_whatever_its_text():
    log = Log()
    log.deny("create", None, actor=AGENT.model_copy(update={"subject": 'é\x00\x1f\x7f\t\u2028"\\/\U0001f600'}))
    (leaf,) = log.leaves()
    assert leaf == rfc8785.dumps(json.loads(leaf))
