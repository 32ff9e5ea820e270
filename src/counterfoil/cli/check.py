"""`counterfoil check`: what a config says, how each tool is treated, and what is wrong."""

import asyncio
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import click
import msgspec
from rich.text import Text

from counterfoil import rawjson
from counterfoil.app.assembly import build_server
from counterfoil.cli.exits import Exit
from counterfoil.cli.loop import run_loop
from counterfoil.cli.options import config_option, json_option, log_options, starting_options
from counterfoil.cli.terminal import headings, plain, show, show_table
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import Config, load
from counterfoil.config.model import ServerConfig
from counterfoil.config.review import Finding, review, review_access, settling
from counterfoil.engine import LOCAL, Guide, Server, Treatment
from counterfoil.operations.access import Access
from counterfoil.operations.policy import Effect
from counterfoil.recipes.shelf import TESTED_WITH
from counterfoil.sources.interface import SourceError
from counterfoil.sources.mcp.endpoints import HttpEndpoint

_STYLES = {
    "ok": "green",
    "failed": "red",
    "broken": "red",
    "error": "red",
    "warning": "yellow",
    "suggestion": "cyan",
    "read": "green",
    "idempotent": "green",
    "keyed": "cyan",
}


class ToolReport(msgspec.Struct):
    name: str
    effect: Effect
    hidden: bool
    remarks: list[str]
    settled: str
    """How a call whose reply is lost would be settled. Empty for a read."""


class ServerReport(msgspec.Struct):
    name: str
    status: Literal["ok", "read", "failed", "broken", "skipped"]
    transport: str | None = None
    target: str | None = None
    """The program or the URL's origin. Arguments and paths may be secret."""
    reason: str | None = None
    tools: list[ToolReport] = []
    recipe: str | None = None
    recipe_remarks: list[str] = []


class ConfigReport(msgspec.Struct):
    ok: bool = True
    files: list[str] = []
    servers: list[ServerReport] = []
    findings: list[Finding] = []


@click.command()
@config_option()
@click.option("--server", metavar="NAME", help="Check only this server.")
@starting_options
@json_option
@log_options("error")
def check(
    config_files: tuple[Path, ...],
    server: str | None,
    no_start: bool,
    timeout: float,
    as_json: bool,
) -> None:
    """Show what a config says, how each tool is treated, and what is wrong.

    It starts each server to list its tools, calls none, and opens no ledger.
    """
    try:
        config = load(config_files, only=server)
    except ConfigError as error:
        if as_json:
            click.echo(
                rawjson.dumps(ConfigReport(ok=False, findings=[Finding("error", str(error))]))
            )
        raise
    report = run_loop(examine(config, None if no_start else timeout))
    if as_json:
        click.echo(rawjson.dumps(report))
    else:
        _show_report(report)
    if not report.ok:
        sys.exit(Exit.FAILED)


async def examine(config: Config, timeout_s: float | None) -> ConfigReport:
    """With no timeout, no server is started."""
    report = ConfigReport(files=[str(file) for file in config.files])
    examining = (_examine_server(server, config, timeout_s) for server in config.servers.values())
    for examined, findings in await asyncio.gather(*examining):
        report.servers.append(examined)
        report.findings += findings
    for name, cause in config.broken.items():
        report.servers.append(ServerReport(name, "broken"))
        report.findings.append(Finding("error", cause, name))
    report.servers += [ServerReport(n, "skipped", reason=why) for n, why in config.skipped.items()]
    report.findings += [Finding("warning", note) for note in config.notes]
    if not report.servers and config.options.connectors is None:
        report.findings.append(Finding("warning", "there are no servers in these files"))
    report.ok = all(finding.level != "error" for finding in report.findings)
    return report


async def _examine_server(
    wanted: ServerConfig, config: Config, timeout_s: float | None
) -> tuple[ServerReport, list[Finding]]:
    endpoint = wanted.endpoint
    transport = endpoint.transport if isinstance(endpoint, HttpEndpoint) else "stdio"
    report = ServerReport(wanted.name, "read", transport, endpoint.label)
    server = build_server(wanted, config)
    if timeout_s is None:
        _note_recipe(report, server)
        return report, []
    try:
        async with asyncio.timeout(timeout_s):
            tools = await server.source.discover(LOCAL)
    except TimeoutError:
        cause = f"it did not list its tools within {timeout_s:g} s. Try a longer --timeout"
    except SourceError as error:
        cause = f"{error}\n{error.hint}" if error.hint else str(error)
    else:
        report.status = "ok"
        _note_recipe(report, server)
        for name, tool in tools.items():
            treatment, guide = server.treatment_of(name, tool), server.guide(name, LOCAL)
            remarks, hidden = list(_remarks(treatment, guide)), treatment.policy.hide
            settled = "" if hidden else settling(guide)
            report.tools.append(ToolReport(name, treatment.effect, hidden, remarks, settled))
        access = review_access(config.options.access or Access(), server.name, tools)
        return report, [*review(server, tools), *access]
    finally:
        await server.source.close()
    report.status = "failed"
    return report, [Finding("error", cause, wanted.name)]


def _note_recipe(report: ServerReport, server: Server) -> None:
    if (recipe := server.recipe(LOCAL)) is not None:
        report.recipe = recipe.name
        report.recipe_remarks = [recipe.title, TESTED_WITH[recipe.tested]]
        if recipe.resends:
            report.recipe_remarks.append("this server may itself send a call twice")


def _remarks(treatment: Treatment, guide: Guide) -> Iterator[str]:
    policy = treatment.policy
    if policy.hide:
        yield "hidden"
        return
    if treatment.on_servers_word:
        yield "on the server's word"
    elif treatment.read_only_hint:
        yield "says it only reads: never held, never resent"
    elif guide.only_reads:
        yield "changes nothing, by its recipe: never held, never resent"
    elif guide.treatment.policy.on_repeat != policy.on_repeat:
        yield "seems only to wait: a repeat runs after one warning"
    for rule in policy.effect_when:
        yield f"{rule.effect} when {rule.argument} matches"
    if policy.key_argument:
        yield f"key in {policy.key_argument}"
    if policy.lookup:
        yield f"{'fenced' if policy.lookup.final else 'looked up'} by {policy.lookup.tool}"
    if policy.approve:
        yield "needs approval"
    for name, value in policy.fields_set().items():
        if name in ("on_repeat", "on_stop"):
            yield f"{name} {value}"
        elif name in ("timeout", "hold", "repeat_window", "settle_after"):
            yield f"{name} {value:g}s".replace("infs", "forever")
        elif name in ("identity", "redact"):
            yield f"{name} {'+'.join(value)}"


def _show_report(report: ConfigReport) -> None:
    for file in report.files:
        show(plain("Read ", "dim"), plain(file))
    for server in report.servers:
        about = server.reason or (f"{server.transport}: {server.target}" if server.target else "")
        status = "not started" if server.status == "read" else server.status
        show()
        show(plain(server.name, "bold"), "  ", _coloured(status), "  ", plain(about, "dim"))
        if server.recipe is not None:
            show(plain(f"Recipe {server.recipe}: {'; '.join(server.recipe_remarks)}"), indent=2)
        rows = [[plain(tool.name), _coloured(tool.effect), _about(tool)] for tool in server.tools]
        if rows:
            show_table([headings("TOOL", "CLASS", ""), *rows], indent=2)
    if report.findings:
        show()
    for finding in report.findings:
        _show_finding(finding)
    errors = sum(finding.level == "error" for finding in report.findings)
    show()
    show(f"{errors} to fix." if errors else "Nothing to fix.")


def _about(tool: ToolReport) -> Text:
    settled = f"if lost, settled {tool.settled}" if tool.settled else ""
    return plain("; ".join(filter(None, (", ".join(tool.remarks), settled))))


def _show_finding(finding: Finding) -> None:
    subject = ".".join(filter(None, (finding.server, finding.tool)))
    first, *rest = finding.message.split("\n")
    show(
        _coloured(finding.level),
        ": ",
        plain(f"{subject}: " if subject else "", "bold"),
        plain(first),
    )
    if finding.policy is not None:
        rest.append(f'"counterfoil": {json.dumps({"servers": {finding.server: finding.policy}})}')
    for line in rest:
        show(plain(line), indent=4)


def _coloured(word: str) -> Text:
    return plain(word, _STYLES.get(word, ""))
