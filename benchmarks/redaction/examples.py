"""Turns the rules' examples, such as `ghp_<a36>`, into fake secrets."""

import re
import string
import uuid
from random import Random

_ALNUM = string.ascii_letters + string.digits
_ALPHABETS = {
    "a": _ALNUM,
    "w": _ALNUM + "-_",
    "b": _ALNUM + "+/",
    "h": "0123456789abcdef",
    "H": "0123456789ABCDEF",
    "u": string.ascii_uppercase + string.digits,
    "l": string.ascii_lowercase + string.digits,
    "d": string.digits,
}
_SLOT = re.compile(rf"<(?:uuid|([{''.join(_ALPHABETS)}])([0-9]+))>")


def expand(example: str, random: Random) -> str:
    """The notation is described in `gateway.redaction.token_formats`."""

    def fill(slot: re.Match[str]) -> str:
        if slot[1] is None:
            return str(uuid.UUID(int=random.getrandbits(128), version=4))
        return "".join(random.choices(_ALPHABETS[slot[1]], k=int(slot[2])))

    return _SLOT.sub(fill, example)


def marked(example: str, random: Random) -> tuple[str, str, str]:
    """The text before the «secret», the secret, and the text after it."""
    before, secret, after = re.split("[«»]", expand(example, random))
    return before, secret, after
