"""Model providers: where they are, what each API is sent, and the clients that carry it."""

from counterfoil.sessions.providers.clients import Models
from counterfoil.sessions.providers.endpoints import (
    check_provider,
    endpoint_of,
    merge_headers,
    model_from_environment,
    provider_from_environment,
)

__all__ = [
    "Models",
    "check_provider",
    "endpoint_of",
    "merge_headers",
    "model_from_environment",
    "provider_from_environment",
]
