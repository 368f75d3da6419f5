"""Every process that the work starts, however it tries to get away."""

import asyncio
import ctypes
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.005
_KILL_SECONDS = 1.5
_REAP_SECONDS = 2
# If we are killed outright its input closes, and the work does not go on unsupervised.
# Nor does a copy of the user's tree stay behind in the scratch folder.
_GUARD = 'while read -r line; do groups=$line; done; kill -s KILL -- $groups; /bin/rm -rf "$0"'

Stdio = int | IO[bytes]


async def end_processes(
    find: Callable[[], Iterable[psutil.Process]], patience: Callable[[], float]
) -> list[psutil.Process]:
    """SIGTERM what `find` finds, and SIGKILL it after `patience()` seconds. Returns those that outlive both.

    Both are asked again and again: processes fork while they are being ended, and a deadline can draw nearer.
    """

    def alive() -> list[psutil.Process]:
        return [process for process in find() if _is_alive(process)]

    began, left = time.monotonic(), alive()
    # Only once: whatever starts from here on may be the clean-up that the signal asks for.
    for process in left:
        with suppress(psutil.Error):
            process.terminate()
            process.resume()  # a suspended process would never see the request
    while left and time.monotonic() - began < patience():
        await asyncio.sleep(_POLL_SECONDS)
        left = [process for process in left if _is_alive(process)] or alive()

    give_up = time.monotonic() + _KILL_SECONDS
    while (left := alive()) and time.monotonic() < give_up:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        await asyncio.sleep(_POLL_SECONDS)
    return left


class ProcessTree:
    """This process's descendants from now on. `mark` is a variable, and its value, that they inherit."""

    def __init__(self, mark: tuple[str, str], scratch: Path) -> None:
        self._mark, self._self = mark, psutil.Process()
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, scratch],
            bufsize=0,
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._inherited = self._self.children()  # the guard, and a `helper & exec remote-child-worker`
        self._spawned: list[asyncio.subprocess.Process] = []
        # Orphans then become our children rather than init's, so a double fork hides nothing.
        self._adopts = sys.platform == "linux" and not ctypes.CDLL(None).prctl(
            _SET_CHILD_SUBREAPER, 1, 0, 0, 0
        )

    async def spawn(
        self,
        command: Sequence[str],
        *,
        folder: Path,
        env: Mapping[str, str],
        stdin: Stdio,
        stdout: Stdio,
        stderr: Stdio,
        limit: int = 2**16,
    ) -> asyncio.subprocess.Process:
        """Start `command` in a session of its own, so that signals meant for the job come to us alone."""
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=folder,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            limit=limit,
            start_new_session=True,
        )
        self._spawned.append(process)
        self._guard_groups(self._spawned)
        return process

    async def end(self, patience: Callable[[], float]) -> list[psutil.Process]:
        """End them all, and return those that could not be ended, such as another user's."""
        survivors = await end_processes(self._members, patience)
        self._guard_groups([])  # their ids may now be given to others
        if self._spawned and not survivors:
            await asyncio.wait([asyncio.create_task(p.wait()) for p in self._spawned], timeout=0.2)
        return survivors

    def close(self) -> None:
        with self._guard:
            self._guard.kill()

    async def reap_orphans(self) -> None:
        """Collect adopted processes that have exited, so that long work does not run out of process ids."""
        earlier: set[psutil.Process] = set()
        while self._adopts:
            await asyncio.sleep(_REAP_SECONDS)
            dead = {child for child in self._self.children() if not _is_alive(child)}
            # Code that started one itself would have collected it long before a second sighting.
            for child in dead & earlier:
                with suppress(ChildProcessError):
                    os.waitpid(child.pid, os.WNOHANG)  # noqa: ASYNC222 (it does not block)
            earlier = dead

    def _guard_groups(self, leaders: Iterable[asyncio.subprocess.Process]) -> None:
        assert self._guard.stdin
        with suppress(BrokenPipeError):  # the work has killed it
            self._guard.stdin.write(" ".join(f"-{leader.pid}" for leader in leaders).encode() + b"\n")

    def _members(self) -> list[psutil.Process]:
        """Parents first: a script that outlived its child by a moment would go on to its next line."""
        members = self._self.children(recursive=True)
        if not self._adopts:
            members += filter(self._is_marked, psutil.process_iter())
        spared = set(self._inherited)
        for process in self._inherited:
            with suppress(psutil.Error):
                spared.update(process.children(recursive=True))
        return [process for process in dict.fromkeys(members) if process not in spared]

    def _is_marked(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            if any(os.getsid(process.pid) == leader.pid for leader in self._spawned):
                return True
            return self._mark in process.environ().items()
        return False


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A process whose first thread has exited shows as a zombie while its other threads work on.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False
