"""The revisions of MCP that counterfoil speaks, and which era each belongs to."""

LEGACY_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_VERSIONS = ("2026-07-28",)
LATEST_LEGACY = LEGACY_VERSIONS[-1]
LATEST_MODERN = MODERN_VERSIONS[-1]


def is_modern(version: str | None) -> bool:
    """Whether a revision is stateless. Revisions are dates, so they sort as text."""
    return version is not None and version >= MODERN_VERSIONS[0]


def negotiate_legacy(requested: object) -> str:
    """The revision with which to answer an `initialize` that asks for `requested`."""
    return str(requested) if requested in LEGACY_VERSIONS else LATEST_LEGACY
