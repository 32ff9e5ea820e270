"""Every test that takes `runtime` or `new_runtime` runs in process, over stdio and over TCP."""

import json
from contextlib import AsyncExitStack

import pytest

from counterfoil import Runtime
from counterfoil.testing import ScriptedModel
from tests.support.sessions import TOKEN, Workshop, listening_runtime


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model
    assert model.refusals == []


@pytest.fixture
def shop():
    shop = Workshop()
    yield shop
    shop.go_on.set()


@pytest.fixture(scope="session")
def shared_ledger(tmp_path_factory):
    return tmp_path_factory.mktemp("tcp") / "ledger.db"


@pytest.fixture(scope="session")
def shared_port(shared_ledger):
    with listening_runtime("--ledger", shared_ledger) as (_, port):
        yield port


@pytest.fixture(params=["in_process", "stdio", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def ledger(transport, tmp_path, shared_ledger):
    return shared_ledger if transport == "tcp" else tmp_path / "ledger.db"


@pytest.fixture
async def new_runtime(transport, ledger, tmp_path, request):
    """Starts one more client. All that one test starts have the same ledger."""

    async def start(config=None):
        files = [tmp_path / "config.json"] if config else []
        for file in files:
            file.write_text(json.dumps(config))
        if transport != "tcp":
            runtime = getattr(Runtime, transport)(ledger=ledger, config=files)
        elif config:
            own = listening_runtime("--ledger", ledger, "--config", *files)
            runtime = Runtime.tcp(started.enter_context(own)[1], token=TOKEN)
        else:
            runtime = Runtime.tcp(request.getfixturevalue("shared_port"), token=TOKEN)
        return await started.enter_async_context(runtime)

    async with AsyncExitStack() as started:
        yield start


@pytest.fixture
async def runtime(new_runtime):
    return await new_runtime()
