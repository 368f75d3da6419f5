import pytest

from admission.testing import StandInGitHub


@pytest.fixture
def github():
    """On a port and the real clock, unlike in the folder above: these tests run real processes."""
    with StandInGitHub() as stand_in:
        yield stand_in
