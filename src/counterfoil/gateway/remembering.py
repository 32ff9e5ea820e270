"""Keeps this run's first greeting and tool list for the next run."""

from counterfoil import rawjson
from counterfoil.app.assembly import Assembly
from counterfoil.gateway.directory import SERVER_INFO
from counterfoil.gateway.params import MAX_CALLERS, Members
from counterfoil.gateway.remembered import Asked, RememberedAnswers
from counterfoil.protocols.mcp.translation import result_for
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Caller
from counterfoil.wire.framing import on_one_line


class Remembering:
    """Later lists are not kept: a server that adds tools as it is used starts without them."""

    def __init__(self, assembly: Assembly, remembered: RememberedAnswers) -> None:
        self._assembly = assembly
        self._remembered = remembered
        self._kept: set[tuple[str, str, str | None, bytes]] = set()

    def keep(self, method: str, caller: Caller, result: object, *, is_whole: bool = True) -> None:
        kind = (method, _who(caller), caller.protocol_version, caller.capabilities)
        if kind in self._kept or len(self._kept) >= MAX_CALLERS:
            return
        if is_whole:
            self._kept.add(kind)
        body = result_for(caller.protocol_version, method, rawjson.dumps(result), SERVER_INFO)
        self._remembered.put(_asked(method, caller), on_one_line(body), self._assembly.config.files)

    def tools(self, caller: Caller) -> dict[str, Raw]:
        """The definitions that were kept, by name."""
        return tools_in(self._remembered.get(_asked("tools/list", caller)) or b"{}")


def tools_in(result: bytes) -> Members:
    definitions = rawjson.elements(rawjson.members(result).get("tools", b"[]"))
    return {rawjson.loads(rawjson.members(each)["name"]): each for each in definitions}


def _asked(method: str, caller: Caller) -> Asked:
    capabilities = rawjson.loads(caller.capabilities)
    return Asked(method, _who(caller), caller.protocol_version, capabilities)


def _who(caller: Caller) -> str:
    """Its groups bear on what it is shown."""
    return "\0".join([caller.principal, *sorted(caller.groups)])
