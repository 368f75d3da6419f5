"""The inbox, told to the model. Nothing can wake a model, so every result carries what is new."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from admission import views
from admission.mcp import pages, wording
from admission.mcp.project import Project
from admission.mcp.wording import lines, quoted
from admission.parent import Child, Parent
from remote_child.text import one_line

_MOST_ITEMS = 10
_MOST_CHARACTERS = 12_000  # an item is never cut, so the last one may pass this
_WORTH_A_LOOK = ("message", "request", "ended", "deleted")


class Told(NamedTuple):
    item: views.InboxItem
    text: str


class News:
    def __init__(self, parent: Parent, project: Project, shown: set[str]) -> None:
        self._parent, self._project, self._shown = parent, project, shown

    def is_new(self, item: views.InboxItem) -> bool:
        return item.status not in ("done", "claimed") and item.id not in self._shown

    async def owes_ending(self, child: Child) -> bool:
        """Whether the model has yet to hear that this child ended."""
        return not child.info.ended or any(
            [item.kind == "outcome" and self.is_new(item) async for item in child.messages()]
        )

    async def wait(self, child: Child | None, seconds: float) -> bool:
        """Wait for a word from `child` (or any child) or a request from any. Say whether more can come."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    cursor = await self._parent.channel.call("cursor", int)
                    if not await self._unfinished(child):
                        return False
                    if any(
                        not child or item.request or item.name == child.name for item in await self._due()
                    ):
                        break
                    async for event in self._parent.events(cursor):
                        if event.kind in _WORTH_A_LOOK:
                            break
        return True

    async def tell(self, about: str, *, remind: bool) -> tuple[list[Told], int]:
        """Requests, then the child `about`, then the rest; and how many did not fit.

        With `remind`, an open request is told even if it has been told before.
        """
        items = [item for item in await self._due() if remind or item.id not in self._shown]
        items.sort(key=lambda item: (not item.request, item.name != about))
        told: list[Told] = []
        for item in items[:_MOST_ITEMS]:
            told.append(Told(item, await self._text(item)))
            if sum(len(each.text) for each in told) >= _MOST_CHARACTERS:
                break
        return told, len(items) - len(told)

    async def _unfinished(self, child: Child | None) -> bool:
        if child:
            return not (await child.show()).ended
        return bool(await self._parent.children(only="unfinished", limit=1))

    async def _due(self) -> list[views.InboxItem]:
        return [item for item in await self._parent.inbox.items() if item.request or self.is_new(item)]

    async def _text(self, item: views.InboxItem) -> str:
        if item.request:
            return wording.asked(item.request)
        if item.kind == "message":
            return f"{item.name} writes:\n{quoted(item.text)}"
        child = await self._parent.child(item.name)
        info, attempt = child.info, wording.attempt_of(child.info, item)
        if not info.ended or info.changed_at != item.sent_at:
            return lines(
                f"{info.name} ended as {item.state}, and was started again.", wording.answer_of(attempt)
            )
        unread = [
            f"It never read your message: {one_line(receipt.text, 80)}"
            for receipt in await child.receipts()
            if receipt.status == "dead"
            and receipt.kind in ("steer", "follow_up")
            and receipt.changed_at == item.sent_at
        ]
        return lines(
            wording.diagnosis(info, self._project),
            wording.answer_of(attempt) or await pages.tail(child, attempt),
            *unread,
            wording.next_step(info),
        )
