"""Finds the key of the token store. The keyring holds that key and never a token."""

import os
import secrets
from pathlib import Path

from counterfoil.credentials.interface import CredentialError

KEY_VARIABLE = "COUNTERFOIL_TOKEN_KEY"
KEY_FILE_VARIABLE = "COUNTERFOIL_TOKEN_KEY_FILE"

_KEYRING_SERVICE = "counterfoil"
# The key is not stretched, so it has to be random text and not a password.
_MIN_KEY_CHARACTERS = 32
_HEADLESS = (
    f"set {KEY_VARIABLE} to a random key (the output of `openssl rand -hex 32`), "
    f"or {KEY_FILE_VARIABLE} to a file that holds one"
)


def given_key() -> str | None:
    """The key that the environment names, which takes the keyring's place."""
    if key := os.environ.get(KEY_VARIABLE):
        return _checked(key, KEY_VARIABLE)
    if path := os.environ.get(KEY_FILE_VARIABLE):
        try:
            return _checked(Path(path).expanduser().read_text("utf-8-sig"), path)
        except (OSError, UnicodeError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise CredentialError(
                f"cannot read the file that {KEY_FILE_VARIABLE} names: {why}"
            ) from None
    return None


def keyring_key(store_id: str) -> str | None:
    """The key of a store, if there is a keyring that opens and has it."""
    import keyring

    try:
        return keyring.get_password(_KEYRING_SERVICE, store_id)
    except Exception:  # Each backend raises errors of its own.
        return None


def new_keyring_key(store_id: str) -> str:
    import keyring

    key = secrets.token_hex(32)
    try:
        keyring.set_password(_KEYRING_SERVICE, store_id, key)
    except Exception as error:
        raise _no_keyring(type(error).__name__) from None
    if keyring_key(store_id) != key:
        raise _no_keyring("it keeps nothing")
    return key


def _no_keyring(why: str) -> CredentialError:
    return CredentialError(
        f"tokens are stored encrypted, and there is no usable keyring for the key ({why}). "
        f"Unlock the keyring, or {_HEADLESS}"
    )


def _checked(text: str, place: str) -> str:
    key = text.strip()
    if len(key) < _MIN_KEY_CHARACTERS:
        raise CredentialError(
            f"the key in {place} has fewer than {_MIN_KEY_CHARACTERS} characters; {_HEADLESS}"
        )
    return key
