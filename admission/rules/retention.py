"""Forgetting what was deleted, and what has been kept long enough."""

from itertools import takewhile

from msgspec.structs import replace

from admission.store import Tx
from admission.store.records import Assignment, Child, Command, Holding, Letter, Memo, Request
from remote_child.protocol.units import KIB

_ONE_PASS = 1000
_OUTPUT_AT_ONCE = 512 * KIB  # removing bytes costs as much as writing them, and other writes wait meanwhile


def erase(tx: Tx, child: Child) -> None:
    child.deleted, child.title, child.unread = True, "", 0
    for attempt in child.attempts:
        attempt.artifacts, attempt.checkpoints = {}, {}
        attempt.report = attempt.report and replace(attempt.report, summary="")
    for kind in Command, Request, Letter:
        tx.delete(kind, "child = ?", child.id)
    tx.delete(Assignment, "id = ?", child.id)
    tx.delete(Holding, "owner = ?", child.id)
    child.erasing = tx.drop_output(child.id, _OUTPUT_AT_ONCE)


def half_erased(tx: Tx) -> list[Child]:
    return tx.select(Child, "stage = 'erasing' LIMIT 1")


def erase_more(tx: Tx, id: str) -> None:
    child = tx.need(Child, id)
    child.erasing = tx.drop_output(id, _OUTPUT_AT_ONCE)
    tx.save(child)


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
