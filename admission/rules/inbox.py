"""From child to parent: what goes into an inbox, and what becomes of an item that is not acknowledged."""

from typing import Literal

from admission.rules.ids import short_id
from admission.store import Tx
from admission.store.records import Child, Letter
from remote_child.protocol.errors import Code, RemoteChildError

_LONGEST_BACKOFF = 300


def room(tx: Tx, child: Child) -> int:
    return max(0, tx.limits.pending_messages - child.unread)


def check_room(tx: Tx, child: Child) -> None:
    if not room(tx, child):
        raise RemoteChildError(Code.INBOX_FULL, unread=child.unread)


def post(tx: Tx, child: Child, id: str, number: int, kind: Literal["message", "request"], text: str) -> None:
    """`number` is that of the audit row that tells of it, which gives the inbox its order."""
    child.unread += 1
    tx.save(_letter(tx, child, id, number, kind, text))


def post_outcome(tx: Tx, child: Child, number: int, text: str) -> None:
    """An outcome takes no room, so it always fits."""
    letter = _letter(tx, child, short_id("end_"), number, "outcome", text)
    letter.state = child.state
    tx.save(letter)


def forward(tx: Tx, child: Child, letter: Letter, number: int, session: str) -> None:
    """Make a request's letter new in another inbox, whatever became of it in the last."""
    child.unread += not letter.unread_by
    letter.unread_by, letter.number, letter.deliveries, letter.claim = session, number, 0, None
    tx.save(letter)


def take_out(tx: Tx, child: Child, letter: Letter) -> None:
    if letter.unread_by:
        letter.unread_by = None
        child.unread -= letter.kind != "outcome"
        tx.save(letter)


def ready_at(letter: Letter) -> float:
    """When an unacknowledged item returns. Each failed delivery doubles the pause."""
    return (
        letter.claimed_until + min(_LONGEST_BACKOFF, 2 ** (letter.deliveries - 1)) if letter.deliveries else 0
    )


def status(tx: Tx, letter: Letter) -> Literal["ready", "claimed", "waiting", "dead", "done"]:
    """Follows from the time, so nothing has to run for a lapsed claim to return its item."""
    if not letter.unread_by:
        return "done"
    if letter.claim and tx.now < letter.claimed_until:
        return "claimed"
    if letter.deliveries >= tx.limits.deliveries:
        return "dead"
    return "ready" if tx.now >= ready_at(letter) else "waiting"


def _letter(
    tx: Tx, child: Child, id: str, number: int, kind: Literal["message", "request", "outcome"], text: str
) -> Letter:
    return Letter(
        id=id,
        child=child.id,
        number=number,
        unread_by=child.parent_session_id,
        attempt=len(child.attempts),
        kind=kind,
        text=text,
        sent_at=tx.now,
    )
