"""When time alone changes a child."""

from admission.store.records import Attempt, Child
from remote_child.protocol.states import LIVE, State


def quiet_at(attempt: Attempt) -> float:
    """When silence shows as `disconnected`: past one held heartbeat, and short of the grace."""
    patience = min(2 * attempt.interval, (attempt.interval + attempt.grace) / 2)
    return max(attempt.heard_at, attempt.excused_until) + patience


def lost_at(attempt: Attempt) -> float:
    """When the lease is revoked. A worker that was told to stop has its stop deadline, no more or less."""
    if attempt.stop:
        return max(attempt.stop.at, attempt.excused_until) + attempt.stop.seconds
    return max(attempt.heard_at, attempt.excused_until) + attempt.grace


def soonest(child: Child) -> float | None:
    deadlines = [child.expires_at, *child.pending.values(), *child.asking.values(), *child.rising.values()]
    if (attempt := child.attempt) and child.state in LIVE:
        deadlines.append(lost_at(attempt))
        deadlines.append(None if attempt.stop else attempt.stop_by)
        deadlines.append(quiet_at(attempt) if child.state is State.RUNNING else None)
    return min((deadline for deadline in deadlines if deadline is not None), default=None)
