"""Which ledger a gateway opens when a client starts it from an entry."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise, takewhile
from pathlib import Path

from counterfoil.clients import ClientProfile
from counterfoil.clients.files import existing
from counterfoil.config.documents import Place
from counterfoil.config.entries import command_words, forwarded_names, read_env_file, variables_of
from counterfoil.config.errors import MissingInputError
from counterfoil.config.variables import Variables
from counterfoil.config.wrap.own_variables import LEDGER_VARIABLES
from counterfoil.ledger.opening import default_location, file_of, is_postgres, resolve_location


def normal_location(location: str, directory: Path) -> str:
    """The same text for every way to name one file."""
    return location if is_postgres(location) else os.path.realpath(directory / file_of(location))


def ledger_of_entry(entry: Place, profile: ClientProfile, variables: Variables) -> str | None:
    """If the client was started from this shell. None if only its editor knows."""
    try:
        named = _option(entry, variables)
        given = _variables_given(entry, profile, variables)
    except MissingInputError:
        return None
    with _in_place_of_ours(given):
        location = resolve_location(named)
        if profile.redirected_ledger and location == default_location():
            redirected = existing([profile.redirected_ledger], variables.directory)
            location = str(next(redirected, location))
    cwd = variables.path(entry["cwd"]) if entry["cwd"].value else variables.directory
    return normal_location(location, cwd)


def _option(entry: Place, variables: Variables) -> str | None:
    named = None
    for before, word in pairwise(takewhile(lambda w: w.value != "--", command_words(entry))):
        if before.value == "--ledger" or str(word.value).startswith("--ledger="):
            named = variables.text(word).removeprefix("--ledger=")
    return named


def _variables_given(entry: Place, profile: ClientProfile, variables: Variables) -> dict[str, str]:
    passed = forwarded_names(entry) if profile.passes_variables == "listed" else LEDGER_VARIABLES
    inherited = passed if profile.has_shells_variables else ()
    given = {name: os.environ[name] for name in inherited if name in os.environ}
    given |= read_env_file(entry, variables)
    for name in LEDGER_VARIABLES:
        if (place := variables_of(entry)[name]).given:
            given[name] = variables.text(place)
    return given


@contextmanager
def _in_place_of_ours(given: Mapping[str, str]) -> Iterator[None]:
    """platformdirs reads no environment but that of this process."""
    ours = {name: os.environ.pop(name) for name in LEDGER_VARIABLES if name in os.environ}
    os.environ.update({name: given[name] for name in LEDGER_VARIABLES if name in given})
    try:
        yield
    finally:
        for name in LEDGER_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(ours)
