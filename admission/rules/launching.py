"""A launch's steps, each recorded before the launcher acts on it."""

from admission.rules import audit, inviting, lifecycle
from admission.rules.inviting import Minted
from admission.store import Tx
from admission.store.placement import Placement
from admission.store.records import Child
from remote_child.protocol.states import State, Trigger


def queued(tx: Tx) -> list[Child]:
    return [child for child in tx.select(Child, "stage = 'queued' ORDER BY family, number") if child.launch]


def place(tx: Tx, id: str, target: str, why: str) -> Minted | None:
    """Mint the invitation for a launch, unless the task has stopped waiting for one."""
    child = tx.need(Child, id)
    if child.state is not State.QUEUED:
        return None
    child.placement = Placement(target=target, why=why, at=tx.now, open=False)
    audit.record(tx, child, "placed", audit.BY_SERVICE, target=target, why=why)
    minted = inviting.mint(tx, child, audit.BY_SERVICE, None, nearby=True)
    lifecycle.save(tx, child)
    return minted


def fail(tx: Tx, id: str, invitation_id: str, detail: str) -> None:
    """The launch is over. That is a failure only if its job was never admitted."""
    child = tx.need(Child, id)
    if child.state is State.INVITED and child.invitation_id == invitation_id:
        lifecycle.end(tx, child, Trigger.LAUNCH_FAILED, audit.BY_SERVICE, "launch_failed", detail)
        lifecycle.save(tx, child)
