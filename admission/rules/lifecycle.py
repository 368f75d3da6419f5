"""Moving a child through the state table, and all that follows from an ending."""

from admission.rules import audit, commands, inbox, requests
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
    number = audit.record(tx, child, "ended", by, reason=reason, exit_code=report and report.exit_code)
    inbox.post_outcome(tx, child, number, (report and report.summary) or detail or reason or "")
    tx.topics.add(orders_for(child.id))


def stop(tx: Tx, child: Child, by: str, reason: str) -> None:
    """Ask a live worker to stop, or revoke what has no worker yet. Asking again changes nothing."""
    if child.state in WAITING:
        end(tx, child, Trigger.REVOKE, by, reason)
    elif child.attempt and child.state in LIVE and not child.attempt.stop:
        move(tx, child, Trigger.STOP, reason)
        seconds = max(tx.limits.stop, child.attempt.stop_seconds)
        child.attempt.stop = Stop(at=tx.now, reason=reason, seconds=seconds)
        commands.send(tx, child, "stop", reason, by, reason=reason)


def lose(tx: Tx, child: Child, attempt: Attempt, by: str, reason: str) -> None:
    """Revoke the lease of a worker that has not said how it ended."""
    end(tx, child, Trigger.LOST_UNSTARTED if attempt.started_at is None else Trigger.LOST, by, reason)


def save(tx: Tx, child: Child) -> None:
    deadlines = [child.expires_at, *child.pending.values(), *child.asking.values()]
    if child.attempt and child.state in LIVE:
        deadlines.append(lost_at(child.attempt))
        deadlines.append(None if child.attempt.stop else child.attempt.stop_by)
        deadlines.append(quiet_at(child.attempt) if child.state is State.RUNNING else None)
    child.due_at = min((deadline for deadline in deadlines if deadline is not None), default=None)
    tx.save(child)


def quiet_at(attempt: Attempt) -> float:
    """When silence shows as `disconnected`: past one held heartbeat, and short of the grace."""
    patience = min(2 * attempt.interval, (attempt.interval + attempt.grace) / 2)
    return max(attempt.heard_at, attempt.excused_until) + patience


def lost_at(attempt: Attempt) -> float:
    """When the lease is revoked. A worker that was told to stop has its stop deadline, no more or less."""
    if attempt.stop:
        return max(attempt.stop.at, attempt.excused_until) + attempt.stop.seconds
    return max(attempt.heard_at, attempt.excused_until) + attempt.grace
