from contextlib import AsyncExitStack

import pytest

from tests.cluster.rig import Cluster


@pytest.fixture
async def cluster(desk, postgres_url, tmp_path, request):
    cluster = Cluster(desk, postgres_url, request.node.name)
    async with AsyncExitStack() as stack:
        await cluster.start(stack, tmp_path)
        yield cluster
