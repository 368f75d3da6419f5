"""Launches each queued task."""

import asyncio
import logging
import subprocess
import sys
import tempfile

from admission import views
from admission.launch.shells import Shells
from admission.rules import launching
from admission.rules.describe import LOCAL
from admission.service import Service
from admission.store.placement import Launch
from admission.store.records import Child
from admission.store.signals import LAUNCHES
from remote_child.protocol.errors import RemoteChildError
from remote_child.text import one_line

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, service: Service) -> None:
        self.shells = Shells()
        self._service = service

    async def run(self) -> None:
        store = self._service.store
        async with asyncio.TaskGroup() as launches:
            with store.signals.listen(LAUNCHES) as woken:
                while True:
                    woken.clear()
                    try:
                        for child in await store.read(launching.queued):
                            minted = await store.write(child.root, launching.place, child.id, LOCAL, "pinned")
                            if minted and child.launch:
                                invited = self._service.keyring.invitation(minted, self._service.route.local)
                                launches.create_task(self._run_locally(child, child.launch, invited))
                    except RemoteChildError as error:
                        log.warning("Launching will try again: %s", error)
                    await self._service.clock.wait(woken, 5)

    async def _run_locally(self, child: Child, launch: Launch, invited: views.Invited) -> None:
        environment = {**self.shells.environment(launch.shell), "REMOTE_CHILD_TRUST": invited.service_key}
        with tempfile.TemporaryFile() as complaints:
            try:
                # In its own session, and on no pipe of ours, so that it outlives a restart of the service.
                worker = subprocess.Popen(  # noqa: ASYNC220 - asyncio's own kills the process when the loop closes
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        "worker_sdk",
                        "--invitation-file",
                        "-",
                        "--",
                        *launch.command,
                    ],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=complaints,
                    cwd=launch.folder,
                    env=environment,
                    start_new_session=True,
                )
                assert worker.stdin
                with worker.stdin:
                    worker.stdin.write(f"{invited.invitation}\n{invited.proof}\n".encode())
                while worker.poll() is None:  # noqa: ASYNC110
                    await asyncio.sleep(0.5)
                complaints.seek(0)
                said = one_line(complaints.read()[-400:].decode(errors="replace").strip())
                detail = f"The worker exited with status {worker.returncode} before it was admitted. {said}"
            except OSError as error:
                detail = f"The worker could not be started: {error}."
        try:
            await self._service.store.write(
                child.root, launching.fail, child.id, invited.invitation_id, detail
            )
        except RemoteChildError as error:
            log.warning("A failed launch could not be recorded: %s", error)
