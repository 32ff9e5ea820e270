"""The manual's links lead somewhere, and its commands are ones that the program accepts."""

import re
import shlex

import click
import pytest

from counterfoil.cli.root import root
from tests.support.programs import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    paths = {page.relative_to(ROOT).as_posix() for page in PAGES} - {"README.md"}
    assert [path for path in paths if f"({path})" not in readme] == []


def commands():
    for page in PAGES:
        for line in re.findall(
            r"^(?:\$ )?counterfoil ([a-z]+ .*|[a-z]+)$", fenced(page), re.MULTILINE
        ):
            yield line.partition(" #")[0].strip()


def fenced(page):
    return "".join(re.findall(r"```\w*\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("line", sorted(set(commands())))
def test_commands_parse(line):
    command, words = root, shlex.split(line)
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), words.pop(0))
    assert command.make_context("counterfoil", words).params
