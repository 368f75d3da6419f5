"""A subcommand's end of the side channel, as a parent."""

from base64 import b64decode
from typing import Any, NamedTuple

import msgspec

from remote_child.client.channel import T
from remote_child.client.parent import Overseer
from worker_sdk.wrapper.subcommands import call


class _Answer(NamedTuple):
    body: bytes
    is_json: bool


class _Forwarded:
    on_host = gives_up = False

    async def call(self, name: str, result: type[T], /, key: str | None = None, **arguments: Any) -> T:
        return msgspec.json.decode((await self.send(name, key, **arguments)).body, type=result)

    async def send(self, name: str, /, key: str | None = None, **arguments: Any) -> _Answer:
        with call("forward", name=name, key=key, arguments=msgspec.to_builtins(arguments)) as answer:
            return _Answer(b64decode(answer["body"]), answer["is_json"])


def connect() -> Overseer:
    return Overseer(_Forwarded())
