"""Durable state, and the transactions that rules run in."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from admission.store.signals import Signals
from admission.store.tx import Tx

__all__ = ["EVERYONE", "SERVICE", "P", "Store", "T", "Tx"]

P = ParamSpec("P")
T = TypeVar("T")

# Scopes that no parent's name can collide with.
SERVICE = ""  # what belongs to no parent
EVERYONE = "*"


class Store(Protocol):
    signals: Signals

    async def read(self, rule: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a rule on one snapshot of what is durable."""

    async def write(
        self, scope: str, rule: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a rule, whole or not at all, and return once its changes are on disk.

        Rules of one scope run in turn. A scope is the name of the parent at the root of a family.
        """

    async def close(self) -> None: ...
