"""The closed list of calls that a child with a grant may make, and their fit in a frame."""

from collections.abc import Awaitable, Callable

import msgspec

from admission.control.context import Json
from admission.rules.family import Caller
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.frames import Call
from remote_child.protocol.limits import LARGEST_FRAME
from remote_child.protocol.replies import Returned

_PAGED = frozenset({"page", "inbox", "messages", "receipts", "news"})
CALLS = _PAGED | {
    *("spawn", "destination", "targets", "limits", "offer", "keep"),
    *("steer", "follow_up", "stop", "revoke", "retry", "delete"),
    *("show", "wait", "output", "get", "receipt", "cursor"),
    *("approve", "deny", "answer", "pass_up", "claim", "renew", "release", "acknowledge", "redeliver"),
    "clear",
}
_SHORTER_PAGES = (32, 4, 1)


async def answer(
    make: Callable[[Caller, str, bytes, str | None], Awaitable[bytes]],
    caller: Caller,
    call: Call,
    key: str | None,
) -> Returned:
    if call.name not in CALLS:
        raise RemoteChildError(Code.OPERATION_UNKNOWN)
    result = await make(caller, call.name, call.arguments, key)
    for limit in _SHORTER_PAGES if call.name in _PAGED else ():
        if len(result) > LARGEST_FRAME:
            arguments = msgspec.json.decode(call.arguments or b"{}") | {"limit": limit}
            result = await make(caller, call.name, msgspec.json.encode(arguments), key)
    if len(result) > LARGEST_FRAME:
        raise RemoteChildError(
            Code.TOO_LARGE, "The answer does not fit a frame. Name fewer children at once."
        )
    return Returned(bytes(result), isinstance(result, Json))
