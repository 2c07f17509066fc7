"""Examples are written as in `token_formats`, with each secret between « and »."""

import json
import re
from random import Random

from benchmarks.redaction.examples import expand
from gateway.redaction import Redactor

REDACTOR = Redactor()
_PLACEHOLDER = re.compile(r"\[REDACTED:[a-z0-9_]+\]")


def fake(example, seed=0):
    return expand(example, Random(seed))


def redacted(value, redactor=REDACTOR):
    return redactor.redact(value, ("state",))[0]


def outcome(example, redactor=REDACTOR, seed=0):
    """What redaction makes of a marked JSON value, and what it should make, both with «» for each placeholder."""
    text = fake(json.dumps(example, ensure_ascii=False), seed)
    result = json.dumps(redacted(json.loads(re.sub("[«»]", "", text)), redactor), ensure_ascii=False)
    return _PLACEHOLDER.sub("«»", result), re.sub("«[^»]*»", "«»", text)
