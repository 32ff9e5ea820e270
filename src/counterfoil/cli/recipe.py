"""`counterfoil recipe`: the shipped recipes, and help with writing one."""

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import click

from counterfoil import rawjson
from counterfoil.app.assembly import build_server
from counterfoil.cli.exits import Exit
from counterfoil.cli.inert import inert
from counterfoil.cli.options import config_option, json_option, ledger_option, log_options
from counterfoil.cli.terminal import headings, plain, show, show_table
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import Config, load
from counterfoil.engine import LOCAL, Rehearsal, Server, rehearse
from counterfoil.ledger.opening import open_ledger
from counterfoil.recipes import drafting, shelf
from counterfoil.sources.interface import ListedTool


@click.group()
def recipe() -> None:
    """List, show, draft and test the recipes that settle lost calls."""


@recipe.command("list")
@json_option
def list_recipes(as_json: bool) -> None:
    """List the recipes that ship with counterfoil."""
    rows = []
    for name in shelf.names():
        each = shelf.shipped(name)
        with_lookup = sum(any(rule.lookup for rule in each.rules(tool)) for tool in each.tools)
        counts = {"writes": len(each.tools), "with_lookup": with_lookup}
        rows.append({"name": name, "title": each.title, "tested": each.tested, **counts})
    if as_json:
        click.echo(rawjson.dumps(rows))
        return
    cells = [
        (row["name"], row["tested"], f"{row['with_lookup']} of {row['writes']}", row["title"])
        for row in rows
    ]
    table = [list(map(plain, row)) for row in cells]
    show_table([headings("NAME", "TESTED", "LOOKUPS", "SERVER"), *table])


@recipe.command("show")
@click.argument("name")
def show_recipe(name: str) -> None:
    """Print a shipped recipe, to read or to start your own from."""
    click.echo(shelf.shipped(name).text.encode(), nl=False)


@recipe.command()
@config_option()
@click.argument("server")
@log_options("error")
def draft(config_files: tuple[Path, ...], server: str) -> None:
    """Print a first recipe for SERVER, made from its list of tools. It calls no tool."""

    async def text() -> str:
        async with _started(load(config_files, only=server), server) as (_, tools):
            return drafting.draft(
                server, [rawjson.loads(tool.definition) for tool in tools.values()]
            )

    click.echo(inert(asyncio.run(text()), keep_lines=True).encode(), nl=False)


@recipe.command()
@config_option()
@click.argument("server", required=False)
@ledger_option
@json_option
@log_options("error")
def test(
    config_files: tuple[Path, ...], server: str | None, ledger: str | None, as_json: bool
) -> None:
    """Look for the latest writes that the ledger knows were executed, and say which are missed.

    It calls only tools that read, and changes no operation.
    """
    results = asyncio.run(_test(load(config_files, only=server), server, ledger))
    if as_json:
        click.echo(rawjson.dumps(results))
    else:
        for name, rehearsals in results.items():
            _show_rehearsals(name, rehearsals)
    if any(each.result == "missed" for rehearsals in results.values() for each in rehearsals):
        sys.exit(Exit.FAILED)


async def _test(
    config: Config, only: str | None, location: str | None
) -> dict[str, list[Rehearsal]]:
    results = {}
    ledger = await open_ledger(location, create=False)
    try:
        for name in [only] if only else config.servers:
            async with _started(config, name) as (server, tools):
                if server.recipe(LOCAL) is None:
                    continue
                results[name] = await rehearse(ledger, server, tools, LOCAL)
    finally:
        await ledger.close()
    if not results:
        raise ConfigError(
            "There is no recipe to test. Write one with `counterfoil recipe draft`,"
            ' and name its file under "recipe" in the server\'s policy.'
        )
    return results


@asynccontextmanager
async def _started(
    config: Config, name: str
) -> AsyncIterator[tuple[Server, Mapping[str, ListedTool]]]:
    if name not in config.servers:
        cause = {**config.skipped, **config.broken}.get(name, "it belongs to another project")
        raise ConfigError(f"The server '{name}' cannot be started: {cause}.")
    server = build_server(config.servers[name], config)
    try:
        yield server, await server.source.discover(LOCAL)
    finally:
        await server.source.close()


def _show_rehearsals(server: str, rehearsals: list[Rehearsal]) -> None:
    if not rehearsals:
        show(plain(server, "bold"), ": the ledger has no executed write to try. Make a few first.")
        return
    counts = Counter(each.result for each in rehearsals)
    summary = ", ".join(f"{counts[result]} {result}" for result in ("found", "missed", "skipped"))
    show(plain(server, "bold"), f": {summary}")
    styles = {"found": "green", "missed": "red", "skipped": "dim"}
    rows = [
        [
            plain(each.result, styles[each.result]),
            *map(plain, (each.tool, each.operation, each.reason)),
        ]
        for each in rehearsals
    ]
    show_table(rows, indent=2)
