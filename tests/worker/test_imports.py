"""What the worker loads decides how fast it starts, and what the action has to install."""

import subprocess
import sys

import pytest

PARENT_SIDE = {"admission", "relay", "starlette", "uvicorn", "jwt", "authlib", "websockets", "aiofiles"}


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("worker_sdk.cli", {"httpx", "cryptography", "nacl", "psutil", *PARENT_SIDE}),
        ("worker_sdk.wrapper.supervisor, worker_sdk.workspace", PARENT_SIDE),
    ],
)
def test_nothing_is_loaded_that_is_not_needed(modules, unwanted):
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not unwanted.intersection(loaded)
