import logging
import signal

import pytest
from hypothesis import HealthCheck, settings

from counterfoil.clients import PROFILES
from counterfoil.testing import TicketDesk
from tests.support.programs import postgres_directory

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and the programs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _log_levels():
    """A command that runs in this process sets them."""
    yield
    for name in ("counterfoil", "counterfoil.ledger.sql"):
        logging.getLogger(name).setLevel(logging.NOTSET)
    logging.getLogger().setLevel(logging.WARNING)


@pytest.fixture(autouse=True, scope="session")
def _private_user_directories(tmp_path_factory):
    """No test may touch the ledger, tokens or keyring of the person who runs it."""
    home = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(home / "data"))
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        patch.setenv("COUNTERFOIL_LEDGER", str(home / "ledger.db"))
        patch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
        for hooks in (profile.hooks for profile in PROFILES if profile.hooks):
            if hooks.folder_variable and not hooks.folder_variable[0].startswith("XDG_"):
                patch.delenv(hooks.folder_variable[0], raising=False)
        # Tests decide as a person does, also when an agent runs them.
        for variable in filter(None, (profile.shell_variable for profile in PROFILES)):
            patch.delenv(variable, raising=False)
        yield


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A ticket desk on HTTP, shared by a module's tests."""
    with TicketDesk(tmp_path_factory.mktemp("desk")) as desk:
        desk.serve()
        yield desk


@pytest.fixture(scope="session")
def postgres_server():
    from tests.support.postgres import PostgresServer

    with PostgresServer(postgres_directory()) as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database."""
    return postgres_server.emptied_database()


@pytest.fixture(params=["sqlite", "postgres"])
def ledger_location(request, tmp_path):
    """Runs a test once for each kind of ledger."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "ledger.db")
