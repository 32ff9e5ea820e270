"""Turns a bearer token into a principal. No token is kept, logged or put into an error."""

import logging
import time
from hashlib import sha256
from typing import Any

from counterfoil.config.model import HttpOptions, JwtOptions
from counterfoil.engine import LOCAL
from counterfoil.errors import CounterfoilError
from counterfoil.operations.access import JWT_PREFIX
from counterfoil.sources.interface import Caller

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
        self.tells_apart = options.jwt is not None or len(options.tokens) > 1
        # Looking up a digest takes a time that says nothing about the token.
        self._static = {
            _digest(token.encode()): Caller(principal=name, among_others=self.tells_apart)
            for name, token in options.tokens.items()
        }
        self._verifier = _JwtVerifier(options.jwt) if options.jwt else None
        self._verified: dict[bytes, tuple[Caller, float]] = {}
        self.required = bool(self._static or self._verifier)

    async def bearer(self, authorization: bytes | None) -> Caller:
        """The caller, as far as its token says who it is."""
        if not self.required:
            return LOCAL
        scheme, _, token = (authorization or b"").partition(b" ")
        if scheme.lower() != b"bearer" or not (token := token.strip()):
            raise NotAuthenticatedError("Send a token in the header Authorization: Bearer TOKEN.")
        digest = _digest(token)
        if bearer := self._static.get(digest):
            return bearer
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

    async def verify(self, token: bytes) -> tuple[Caller, float]:
        """The bearer, and the time at which to check again."""
        import jwt

        try:
            header = jwt.get_unverified_header(token)
            key = await self._keys.find(header.get("kid"), header.get("alg"))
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
        groups = _groups(claims, self._options.groups_claim)
        bearer = Caller(principal=JWT_PREFIX + name, among_others=True, groups=groups)
        return bearer, min(float(claims["exp"]), time.time() + RECHECK_SECONDS)


def _groups(claims: dict[str, Any], claim: str | None) -> frozenset[str]:
    """A claim's name may hold dots, as a URL does. Otherwise they lead into an object."""
    if claim is None:
        return frozenset()
    found: object = claims
    for step in [claim] if claim in claims else claim.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    groups = [] if found is None else found if isinstance(found, list) else [found]
    if not all(isinstance(group, str) for group in groups):
        raise NotAuthenticatedError(f"The JWT's {claim!r} claim is not a list of names.")
    return frozenset(map(str, groups))


def _digest(token: bytes) -> bytes:
    return sha256(token).digest()
