"""An issuer's signing keys. Our own client fetches them, so proxies and authorities apply."""

import asyncio
import math
import time

import jwt

from counterfoil import rawjson
from counterfoil.wire.http import HttpError, single_request

FETCH_SECONDS = 10
COOLDOWN_SECONDS = 30
"""A token with an unknown key has the keys fetched again, but no more often than this."""
MAX_KEY_SET_BYTES = 1024 * 1024


class KeySet:
    def __init__(self, url: str, lifetime_seconds: float) -> None:
        self._url = url
        self._lifetime_seconds = lifetime_seconds
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = -math.inf
        self._fetching = asyncio.Lock()

    async def find(self, key_id: str | None) -> jwt.PyJWK | None:
        """Raises OSError if the keys are needed and cannot be fetched."""
        if self._is_due(key_id):
            async with asyncio.timeout(FETCH_SECONDS), self._fetching:
                if self._is_due(key_id):
                    self._keys, self._fetched_at = await self._fetch(), time.monotonic()
        return self._keys.get(key_id)

    def _is_due(self, key_id: str | None) -> bool:
        kept_seconds = self._lifetime_seconds if key_id in self._keys else COOLDOWN_SECONDS
        return time.monotonic() - self._fetched_at > kept_seconds

    async def _fetch(self) -> dict[str | None, jwt.PyJWK]:
        try:
            async with single_request("GET", self._url, {}) as response:
                if response.status != 200:
                    raise OSError(f"the issuer answered HTTP {response.status}")
                document = rawjson.loads(await response.start(MAX_KEY_SET_BYTES))
            keys = jwt.PyJWKSet.from_dict(document if isinstance(document, dict) else {}).keys
        except (HttpError, ValueError, jwt.PyJWTError) as error:
            raise OSError(str(error)) from None
        return {
            key.key_id: key for key in keys if key.key_id and key.public_key_use in (None, "sig")
        }
