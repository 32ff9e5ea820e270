import os
import shutil
import subprocess
import sys

import pytest

from tests.released.project import DATA, RECORDED_IN, Project
from tests.support.programs import ROOT

RELEASE = "ddb39c7"


@pytest.fixture
def project(request, tmp_path):
    """The project as the release left it. The parameter says which form of its ledger is used."""
    form = getattr(request, "param", "sqlite")
    for name in ("mcp.json", "mcp.counterfoil.jsonc", "signed-in.json"):
        (tmp_path / name).write_text((DATA / name).read_text().replace(RECORDED_IN, str(tmp_path)))
    shutil.copy(DATA / "tokens.db", tmp_path)
    if form == "postgres":
        import psycopg

        url = request.getfixturevalue("postgres_url")
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute((DATA / "postgres.sql").read_bytes())
        return Project(tmp_path, url)
    project = Project(tmp_path, tmp_path / "ledger.db")
    if form == "export":
        project.run("ledger", "import", DATA / "export.jsonl")
    else:
        shutil.copy(DATA / "ledger.db", tmp_path)
    return project


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The variables with which a child process runs the release's code."""
    directory = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        pytest.skip(f"needs a clone whose history has the commit {RELEASE}")
    subprocess.run(["tar", "-x"], cwd=directory, input=archive.stdout, check=True)
    env = {"PYTHONPATH": str(directory / "src"), "PYTHONDONTWRITEBYTECODE": ""}
    where = [sys.executable, "-c", "import counterfoil; print(counterfoil.__file__)"]
    assert subprocess.check_output(where, env=os.environ | env, text=True).startswith(
        str(directory)
    )
    return env
