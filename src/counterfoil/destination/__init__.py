"""The tool author's half: a key, a lookup and a fence in the author's own transaction."""

from counterfoil.destination.keys import AsyncKeys, Keys
from counterfoil.destination.rules import DestinationError, Finding, KeyFencedError, KeyReusedError

__all__ = ["AsyncKeys", "DestinationError", "Finding", "KeyFencedError", "KeyReusedError", "Keys"]
