import os

import pytest

from tests.conformance.databases import DATABASES
from tests.delegation.tree import Tree


@pytest.fixture
def database():
    """A test that parametrizes this runs on other stores."""
    return "sqlite"


@pytest.fixture
async def tree(request, database, tmp_path, monkeypatch):
    service = Tree(tmp_path)
    for name, value in (service.github.env | {"PATH": os.defpath, "HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    with DATABASES[database](request).empty(service.config) as service.config:
        async with service:
            yield service
