import pytest

from counterfoil.testing import TicketDesk


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with TicketDesk(tmp_path_factory.mktemp("desk")) as desk:
        desk.serve()
        yield desk
