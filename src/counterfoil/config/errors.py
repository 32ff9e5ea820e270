"""The errors for a config that cannot be used."""

from counterfoil.errors import CounterfoilError


class ConfigError(CounterfoilError):
    """Names the file, the place and the fix. It quotes no value that may be secret."""


class MissingInputError(ConfigError):
    """An entry needs a value that a person typed into an editor."""

    def __init__(self, message: str, variable: str) -> None:
        super().__init__(message)
        self.variable = variable
