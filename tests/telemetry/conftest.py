import pytest

from tests.support.receiver import running_receiver


@pytest.fixture
async def receiver():
    async with running_receiver() as receiver:
        yield receiver
