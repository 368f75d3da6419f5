"""What carries a parent's calls. A root's goes to the control API, and a child's under its lease."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

import msgspec

from remote_child.protocol.errors import Code, RemoteChildError

T = TypeVar("T")


class Answer(Protocol):
    @property
    def is_json(self) -> bool: ...

    @property
    def body(self) -> bytes: ...


class Channel(Protocol):
    on_host: bool  # the service runs as this user on this machine
    gives_up: bool  # False: a call waits for as long as the service is away

    async def call(self, name: str, result: type[T], /, key: str | None = None, **arguments: Any) -> T: ...

    async def send(self, name: str, /, key: str | None = None, **arguments: Any) -> Answer: ...


def encode_arguments(arguments: Mapping[str, object]) -> bytes:
    try:
        return msgspec.json.encode({field: value for field, value in arguments.items() if value is not None})
    except UnicodeEncodeError:
        raise RemoteChildError(
            Code.INVALID, "A value is not valid UTF-8. Convert it, and try again."
        ) from None
