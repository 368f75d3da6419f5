"""The bytes of artifacts, stored under their hash. Who may use which is in the `Holding` records."""

import asyncio
import errno
import hashlib
import os
import shutil
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Protocol

import aiofiles
import aiofiles.os

from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.limits import CHUNK
from remote_child.protocol.units import HOUR
from remote_child.protocol.values import Blob


class Blobs(Protocol):
    async def put(self, owner: str, blob: Blob, index: int, data: bytes, *, sync: bool = False) -> None:
        """Set a chunk aside. Each owner's are apart, so none can spoil another's."""

    async def keep(self, owner: str, blob: Blob) -> bool:
        """Join the owner's chunks into a durable blob, and say whether they match its hash."""

    async def get(self, blob: Blob, index: int) -> bytes: ...

    async def collect(self, held: Callable[[str], Awaitable[bool]]) -> None:
        """Remove what nobody holds."""


class FileBlobs:
    def __init__(self, folder: Path) -> None:
        self.whole, self._parts = folder / "whole", folder / "parts"
        for made in folder, self.whole, self._parts:
            made.mkdir(0o700, exist_ok=True)

    async def put(self, owner: str, blob: Blob, index: int, data: bytes, *, sync: bool = False) -> None:
        try:
            await asyncio.to_thread(self._put, self._chunks(owner, blob), index, data, sync)
        except OSError as error:
            raise _unavailable(error) from error

    async def keep(self, owner: str, blob: Blob) -> bool:
        try:
            return await asyncio.to_thread(self._keep, self._chunks(owner, blob), blob)
        except OSError as error:
            raise _unavailable(error) from error

    async def get(self, blob: Blob, index: int) -> bytes:
        try:
            async with aiofiles.open(self.whole / blob.sha256, "rb", buffering=0) as file:
                await file.seek(index * CHUNK)
                return await file.read(CHUNK)
        except FileNotFoundError:
            raise RemoteChildError(
                Code.NOT_FOUND, "The artifact's file is gone from the state folder. Restore it from a backup."
            ) from None
        except OSError as error:
            raise _unavailable(error) from error

    async def collect(self, held: Callable[[str], Awaitable[bool]]) -> None:
        for folder in self.whole, self._parts:
            for name in await aiofiles.os.listdir(folder):
                if not await held(name.partition(".")[0]):
                    await asyncio.to_thread(_remove_if_idle, folder / name)

    def _chunks(self, owner: str, blob: Blob) -> Path:
        return self._parts / f"{blob.sha256}.{hashlib.sha256(owner.encode()).hexdigest()[:32]}"

    def _put(self, chunks: Path, index: int, data: bytes, durable: bool) -> None:
        chunks.mkdir(exist_ok=True)
        # A repeated chunk must not empty the first copy while that is being read.
        with os.fdopen(os.open(chunks / str(index), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(data)
        if durable:
            sync(chunks / str(index), chunks, self._parts)

    def _keep(self, chunks: Path, blob: Blob) -> bool:
        whole, receipt = self.whole / blob.sha256, chunks / "kept"
        if receipt.exists() and whole.exists():
            whole.touch()
            return True  # asked again, before the first answer was recorded
        chunks.mkdir(exist_ok=True)
        joined, digest = chunks / f"joined.{os.urandom(4).hex()}", hashlib.sha256()
        try:
            with joined.open("xb") as file:
                for index in blob.chunks:
                    data = (chunks / str(index)).read_bytes()
                    digest.update(data)
                    file.write(data)
                if Blob(digest.hexdigest(), file.tell()) != blob:
                    return False
            sync(joined)
            joined.replace(whole)
        except FileNotFoundError:
            return receipt.exists() and whole.exists()
        finally:
            joined.unlink(missing_ok=True)
        sync(self.whole)
        receipt.touch()
        for index in blob.chunks:
            (chunks / str(index)).unlink(missing_ok=True)
        return True


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_if_idle(path: Path) -> None:
    # What was touched lately may have gained a holder since it was looked up.
    if path.stat().st_mtime < time.time() - HOUR:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _unavailable(error: OSError) -> RemoteChildError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return RemoteChildError(Code.STORE_FULL if full else Code.STORE_UNAVAILABLE)
