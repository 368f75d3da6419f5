"""The processes of the steps after a gate. They are the runner's children, not ours."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import psutil

from actions.handover import STATUS_VARIABLE

_RUNNERS = ("Runner.Worker", "act")
_POLL_SECONDS = 0.5


class LaterSteps:
    """Knows them by `mark`, a variable that the gate exports with its value, or by their descent.

    A step's first process is also known as the runner's child, since macOS can hide a shell's variables.
    """

    def __init__(self, mark: tuple[str, str]) -> None:
        self._mark = mark
        self._spared = set(psutil.process_iter())
        self._runner = next((each for each in psutil.Process().parents() if _name(each) in _RUNNERS), None)
        self._seen: list[psutil.Process] = []

    def spare(self, pid: int) -> None:
        """Leave this process, and those that wait for it, alone."""
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            self._spared.update([process, *process.parents()])

    def find(self) -> list[psutil.Process]:
        # Those seen before still count: one that has cleared its environment may since have lost its parent.
        marked = filter(self._is_marked, set(psutil.process_iter()) - self._spared)
        self._seen = [each for each in with_descendants({*self._seen, *marked}) if each not in self._spared]
        return self._seen

    async def running(self) -> list[psutil.Process]:
        """The processes of the step that is running, or else of the next one."""
        while not (found := self.find()):  # noqa: ASYNC110 (nothing announces another's process)
            await asyncio.sleep(_POLL_SECONDS)
        return found

    async def over(self) -> None:
        """Return when the job has ended. Where its runner cannot be seen, that ends us with it."""
        while self._runner is None or self._runner.is_running():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    def _is_marked(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            env = process.environ()
            is_step = self._runner is not None and process.ppid() == self._runner.pid
            return (is_step or self._mark in env.items()) and STATUS_VARIABLE not in env  # as finish has
        return False


def with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Those of them that still exist, and all that they have started."""
    children: dict[int, list[psutil.Process]] = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            children.setdefault(process.ppid(), []).append(process)
    family = [process for process in processes if process.is_running()]
    for process in family:
        family += children.pop(process.pid, [])
    # Parents first: a script that outlived its child by a moment would go on to its next line.
    return sorted(set(family), key=_age)


def _age(process: psutil.Process) -> tuple[float, int]:
    with suppress(psutil.Error):
        return process.create_time(), process.pid
    return 0, process.pid


def _name(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return process.name()
    return ""
