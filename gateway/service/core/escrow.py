"""Keeps the secrets that policy names apart from a task's checkpoints, for the identity that sent them.

A checkpoint holds `[REDACTED:kind:handle]`. The value is a row of its own, under a random key that only the task's
record holds. Dropping that key destroys the values, and the pins keep an older record from bringing it back.
Values leave through release.py alone.
"""

import logging
import math
import os
import re
import zlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from gateway.model import limits
from gateway.model.encoding import b64, from_b64
from gateway.model.errors import IntegrityError
from gateway.model.escrow import ESCROWED, HANDLE_DIGITS, EscrowTerms, counts_by_kind, kind_of, placeholder
from gateway.model.jsonvalue import decode, encode
from gateway.redaction import Keep
from gateway.sealing.cipher import Cipher, new_data_key
from gateway.service.core.authority import OpenTask
from gateway.service.core.records import EscrowKey
from gateway.service.core.work import UnitOfWork
from gateway.storage.tables import escrow as rows

log = logging.getLogger("gateway.service")

_PADDED_TO = 256
_STAND_IN = "test"  # so weak that a place where redaction finds it will do for a real value


class _Value(NamedTuple):
    text: str
    sent_at: float


def applies(work: UnitOfWork, task: OpenTask) -> bool:
    """Nobody but the owner is given a handle, or they could try guesses against the owner's placeholders."""
    return task.authority.escrow is not None and work.caller.identity == task.authority.owner


def keeper(work: UnitOfWork, task: OpenTask, found: dict[str, str]) -> Keep:
    """Gives the redactor handles, and notes each value in `found` by its placeholder. It stores nothing.

    A handle outlives its value, and even a restore that loses the task. So does the digest of an action that holds
    it, which the ledger and rejections rely on.
    """
    kinds = task.authority.escrow.kinds if task.authority.escrow else []
    whose = [task.family.record.origin, task.authority.owner.model_dump()]

    def keep(kind: str, text: str) -> str | None:
        if kind not in kinds or len(text.encode()) > limits.ESCROWED_BYTES:
            return None
        handle = work.tenant.cipher.mac("escrow handle", encode([*whose, kind, text])).hex()[:HANDLE_DIGITS]
        found[placeholder(kind, handle)] = text
        return handle

    return keep


def stands_for(cleaned: dict[str, Any], sent: dict[str, Any], values: Mapping[str, str]) -> bool:
    """Whether a redacted action binds all of the one that was sent: its handles' values make it that again."""
    text = encode(cleaned["arguments"]).decode()
    whole = ESCROWED.sub(lambda match: encode(values.get(match[0], match[0])).decode()[1:-1], text)
    return bool(cleaned["name"] == sent["name"]) and whole == encode(sent["arguments"]).decode()


def deposit(work: UnitOfWork, task: OpenTask, sent: Mapping[str, str]) -> dict[str, int] | None:
    """Store what this call sent, by placeholder. Returns what its event says of that."""
    if not sent or task.authority.status not in ("active", "paused") or work.tenant.is_revoked(work.caller):
        return None
    cipher = _cipher(work, task)
    present = rows.names(work.tx, task.uid, work.now) if cipher else set()
    new = [each for each in sent if cipher is None or _name(cipher, each) not in present]
    if left_out := set(new[max(0, limits.ESCROWED_VALUES - len(present)) :]):
        log.warning("the escrow of task %r is full, so %d values were redacted for good", task.uid, len(left_out))
    return _store(work, task, {each: _Value(text, work.now) for each, text in sent.items() if each not in left_out})


def holds_all(work: UnitOfWork, task: OpenTask, placeholders: Collection[str]) -> bool:
    if (cipher := _cipher(work, task)) is None:
        return False
    return {_name(cipher, each) for each in placeholders} <= rows.names(work.tx, task.uid, work.now)


def callers_values(work: UnitOfWork, task: OpenTask, terms: EscrowTerms | None) -> dict[str, str]:
    """By placeholder. `terms` are those of the allow that releases them."""
    if terms is None or not applies(work, task):
        return {}
    return {each: value.text for each, value in _within(work, terms, _held(work, task)).items()}


def trial_filler(work: UnitOfWork, task: OpenTask) -> Callable[[str], str]:
    """Fills a text only to see what redaction makes of it. A value that is not held now may be sent later."""
    held, room = _held(work, task), work.context.settings.limits.state_bytes

    def text_for(match: re.Match[str]) -> str:
        nonlocal room
        text = held[match[0]].text if match[0] in held else _STAND_IN
        room -= len(text)
        return text if room >= 0 else match[0]

    return lambda text: ESCROWED.sub(text_for, text)


def adopt(work: UnitOfWork, task: OpenTask, terms: EscrowTerms | None) -> None:
    """Take up a decision's terms. What they leave out is destroyed, and wider ones revive nothing."""
    if terms == task.authority.escrow:
        return
    kept = _within(work, terms, _held(work, task)) if terms else {}
    task.destroy_escrow()
    task.authority.escrow = terms
    _store(work, task, kept)


def copy(work: UnitOfWork, source: OpenTask, fork: OpenTask) -> dict[str, int] | None:
    """A fork has its source's owner. Its copies expire with the originals, and end with the fork."""
    fork.authority.escrow = source.authority.escrow
    return _store(work, fork, _held(work, source))


def _cipher(work: UnitOfWork, task: OpenTask) -> Cipher | None:
    """None if the task has no values, or its owner has been revoked since, even if that was lifted."""
    key, owner = task.authority.escrow_key, task.authority.owner
    if key is None or (key.owner, key.revocations_before) != (owner, work.tenant.times_revoked(owner)):
        return None
    return Cipher(from_b64(key.secret), work.tenant.name, task.uid)


def _name(cipher: Cipher, escrowed: str) -> str:
    return cipher.mac("escrow", escrowed.encode())[:16].hex()


def _held(work: UnitOfWork, task: OpenTask) -> dict[str, _Value]:
    cipher, terms, values = _cipher(work, task), task.authority.escrow, {}
    if cipher is None or terms is None:
        return {}
    for row in rows.of_task(work.tx, task.uid, work.now):
        try:
            escrowed, text, sent_at = decode(_unpadded(cipher.decrypt("escrow", row.name, row.data)))
        except IntegrityError:  # it may be a destroyed one that was put back, which must not strand the task
            log.error("an escrowed value of task %r fails its seal, and is left out", task.uid)
        else:
            values[escrowed] = _Value(text, sent_at)
    return _within(work, terms, values)


def _within(work: UnitOfWork, terms: EscrowTerms, values: dict[str, _Value]) -> dict[str, _Value]:
    within = {}
    for escrowed, value in values.items():
        if kind_of(escrowed) in terms.kinds and work.now < value.sent_at + terms.seconds:
            work.holds_until(value.sent_at + terms.seconds)
            within[escrowed] = value
    return within


def _store(work: UnitOfWork, task: OpenTask, values: dict[str, _Value]) -> dict[str, int] | None:
    terms, owner = task.authority.escrow, task.authority.owner
    if terms is None or not values:
        return None
    if (cipher := _cipher(work, task)) is None:
        task.destroy_escrow()
        key, revocations = new_data_key(), work.tenant.times_revoked(owner)
        task.authority.escrow_key = EscrowKey(secret=b64(key), owner=owner, revocations_before=revocations)
        cipher = Cipher(key, work.tenant.name, task.uid)
    encrypted = []
    for escrowed, value in values.items():
        name, expires_at = _name(cipher, escrowed), math.ceil(value.sent_at + terms.seconds)
        data = cipher.encrypt("escrow", name, _padded(encode([escrowed, *value])))
        encrypted.append({"task_uid": task.uid, "name": name, "expires_at": expires_at, "data": data})
    work.writes.append(lambda tx: rows.put(tx, encrypted))
    return counts_by_kind(values)


def _padded(text: bytes) -> bytes:
    """So that a row's size does not give a password's length away. The cipher must find nothing to compress."""
    packed = zlib.compress(text)
    return packed + os.urandom(-len(packed) % _PADDED_TO)


def _unpadded(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data)
