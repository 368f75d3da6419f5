"""The channel for one-shot commands.

Importing asyncio and httpx takes longer than all the rest of `remote-child list`. This channel blocks
and never suspends, so `Parent`'s coroutines run over it with no event loop.
"""

import http.client
import socket
import time
from collections.abc import Coroutine
from typing import Any, cast

from admission.parent.channel import ANSWER_SECONDS, Answer, Channel, LocalService, T


class BlockingChannel(Channel):
    def __init__(self, service: LocalService) -> None:
        self._service, self._running = service, service.find()
        super().__init__(service.token(self._running))
        self.config_mistake = service.config_mistake

    async def _post(self, path: str, body: bytes, headers: dict[str, str]) -> Answer:
        connection = http.client.HTTPConnection("service")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(ANSWER_SECONDS)
            connection.sock.connect(self._running.socket)
            try:
                connection.request("POST", path, body, headers)
                response = connection.getresponse()
                return Answer(
                    response.status, response.getheader("content-type") == "application/json", response.read()
                )
            except http.client.HTTPException as error:
                raise OSError(repr(error)) from error

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def _reconnect(self) -> None:
        self._running = self._service.ensure()
        self.token = self._service.token(self._running)


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that awaits nothing but a `BlockingChannel`."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    coroutine.close()
    raise RuntimeError("the coroutine needs an event loop")
