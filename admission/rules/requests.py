"""Permission requests and questions. Each has exactly one resolution, and records whose it was."""

from admission.rules import audit, commands, inbox
from admission.rules.ids import short_id
from admission.store import Tx
from admission.store.records import Assignment, Attempt, Child, Letter, Request, Resolution
from remote_child.protocol import frames
from remote_child.protocol.limits import bounds, check_text

_AUDITED_SUBJECT = 500


def ask(tx: Tx, child: Child, attempt: Attempt, key: str, asked: frames.Request) -> bool | None:
    """Open a request, or return the verdict on a permission that nobody need be asked for."""
    check_text(asked.subject + (asked.default or ""), tx.limits.message)
    operation = _operation(asked)
    if asked.kind == "permission":
        verdict = tx.need(Assignment, child.id).brief.policy.decide(asked.subject)
        if verdict or not asked.seconds:
            by = "policy" if verdict else "deadline"
            audit.record(tx, child, "resolved", by, operation=operation, approved=verdict == "allow")
            return verdict == "allow"
    inbox.check_room(tx, child)
    request = Request(
        id=short_id("req_"),
        child=child.id,
        attempt=attempt.number,
        key=key,
        kind=asked.kind,
        subject=asked.subject,
        options=asked.options,
        default=asked.default,
        asked_at=tx.now,
        deadline=tx.now + min(asked.seconds, bounds()["request"].high),
    )
    tx.save(request)
    child.asking[request.id] = request.deadline
    number = audit.record(tx, child, "request", audit.BY_WORKER, request=request.id, operation=operation)
    inbox.post(tx, child, request.id, number, "request", request.subject)
    expire(tx, child, tx.now)  # it may have waited out its deadline while the parent was away
    return None


def answer(tx: Tx, child: Child, request: Request, by: str, approved: bool | None, text: str) -> None:
    resolution = Resolution(by="parent", at=tx.now, approved=approved, answer=text or None)
    _resolve(tx, child, request, resolution, by)
    command = commands.send(tx, child, "answer", text, by)
    command.request, command.answers, command.approved = request.id, request.key, approved
    tx.save(command)


def lapse(tx: Tx, child: Child, request: Request) -> None:
    """Record what the worker does by itself at the deadline."""
    approved = False if request.kind == "permission" else None
    default = request.default if request.kind == "question" else None
    resolution = Resolution(by="deadline", at=tx.now, approved=approved, answer=default)
    _resolve(tx, child, request, resolution, "deadline")
    if child.attempt and request.kind == "question" and default is None:
        child.attempt.blocked_on = request.id


def expire(tx: Tx, child: Child, now: float) -> None:
    for id, deadline in list(child.asking.items()):
        if deadline <= now:
            lapse(tx, child, tx.need(Request, id))


def close_all(tx: Tx, child: Child) -> None:
    for id in list(child.asking):
        _resolve(tx, child, tx.need(Request, id), Resolution(by="end", at=tx.now), audit.BY_SERVICE)


def _resolve(tx: Tx, child: Child, request: Request, resolution: Resolution, by: str) -> None:
    request.resolution = resolution
    tx.save(request)
    child.asking.pop(request.id, None)
    inbox.take_out(tx, child, tx.need(Letter, request.id))
    operation, approved = _operation(request), resolution.approved
    audit.record(tx, child, "resolved", by, request=request.id, operation=operation, approved=approved)


def _operation(request: Request | frames.Request) -> str | None:
    """The audit says what was approved. A question is a message, which it does not keep."""
    return request.subject[:_AUDITED_SUBJECT] if request.kind == "permission" else None
