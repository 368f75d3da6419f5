"""The service's account of itself."""

import os

from admission import views
from admission.control.context import Context
from admission.rules import family
from admission.rules.family import Caller
from admission.service.route import FRAMES_PATH
from admission.store import Tx
from admission.store.records import Child
from remote_child import __version__
from remote_child.protocol.limits import Limits


async def status(context: Context) -> views.Status:
    service = context.service
    return views.Status(
        version=__version__,
        service_key=service.keyring.service_key,
        pid=os.getpid(),
        listen=service.route.local.removesuffix(FRAMES_PATH),
        address=service.route.address,
        problem=await service.route.probe() or service.route.link_problem(),
        lease=service.config.limits.lease,
        unfinished=await context.read(_unfinished),
    )


async def limits(context: Context) -> Limits:
    return context.service.config.limits


def _unfinished(tx: Tx, caller: Caller) -> int:
    if caller.operator:
        return tx.count(Child, family.UNFINISHED)
    return tx.count(Child, f"{family.UNFINISHED} AND family = ?", family.session_of(tx, caller))
