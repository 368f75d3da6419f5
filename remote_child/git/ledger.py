"""What is remembered between commands about the patches applied to one working tree."""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from remote_child.git import files
from remote_child.git.repository import Repository, terminated


class Ledger:
    def __init__(self, repository: Repository) -> None:
        self.folder, self._root = repository.path("remote-child"), repository.root
        self._added = self.folder / "added"

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """Wait until no patch is being applied, and keep the next one waiting."""
        self.folder.mkdir(exist_ok=True)
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield self

    def receipt(self, child: str, base: str) -> Path:
        """The file that names the last tree applied from this child."""
        return self.folder / hashlib.sha256(f"{child} {base}".encode()).hexdigest()

    def added(self) -> set[str]:
        """The files that patches added. They count as tracked, although `apply` stages nothing."""
        names = os.fsdecode(self._added.read_bytes()).split("\0")[:-1] if self._added.exists() else []
        return set(files.on_disk(self._root, names))

    def keep_added(self, paths: Iterable[str]) -> None:
        """Leave out any that is tracked or gone, or a private file could later pass under its name."""
        if names := terminated(sorted(paths)):
            (fresh := self._added.with_suffix(".new")).write_bytes(names)
            fresh.replace(self._added)
        else:
            self._added.unlink(missing_ok=True)
