import os

import pytest

from tests.launch.rig import Rig


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    """`await rig(toml)` starts a service in memory, with its dispatcher."""
    made = []

    async def start(toml=""):
        made.append(Rig(tmp_path, toml))
        for name, value in (made[-1].github.env | {"PATH": os.defpath, "HOME": str(tmp_path)}).items():
            monkeypatch.setenv(name, value)
        await made[-1].start()
        return made[-1]

    yield start
    for each in made:
        await each.kill()
