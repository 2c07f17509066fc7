"""Whether redaction has changed a value, judged by what it leaves behind."""

import base64
from collections.abc import Iterable

from gateway.model.actions import PLACEHOLDER_PREFIX


def _in_base64(texts: Iterable[bytes]) -> list[bytes]:
    """The digits that each text alone decides, for each of its three possible places in a group."""
    return [
        base64.b64encode(bytes(shift) + text)[(4 * shift + 2) // 3 : 4 * (shift + len(text)) // 3]
        for text in texts
        for shift in range(3)
    ]


_PLAIN = PLACEHOLDER_PREFIX.encode()
_ENCODED = (*_in_base64([_PLAIN]), *_in_base64(_in_base64([_PLAIN])))


def occur_in(text: bytes) -> bool:
    """Whether a string or a JSON document has a placeholder, in the open or under one or two layers of base64.

    Redaction never leaves its only placeholder where this would miss it.
    """
    if _PLAIN in text:
        return True
    unwrapped = text.replace(b"\\n", b"").replace(b"\\r", b"").translate(None, b"\\\r\n ")
    return any(spelling in unwrapped for spelling in _ENCODED)
