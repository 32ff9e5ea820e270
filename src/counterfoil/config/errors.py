"""The error for a config that cannot be used."""

from counterfoil.errors import CounterfoilError


class ConfigError(CounterfoilError):
    """Names the file, the place and the fix. It quotes no value that may be secret."""
