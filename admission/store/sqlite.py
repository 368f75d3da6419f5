"""The store in one SQLite file.

Writes that arrive during a sync wait for it, then run together and share the next one. Rules run on
the event loop, where they are cheapest; only the commit, which waits for the disk, goes to a thread.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, cast

from admission.store import P, Prelude, T, schema
from admission.store.signals import Signals
from admission.store.tx import Tx
from remote_child.clock import Clock
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.limits import Limits
from remote_child.protocol.units import MIB

log = logging.getLogger(__name__)

_APPLICATION_ID = int.from_bytes(b"rchd")
_TYPES = {"text": "TEXT", "bytes": "BLOB", "real": "REAL", "serial": "INTEGER PRIMARY KEY AUTOINCREMENT"}
_LARGEST_BATCH = 256

_Job = tuple[Callable[[Tx], Any], "asyncio.Future[Any]"]


class SqliteStore:
    def __init__(self, path: Path, limits: Limits, clock: Clock) -> None:
        self.signals = Signals()
        self._limits, self._clock = limits, clock
        self._writer = _open(path)
        self._reader = sqlite3.connect(path, isolation_level=None)
        self._reader.execute("PRAGMA query_only = ON")
        self._syncer = ThreadPoolExecutor(1, "sync")
        self._jobs: list[_Job] = []
        self._prelude: Prelude = lambda now, asked: None
        self._writing: asyncio.Task[None] | None = None

    async def read(self, rule: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            if cast(object, rule) is not Tx.get:  # one statement is its own snapshot
                self._reader.execute("BEGIN")
            try:
                return rule(Tx(self._reader.execute, self._clock.now(), self._limits), *args, **kwargs)
            finally:
                self._reader.rollback()
        except sqlite3.Error as error:
            raise _unavailable(error) from error

    async def write(
        self, scope: str, rule: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.append((lambda tx: rule(tx, *args, **kwargs), done))
        self._writing = self._writing or asyncio.create_task(self._drain())
        return await done

    def precede_writes(self, prelude: Prelude) -> None:
        self._prelude = prelude

    async def close(self) -> None:
        if self._writing:
            await self._writing
        self._syncer.shutdown()
        self._reader.close()
        self._writer.close()

    async def _drain(self) -> None:
        while batch := self._jobs[:_LARGEST_BATCH]:
            del self._jobs[:_LARGEST_BATCH]
            topics: set[str] = set()
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                changes = self._writer.total_changes
                asked, now = self._clock.steady(), self._clock.now()
                if first := self._prelude(now, asked):
                    self._apply(first, now, topics)
                results = [self._apply(rule, now, topics) for rule, _ in batch]
                if self._writer.total_changes == changes:
                    self._writer.commit()  # there is nothing to sync
                else:
                    await asyncio.get_running_loop().run_in_executor(self._syncer, self._writer.commit)
            except (sqlite3.Error, RuntimeError) as error:
                with suppress(sqlite3.Error):
                    self._writer.rollback()
                results = [_unavailable(error)] * len(batch)
            self.signals.wake(topics)
            for (_, done), result in zip(batch, results, strict=True):
                if not done.cancelled():
                    (done.set_exception if isinstance(result, Exception) else done.set_result)(result)
        self._writing = None

    def _apply(self, rule: Callable[[Tx], Any], now: float, topics: set[str]) -> Any:
        tx = Tx(self._writer.execute, now, self._limits)
        self._writer.execute("SAVEPOINT rule")
        try:
            result = rule(tx)
            topics |= tx.topics
        except Exception as error:
            if not self._writer.in_transaction:
                raise  # SQLite gave up the whole batch, as it may on a full disk
            self._writer.execute("ROLLBACK TO rule")
            result = _unavailable(error) if isinstance(error, sqlite3.Error) else error
        self._writer.execute("RELEASE rule")
        return result


def _unavailable(error: Exception) -> RemoteChildError:
    log.error("The store failed: %s", error)
    full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
    return RemoteChildError(Code.STORE_FULL if full else Code.STORE_UNAVAILABLE)


def _open(path: Path) -> sqlite3.Connection:
    try:
        if not path.exists():
            path.touch(0o600)
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            _prepare(connection)
        except BaseException:
            connection.close()
            raise
    except (sqlite3.Error, OSError) as error:
        raise RemoteChildError(
            Code.STORE_UNUSABLE,
            f"{path} cannot be opened ({error}), and was left as it is. "
            "Mend or restore it, or point REMOTE_CHILD_HOME at another folder.",
        ) from None
    return connection


def _prepare(connection: sqlite3.Connection) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    (owner,) = connection.execute("PRAGMA application_id").fetchone()
    if owner != _APPLICATION_ID and connection.execute("SELECT 1 FROM sqlite_schema").fetchone():
        raise sqlite3.DatabaseError("it is another program's database")
    statements = list(schema.upgrade(version, _TYPES))
    for pragma in (
        "page_size = 8192",  # halves the system calls that output takes, and costs small writes little
        "journal_mode = WAL",
        "synchronous = FULL",
        "fullfsync = ON",
        "temp_store = MEMORY",
        f"journal_size_limit = {16 * MIB}",
    ):
        connection.execute(f"PRAGMA {pragma}")
    if statements:
        connection.execute("BEGIN IMMEDIATE")
        for statement in statements:
            connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(schema.STEPS)}")
        connection.commit()
