"""Joining a service to its relay."""

from collections.abc import Coroutine

from admission.service import Service


def link_to_relay(service: Service, url: str, token: str) -> Coroutine[None, None, None]:
    """Send new jobs to the relay, and return the chore that keeps the link up."""
    from admission.relay_link import RelayLink

    link = RelayLink(url, token, service.keyring.signing, service.exchange, service.clock)
    service.route.public = link.address
    service.route.link_problem = lambda: link.problem
    return link.run(lambda reached: None if reached else service.route.doubt())
