"""The variables that a gateway needs for itself, where its client would not pass them on.

Without them it would use another ledger than the user's shell, or miss the proxy and the
certificates with which the client itself reached a URL. The server does not get them.
"""

import re
from collections.abc import Collection, Sequence

from counterfoil.clients import ClientProfile
from counterfoil.config.documents import Place
from counterfoil.config.wrap.editors import Editor
from counterfoil.credentials.keys import KEY_FILE_VARIABLE, KEY_VARIABLE
from counterfoil.credentials.store import LOCATION_VARIABLE
from counterfoil.wire.network import AUTHORITY_VARIABLES

_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
LEDGER_VARIABLES = ("COUNTERFOIL_LEDGER", "XDG_DATA_HOME")
_FOR_A_URL = (
    *(*_PROXIES, *map(str.lower, _PROXIES)),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", *AUTHORITY_VARIABLES),
    *("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),  # the keyring
    *(KEY_VARIABLE, KEY_FILE_VARIABLE, LOCATION_VARIABLE),
)
# A proxy's URL looks secret if it has a password in it.
_MAY_LOOK_SECRET = re.compile("CERT|TOKEN|(HTTP|HTTPS|ALL)_PROXY", re.IGNORECASE)


def missing_variables(
    profile: ClientProfile, present: Collection[str], *, is_remote: bool
) -> tuple[str, ...]:
    names = (*LEDGER_VARIABLES, *(_FOR_A_URL if is_remote else ()))
    if profile.passes_variables == "unless secret":
        names = tuple(filter(_MAY_LOOK_SECRET.search, names))
    elif profile.passes_variables == "all":
        names = ()
    return tuple(name for name in names if name not in present)


def pass_on(editor: Editor, profile: ClientProfile, names: Sequence[str], listed: bool) -> None:
    """`listed` says whether the entry has `env_vars` by now."""
    if profile.passes_variables == "unless secret":
        for name in names:
            editor.put(["env", name], f"${{{name}:-}}")
    elif names and listed:
        editor.prepend("env_vars", names)
    elif names:
        editor.put(["env_vars"], list(names), after="args")


def take_back(editor: Editor, entry: Place, names: Collection[str]) -> None:
    """From a local entry. A remote one loses all its variables."""
    listed = entry["env_vars"].value or []
    kept = [item for item in listed if item not in names]
    count = len(listed) - len(kept)
    if count and not kept:
        editor.remove(["env_vars"])
    elif count and listed[count:] == kept:
        editor.drop_first("env_vars", count)
    elif count:
        editor.put(["env_vars"], kept)
