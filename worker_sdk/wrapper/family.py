"""The wrapper's end of the subcommands with which COMMAND runs children of its own."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from remote_child.git.wording import shown
from worker_sdk.child import Child


class Family:
    def __init__(self, child: Child) -> None:
        self._child = child

    async def forward(self, name: str, key: str | None, arguments: dict[str, Any]) -> dict[str, object]:
        """One of a parent's calls, as it is. The service judges it."""
        answer = await self._child.as_parent.channel.send(name, key, **arguments)
        return {"body": b64encode(answer.body).decode(), "is_json": answer.is_json}

    async def spawn(self, task_file: str, **options: Any) -> object:
        task = Path(task_file).read_text("utf-8-sig", errors="replace")  # noqa: ASYNC240
        return msgspec.to_builtins((await self._child.as_parent.spawn(task, **options)).info)

    async def apply(self, name: str, conflicts: bool) -> object:
        done = await (await self._child.as_parent.child(name)).apply(conflicts=conflicts)
        files = {shown(path): action for path, action in done.files.items()}
        return msgspec.to_builtins(replace(done, files=files, conflicts=tuple(map(shown, done.conflicts))))
