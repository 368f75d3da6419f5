"""Making a parent's call safe to repeat."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from admission.rules import family
from admission.rules.family import Caller
from admission.store import Tx
from admission.store.records import Memo
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.units import DAY

_REMEMBERED = DAY


class Key(NamedTuple):
    text: str
    asked: bytes  # a digest of the call, so that a key cannot stand for two different ones


def once(tx: Tx, caller: Caller, key: Key | None, rule: Callable[[Tx], object]) -> bytes:
    """Run `rule` and return its result as JSON, or return what this key's first use did."""
    if key is None:
        return msgspec.json.encode(rule(tx))
    child = family.acting(tx, caller)
    id = f"{child.id}:{len(child.attempts)}:{key.text}" if child else f"{caller}:{key.text}"
    if (memo := tx.get(Memo, id)) is None:
        result = msgspec.json.encode(rule(tx)).decode()
        memo = Memo(id=id, expires_at=tx.now + _REMEMBERED, asked=key.asked, result=result)
        if result != "null":  # nothing was done, so there is nothing to keep from happening twice
            tx.save(memo)
    elif memo.asked != key.asked:
        raise RemoteChildError(Code.INVALID, "This idempotency key was used for another call. Use a new one.")
    return memo.result.encode()
