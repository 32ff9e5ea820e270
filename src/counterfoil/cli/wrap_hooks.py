"""`wrap --hooks`: a plan for each client's hooks. A fault in one does not stop the others."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import click
import msgspec

from counterfoil.cli.inert import inert
from counterfoil.clients import PROFILES, ClientProfile, profile_named
from counterfoil.clients.files import client_files
from counterfoil.clients.hooks import HookProfile
from counterfoil.config import dialects
from counterfoil.config.documents import read_document
from counterfoil.config.errors import ConfigError
from counterfoil.config.wrap.hooks import HookPlan, clients_with_hooks, hook_file

_COLOURS = {"installed": "green", "updated": "green", "removed": "green", "skipped": "yellow"}


class HookChange(msgspec.Struct):
    client: str
    file: str | None = None
    action: str = "skipped"
    remark: str | None = None
    error: str | None = None


class HookPlans:
    def __init__(self, clients: Sequence[ClientProfile], edit: Callable[[HookPlan], None]) -> None:
        self.changes: list[HookChange] = []
        self._writing: list[tuple[HookProfile, HookChange]] = []
        self._edit = edit
        for client, hooks in ((each, each.hooks) for each in clients if each.hooks):
            self.changes.append(change := HookChange(client.title))
            try:
                edit(plan := HookPlan(hooks))
            except ConfigError as error:
                change.error = str(error)
                continue
            change.file, change.action = str(plan.path), plan.action
            if plan.action != "unchanged":
                self._writing.append((hooks, change))
            if plan.action in ("installed", "updated"):
                off = "You have turned hooks off in this file, and they stay off."
                change.remark = off if plan.is_turned_off else hooks.consent
            elif plan.action == "removed":
                change.remark = "They were for all projects. `wrap --hooks` puts them back."

    @property
    def writes(self) -> bool:
        return bool(self._writing)

    def leave_out_unchanged(self) -> None:
        self.changes = [change for _, change in self._writing]

    def carry_out(self) -> None:
        for hooks, change in self._writing:
            try:
                # Anew, since Gemini CLI has its servers in the same file, just wrapped.
                self._edit(plan := HookPlan(hooks))
                plan.carry_out()
            except ConfigError as error:
                change.action, change.error = "skipped", str(error)

    def print(self) -> None:
        for change in self.changes:
            action = click.style(f"{change.action:<10}", fg=_COLOURS.get(change.action))
            click.echo(f"{action} {change.client}'s hooks  {inert(change.file or '')}")
            if change.remark:
                click.echo(f"{'':<10} {change.remark}")

    def summary(self, *, dry_run: bool) -> str:
        if not self.writes:
            return "Nothing to change."
        if dry_run:
            return "This was a dry run. Nothing was written."
        return "Restart the client to use the change."

    def raise_errors(self) -> None:
        if errors := [change.error for change in self.changes if change.error]:
            raise ConfigError("\n".join(errors))


def plan_hooks(
    file: Path | None, edit: Callable[[HookPlan], None], *, asked: bool, implied: bool
) -> HookPlans:
    """`implied` is for an `--undo` without `--hooks`, which speaks only of hooks that it finds."""
    if asked:
        clients = _clients_of(file) if file else clients_with_hooks()
        if not clients:
            titles = ", ".join(each.title for each in PROFILES if each.hooks)
            raise ConfigError(f"Found no client that has hooks: {titles}. Start yours once first.")
        return HookPlans(clients, edit)
    if not implied:
        return HookPlans([], edit)
    clients = []
    with suppress(ConfigError):  # The file is no config of a client that has hooks.
        clients = _clients_of(file) if file else clients_with_hooks()
    plans = HookPlans(clients, edit)
    plans.leave_out_unchanged()
    return plans


def _clients_of(file: Path) -> list[ClientProfile]:
    """Whose config it is, by its place or else by its form."""
    known = [*client_files(Path.cwd()), *client_files(file.absolute().parent)]
    readers = [
        profile
        for each in known
        if each.path.resolve() == file.resolve()
        for profile in each.profiles
    ]
    here = clients_with_hooks()
    readers += [each for each in here if _is_hook_file(each, file)]
    readers = readers or [profile_named(dialects.dialect_of(read_document(file)))]
    clients = [each for each in readers if each in here] or readers
    if not any(each.hooks for each in clients):
        raise ConfigError(
            f"{file} is not known as the config of a client that has hooks. Wrap it without"
            " --hooks, and run `counterfoil wrap --hooks` for the clients on this machine."
        )
    return list(dict.fromkeys(clients))


def _is_hook_file(client: ClientProfile, file: Path) -> bool:
    return client.hooks is not None and hook_file(client.hooks).resolve() == file.resolve()
