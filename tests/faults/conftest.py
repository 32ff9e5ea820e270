import pytest

from counterfoil.testing import TicketDesk


@pytest.fixture(scope="session")
def desk(tmp_path_factory):
    """One desk for all of these tests. Each trial files tickets under a title of its own."""
    with TicketDesk(tmp_path_factory.mktemp("desk")) as desk:
        yield desk
