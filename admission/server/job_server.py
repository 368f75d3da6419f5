"""The listener that jobs reach: sealed frames in, sealed replies out, over HTTP/1.1.

It sits straight on the parser that uvicorn uses, because ASGI made up a sixth of an admission's cost.
"""

import asyncio
import logging
import math
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import cast

import httptools

from admission.server.health import PROBED, Health
from admission.server.listeners import FINISH_SECONDS, IDLE_SECONDS
from admission.service.route import FRAMES_PATH
from remote_child.listening import BACKLOG
from remote_child.protocol.limits import LARGEST_FRAME
from remote_child.protocol.sealing import Unsealed
from remote_child.protocol.units import KIB

log = logging.getLogger(__name__)

Exchange = Callable[[bytes], Awaitable[bytes]]
_Connections = dict["_Connection", asyncio.Task[None]]

_LARGEST_REQUEST = LARGEST_FRAME + 64 * KIB  # with its headers
_SEALED = b"HTTP/1.1 200 OK\r\ncontent-type: application/octet-stream\r\ncontent-length: %d\r\n%b\r\n%b"
_TEXT = (
    "HTTP/1.1 {0} {0.phrase}\r\ncontent-type: text/plain\r\ncontent-length: {1}\r\nconnection: close\r\n\r\n"
)
_ORIGIN = re.compile("^https?://[^/]*")  # HTTP lets a request name its whole URL
_TOO_LARGE = 413, "Too large.\n"


@asynccontextmanager
async def serving_jobs(
    exchange: Exchange, listener: socket.socket, health: Health | None = None
) -> AsyncIterator[None]:
    """Answer on `listener` during the block, and finish what was begun after it."""
    connections: _Connections = {}
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection(exchange, health, connections), sock=listener, backlog=BACKLOG
    )
    sweeping = asyncio.create_task(_drop_overdue(connections))
    try:
        yield
    finally:
        server.close()
        sweeping.cancel()
        for each in connections:
            each.finish()
        if connections:
            await asyncio.wait(connections.values(), timeout=FINISH_SECONDS)
        for each, task in connections.items():
            each.transport.abort()
            task.cancel()


async def _drop_overdue(connections: _Connections) -> None:
    """A look at them all now and then costs less than a timer for each request."""
    while True:
        await asyncio.sleep(IDLE_SECONDS / 10)
        now = asyncio.get_running_loop().time()
        for each in connections:
            if each.deadline < now:
                each.transport.abort()


class _Pipelined(Exception):
    """A request came before the last was answered. That answer closes the connection, so it is sent again."""


class _Connection(asyncio.Protocol):
    """One request at a time. The `on_` methods are the parser's callbacks.

    Once lost it must be in no reference cycle: the service seldom collects those, and it may hold a megabyte.
    """

    def __init__(self, exchange: Exchange, health: Health | None, connections: _Connections) -> None:
        self._exchange, self._health, self._connections = exchange, health, connections
        self._loop, self._parser = asyncio.get_running_loop(), httptools.HttpRequestParser(self)
        self._lost: asyncio.Future[None] = self._loop.create_future()
        self._closing = self._continued = False
        self._expect_request()

    def finish(self) -> None:
        self._closing = True
        if not self._received:
            self.transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._connections[self] = task = self._loop.create_task(self._serve())
        task.add_done_callback(self._forget)

    def eof_received(self) -> bool:
        """A client that has only finished sending is still owed its answer."""
        self._closing = True
        return self._arrived.done()

    def connection_lost(self, error: Exception | None) -> None:
        del self._parser
        self._arrived.cancel()
        self._lost.cancel()

    def pause_writing(self) -> None:
        self.transport.pause_reading()  # whoever reads no answers is given no more of them

    def resume_writing(self) -> None:
        self.transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > _LARGEST_REQUEST:
            return self._read_no_more(*_TOO_LARGE)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._read_no_more(400, "Send plain HTTP/1.1, with no Upgrade header.\n")

    def on_message_begin(self) -> None:
        if self._arrived.done():
            raise _Pipelined
        self.deadline = self._loop.time() + IDLE_SECONDS

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"expect" and not self._continued:
            self._continued = True
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if self._parser.should_upgrade() and self._parser.get_method() == b"POST":
            return  # the parser has skipped the body, and raises next
        self._closing |= self._parser.get_http_version() != "1.1" or not self._parser.should_keep_alive()
        self.deadline = math.inf  # a heartbeat is held for as long as the service sees fit
        self._arrived.set_result(self._parser.get_method())

    def _forget(self, task: asyncio.Task[None]) -> None:
        del self._connections[self]
        self.transport.abort()  # however the task ended, nobody else would close it

    def _expect_request(self) -> None:
        self._url, self._body, self._received = b"", bytearray(), 0
        self._continued = False
        self._arrived: asyncio.Future[bytes] = self._loop.create_future()
        self.deadline = self._loop.time() + IDLE_SECONDS

    def _read_no_more(self, status: int, why: str) -> None:
        self._closing = True
        self.transport.pause_reading()
        if not self._arrived.done():
            self._send(_text(status, why))

    async def _serve(self) -> None:
        while not self.transport.is_closing():
            self._send(await self._answer(await self._arrived))
        await self._lost  # the last answer may still be leaving

    async def _answer(self, method: bytes) -> bytes:
        path = self._url.partition(b"?")[0].decode("latin-1")
        if len(self._body) > LARGEST_FRAME:
            said = _TOO_LARGE
        elif method == b"POST" and path.endswith(FRAMES_PATH):  # a proxy may keep its own prefix
            try:
                request, self._body = bytes(self._body), bytearray()
                reply = await self._exchange(request)
                return _SEALED % (len(reply), b"connection: close\r\n" if self._closing else b"", reply)
            except Unsealed:
                said = 400, "This is not a frame sealed for this service.\n"
            except Exception:
                log.exception("A frame could not be answered")
                said = 500, "The service met a fault.\n"
        elif self._health and method != b"POST" and (path := _ORIGIN.sub("", path)) in PROBED:
            said = await self._health.answer(path)
        else:
            said = 404, "This is a remote-child service. Jobs post sealed frames to it.\n"
        self._closing = True
        return _text(*said, head_only=method == b"HEAD")

    def _send(self, response: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(response)
        if self._closing:
            self.transport.close()
            self.deadline = self._loop.time() + IDLE_SECONDS
        else:
            self._expect_request()


def _text(status: int, text: str, *, head_only: bool = False) -> bytes:
    return (_TEXT.format(HTTPStatus(status), len(text)) + ("" if head_only else text)).encode()
