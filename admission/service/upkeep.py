"""What time does: marking the service's presence, sweeping deadlines, and forgetting."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from admission.rules import audit, liveness, retention
from admission.service.route import Route
from admission.store import EVERYONE, SERVICE, Store, Tx
from admission.store.blobs import Blobs
from remote_child.clock import Clock
from remote_child.protocol.errors import RemoteChildError
from remote_child.protocol.units import HOUR, MINUTE

log = logging.getLogger(__name__)

TICK = 1.0
_STEP = 2.0  # a wall clock that drifts this far from the steady one between marks has been set


class Upkeep:
    def __init__(self, store: Store, blobs: Blobs, route: Route, clock: Clock) -> None:
        self._store, self._blobs, self._route, self._clock = store, blobs, route, clock
        self._last: tuple[int, float] | None = None  # the era, and the store's time less the steady time

    async def run(self) -> None:
        # Apart, so that a slow probe or a long sweep is not taken for an absence.
        async with asyncio.TaskGroup() as chores:
            chores.create_task(self._every(TICK, self.mark, first=0))
            chores.create_task(self._every(TICK, self.sweep, first=TICK / 10))
            chores.create_task(self._every(HOUR, self.forget, first=MINUTE))

    async def mark(self) -> None:
        era, skew, busy = await self._store.read(self._look)
        if self._last and self._last[0] == era and abs(skew - self._last[1]) > _STEP:
            await self._store.write(EVERYONE, liveness.follow_clock, era, skew - self._last[1])
            era += 1
        elif busy:  # an idle service leaves the disk alone
            await self._store.write(SERVICE, self._mark, skew)
        self._last = era, skew

    async def sweep(self) -> None:
        while True:
            due, cut_off = await self._store.read(_due)
            doubted, self._route.doubted = self._route.doubted, False
            if cut_off or doubted or not all(child.nearby for child in due):
                # Silence is held against a worker only once a frame has come back by the way it would use.
                problem = await self._route.probe()
                if problem is None and self._route.link_problem():
                    due = [child for child in due if child.nearby]  # its report may be parked
                else:
                    await self._store.write(SERVICE, liveness.mark_reach, problem)
            settled = await asyncio.gather(
                *(self._store.write(each.root, liveness.sweep, each.id) for each in due)
            )
            if not any(settled):
                return

    async def forget(self) -> None:
        while await self._store.write(EVERYONE, retention.forget):
            pass
        await self._blobs.collect(lambda digest: self._store.read(retention.is_held, digest))

    def _look(self, tx: Tx) -> tuple[int, float, bool]:
        return audit.presence(tx).era, tx.now - self._clock.steady(), liveness.anyone_unfinished(tx)

    def _mark(self, tx: Tx, skew: float) -> None:
        if abs(tx.now - self._clock.steady() - skew) <= _STEP:
            liveness.mark_awake(tx)

    async def _every(self, seconds: float, chore: Callable[[], Awaitable[None]], first: float) -> None:
        await self._clock.sleep(first)
        while True:
            try:
                await chore()
            except RemoteChildError as error:
                log.warning("Upkeep will try again: %s", error)
            except Exception:
                log.exception("Upkeep failed, and will try again")
            await self._clock.sleep(seconds)


def _due(tx: Tx) -> tuple[list[liveness.Due], bool]:
    return liveness.due(tx), audit.presence(tx).reached_since is None and liveness.anyone_unfinished(tx)
