"""What sources share whose tools are declared to us: no listing, no tasks and no restarts."""

from collections.abc import Mapping

from counterfoil.sources.interface import Caller, Reply, SourceError, Tool


class DeclaredSource:
    _tools: Mapping[str, Tool]

    def snapshot(self, caller: Caller) -> Mapping[str, Tool]:
        return self._tools

    async def discover(self, caller: Caller) -> Mapping[str, Tool]:
        return self._tools

    async def poll_task(self, task_id: str, caller: Caller) -> Reply | float:
        raise SourceError("functions and a host's tools start no tasks")

    def take_restart_notice(self, caller: Caller) -> bool:
        return False
