"""Turns a bearer token into a principal. No token is kept, logged or put into an error."""

import logging
import time
from hashlib import sha256

from counterfoil.config.model import HttpOptions, JwtOptions
from counterfoil.engine import LOCAL
from counterfoil.errors import CounterfoilError

logger = logging.getLogger(__name__)

ALGORITHMS = (
    "RS256",
    "RS384",
    "RS512",
    "PS256",
    "PS384",
    "PS512",
    "ES256",
    "ES384",
    "ES512",
    "EdDSA",
)
"""Public-key algorithms only: with HMAC, whoever can read the key set could sign."""
CLOCK_SKEW_SECONDS = 30
RECHECK_SECONDS = 300
"""How long a verified JWT is trusted unchecked, and so how long a withdrawn key may live on."""
MAX_VERIFIED = 10_000


class NotAuthenticatedError(CounterfoilError):
    """The request has no token, or one that we do not accept."""


class KeysUnavailableError(CounterfoilError):
    """The issuer's keys could not be fetched, so nothing is known about the token."""


class Authenticator:
    """Static tokens and JWTs. With neither configured, everyone is the local user."""

    def __init__(self, options: HttpOptions) -> None:
        # Looking up a digest takes a time that says nothing about the token.
        self._static = {_digest(token.encode()): name for name, token in options.tokens.items()}
        self._verifier = _JwtVerifier(options.jwt) if options.jwt else None
        self._verified: dict[bytes, tuple[str, float]] = {}
        self.required = bool(self._static or self._verifier)

    async def principal(self, authorization: bytes | None) -> str:
        if not self.required:
            return LOCAL.principal
        scheme, _, token = (authorization or b"").partition(b" ")
        if scheme.lower() != b"bearer" or not (token := token.strip()):
            raise NotAuthenticatedError("Send a token in the header Authorization: Bearer TOKEN.")
        digest = _digest(token)
        if principal := self._static.get(digest):
            return principal
        if self._verifier is None or token.count(b".") != 2:
            raise NotAuthenticatedError("The token is not one that this gateway knows.")
        verified = self._verified.get(digest)
        if verified is None or verified[1] <= time.time():
            verified = await self._verifier.verify(token)
            if len(self._verified) >= MAX_VERIFIED:
                self._verified.clear()
            self._verified[digest] = verified
        return verified[0]


class _JwtVerifier:
    def __init__(self, options: JwtOptions) -> None:
        from counterfoil.gateway.http.keys import KeySet

        self._options = options
        self._keys = KeySet(options.jwks_url, RECHECK_SECONDS)

    async def verify(self, token: bytes) -> tuple[str, float]:
        """The principal, and the time at which to check again."""
        import jwt

        try:
            key = await self._keys.find(jwt.get_unverified_header(token).get("kid"))
            if key is None:
                raise NotAuthenticatedError("The JWT is signed with a key that its issuer lacks.")
            claims = jwt.decode(
                token,
                key,
                algorithms=ALGORITHMS,
                issuer=self._options.issuer,
                audience=self._options.audience,
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "iss", "aud"]},
            )
        except OSError as error:
            logger.warning("The keys at counterfoil.http.jwt.jwks_url cannot be read: %r", error)
            raise KeysUnavailableError("The issuer's keys cannot be fetched. Try again.") from None
        except (jwt.PyJWTError, ValueError) as error:
            # PyJWT's own messages may quote the token's header.
            raise NotAuthenticatedError(f"The JWT was refused ({type(error).__name__}).") from None
        name = claims.get(self._options.principal_claim)
        if not isinstance(name, str) or not name or not name.isprintable():
            raise NotAuthenticatedError(f"The JWT has no {self._options.principal_claim!r} claim.")
        # The prefix keeps an issuer from naming the local user or the holder of a static token.
        return f"jwt:{name}", min(float(claims["exp"]), time.time() + RECHECK_SECONDS)


def _digest(token: bytes) -> bytes:
    return sha256(token).digest()
