"""One life of the service, from taking its lock to a clean stop."""

import asyncio
import os
import resource
import secrets
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress

import uvloop

from admission import daemon
from admission.config import RELAY_TOKEN, Config, load_config
from admission.control import Control
from admission.home import Build, Home, Running
from admission.rules import liveness
from admission.server import listeners
from admission.server.control_app import control_app, on_this_host
from admission.server.relayed import link_to_relay
from admission.server.worker_app import worker_app
from admission.service import Service, open_service
from admission.service.route import FRAMES_PATH
from remote_child.protocol.errors import Code, RemoteChildError


def serve(home: Home, on_ready: Callable[[Service], None], *, background: bool = False) -> None:
    """Run until SIGINT or SIGTERM."""
    build = home.build()
    config = load_config(home.config, os.environ)
    daemon.prepare(home)
    daemon.check_local_disk(home.path)
    _allow_many_connections()
    with _alone(home):
        uvloop.run(_run(home, config, build, on_ready, background))


async def _run(
    home: Home, config: Config, build: Build, on_ready: Callable[[Service], None], background: bool
) -> None:
    stopping = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with AsyncExitStack() as stack:
        service = await stack.enter_async_context(open_service(home.path, config))
        if config.listen:
            for_jobs = listeners.bind(
                config.listen, f"End what is using it, or change `listen` in {home.config}."
            )
        else:
            in_use = bool(config.public_url) or await service.store.read(liveness.anyone_unfinished)
            for_jobs = listeners.bind_kept_port(home, may_move=not in_use)
        service.route.local = listeners.url_of(for_jobs) + FRAMES_PATH
        for_parents = stack.enter_context(listeners.private_socket(home))
        control, secret = Control(service), secrets.token_hex(32)
        running = Running(os.getpid(), str(home.path), for_parents.getsockname(), secret, background, build)

        if config.relay:
            await stack.enter_async_context(link_to_relay(service, config.relay, os.environ[RELAY_TOKEN]))
        chores = [service.upkeep.run(), control.dispatcher.run()]
        await stack.enter_async_context(listeners.serving(worker_app(service.exchange), for_jobs))
        await stack.enter_async_context(
            listeners.serving(control_app(control, on_this_host(secret)), for_parents)
        )
        stack.callback(service.release_waiters)
        stack.callback(home.announcement.unlink, missing_ok=True)
        home.announce(running)
        on_ready(service)

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(chore) for chore in chores]
            await stopping.wait()
            for task in tasks:
                task.cancel()


@contextmanager
def _alone(home: Home) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(5):  # a command that looks whether the lock is held takes it for an instant
            with suppress(BlockingIOError):
                stack.enter_context(daemon.lock(home.service_lock, wait=False))
                break
            time.sleep(0.02)
        else:
            pid = f" (pid {running.pid})" if (running := home.running()) else ""
            raise RemoteChildError(
                Code.SERVICE_UNAVAILABLE,
                f"A service is already running for {home.path}{pid}. "
                "Use it, or run `remote-child shutdown` first.",
            )
        yield


def _allow_many_connections() -> None:
    """Each live child holds one open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
