"""Finds the files that the profiles name."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from counterfoil.clients.profiles import PROFILES, ClientProfile

_START = re.compile(r"(?:\$\{(?P<variable>\w+)(?::-(?P<default>[^}]+))?\}|~)/")


class ClientFile(NamedTuple):
    path: Path
    profiles: tuple[ClientProfile, ...]
    """Those that read it."""
    is_of_project: bool

    @property
    def clients(self) -> str:
        return ", ".join(profile.title for profile in self.profiles)


def client_files(project: Path) -> list[ClientFile]:
    """The user's own configs and those of this project. A file that has two names comes once."""
    found: dict[Path, ClientFile] = {}
    for is_of_project in (False, True):
        for profile in PROFILES:
            patterns = profile.project_configs if is_of_project else profile.user_configs
            for path in existing(patterns, project):
                file = found.setdefault(path.resolve(), ClientFile(path, (), is_of_project))
                if profile not in file.profiles:
                    found[path.resolve()] = file._replace(profiles=(*file.profiles, profile))
    return list(found.values())


def existing(patterns: Iterable[str], directory: Path) -> Iterator[Path]:
    """The files at these places, written as in a profile. Relative ones start at `directory`."""
    for pattern in patterns:
        folder = directory
        if start := _START.match(pattern):
            variable, default = start.groups()
            if not (value := (os.environ.get(variable) or default) if variable else "~"):
                continue
            folder = directory / os.path.expanduser(value)  # noqa: PTH111 - it never raises
            pattern = pattern[start.end() :]
        yield from filter(os.path.isfile, sorted(folder.glob(pattern)))
