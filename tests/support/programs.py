"""Finds the outside programs that tests run. A missing one skips a test, or in CI fails it."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
NODE_MODULES = ROOT / "tests" / "node" / "node_modules"


def require(found, what):
    """Return `found`, or end the test because `what` is missing."""
    if found:
        return found
    reason = f"needs {what}"
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, which .ci/run should have installed")
    pytest.skip(reason)


@cache
def _find_node():
    for candidate in (shutil.which("node", path=TOOLS / "node" / "bin"), shutil.which("node")):
        if candidate:
            version = subprocess.check_output([candidate, "--version"], text=True)
            if int(version.lstrip("v").split(".")[0]) >= 22:
                return candidate
    return None


def node():
    return require(_find_node(), "Node.js 22 or later")


def node_package(name):
    """The directory of a package that tests/node/package.json pins."""
    path = NODE_MODULES / name
    return require(path.is_dir() and path, f"the npm package {name} (run scripts/setup --tests)")


def node_command(name):
    """The command line that runs a pinned package's executable."""
    path = NODE_MODULES / ".bin" / name
    require(path.exists(), f"the npm executable {name} (run scripts/setup --tests)")
    return [node(), str(path.resolve())]


def require_servers(programs):
    node()
    for program in programs:
        require(program.exists(), f"{program.name} (run tests/servers/install)")


def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return require(next(filter(None, map(shutil.which, names)), None), "Chromium on PATH")


def postgres_directory():
    """The directory of initdb and pg_ctl."""
    candidates = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [
        shutil.which("initdb")
    ]
    return Path(require(candidates[-1], "a PostgreSQL server (initdb)")).resolve().parent
