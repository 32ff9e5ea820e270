"""What is done before a write is sent, so that its recipe can look for it afterwards."""

from counterfoil import rawjson
from counterfoil.engine.calls import Call
from counterfoil.engine.guides import Guide
from counterfoil.engine.reads import Reader
from counterfoil.operations.evidence import Evidence, storable
from counterfoil.operations.operation import Operation


class SearchPlan:
    def __init__(self, guide: Guide, call: Call, operation: Operation) -> None:
        self._search = search = guide.search(call.arguments, operation.id)
        self._recipe = None if guide.recipe is None else guide.recipe.name
        self._seen: bytes | str | None = None
        # A later round of input compares with what was seen before the first.
        self._is_noted = operation.attempts > 0
        self.reads_first = search is not None and search.reads_before and not self._is_noted

    def stamp(self, arguments: bytes | None) -> bytes | None:
        """The arguments to send. They change only if the policy turns on a stamp or a fence."""
        if self._search is None or not self._search.changes:
            return arguments
        return rawjson.dumps({**rawjson.members(arguments or b"{}"), **self._search.changes})

    async def read_before(self, reader: Reader) -> None:
        from counterfoil.engine.searches import read_before

        if self._search is not None:
            self._seen = await read_before(reader, self._search)

    def note_on(self, intent: Evidence) -> bytes | None:
        """Say on the first intent how the call can be looked for. Returns its payload."""
        was_noted, self._is_noted = self._is_noted, True
        if was_noted or self._search is None:
            return None
        if isinstance(self._seen, str):
            intent.detail = storable(self._seen)
            return None
        intent.basis, intent.recipe = self._search.look.way, self._recipe
        intent.finds_only = self._search.look.finds_only
        return self._seen
