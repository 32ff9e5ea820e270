import pytest

from counterfoil.testing import FaultProxy, TicketDesk


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "calls.db"


@pytest.fixture(scope="session")
def served_desk(tmp_path_factory):
    """One desk on HTTP for all these tests, which stay apart by title."""
    with TicketDesk(tmp_path_factory.mktemp("sdk-desk")) as desk:
        desk.serve()
        yield desk


@pytest.fixture
def shared_desk(served_desk):
    yield served_desk
    served_desk.barriers.release_all()
    served_desk.switch_lookup(on=True)


@pytest.fixture
def title(request):
    return request.node.name


@pytest.fixture
def proxy(shared_desk):
    with FaultProxy(shared_desk.barriers, shared_desk.serve()) as proxy:
        yield proxy
