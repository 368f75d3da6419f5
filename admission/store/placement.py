"""How a parent asked for a child to be started, and where it then was."""

from msgspec import Struct


class Launch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    on: str | None = None
    command: tuple[str, ...] = ()
    folder: str | None = None
    shell: str | None = None  # finds the spawner's environment, which is held in memory and never stored


class Placement(Struct, kw_only=True, omit_defaults=True):
    """One launch."""

    target: str
    why: str
    at: float
    open: bool = True  # its launcher still has to watch it, or clear up after it
