"""What a location may be, before any store is opened."""

import pytest

from counterfoil.ledger.interface import LedgerError
from counterfoil.ledger.opening import open_ledger


@pytest.mark.parametrize(
    "location",
    [
        "postgresql:/ann:canary@db/calls",
        " postgresql://ann:canary@db/calls",
        '"postgresql://ann:canary@db/calls"',
        "jdbc:postgresql://db/calls?password=canary",
        "postgresql+psycopg://ann:canary@db/calls",
        "host=db user=ann password=canary",
    ],
)
async def test_a_mistyped_url_becomes_no_file(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LedgerError, match="postgresql://") as raised:
        await open_ledger(location)
    assert "canary" not in str(raised.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["postgres/calls.db", "by/host=a/calls.db", "~nobody-here/a.db"])
async def test_an_odd_path_is_still_a_path(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await (await open_ledger(name)).close()
    assert (tmp_path / name).exists()


async def test_an_empty_file_is_no_ledger_to_read(tmp_path):
    file = tmp_path / "backup.db"
    file.touch()
    with pytest.raises(LedgerError, match="empty file"):
        await open_ledger(file, create=False)
    assert file.read_bytes() == b""
    await (await open_ledger(file)).close()
