"""`wrap --all`: a plan for each client's config. A fault in one file does not stop the others."""

import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import click
import msgspec

from counterfoil import rawjson
from counterfoil.cli.exits import Exit
from counterfoil.cli.inert import inert
from counterfoil.cli.wrap_hooks import HookChange, HookPlans
from counterfoil.cli.wrap_report import print_changes, report_of
from counterfoil.clients.files import ClientFile, client_files
from counterfoil.config.documents import is_yaml
from counterfoil.config.errors import ConfigError
from counterfoil.config.found import server_names
from counterfoil.config.wrap.plans import WrapPlan
from counterfoil.errors import CounterfoilError


class FilePlan(msgspec.Struct):
    file: ClientFile
    plan: WrapPlan | None = None
    backup: Path | None = None
    error: str | None = None

    @property
    def writes(self) -> bool:
        return self.plan is not None and self.plan.writes

    def carry_out(self) -> None:
        try:
            self.backup = self.plan.carry_out() if self.plan and self.writes else None
        except ConfigError as error:
            self.error = str(error)


def plan_everywhere(
    plan_for: Callable[[Path, Collection[str]], WrapPlan], only: Collection[str]
) -> list[FilePlan]:
    """For the files that have servers, or one of those named."""
    found = []
    for file in client_files(Path.cwd()):
        try:
            if names := [name for name in server_names(file.path) if not only or name in only]:
                plan = plan_for(file.path, names)
                plan.text()  # A layout that cannot be edited shows before the question.
                found.append(FilePlan(file, plan))
        except ConfigError as error:
            found.append(FilePlan(file, error=str(error)))
    return found


def print_plans(found: Sequence[FilePlan], *, undo: bool) -> None:
    for each in found:
        click.echo(f"{click.style(each.file.clients, bold=True)}  {inert(str(each.file.path))}")
        if each.plan is None:
            click.echo(f"{click.style('skipped', fg='yellow')}    {inert(each.error or '')}")
        else:
            print_changes(each.plan)
        if each.writes and each.file.is_of_project and not undo:
            click.echo("This project's file will hold paths of this machine: do not commit it.")
        click.echo()


def confirm() -> None:
    try:
        is_agreed = click.confirm("Make these changes?")
    except click.Abort:
        raise CounterfoilError("Nothing was written. Where nobody can answer, add --yes.") from None
    if not is_agreed:
        raise CounterfoilError("Nothing was written.")


def report_everywhere(
    found: Sequence[FilePlan], hooks: HookPlans, *, dry_run: bool, undo: bool, as_json: bool
) -> None:
    if as_json:
        click.echo(rawjson.dumps([*map(_report, found), *map(_hook_report, hooks.changes)]))
    elif hooks.writes and not any(each.writes for each in found):
        click.echo("\n" + hooks.summary(dry_run=dry_run))
    else:
        click.echo("\n".join(map(inert, _summary(found, dry_run=dry_run, undo=undo))))
    # Continue's YAML is never edited, which is no fault of this run.
    if any(each.error and not is_yaml(each.file.path) for each in found):
        sys.exit(Exit.FAILED)


def _report(each: FilePlan) -> dict[str, object]:
    unread: dict[str, object] = {
        "file": str(each.file.path),
        "policy": None,
        "backup": None,
        "entries": [],
    }
    report = report_of(each.plan, each.backup) if each.plan else unread
    return {
        "clients": [profile.title for profile in each.file.profiles],
        **report,
        "error": each.error,
    }


def _hook_report(change: HookChange) -> dict[str, object]:
    no_servers: dict[str, object] = {"policy": None, "backup": None, "entries": []}
    place = {"clients": [change.client], "file": change.file}
    return {**place, **no_servers, "hooks": [change], "error": change.error}


def _summary(found: Sequence[FilePlan], *, dry_run: bool, undo: bool) -> list[str]:
    if not found:
        return ["Found no client with such servers. Name its config: counterfoil wrap FILE"]
    if not any(each.writes for each in found):
        return ["Nothing to change."]
    if dry_run:
        return ["This was a dry run. Nothing was written."]
    lines = [f"Error: {each.error}" for each in found if each.plan and each.error]
    if backups := [f"Backup: {each.backup}" for each in found if each.backup]:
        lines += [*backups, "A backup is as secret as its config: do not commit it."]
        if not undo:
            lines += ["Check:  counterfoil doctor", "Undo:   counterfoil wrap --all --undo"]
        lines.append("Restart the clients to use the change.")
    return lines
