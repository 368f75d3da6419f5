"""A driver for coding agents that speak the Agent Client Protocol. It needs the `acp` extra."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec

from remote_child.protocol.errors import Code, RemoteChildError
from worker_sdk.wrapper.driver import Driver


def acp_agent(command: Sequence[str]) -> Driver:
    """Run `command` as an agent. Call this before admission, so that a missing extra spends no invitation."""
    if find_spec("acp") is None:
        raise RemoteChildError(
            Code.INVALID, "--acp needs the acp extra. In a clone of remote-child, install '.[acp]'."
        )
    from worker_sdk.acp.driver import drive

    return partial(drive, command)
