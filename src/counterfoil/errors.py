"""The root of every error that counterfoil raises on purpose."""


class CounterfoilError(Exception):
    """An expected failure. Its message names the cause and the fix, and holds no secret."""
