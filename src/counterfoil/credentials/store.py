"""Keeps OAuth state in one private SQLite file that processes share.

Every value is encrypted and bound to its name. Names are digests, so whether a login exists can
be asked without the key. Nothing is read or written with a key that is not the store's own.
All methods block: call them in a thread.
"""

import hashlib
import json
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import apsw

from counterfoil.credentials import keys
from counterfoil.credentials.interface import CredentialError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

LOCATION_VARIABLE = "COUNTERFOIL_TOKEN_STORE"
FORMAT_VERSION = 1

# A transaction here is one small write; only a keyring's unlock prompt holds one for longer.
_BUSY_TIMEOUT_MS = 8_000
_NONCE_BYTES = 12
_KEY_CHECK = "key check"
_SCHEMA = f"""
    CREATE TABLE store (id TEXT NOT NULL, key_in_keyring INTEGER NOT NULL, key_check BLOB NOT NULL);
    CREATE TABLE entries (name TEXT PRIMARY KEY, value BLOB NOT NULL, expires_at REAL);
    PRAGMA user_version = {FORMAT_VERSION};
"""
_SELECT = "SELECT value FROM entries WHERE name = ? AND (expires_at IS NULL OR expires_at > ?)"


def login_name(principal: str, account: str, url: str) -> str:
    """The name under which one account's tokens for one server are kept."""
    return "tokens/" + hashlib.sha256(json.dumps([principal, account, url]).encode()).hexdigest()


class TokenStore:
    """The file is made by the first `unlock` or write, and never by a read."""

    def __init__(self, path: Path | None = None) -> None:
        self._given_path = path
        self._cipher: tuple[str, AESGCM] | None = None
        self._unlocking = threading.Lock()

    @property
    def path(self) -> Path:
        if chosen := self._given_path or os.environ.get(LOCATION_VARIABLE):
            return Path(chosen).expanduser()
        from platformdirs import user_data_dir

        return Path(user_data_dir("counterfoil", appauthor=False)) / "tokens.db"

    def stamp(self) -> tuple[int, int] | None:
        """Differs after any write, by any process. None if there is no store."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

    def holds(self, name: str) -> bool:
        if self.stamp() is None:
            return False
        with self._open() as db:
            return self._is_set_up(db) and db.execute(_SELECT, (name, time.time())).get is not None

    def unlock(self) -> None:
        """Check the key, making the store if there is none."""
        with self._open() as db:
            self._cipher_of(db)

    def get(self, name: str) -> str | None:
        if self.stamp() is None:
            return None
        with self._open() as db:
            return self._read(db, self._cipher_of(db), name) if self._is_set_up(db) else None

    def compare_and_set(
        self, name: str, expected: str | None, value: str | None, ttl_s: float | None
    ) -> bool:
        """Store `value`, or delete with None, if `get` would return `expected`."""
        with self._open() as db:
            cipher = self._cipher_of(db)
            with _writing(db):
                if self._read(db, cipher, name) != expected:
                    return False
                now = time.time()
                db.execute("DELETE FROM entries WHERE name = ? OR expires_at <= ?", (name, now))
                if value is not None:
                    row = name, _seal(cipher, name, value), None if ttl_s is None else now + ttl_s
                    db.execute("INSERT INTO entries VALUES (?, ?, ?)", row)
                return True

    @contextmanager
    def _open(self) -> Iterator[apsw.Connection]:
        path = self.path
        try:
            _create_private(path)
            with closing(apsw.Connection(str(path))) as db:
                db.set_busy_timeout(_BUSY_TIMEOUT_MS)
                db.pragma("secure_delete", 1)
                yield db
        except (OSError, apsw.Error) as error:
            why = error.strerror if isinstance(error, OSError) else error
            raise CredentialError(
                f"cannot use the token store {path}: {why}. "
                f"Repair or move it, or set {LOCATION_VARIABLE} to another file"
            ) from None

    def _is_set_up(self, db: apsw.Connection) -> bool:
        version, tables = db.execute(
            "SELECT user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version"
        ).get
        if version > FORMAT_VERSION:
            raise CredentialError(
                f"the token store {self.path} has format {version}, and this counterfoil reads "
                f"format {FORMAT_VERSION}. Upgrade counterfoil"
            )
        if tables and not version:
            raise CredentialError(f"{self.path} is another program's database, not a token store")
        return bool(version)

    def _cipher_of(self, db: apsw.Connection) -> "AESGCM":
        with self._unlocking:
            if not self._is_set_up(db):
                self._set_up(db)
            store_id, in_keyring, check = db.execute("SELECT * FROM store").get
            if self._cipher is None or self._cipher[0] != store_id:
                self._cipher = store_id, self._check_key(store_id, in_keyring, check)
            return self._cipher[1]

    def _set_up(self, db: apsw.Connection) -> None:
        with _writing(db):
            if self._is_set_up(db):  # Another process was first.
                return
            store_id = f"token-store-{secrets.token_hex(8)}"
            given = keys.given_key()
            cipher = _derive(given or keys.new_keyring_key(store_id), store_id)
            db.execute(_SCHEMA)
            row = store_id, given is None, _seal(cipher, _KEY_CHECK, "")
            db.execute("INSERT INTO store VALUES (?, ?, ?)", row)

    def _check_key(self, store_id: str, in_keyring: bool, check: bytes) -> "AESGCM":
        key = keys.given_key() or (keys.keyring_key(store_id) if in_keyring else None)
        if key is not None and _unseal(cipher := _derive(key, store_id), _KEY_CHECK, check) == "":
            return cipher
        variables = f"{keys.KEY_VARIABLE} or {keys.KEY_FILE_VARIABLE}"
        fix = (
            f"Its key is in the keyring: unlock that, and do not set {variables}"
            if in_keyring
            else f"Set {variables} to the key that it was made with"
        )
        raise CredentialError(
            f"the key for the token store {self.path} is {'wrong' if key else 'missing'}. {fix}. "
            "Nothing was changed. If the key is lost, delete that file and connect again"
        )

    def _read(self, db: apsw.Connection, cipher: "AESGCM", name: str) -> str | None:
        """A damaged value reads as absent, so that connecting again replaces it."""
        sealed = db.execute(_SELECT, (name, time.time())).get
        return None if sealed is None else _unseal(cipher, name, sealed)


_creating = threading.Lock()


def _create_private(path: Path) -> None:
    # Closing a descriptor drops this process's locks on the file, so never open one that exists.
    with _creating:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)


@contextmanager
def _writing(db: apsw.Connection) -> Iterator[None]:
    """After an error the transaction stays open, and closing the connection rolls it back."""
    db.execute("BEGIN IMMEDIATE")
    yield
    db.execute("COMMIT")


def _derive(key: str, store_id: str) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    derivation = HKDF(SHA256(), length=32, salt=store_id.encode(), info=b"counterfoil token store")
    return AESGCM(derivation.derive(key.encode(errors="surrogateescape")))


def _seal(cipher: "AESGCM", name: str, value: str) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, value.encode(), name.encode())


def _unseal(cipher: "AESGCM", name: str, sealed: bytes) -> str | None:
    from cryptography.exceptions import InvalidTag

    try:
        return cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], name.encode()).decode()
    except (InvalidTag, ValueError):
        return None
