"""Moving a child through the state table, and all that follows from an ending."""

from admission.rules import audit, commands, deadlines, family, inbox, requests
from admission.store import Tx
from admission.store.records import Attempt, Child, Stop
from admission.store.signals import LAUNCHES, orders_for
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.states import LIVE, WAITING, State, Trigger, after


def move(
    tx: Tx, child: Child, trigger: Trigger, reason: str | None = None, detail: str | None = None
) -> None:
    """The only place where a state changes."""
    if (state := after(child.state, trigger)) is None:
        raise RemoteChildError(
            Code.WRONG_STATE,
            f"{child.name} is {child.state}, so {trigger} does not apply. "
            f"`remote-child show {child.name}` says what to do next.",
        )
    child.state, child.reason, child.detail, child.changed_at = state, reason, detail, tx.now
    if state is not State.INVITED:
        child.expires_at = None
    if child.launch and state not in (State.ADMITTED, State.RUNNING, State.DISCONNECTED):
        tx.topics.add(LAUNCHES)


def end(
    tx: Tx, child: Child, trigger: Trigger, by: str, reason: str | None, detail: str | None = None
) -> None:
    move(tx, child, trigger, reason, detail)
    report = None
    if attempt := child.attempt:
        attempt.ended_as, attempt.reason, attempt.ended_at = child.state, reason, tx.now
        report = attempt.report
    commands.close_all(tx, child)
    requests.close_all(tx, child)
    audit.record(tx, child, "ended", by, reason=reason, exit_code=report and report.exit_code)
    inbox.post_outcome(tx, child, (report and report.summary) or detail or reason or "")
    tx.topics.add(orders_for(child.id))
    _stop_below(tx, child, "parent_ended")


def stop(tx: Tx, child: Child, by: str, reason: str) -> None:
    """Ask a live worker to stop, or revoke what has no worker yet. Asking again changes nothing."""
    if child.state in WAITING:
        end(tx, child, Trigger.REVOKE, by, reason)
    elif child.attempt and child.state in LIVE and not child.attempt.stop:
        move(tx, child, Trigger.STOP, reason)
        seconds = max(tx.limits.stop, child.attempt.stop_seconds)
        child.attempt.stop = Stop(at=tx.now, reason=reason, seconds=seconds)
        commands.send(tx, child, "stop", reason, by, reason=reason)
        _stop_below(tx, child, "parent_stopped")


def lose(tx: Tx, child: Child, attempt: Attempt, by: str, reason: str) -> None:
    """Revoke the lease of a worker that has not said how it ended."""
    end(tx, child, Trigger.LOST_UNSTARTED if attempt.started_at is None else Trigger.LOST, by, reason)


def save(tx: Tx, child: Child) -> None:
    child.due_at = deadlines.soonest(child)
    tx.save(child)


def _stop_below(tx: Tx, giver: Child, reason: str) -> None:
    """Nothing outlives the attempt that it works for. Each stop goes on down by the same rule."""
    for child in family.below(tx, giver, family.UNFINISHED):
        stop(tx, child, audit.BY_SERVICE, reason)
        save(tx, child)
