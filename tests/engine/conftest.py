import pytest

from tests.support.engine_rig import Rig


@pytest.fixture
async def rig(ledger_location):
    rig = Rig(ledger_location)
    yield rig
    await rig.close()
