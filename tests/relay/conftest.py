import pytest

from tests.relay.harness import RelayProcess, client
from tests.relay.stand_ins import EchoService


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    """One relay for a module. Each test has its own service key, and so its own channel."""
    with RelayProcess(tmp_path_factory.mktemp("relay")) as process:
        yield process


@pytest.fixture
def echo():
    return EchoService()


@pytest.fixture
async def http():
    async with client() as http:
        yield http
