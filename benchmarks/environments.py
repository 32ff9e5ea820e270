"""Installs peers at pinned versions, each set in an environment of its own under .tools/peers."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@cache
def install(pins: Path) -> Path:
    """The Python of the environment that this requirements file describes."""
    directory = ROOT / ".tools" / "peers" / pins.stem
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        subprocess.run(["uv", "venv", "-q", "--python", sys.executable, directory], check=True)
    subprocess.run(["uv", "pip", "sync", "-q", "--compile", "--python", python, pins], check=True)
    return python


def version_of(package: str, python: Path) -> str:
    ask = f"import importlib.metadata as m; print(m.version({package!r}))"
    return subprocess.check_output([python, "-c", ask], text=True).strip()
