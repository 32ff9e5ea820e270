import pytest

from counterfoil.testing import TicketDesk
from tests.support.receiver import running_receiver


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with TicketDesk(tmp_path_factory.mktemp("desk")) as desk:
        desk.serve()
        yield desk


@pytest.fixture
async def receiver():
    async with running_receiver() as receiver:
        yield receiver
