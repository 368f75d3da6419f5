"""Carrying wake-ups from node to node, by NOTIFY."""

import asyncio
import logging
import secrets
from collections.abc import Collection

import psycopg

from admission.store.postgres_schema import lock_key
from admission.store.postgres_wire import PATIENCE, SCHEMA, Address, Connection
from admission.store.signals import Signals
from remote_child.rates import backoff

log = logging.getLogger(__name__)

_TOPICS_AT_ONCE = 25  # of the longest sort, in a payload of 8,000 bytes
_CHECK_EVERY = 5


class News:
    def __init__(self, address: Address, signals: Signals) -> None:
        self._address, self._signals = address, signals
        self._node = secrets.token_hex(8)
        self._seat: str | None = None
        self._listening: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._connection = await self._connect()
        self._listening = asyncio.create_task(self._listen())

    async def stop(self) -> None:
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening])
            await self._connection.close()

    async def take_seat(self, *, alone: bool) -> bool:
        """Count as a running node. Say False if another is running, and either of them must be `alone`."""
        await self.stop()
        self._seat = f"SELECT pg_try_advisory_lock{'' if alone else '_shared'}({lock_key('/nodes')})"
        await self.start()
        return self._seated

    def announce(self, connection: Connection, topics: Collection[str]) -> None:
        """The server delivers them if and when the transaction commits."""
        ordered = sorted(topics)
        for first in range(0, len(ordered), _TOPICS_AT_ONCE):
            payload = "\n".join([self._node, *ordered[first : first + _TOPICS_AT_ONCE]])
            connection.execute("SELECT pg_notify(?, ?)", (SCHEMA, payload))

    async def _connect(self) -> psycopg.AsyncConnection[tuple[bool]]:
        connection = await psycopg.AsyncConnection[tuple[bool]].connect(**self._address.options)
        try:
            # A node that vanishes must not keep its seat, or hold back the queue of notifications.
            await connection.execute(f"SET idle_session_timeout = '{4 * _CHECK_EVERY}s'; LISTEN {SCHEMA}")
            self._seated = not self._seat or await (await connection.execute(self._seat)).fetchone() == (
                True,
            )
        except BaseException:
            await connection.close()
            raise
        return connection

    async def _listen(self) -> None:
        while True:
            try:
                await self._relay()
            except (psycopg.Error, TimeoutError) as error:
                log.warning("Lost the database's notifications: %s.", self._address.explain(error))
            await self._connection.close()
            for pause in backoff(0.05, 1):
                try:
                    async with asyncio.timeout(PATIENCE):
                        self._connection = await self._connect()
                    break
                except (psycopg.Error, TimeoutError):
                    await asyncio.sleep(pause)
            log.info("The database's notifications are back.")
            self._signals.wake_all()  # anything may have been missed

    async def _relay(self) -> None:
        while True:
            async for notice in self._connection.notifies(timeout=_CHECK_EVERY):
                node, *topics = notice.payload.split("\n")
                if node != self._node:  # ours were woken at the commit
                    self._signals.wake(topics)
            async with asyncio.timeout(PATIENCE):
                await self._connection.execute("SELECT")
