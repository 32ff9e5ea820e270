"""Starting policies for well-known servers. `wrap` writes them out; none applies unseen."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

# One statement that calls no function but count(*), and has no INTO, lock or sequence. The words
# are matched without boundaries, because `select 1into t` parses. What it misses stays a write.
PLAIN_SELECT = (
    r"\s*select\s(?!.*(?:into|lock|next|for\s))"
    r"(?:(?<=\s)count\(\*\)|[\w\s.,*=<>!'%+-])*+;?\s*"
)


class Preset(msgspec.Struct, frozen=True):
    kind: str
    reason: str
    """Written above the policy, as a comment."""
    packages: tuple[str, ...]
    tools: Mapping[str, Mapping[str, Any]]


def _sql(packages: tuple[str, ...], tool: str, argument: str, *reads: str) -> Preset:
    rule = {"argument": argument, "matches": PLAIN_SELECT, "effect": "read"}
    return Preset(
        "SQL",
        "A SELECT with no function is a read. Remove this if a view writes.",
        packages,
        {tool: {"effect_when": [rule]}, **{name: {"effect": "read"} for name in reads}},
    )


_PRESETS = (
    Preset(
        "browser",
        "The same click is new on another page, so repeats run.",
        (
            "@playwright/mcp",
            "playwright-mcp",
            "mcp/playwright",
            "@executeautomation/playwright-mcp-server",
            "@modelcontextprotocol/server-puppeteer",
            "@browsermcp/mcp",
            "chrome-devtools-mcp",
        ),
        {"*": {"on_repeat": "run", "on_stop": "detach"}},
    ),
    Preset(
        "shell",
        "A repeat of a stopped command runs after one warning.",
        (
            "@wonderwhy-er/desktop-commander",
            "cli-mcp-server",
            "iterm-mcp",
            "mcp-server-commands",
            "mcp-shell-server",
        ),
        {"*": {"on_repeat": "warn"}},
    ),
    _sql(("@modelcontextprotocol/server-postgres",), "query", "sql"),
    _sql(("postgres-mcp",), "execute_sql", "sql", "list_schemas", "list_objects"),
    _sql(("@benborla29/mcp-server-mysql",), "mysql_query", "sql"),
    _sql(("mcp-server-sqlite",), "read_query", "query", "list_tables"),
)


def preset_for(words: Sequence[object]) -> Preset | None:
    """The preset of the package that a command line runs.

    A package counts as a whole word, or inside `node_modules` or `bin`. A folder of its name that
    is given to another server does not.
    """
    line = "\n".join(str(word).replace("\\", "/") for word in words)
    for preset in _PRESETS:
        package = "|".join(map(re.escape, preset.packages))
        whole = rf"(^|/\.?bin/)({package})($|[@=:]|\.(exe|cmd)$)|/node_modules/({package})/"
        if re.search(whole, line, re.MULTILINE):
            return preset
    return None
