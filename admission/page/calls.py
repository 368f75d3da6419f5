"""All that the page's credential can do. Nothing here starts a child, an attempt or a command."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from admission.control.context import Json
from admission.page.board import Board
from admission.parent import Parent
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.units import KIB
from remote_child.protocol.values import Count

T = TypeVar("T")

# Passed on to the control API. `follow_up` is not among them, since it launches a completed child again.
READS = ("show", "events", "receipts", "messages", "output")
ORDERS = ("steer", "stop", "approve", "deny", "answer")

_PATCH_BYTES, _PATCH_LINES = 512 * KIB, 5000


class _After(Struct, forbid_unknown_fields=True):
    after: Count


class _Named(Struct, forbid_unknown_fields=True):
    name: str


class Calls:
    def __init__(self, parent: Parent, board: Board) -> None:
        self._parent, self._board = parent, board

    async def call(self, name: str, body: bytes, key: str | None) -> bytes:
        """The result as `Json`, or as plain bytes where it is output."""
        if name == "changes":
            return Json(msgspec.json.encode(await self._board.changes(decode(body, _After).after)))
        if name == "diff":
            return Json(msgspec.json.encode(await self._diff(decode(body, _Named).name)))
        if name not in (*READS, *ORDERS):
            raise RemoteChildError(Code.FORBIDDEN, f"The page cannot {name!r:.40}. Use the command line.")
        answer = await self._parent.channel.send(name, **decode(body, dict[str, Any]) | {"key": key})
        return Json(answer.body) if answer.is_json else answer.body

    async def _diff(self, name: str) -> dict[str, object]:
        """As much of the patch as a page can draw at once."""
        diff = await (await self._parent.child(name)).diff()
        shown = b"\n".join(diff.patch[:_PATCH_BYTES].split(b"\n")[:_PATCH_LINES])
        return asdict(diff) | {
            "patch": shown.decode(errors="replace"),
            "unshown": len(diff.patch) - len(shown),
            "left_out": list(map(str, diff.left_out)),
        }


def decode(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise RemoteChildError(Code.INVALID, f"The call cannot be read: {error}.") from None
