"""What time does: marking the service's presence, sweeping deadlines, and forgetting."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Concatenate, NamedTuple

from admission.rules import audit, liveness, retention
from admission.service.route import Route
from admission.store import EVERYONE, SERVICE, P, Store, T, Tx
from admission.store.blobs import Blobs
from admission.store.records import Presence
from remote_child.clock import Clock
from remote_child.protocol.errors import RemoteChildError
from remote_child.protocol.units import HOUR, MINUTE

log = logging.getLogger(__name__)

TICK = 1.0
_STEP = 2.0  # a wall clock that drifts this far from the steady one between marks has been set
_PROBE_EVERY = 10.0


class _Skew(NamedTuple):
    """The store's time less the steady time. It is known only to within the round trip that asked."""

    least: float
    most: float

    def since(self, earlier: "_Skew") -> float:
        """How far the store's clock has certainly stepped."""
        return max(0, self.least - earlier.most) + min(0, self.most - earlier.least)


class _Look(NamedTuple):
    presence: Presence
    now: float
    skew: _Skew
    busy: bool


class Upkeep:
    def __init__(self, store: Store, blobs: Blobs, route: Route, clock: Clock) -> None:
        self._store, self._blobs, self._route, self._clock = store, blobs, route, clock
        self._last: _Look | None = None
        self._returning = True  # from a restart or a failing store, however brief
        self._probed_at = clock.steady()

    async def run(self) -> None:
        # Apart, so that a slow probe or a long sweep is not taken for an absence.
        async with asyncio.TaskGroup() as chores:
            chores.create_task(self._every(TICK, self.mark, first=0))
            chores.create_task(self._every(TICK, self.sweep, first=TICK / 10))
            chores.create_task(self._every(HOUR, self.forget, first=MINUTE))

    async def mark(self) -> None:
        try:
            await self._mark_or_follow()
        except RemoteChildError:
            self._returning = True  # heartbeats may be failing too
            raise

    async def _mark_or_follow(self) -> None:
        look = await self._store.read(self._look, self._clock.steady())
        if abs(step := self._step(look)) > _STEP:
            await self._write(EVERYONE, liveness.follow_clock, look.presence.era, step)
            look = await self._store.read(self._look, self._clock.steady())
        elif look.busy:  # an idle service leaves the disk alone
            await self._write(SERVICE, self._mark, self._clock.steady(), look.skew, self._returning)
            self._returning = False
        self._last = look

    async def sweep(self) -> None:
        while not self._returning:
            look, due = await self._store.read(
                lambda tx, asked: (self._look(tx, asked), liveness.due(tx)), self._clock.steady()
            )
            if self._needs_probe(look, due):
                self._route.doubted, self._probed_at = False, self._clock.steady()
                # A relay may answer while reports that would end the silence are still parked there.
                problem = self._route.link_problem() or await self._route.probe()
                await self._write(SERVICE, liveness.mark_reach, problem, self._route.node)
            settled = await asyncio.gather(*(self._write(each.root, liveness.sweep, each.id) for each in due))
            if not any(settled):
                return

    async def forget(self) -> None:
        while await self._store.write(EVERYONE, retention.forget):
            pass
        await self._blobs.collect(lambda digest: self._store.read(retention.is_held, digest))

    def _look(self, tx: Tx, asked: float) -> _Look:
        return _Look(audit.presence(tx), tx.now, self._skew(tx, asked), liveness.anyone_unfinished(tx))

    def _skew(self, tx: Tx, asked: float) -> _Skew:
        return _Skew(tx.now - self._clock.steady(), tx.now - asked)

    def _step(self, look: _Look) -> float:
        if self._last is None:
            # While the service was down, a step forward looks like absence. Only a step back can be seen.
            return min(0, look.now - look.presence.awake_at)
        return look.skew.since(self._last.skew) if look.presence.era == self._last.presence.era else 0

    def _mark(self, tx: Tx, asked: float, skew: _Skew, returning: bool) -> None:
        if abs(self._skew(tx, asked).since(skew)) <= _STEP:
            liveness.mark_awake(tx, returning)

    def _needs_probe(self, look: _Look, due: list[liveness.Due]) -> bool:
        # Silence is held against a worker only once a frame has come back by the way that it would use.
        if self._route.doubted or not all(child.nearby for child in due):
            return True
        # An outage that is over when a deadline comes must have been seen, or it would be the child's fault.
        stale = self._route.public is not None and self._clock.steady() - self._probed_at >= _PROBE_EVERY
        return look.busy and (stale or look.presence.reached_since is None)

    async def _write(
        self, scope: str, rule: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        try:
            return await self._store.write(scope, rule, *args, **kwargs)
        except RemoteChildError:
            self._returning = True  # heartbeats may be failing too
            raise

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
