from functools import partial

import pytest

from counterfoil.app.session_servers import open_session_service
from counterfoil.testing import ScriptedModel
from tests.support.session_rig import Host


@pytest.fixture
def model():
    with ScriptedModel(otherwise="Done.") as model:
        yield model
    assert model.refusals == []


@pytest.fixture
def location(request, tmp_path):
    """A test that asks for `ledger_location` runs on every kind of ledger. Others use SQLite."""
    if "ledger_location" in request.fixturenames:
        return request.getfixturevalue("ledger_location")
    return tmp_path / "ledger.db"


@pytest.fixture
async def service(location, caplog):
    async with open_session_service(ledger=location) as service:
        yield service
    assert [record for record in caplog.get_records("call") if record.exc_info] == []


@pytest.fixture
def new_host(service, model):
    return partial(Host, service, model)


@pytest.fixture
def host(new_host):
    return new_host()
