"""Installs peers at pinned versions, each set in an environment of its own under .tools/peers."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / ".tools" / "peers"


@cache
def install(pins: Path) -> Path:
    """The Python of the environment that this requirements file describes."""
    directory = PEERS / pins.stem
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        subprocess.run(["uv", "venv", "-q", "--python", sys.executable, directory], check=True)
    subprocess.run(["uv", "pip", "sync", "-q", "--compile", "--python", python, pins], check=True)
    return python


@cache
def install_node(pins: Path) -> Path:
    """The node_modules that the lock file in this directory describes."""
    directory = shutil.copytree(pins, PEERS / pins.name, dirs_exist_ok=True)
    quietly = ["--ignore-scripts", "--loglevel=silent"]
    subprocess.run(["npm", "ci", *quietly], cwd=directory, check=True)
    return directory / "node_modules"


@cache
def install_crate(name: str, version: str) -> Path:
    """The program of a Rust crate, without its optional features. The first build takes minutes."""
    directory = PEERS / f"{name}-rust"
    options = ["--quiet", "--locked", "--no-default-features", "--root", directory]
    subprocess.run(["cargo", "install", *options, f"{name}@{version}"], check=True)
    return directory / "bin" / name


def version_of(package: str, python: Path) -> str:
    ask = f"import importlib.metadata as m; print(m.version({package!r}))"
    return subprocess.check_output([python, "-c", ask], text=True).strip()
