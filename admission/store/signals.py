"""Wake-ups for those who wait on the store. They carry no data: listen first, then read."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

LAUNCHES = "launches"


def orders_for(child: str) -> str:
    """Something that a child's held heartbeat should hear."""
    return f"orders:{child}"


def news_of(child: str) -> str:
    """A child's output or events."""
    return f"child:{child}"


def news_for(root: str) -> str:
    """An event anywhere in a parent's family."""
    return f"root:{root}"


class Signals:
    def __init__(self) -> None:
        self._listeners: dict[str, set[asyncio.Event]] = {}

    @contextmanager
    def listen(self, topic: str) -> Iterator[asyncio.Event]:
        woken = asyncio.Event()
        listeners = self._listeners.setdefault(topic, set())
        listeners.add(woken)
        try:
            yield woken
        finally:
            listeners.remove(woken)
            if not listeners:
                del self._listeners[topic]

    def wake(self, topics: Iterable[str]) -> None:
        for topic in topics:
            for woken in self._listeners.get(topic, ()):
                woken.set()

    def wake_all(self) -> None:
        self.wake(self._listeners)
