"""What carries a parent's calls. A root's goes to the control API, and a child's under its lease."""

from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Answer(Protocol):
    @property
    def is_json(self) -> bool: ...

    @property
    def body(self) -> bytes: ...


class Channel(Protocol):
    on_host: bool  # the service runs as this user on this machine

    async def call(self, name: str, result: type[T], /, key: str | None = None, **arguments: Any) -> T: ...

    async def send(self, name: str, /, key: str | None = None, **arguments: Any) -> Answer: ...
