"""Which of this process's environment variables give access to its PostgreSQL ledger."""

import os

credential_variables: set[str] = set()
"""For each ledger that this process has opened. Servers that it starts do not inherit them."""

# What libpq reads to sign in, each with the URL's parameter that takes its place.
_LIBPQ = {
    "PGPASSWORD": "password",
    "PGPASSFILE": "password",
    "PGSSLKEY": "sslkey",
    "PGSSLCERT": "sslcert",
}


def note_credentials(url: str) -> None:
    """Where the URL has a password of its own, a different `PGPASSWORD` is not the ledger's."""
    from psycopg.conninfo import conninfo_to_dict

    given = conninfo_to_dict(url)
    for variable, parameter in _LIBPQ.items():
        if given.get(parameter) in (None, os.environ.get(variable)):
            credential_variables.add(variable)
    if "service" in given or "PGSERVICE" in os.environ:
        credential_variables.update(("PGSERVICE", "PGSERVICEFILE"))
    if "password" in given:
        credential_variables.update(name for name, value in os.environ.items() if value == url)
