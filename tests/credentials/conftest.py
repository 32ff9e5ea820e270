import pytest

from tests.support.oauth import ProtectedDesk, use_private_store


@pytest.fixture(autouse=True)
def _private_store(monkeypatch, tmp_path):
    use_private_store(monkeypatch, tmp_path)


@pytest.fixture
def desk():
    return ProtectedDesk()
