"""The environments of those who spawned. They hold secrets, so they stay in memory."""

import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence

_KEPT = 4096


class Shells:
    def __init__(self) -> None:
        self._environments: OrderedDict[str, Sequence[bytes]] = OrderedDict()

    def remember(self, shell: str, environment: Sequence[bytes]) -> None:
        self._environments[shell] = environment
        self._environments.move_to_end(shell)
        if len(self._environments) > _KEPT:
            self._environments.popitem(last=False)

    def environment(self, shell: str | None) -> Mapping[str, str]:
        """After a restart, the service's own stands in until the parent next acts on that child."""
        if shell is None or shell not in self._environments:
            return os.environ
        pairs = (os.fsdecode(entry).partition("=") for entry in self._environments[shell])
        return {name: value for name, _, value in pairs}
