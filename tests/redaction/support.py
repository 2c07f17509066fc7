"""Examples are written as in `token_formats`, with each secret between « and »."""

import hashlib
import json
import re
from random import Random

from benchmarks.redaction.examples import expand
from gateway.redaction import PLACEHOLDER, Redactor

REDACTOR = Redactor()


class Escrow:
    """Keeps the secrets of some kinds, or of all."""

    def __init__(self, *kinds):
        self.kinds, self.offered, self.kept = kinds, [], {}

    def keep(self, kind, text):
        self.offered.append((kind, text))
        if self.kinds and kind not in self.kinds:
            return None
        handle = hashlib.sha256(text.encode()).hexdigest()[:32]
        self.kept[f"[REDACTED:{kind}:{handle}]"] = text
        return handle

    def restored(self, text):
        for placeholder, secret in self.kept.items():
            text = text.replace(placeholder, secret)
        return text


def fake(example, seed=0):
    return expand(example, Random(seed))


def redacted(value, redactor=REDACTOR):
    return redactor.redact(value, ("state",))[0]


def outcome(example, redactor=REDACTOR, seed=0):
    """What redaction makes of a marked JSON value, and what it should make, both with «» for each placeholder."""
    text = fake(json.dumps(example, ensure_ascii=False), seed)
    result = json.dumps(redacted(json.loads(re.sub("[«»]", "", text)), redactor), ensure_ascii=False)
    return PLACEHOLDER.sub("«»", result), re.sub("«[^»]*»", "«»", text)
