"""A second process for the public-key arithmetic, which is over a third of an admission's cost.

It starts with a burst of requests and ends after it, so an idle service stays small. Threads would not
do: they lose more in handing over the interpreter's lock than they gain.
"""

import asyncio
import os
import pickle
import signal
import struct
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_BURST = 16  # calls of one function in one turn of the event loop
_ONE_WRITE = 8  # calls: fewer waste system calls, and more leave the other core idle
_IDLE_SECONDS = 10
_LENGTH = struct.Struct("!I")


class SecondCore:
    """Until `run` is running, and whenever the process fails, every call is made here instead."""

    def __init__(self) -> None:
        self._calls: dict[Callable[..., Any], int] = {}  # in this turn of the event loop
        self._modules: set[str] = set()
        self._burst = asyncio.Event()
        self._pipe: asyncio.StreamWriter | None = None
        self._unsent: list[bytes] = []
        self._waiting: deque[asyncio.Future[bytes]] = deque()

    async def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a module-level function that depends on its arguments alone."""
        if not self._calls:
            asyncio.get_running_loop().call_soon(self._end_turn)
        self._calls[function] = calls = self._calls.get(function, 0) + 1
        # A call that comes alone is quicker made here.
        if (calls > 1 or self._waiting) and self._pipe and not self._pipe.is_closing():
            # Answers are matched to calls by order, so a call that cannot be packed must leave no waiter.
            self._unsent.append(_packed((function, args, kwargs)))
            self._waiting.append(waiter := asyncio.get_running_loop().create_future())
            if len(self._unsent) >= _ONE_WRITE:
                self._send()
            if answer := await waiter:
                result: T = pickle.loads(answer)
                return result
        return function(*args, **kwargs)

    async def run(self) -> None:
        while (os.cpu_count() or 1) > 1 and await self._burst.wait():
            try:
                await self._use_process()
            except (OSError, asyncio.IncompleteReadError):
                await asyncio.sleep(_IDLE_SECONDS)
            self._burst.clear()

    def _end_turn(self) -> None:
        if max(self._calls.values()) >= _BURST:
            self._modules.update(function.__module__ for function in self._calls)
            self._burst.set()
        self._calls.clear()
        self._send()

    def _send(self) -> None:
        if self._unsent and self._pipe and not self._pipe.is_closing():
            self._pipe.write(b"".join(self._unsent))
        self._unsent.clear()

    async def _use_process(self) -> None:
        command, pipe = (sys.executable, "-P", "-m", __name__, *self._modules), asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, start_new_session=True
        )
        assert process.stdin and process.stdout
        reading = asyncio.create_task(self._take_answers(process.stdin, process.stdout))
        try:
            while self._burst.is_set() and not reading.done():
                self._burst.clear()
                oldest = self._waiting[0] if self._waiting else None
                await asyncio.wait([reading], timeout=_IDLE_SECONDS)
                if oldest in self._waiting:
                    raise TimeoutError  # it is stuck, and steady traffic would keep it for ever
            if reading.done():
                reading.result()
        finally:
            reading.cancel()
            self._pipe = None
            while self._waiting:
                self._answer(b"")
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _take_answers(self, pipe: asyncio.StreamWriter, answers: asyncio.StreamReader) -> None:
        await answers.readexactly(1)  # its imports are done
        self._pipe = pipe
        while True:
            (length,) = _LENGTH.unpack(await answers.readexactly(_LENGTH.size))
            self._answer(await answers.readexactly(length))

    def _answer(self, answer: bytes) -> None:
        if not (waiter := self._waiting.popleft()).cancelled():
            waiter.set_result(answer)


def _packed(value: object) -> bytes:
    data = pickle.dumps(value)
    return _LENGTH.pack(len(data)) + data


def _serve() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # if the service is killed, go with it and say nothing
    for module in sys.argv[1:]:
        import_module(module)
    calls, answers, answer = sys.stdin.buffer, sys.stdout.buffer, b"."
    while answers.write(answer):
        answers.flush()
        if not (length := calls.read(_LENGTH.size)):
            return
        function, args, kwargs = pickle.loads(calls.read(*_LENGTH.unpack(length)))
        try:
            answer = _packed(function(*args, **kwargs))
        except Exception:
            answer = _LENGTH.pack(0)  # the service makes the call again, and so raises the error itself


if __name__ == "__main__":
    _serve()
