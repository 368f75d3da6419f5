"""Joining a service to its relay."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from admission.service import Service

_FIRST_LINK_SECONDS = 3


@asynccontextmanager
async def link_to_relay(service: Service, url: str, token: str) -> AsyncIterator[None]:
    """Send new jobs to the relay, and keep the link to it up."""
    from admission.relay_link import RelayLink

    link = RelayLink(url, token, service.keyring.signing, service.exchange, service.clock)
    service.route.public = link.address
    service.route.link_problem = lambda: link.problem
    running = asyncio.create_task(link.run(lambda reached: None if reached else service.route.doubt()))
    try:
        # The command that started this service should find the link up, and what was parked taken in.
        await service.clock.wait(link.tried, _FIRST_LINK_SECONDS)
        yield
    finally:
        running.cancel()
        await asyncio.wait([running])
