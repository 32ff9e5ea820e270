from contextlib import AsyncExitStack

import pytest

from counterfoil.testing import TicketDesk
from tests.cluster.rig import Cluster


@pytest.fixture(scope="module")
def served_desk(tmp_path_factory):
    with TicketDesk(tmp_path_factory.mktemp("desk")) as desk:
        desk.serve()
        yield desk


@pytest.fixture
async def cluster(served_desk, postgres_url, tmp_path, request):
    cluster = Cluster(served_desk, postgres_url, request.node.name)
    async with AsyncExitStack() as stack:
        await cluster.start(stack, tmp_path)
        yield cluster
