import pytest

from tests.support.tracker_rig import Tracker


@pytest.fixture
def tracker(tmp_path):
    return Tracker(tmp_path)
