import pytest

from admission.testing.clock import ManualClock
from tests.worker.desk import listening, open_desk


@pytest.fixture
def limits():
    """Parametrize this to change the service's limits."""
    return {}


@pytest.fixture
async def desk(tmp_path, limits):
    """For real worker processes: real time, over HTTP."""
    async with open_desk(tmp_path, **limits) as desk, listening(desk):
        yield desk


@pytest.fixture
async def memory(tmp_path, limits):
    """For the SDK: in memory, on a clock that the test moves."""
    async with open_desk(tmp_path, ManualClock(), **limits) as desk:
        yield desk
