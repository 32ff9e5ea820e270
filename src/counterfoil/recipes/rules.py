"""What a recipe says about one kind of call: how to read its reply, and where to look for it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec

from counterfoil.operations.evidence import Reading
from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.errors import ReadError
from counterfoil.recipes.expressions import Expression, Scope, reach

Way = Literal["before_after", "read_back", "stamp", "fence"]


class Look(msgspec.Struct, frozen=True, kw_only=True):
    """A `lookup`, `stamp` or `fence` table. `docs/recipes.md` explains each key."""

    way: Way
    tool: str
    arguments: Mapping[str, Any] = {}
    each: Expression | None = None
    place: Expression | None = None
    missing: Expression | None = None
    error: Expression | None = None
    complete: Expression | None = None
    tell: Expression | None = None

    records: Expression | None = None
    id: Expression | None = None
    match: Expression | None = None
    rising: bool = False
    page: int | None = None
    newest_first: bool = False

    state: Expression | None = None
    holds: Expression | None = None
    no_op_if_held: bool = False
    fenced: Expression | None = None

    argument: str = ""
    text: str = ""
    needs: str = ""

    @property
    def finds_only(self) -> bool:
        """It can show that a call took effect, but never that it did not."""
        return self.way != "fence" and (self.complete is None or self.complete.source == "`false`")

    def expressions(self) -> Iterator[Expression]:
        values = (*msgspec.structs.astuple(self), *self.arguments.values())
        return (value for value in values if isinstance(value, Expression))

    def stamp(self, arguments: Mapping[str, Any], key: str) -> dict[str, Any]:
        """The one argument that takes the key, with the key written in."""

        def written(value: Any, path: list[str]) -> Any:
            if type(value) not in (dict if path else str, type(None)):
                raise ReadError(f"'{self.argument}' is no text, so it cannot take the key")
            if not path:
                return self.text.replace("{key}", key).replace("{value}", value or "")
            return {**(value or {}), path[0]: written((value or {}).get(path[0]), path[1:])}

        name, *inner = self.argument.split(".")
        return {name: written(arguments.get(name), inner)}


class Rule(msgspec.Struct, frozen=True, kw_only=True):
    """The keys of one tool, or of one of its cases."""

    when: Expression | None = None
    define: Mapping[str, Expression] = {}
    reply: Mapping[Reading, Expression] = {}
    lookup: Look | None = None
    also: Look | None = None
    """A second lookup, which must agree with the first."""
    stamp: Look | None = None
    fence: Look | None = None
    why: str = ""

    def looks(self) -> list[Look]:
        return [look for look in (self.lookup, self.stamp, self.fence) if look is not None]

    def all_looks(self) -> list[Look]:
        return [*self.looks(), self.also] if self.also else self.looks()

    def applies_to(self, arguments: Mapping[str, Any]) -> bool:
        with suppress(ReadError):
            return self.when is None or Scope(self.define, arguments=arguments).holds(self.when)
        return False

    def read_reply(self, arguments: Mapping[str, Any], answer: ServerReply) -> Reading | None:
        """None leaves the reply to the rules for any server."""
        scope = Scope(self.define, arguments=arguments, answer=answer)
        readings: tuple[Reading, ...] = ("failed", "succeeded", "unknown")
        for reading in readings:
            with suppress(ReadError):
                if scope.holds(self.reply.get(reading)):
                    return reading
        return None

    def arguments_used(self) -> set[str]:
        """The names of the write's arguments that it reads. Raises for an unknown `$name`."""
        expressions = [*self.reply.values(), *([self.when] if self.when else [])]
        for look in self.all_looks():
            expressions += look.expressions()
        reached = (each for top in expressions for each in reach(top, self.define))
        stamped = (look.argument.partition(".")[0] for look in self.looks() if look.argument)
        return {name for each in reached for name in each.arguments}.union(stamped)
