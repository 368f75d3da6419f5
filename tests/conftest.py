"""Fixtures for tests that run the real commands. Nothing here can reach beyond loopback."""

import os

import pytest
from hypothesis import HealthCheck, settings

from admission.testing import StandInGitHub
from tests.laptop import Laptop

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_OUTSIDE = ("REMOTE_CHILD_", "GH_", "GITHUB_", "ACTIONS_", "RUNNER_")
for _name in list(os.environ):
    if (_name.startswith(_OUTSIDE) and _name != "GITHUB_SAMPLES") or _name.lower().endswith("_proxy"):
        del os.environ[_name]


@pytest.fixture
def github():
    with StandInGitHub() as stand_in:
        yield stand_in


@pytest.fixture
def laptop(tmp_path, github):
    with Laptop(tmp_path, github) as machine:
        yield machine
