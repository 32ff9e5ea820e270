"""What `doctor` finds out. It asks `wrap` what it would change, and `check` what starts."""

import asyncio
import os
import shlex
import subprocess
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, takewhile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from counterfoil.cli.check import ConfigReport, examine
from counterfoil.clients.files import ClientFile, client_files
from counterfoil.clients.hooks import HookProfile
from counterfoil.config import dialects
from counterfoil.config.documents import Document, Place, is_yaml
from counterfoil.config.entries import command_words, is_remote
from counterfoil.config.errors import ConfigError
from counterfoil.config.found import read_found
from counterfoil.config.ledgers import ledger_of_entry, normal_location
from counterfoil.config.loading import load
from counterfoil.config.variables import Variables
from counterfoil.config.wrap.hooks import HookPlan, clients_with_hooks, hook_file
from counterfoil.config.wrap.plans import EntryChange, WrapPlan
from counterfoil.config.wrap.policy_file import policy_path
from counterfoil.config.wrapping import parse_wrapping, serve_position
from counterfoil.errors import CounterfoilError
from counterfoil.hooks.listed import read_list
from counterfoil.ledger.opening import resolve_location
from counterfoil.sources.mcp.redaction import scrub


class Problem(msgspec.Struct):
    message: str
    fix: str


class ServerDiagnosis(msgspec.Struct):
    """None stands for what does not apply, or was not tried."""

    name: str
    wrapped: bool = False
    starts: bool | None = None
    ledger: str | None = None
    same_ledger: bool | None = None
    recipe: str | None = None
    note: str | None = None
    problems: list[Problem] = []


class ClientDiagnosis(msgspec.Struct):
    client: str
    file: str
    servers: list[ServerDiagnosis] = []
    problems: list[Problem] = []


class HookDiagnosis(msgspec.Struct):
    client: str
    file: str
    installed: bool = False
    note: str | None = None
    problems: list[Problem] = []


class Diagnosis(msgspec.Struct):
    ok: bool
    ledger: str
    clients: list[ClientDiagnosis]
    hooks: list[HookDiagnosis]


async def diagnose(directory: Path, ledger: str | None, timeout_s: float | None) -> Diagnosis:
    """With no timeout, nothing is started."""
    ledger = normal_location(resolve_location(ledger), directory)
    clients = []
    for file in client_files(directory):  # in turn: two copies of a server may want one port
        client = ClientDiagnosis(file.clients, str(file.path))
        try:
            examination = _Examination(file, read_found(file.path), directory, ledger)
            client.servers = await examination.servers(timeout_s)
        except ConfigError as error:
            client.problems.append(Problem(str(error), "correct that file"))
        if client.servers or client.problems:
            clients.append(client)
    is_ill = any(client.problems or any(s.problems for s in client.servers) for client in clients)
    hooks = [
        await _diagnose_hooks(each.title, each.hooks, directory, ledger, timeout_s)
        for each in clients_with_hooks()
        if each.hooks
    ]
    is_ill = is_ill or any(each.problems for each in hooks)
    return Diagnosis(not is_ill, scrub(ledger), clients, hooks)


async def _diagnose_hooks(
    client: str, hooks: HookProfile, directory: Path, ledger: str, timeout_s: float | None
) -> HookDiagnosis:
    """Hooks are the user's choice, so it is no problem if there are none."""
    found = HookDiagnosis(client, str(hook_file(hooks)))
    try:
        plan = HookPlan(hooks)
    except ConfigError as error:
        return replace(found, note=str(error))
    if plan.command is None:
        return found
    found.installed, found.note = True, hooks.consent
    launcher = tuple(takewhile(lambda word: word != "hook", plan.command))
    named = dict(pairwise(plan.command)).get("--ledger")
    anew = "counterfoil wrap --hooks"
    if plan.is_turned_off:
        found.problems.append(Problem("hooks are turned off", f"turn them on in {plan.path}"))
    if timeout_s is not None and not await asyncio.to_thread(_runs, launcher, timeout_s):
        found.problems.append(Problem(f"{shlex.join(launcher)} does not run", anew))
    if named and normal_location(named, directory) != ledger:
        message = f"it records in {scrub(named)}, which `ops` in this shell does not see"
        found.problems.append(Problem(message, f"{anew} --ledger {shlex.quote(scrub(ledger))}"))
    try:
        read_list()
    except (CounterfoilError, OSError) as error:
        found.problems.append(Problem(str(error), "correct that file"))
    return found


class _Examination:
    """Of one file."""

    def __init__(self, file: ClientFile, document: Document, directory: Path, ledger: str) -> None:
        self._file = file
        self._directory = directory
        self._ledger = ledger
        self._entries = dialects.entries_for(document, directory) if document.data else {}
        self._variables = Variables(document, dialects.dialect_of(document), directory, [])

    async def servers(self, timeout_s: float | None) -> list[ServerDiagnosis]:
        changes = {}
        if self._entries and not is_yaml(self._file.path):
            plan = WrapPlan(self._file.path, ())
            plan.wrap(ledger=None, launcher=None)
            changes = dict(zip(plan.entry_keys, plan.changes, strict=True))
        return await asyncio.gather(
            *(
                self._server(name, entry, changes.get(entry.keys), timeout_s)
                for name, entry in self._entries.items()
            )
        )

    async def _server(
        self, name: str, entry: Place, change: EntryChange | None, timeout_s: float | None
    ) -> ServerDiagnosis:
        server = ServerDiagnosis(name)
        try:
            words = [str(place.value) for place in command_words(entry)]
            server.wrapped = serve_position(words) is not None
            if dialects.is_turned_off(name, entry, self._directory):
                return replace(server, note="it is disabled")
            self._note_change(server, change)
            if change and change.action == "skipped":
                _refuse_broken(entry)
                return replace(server, note=f"it cannot be wrapped: {change.reason}")
            if timeout_s is not None and not self._may_start(words):
                server.note, timeout_s = "a project's entry is started once you wrap it", None
            await self._start(server, words, timeout_s)
            if server.wrapped:
                self._compare_ledgers(server, entry)
        except CounterfoilError as error:
            server.starts = False
            server.problems.append(Problem(str(error), self._advice_on_error(server)))
        return server

    def _note_change(self, server: ServerDiagnosis, change: EntryChange | None) -> None:
        wrap = self._command("wrap", "--server", server.name)
        if change is None:
            server.note = None if server.wrapped else "`wrap` does not edit YAML"
        elif change.action == "wrapped":
            server.problems.append(Problem("its calls are not recorded", wrap))
        elif change.action == "updated":
            server.problems.append(Problem(change.reason or "", wrap))

    def _may_start(self, words: Sequence[str]) -> bool:
        """A project may be a stranger's clone. Its client would ask before it ran anything."""
        wrapped, policy = parse_wrapping(words), str(policy_path(self._file.path))
        return not self._file.is_of_project or bool(wrapped and policy in wrapped[0].config_files)

    async def _start(
        self, server: ServerDiagnosis, words: Sequence[str], timeout_s: float | None
    ) -> None:
        position = serve_position(words)
        if timeout_s is not None and position and words[position] == "serve":
            launcher = tuple(words[:position])
            if not await asyncio.to_thread(_runs, launcher, timeout_s):
                server.starts = False
                if not server.problems:
                    problem = Problem(f"{shlex.join(launcher)} does not run", self._anew(server))
                    server.problems.append(problem)
        config = load([self._file.path], only=server.name, directory=self._directory)
        self._take_over(server, await examine(config, timeout_s))

    def _take_over(self, server: ServerDiagnosis, report: ConfigReport) -> None:
        (checked,) = report.servers
        server.recipe, server.note = checked.recipe, server.note or checked.reason
        if server.starts is None:
            server.starts = {"ok": True, "failed": False, "broken": False}.get(checked.status)
        check = self._command("check", "--server", server.name, "--config")
        fix = f"correct it, and try it with: {check}"
        errors = (finding for finding in report.findings if finding.level == "error")
        server.problems += [Problem(finding.message, fix) for finding in errors]

    def _compare_ledgers(self, server: ServerDiagnosis, entry: Place) -> None:
        ledger = ledger_of_entry(entry, self._file.profiles[0], self._variables)
        if ledger is None:
            return
        server.ledger, server.same_ledger = scrub(ledger), ledger == self._ledger
        if not server.same_ledger:
            anew = self._anew(server, "--ledger", scrub(self._ledger))
            message = f"it records in {server.ledger}, which `ops` in this shell does not see"
            fix = f"settle what is open there, and run: {anew}"
            server.problems.append(Problem(message, fix))

    def _advice_on_error(self, server: ServerDiagnosis) -> str:
        if server.wrapped and not policy_path(self._file.path).exists():
            return self._anew(server)
        return "correct that file"

    def _anew(self, server: ServerDiagnosis, *options: str) -> str:
        undo = self._command("wrap", "--undo", "--server", server.name)
        return f"{undo} && {self._command('wrap', '--server', server.name, *options)}"

    def _command(self, *words: str) -> str:
        """Our command for this file, as the user's shell takes it."""
        line = ["counterfoil", *words, str(self._file.path)]
        return subprocess.list2cmdline(line) if os.name == "nt" else shlex.join(line)


def _refuse_broken(entry: Place) -> None:
    """Raises `ConfigError` for an entry that its client could not use either."""
    (entry.first(*dialects.URL_KEYS) if is_remote(entry) else command_words(entry)[0]).text()


@cache
def _runs(launcher: tuple[str, ...], timeout_s: float) -> bool:
    try:
        done = subprocess.run(
            [*launcher, "--version"], input=b"", capture_output=True, timeout=timeout_s
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
