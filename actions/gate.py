"""The step with no `run`: start the process that holds the child, and succeed once that says so."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from actions import runner
from actions.install import command_beside
from worker_sdk.wrapper import statuses


def main(home: Path) -> None:
    opened, tell = os.pipe()
    holder = subprocess.Popen(
        [*command_beside("holder", home), str(tell)],
        stdin=subprocess.DEVNULL,
        pass_fds=[tell],
        start_new_session=True,
    )
    os.close(tell)
    signalled: list[int] = []

    def forward(number: int, _frame: object) -> None:
        signalled.append(number)
        holder.send_signal(number)

    for number in statuses.SIGNALS:
        signal.signal(number, forward)
    if os.read(opened, 1) and not signalled:
        return
    status = holder.wait()
    if status < 0 and not signalled:
        runner.annotate("error", f"The worker was killed ({signal.strsignal(-status)}). The gate stays shut.")
    sys.exit(statuses.of_process(status) or statuses.Status.FAILED)
