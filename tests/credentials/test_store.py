import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import keyring
import pytest
from keyring.backend import KeyringBackend
from keyring.backends import null

from counterfoil.credentials.interface import CredentialError
from counterfoil.credentials.store import TokenStore
from tests.support.oauth import TOKEN_KEY


class MemoryKeyring(KeyringBackend):
    priority = 0

    def __init__(self):
        self.passwords = {}

    def get_password(self, service, username):
        return self.passwords.get((service, username))

    def set_password(self, service, username, password):
        self.passwords[service, username] = password


@pytest.fixture
def use_keyring(monkeypatch):
    monkeypatch.delenv("COUNTERFOIL_TOKEN_KEY")
    before = keyring.get_keyring()
    yield keyring.set_keyring
    keyring.set_keyring(before)


def filled():
    store = TokenStore()
    assert store.compare_and_set("a", None, "canary", None)
    return store


def run_sql(store, sql):
    with closing(apsw.Connection(str(store.path))) as db:
        db.execute(sql)


def test_values_are_encrypted_in_a_private_file():
    store = filled()
    assert TokenStore().get("a") == "canary"
    assert b"canary" not in store.path.read_bytes()
    if sys.platform != "win32":
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (store.path, store.path.parent)]
        assert modes == [0o600, 0o700]


def test_reading_makes_no_file():
    store = TokenStore()
    assert (store.get("a"), store.holds("a"), store.path.parent.exists()) == (None, False, False)


def test_values_expire_and_can_be_deleted():
    store = filled()
    assert store.compare_and_set("b", None, "brief", -1)
    assert store.compare_and_set("a", "canary", None, None)
    assert [store.get("a"), store.get("b"), store.holds("b")] == [None, None, False]


def test_racing_writers_agree_on_one_key_and_one_winner(use_keyring):
    use_keyring(ring := MemoryKeyring())
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: TokenStore().compare_and_set("a", None, n, None), "01234567"))
    assert won.count(True) == 1
    assert TokenStore().get("a") == str(won.index(True))
    assert [len(key) for key in ring.passwords.values()] == [64]


@pytest.mark.parametrize(("key", "words"), [("x" * 32, "is wrong"), ("", "is missing")])
def test_a_wrong_or_missing_key_damages_nothing(monkeypatch, key, words):
    before = filled().path.read_bytes()
    monkeypatch.setenv("COUNTERFOIL_TOKEN_KEY", key)
    store = TokenStore()
    with pytest.raises(CredentialError, match=f"{words}. Set COUNTERFOIL_TOKEN_KEY"):
        store.get("a")
    with pytest.raises(CredentialError, match=words):
        store.compare_and_set("a", None, "other", None)
    assert store.path.read_bytes() == before


def test_a_keyring_that_lost_the_key_is_not_given_a_new_one(use_keyring):
    use_keyring(MemoryKeyring())
    filled()
    use_keyring(empty := MemoryKeyring())
    with pytest.raises(CredentialError, match="Its key is in the keyring"):
        TokenStore().unlock()
    assert empty.passwords == {}


@pytest.mark.parametrize("backend", [None, null.Keyring()])
def test_a_headless_machine_is_told_the_way(use_keyring, backend, monkeypatch, tmp_path):
    if backend:
        use_keyring(backend)
    with pytest.raises(CredentialError, match=r"no usable keyring.*COUNTERFOIL_TOKEN_KEY_FILE"):
        filled()

    (tmp_path / "key").write_bytes(f"\ufeff{TOKEN_KEY}\r\n".encode())
    monkeypatch.setenv("COUNTERFOIL_TOKEN_KEY_FILE", str(tmp_path / "key"))
    filled()
    monkeypatch.setenv("COUNTERFOIL_TOKEN_KEY", TOKEN_KEY)
    assert TokenStore().get("a") == "canary"


def test_a_password_is_not_a_key(monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_TOKEN_KEY", "hunter2")
    with pytest.raises(CredentialError, match="fewer than 32 characters"):
        filled()


def test_a_value_is_bound_to_its_name():
    store = filled()
    run_sql(store, "UPDATE entries SET name = 'b'")
    assert store.get("b") is None


@pytest.mark.parametrize(("version", "words"), [(2, "Upgrade"), (0, "not a token store")])
def test_a_file_of_another_format_is_left_alone(version, words):
    store = filled()
    run_sql(store, f"PRAGMA user_version = {version}")
    before = store.path.read_bytes()
    with pytest.raises(CredentialError, match=words):
        store.compare_and_set("a", "canary", None, None)
    assert store.path.read_bytes() == before


def test_a_damaged_file_is_named():
    store = filled()
    store.path.write_text("not a database at all")
    with pytest.raises(CredentialError, match=r"cannot use the token store .*tokens\.db"):
        store.get("a")
