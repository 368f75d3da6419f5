"""Artifacts and checkpoints: copied aside at once, then put chunk by chunk and named."""

import asyncio
import hashlib
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from typing import IO

from remote_child import chunks
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.frames import Artifact, Checkpoint, Get, Put
from remote_child.protocol.replies import Chunk
from remote_child.protocol.units import MIB, format_size
from remote_child.protocol.values import ARTIFACT_NAME, Blob
from worker_sdk.channel import Channel
from worker_sdk.link import FRAME_TIMEOUT
from worker_sdk.streams import Entry, OrderedStream


class _Upload(Entry):
    body: Artifact

    def __init__(
        self, body: Artifact, copy: IO[bytes], channel: Channel, done: Callable[["_Upload"], None]
    ) -> None:
        super().__init__(body)
        self.copy, self._channel, self._done = copy, channel, done
        self.needs_chunks = True
        self.awaited = True
        self._repeated = False

    def companions(self) -> Iterator[Put]:
        return map(self._put, self.body.blob.chunks)

    async def prepare(self) -> None:
        async def put(index: int) -> None:
            await self._channel.deliver(self._put(index), timeout=_patience(self.body.blob))

        if self.needs_chunks:
            await chunks.each_chunk(self.body.blob, put)

    def goes_again(self, refusal: RemoteChildError) -> bool:
        # Chunks are synced only once they are named, so a power cut at the parent can lose accepted ones.
        if refusal.code != Code.HASH_MISMATCH or self._repeated:
            return False
        self._repeated = self.needs_chunks = True
        return True

    def conclude(self) -> None:
        self.copy.close()
        self._done(self)
        super().conclude()

    def _put(self, index: int) -> Put:
        if self.copy.closed:
            raise FileNotFoundError("it was delivered while it was being parked")
        return Put(self.body.blob, index, chunks.read_chunk(self.copy, index))


class Files:
    def __init__(self, channel: Channel, note: Callable[[str], None]) -> None:
        self._channel, self._note = channel, note
        self._recorded: dict[tuple[type[Artifact], str], Blob] = {}
        self._uploads: list[_Upload] = []
        self.stream = OrderedStream(channel)

    async def keep(self, kind: type[Artifact], name: str, source: bytes | Path) -> Blob:
        if not re.match(ARTIFACT_NAME, name):
            raise RemoteChildError(
                Code.INVALID,
                f"{name!r:.120} cannot name an artifact. Use up to 100 letters, digits, '.', '_' and '-', "
                "starting with a letter or a digit.",
            )
        copy, blob = await asyncio.to_thread(_snapshot, source, self._channel.terms.artifacts)
        upload = _Upload(kind(name, blob), copy, self._channel, self._concluded)
        self._drop_superseded(upload.body)
        upload.needs_chunks = bool(self._uploads) or self._recorded.get((kind, name)) != blob
        self._uploads.append(upload)
        try:
            await self.stream.send(upload)
        finally:
            upload.awaited = False
        return blob

    async def fetch(self, blob: Blob, path: Path) -> None:
        async def get(index: int) -> bytes:
            result = (await self._channel.deliver(Get(blob, index), timeout=_patience(blob))).body
            return result.data if isinstance(result, Chunk) else b""

        await chunks.download(blob, get, path)

    async def read(self, blob: Blob) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            await self.fetch(blob, path := Path(folder, "download"))
            return await asyncio.to_thread(path.read_bytes)

    def listed(self, kind: type[Artifact | Checkpoint]) -> dict[str, Blob]:
        """The newest of each name, whether it has arrived or still waits."""
        newest = self._recorded | {(type(u.body), u.body.name): u.body.blob for u in self._uploads}
        return {name: blob for (its_kind, name), blob in newest.items() if its_kind is kind}

    def discard(self) -> None:
        for upload in self._uploads:
            upload.copy.close()

    def _drop_superseded(self, newer: Artifact) -> None:
        """While the parent is away, only the newest of a name is worth its disk. The first is under way."""
        for upload in self._uploads[1:]:
            if (type(upload.body), upload.body.name) == (type(newer), newer.name):
                self.stream.waiting.remove(upload)
                upload.conclude()

    def _concluded(self, upload: _Upload) -> None:
        self._uploads.remove(upload)
        if upload.reply:
            self._recorded[type(upload.body), upload.body.name] = upload.body.blob
        elif upload.refusal and not upload.awaited:
            self._note(f"{upload.body.name} was not kept. {upload.refusal}")


def _patience(blob: Blob) -> float:
    """The chunks in flight share a laptop's link, and trying again would only add to its queue."""
    return FRAME_TIMEOUT * min(chunks.IN_FLIGHT, len(blob.chunks))


def _snapshot(source: bytes | Path, limit: int) -> tuple[IO[bytes], Blob]:
    """A copy that cannot change under its hash. It has no name, so a killed worker leaves none behind."""
    try:
        size = source.stat().st_size if isinstance(source, Path) else len(source)
        if size > limit:
            raise RemoteChildError(
                Code.TOO_LARGE,
                f"The file has {format_size(size)} and the limit is {format_size(limit)}. "
                "Make it smaller, or raise limits.artifacts in the parent's config.toml.",
            )
        if isinstance(source, Path) and not source.is_file():
            raise RemoteChildError(Code.INVALID, f"{source} is not a file. Pack a folder with tar first.")
        with (
            ExitStack() as on_failure,
            source.open("rb") if isinstance(source, Path) else BytesIO(source) as file,
        ):
            copy, digest = on_failure.enter_context(tempfile.TemporaryFile()), hashlib.sha256()
            while piece := file.read(MIB):
                digest.update(piece)
                copy.write(piece)
            copy.flush()
            on_failure.pop_all()
        return copy, Blob(digest.hexdigest(), copy.tell())
    except OSError as error:
        raise RemoteChildError(
            Code.INVALID, f"The file cannot be copied: {error}. Check its path, and the free disk space."
        ) from None
