import pytest

from counterfoil.testing import ScriptedModel
from tests.support.stock_python import ListeningRuntime


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model
    assert model.refusals == []


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    with ListeningRuntime(tmp_path_factory.mktemp("runtime")) as runtime:
        yield runtime
    assert "counterfoil error:" not in (runtime.directory / "runtime.log").read_text()


@pytest.fixture
async def client(runtime):
    async with runtime.client() as client:
        yield client
