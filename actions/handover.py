"""The files in which the holder, which outlives the gate's step, meets the finish step."""

from dataclasses import dataclass
from pathlib import Path

STATUS_VARIABLE = "REMOTE_CHILD_STATUS"
STATUSES = ("success", "failure", "cancelled")


@dataclass(frozen=True)
class Handover:
    home: Path

    @property
    def lock(self) -> Path:
        """Locked while the holder lives. Its id would not do: in a container, nothing may collect it."""
        return self.home / "holder.lock"

    @property
    def socket(self) -> Path:
        """A link to the holder's side channel, whose own path is kept short."""
        return self.home / "holder.socket"

    @property
    def log(self) -> Path:
        """What the holder would have printed since the gate's step ended."""
        return self.home / "holder.log"

    @property
    def state(self) -> Path:
        """The outcome that it reported."""
        return self.home / "holder.state"
