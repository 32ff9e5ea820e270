"""Turns a framework's absence into advice."""

from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil.errors import CounterfoilError


class MissingExtraError(CounterfoilError, ImportError):
    """An adapter was imported without its framework."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"This adapter cannot import its framework ({error}). "
            f"Install it with: pip install 'counterfoil[{extra}]'",
            name=error.name,
        ) from error
