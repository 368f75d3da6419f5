"""The environments of those who spawned. They hold secrets, so they stay in memory."""

import hmac
import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence

_KEPT = 4096


class Shells:
    def __init__(self) -> None:
        self._key = os.urandom(32)  # a shell's id is stored, and must tell nothing of its variables
        self._environments: OrderedDict[str, dict[str, str]] = OrderedDict()

    def remember(self, environment: Sequence[bytes]) -> str:
        """Keep these NAME=value entries, once however many tasks share them, and return their id."""
        shell = hmac.digest(self._key, b"\0".join(environment), "sha256")[:12].hex()
        if environment:
            if shell not in self._environments:
                pairs = (os.fsdecode(entry).partition("=") for entry in environment)
                self._environments[shell] = {name: value for name, _, value in pairs if name}
            self._environments.move_to_end(shell)
        if len(self._environments) > _KEPT:
            self._environments.popitem(last=False)
        return shell

    def environment(self, shell: str | None) -> Mapping[str, str]:
        """The service's own stands in for a caller on another machine, and for one from before a restart."""
        return self._environments.get(shell or "", os.environ)

    def newest(self) -> str | None:
        return next(reversed(self._environments), None)
