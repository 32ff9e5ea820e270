"""A recipe that cannot be used, and a read that shows nothing."""

from counterfoil.errors import CounterfoilError


class RecipeError(CounterfoilError, ValueError):
    """A mistake in a recipe. The message names its file, its key and the fix."""


class ReadError(CounterfoilError):
    """A read failed, or is not what the recipe expects. The message quotes no data."""
