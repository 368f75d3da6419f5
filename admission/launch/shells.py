"""The environments of those who spawned. They hold secrets, so they stay in memory."""

import hmac
import os
from collections import OrderedDict
from collections.abc import Iterable, Mapping

from admission.home import HOME

_KEPT = 4096
_BOOKKEEPING = (b"_=", b"PWD=", b"OLDPWD=", b"SHLVL=")  # a shell rewrites these from one command to the next


class Shells:
    def __init__(self, key: bytes) -> None:
        """A shell's id is stored. `key` keeps it from telling anything, and the same across restarts."""
        self._key = key
        self._environments: OrderedDict[str, dict[str, str]] = OrderedDict()
        # The shell that started the service gave it all its variables, and perhaps one more.
        own = [name + b"=" + value for name, value in os.environb.items()]
        inherited = [entry for entry in own if not entry.startswith(f"{HOME}=".encode())]
        self._own = {self._identify(_lasting(entries)) for entries in (own, inherited, ())}

    def remember(self, environment: Iterable[bytes]) -> str:
        """Keep these NAME=value entries, once however many tasks share them, and return their id."""
        shell = self._identify(entries := _lasting(environment))
        if entries:
            if shell not in self._environments:
                pairs = (os.fsdecode(entry).partition("=") for entry in entries)
                self._environments[shell] = {name: value for name, _, value in pairs if name}
            self._environments.move_to_end(shell)
        if len(self._environments) > _KEPT:
            self._environments.popitem(last=False)
        return shell

    def lost(self, shell: str | None) -> bool:
        return shell is not None and shell not in self._environments and shell not in self._own

    def environment(self, shell: str | None) -> Mapping[str, str]:
        """The service's own stands in for a caller on another machine, and for one that is `lost`."""
        return self._environments.get(shell or "", os.environ)

    def newest(self) -> str | None:
        return next(reversed(self._environments), None)

    def _identify(self, entries: list[bytes]) -> str:
        return hmac.digest(self._key, b"\0".join(entries), "sha256")[:12].hex()


def _lasting(environment: Iterable[bytes]) -> list[bytes]:
    return sorted(entry for entry in environment if not entry.startswith(_BOOKKEEPING))
