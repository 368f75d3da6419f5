"""The listener that jobs reach. It has one route, and is bare ASGI because admission's speed is set here."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from admission.service.route import FRAMES_PATH
from remote_child.protocol.limits import LARGEST_FRAME
from remote_child.protocol.sealing import Unsealed

_BODY_SECONDS = 60


def worker_app(exchange: Callable[[bytes], Awaitable[bytes]]) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        status, body = 404, b"This is a remote-child service. Jobs post sealed frames to it.\n"
        # A proxy may keep the prefix that it serves us under.
        if scope["method"] == "POST" and scope["path"].endswith(FRAMES_PATH):
            try:
                request = await read_body(receive, LARGEST_FRAME)
                status, body = (413, b"Too large.\n") if request is None else (200, await exchange(request))
            except (Unsealed, TimeoutError):
                status, body = 400, b"This is not a frame sealed for this service.\n"
        headers = [(b"content-length", b"%d" % len(body))]
        if status == 200:
            headers.append((b"content-type", b"application/octet-stream"))
        else:
            headers += [(b"content-type", b"text/plain"), (b"connection", b"close")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    return app


async def read_body(receive: Receive, limit: int) -> bytes | None:
    """The request's body, or None as soon as it is known to pass `limit`, or if its sender has gone."""
    message = await receive()
    pieces = [message.get("body", b"")]
    size = len(pieces[0])
    if message.get("more_body"):
        async with asyncio.timeout(_BODY_SECONDS):
            while message.get("more_body") and size <= limit:
                message = await receive()
                pieces.append(message.get("body", b""))
                size += len(pieces[-1])
    return b"".join(pieces) if size <= limit and message["type"] == "http.request" else None
