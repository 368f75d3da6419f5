"""Forgetting what has been kept long enough."""

from itertools import takewhile

from admission.store import Tx
from admission.store.records import Holding, Memo

_ONE_PASS = 1000


def forget(tx: Tx) -> bool:
    """Do a short transaction's worth, and say whether there may be more."""
    oldest = tx.events("number > 0 ORDER BY number LIMIT ?", _ONE_PASS)
    if old := list(takewhile(lambda event: event.at < tx.now - tx.limits.audit, oldest)):
        tx.drop_events(old[-1].number)
    memos = tx.select(Memo, "expires_at < ? ORDER BY expires_at LIMIT ?", tx.now, _ONE_PASS)
    if memos:
        tx.delete(Memo, "expires_at <= ?", memos[-1].expires_at)
    tx.delete(Holding, "expires_at < ?", tx.now)
    return _ONE_PASS in (len(old), len(memos))


def is_held(tx: Tx, digest: str) -> bool:
    return bool(tx.select(Holding, "digest = ? LIMIT 1", digest))
