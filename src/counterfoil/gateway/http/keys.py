"""An issuer's signing keys. Our own client fetches them, so proxies and authorities apply."""

import asyncio
import math
import time
from collections.abc import Iterator
from typing import Any

import jwt

from counterfoil import rawjson
from counterfoil.wire.http import HttpError, single_request

FETCH_SECONDS = 10
COOLDOWN_SECONDS = 30
"""A token with an unknown key has the keys fetched again, but no more often than this."""
MAX_KEY_SET_BYTES = 1024 * 1024
RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")

_Keys = dict[str | None, dict[str, jwt.PyJWK]]
"""By `kid`, and then by algorithm."""


class KeySet:
    def __init__(self, url: str, lifetime_seconds: float) -> None:
        self._url = url
        self._lifetime_seconds = lifetime_seconds
        self._keys: _Keys = {}
        self._fetched_at = -math.inf
        self._fetching = asyncio.Lock()

    async def find(self, key_id: str | None, algorithm: object) -> jwt.PyJWK | None:
        """Raises OSError if the keys are needed and cannot be fetched."""
        if self._is_due(key_id):
            async with asyncio.timeout(FETCH_SECONDS), self._fetching:
                if self._is_due(key_id):
                    self._keys, self._fetched_at = await self._fetch(), time.monotonic()
        return self._named(key_id).get(str(algorithm))

    def _named(self, key_id: str | None) -> dict[str, jwt.PyJWK]:
        """An issuer with one key may leave its id out of the set, out of the token, or both."""
        if len(self._keys) == 1 and (key_id is None or None in self._keys):
            return next(iter(self._keys.values()))
        return self._keys.get(key_id, {})

    def _is_due(self, key_id: str | None) -> bool:
        kept_seconds = self._lifetime_seconds if self._named(key_id) else COOLDOWN_SECONDS
        return time.monotonic() - self._fetched_at > kept_seconds

    async def _fetch(self) -> _Keys:
        try:
            async with single_request("GET", self._url, {}) as response:
                if response.status != 200:
                    raise OSError(f"the issuer answered HTTP {response.status}")
                document = rawjson.loads(await response.start(MAX_KEY_SET_BYTES))
            usable = jwt.PyJWKSet([*_with_algorithms(document)]).keys
        except (HttpError, ValueError, jwt.PyJWTError) as error:
            raise OSError(str(error)) from None
        keys: _Keys = {}
        for key in usable:
            if key.public_key_use in (None, "sig"):
                keys.setdefault(key.key_id or None, {})[key.algorithm_name] = key
        return keys


def _with_algorithms(document: object) -> Iterator[dict[str, Any]]:
    """An RSA key that names no algorithm may sign with any. PyJWT would take it for RS256 alone."""
    listed = document.get("keys") if isinstance(document, dict) else None
    for key in listed if isinstance(listed, list) else ():
        if isinstance(key, dict) and key.get("kty") == "RSA" and not key.get("alg"):
            yield from (key | {"alg": algorithm} for algorithm in RSA_ALGORITHMS)
        elif isinstance(key, dict):
            yield key
