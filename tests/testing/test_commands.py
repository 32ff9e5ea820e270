"""`counterfoil demo` and `counterfoil audit`, as a person runs them."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.programs import ROOT

COUNTERFOIL = [sys.executable, "-m", "counterfoil"]
FASTMCP = (
    "import sys; from fastmcp.server import create_proxy;"
    "create_proxy(sys.argv[1]).run(show_banner=False)"
)


@pytest.fixture
def counterfoil(tmp_path):
    """Runs a command whose every user directory is `tmp_path`, and checks that it stays empty."""
    names = ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "TMPDIR")
    env = {
        **os.environ,
        **dict.fromkeys(names, str(tmp_path)),
        "COUNTERFOIL_LEDGER": str(tmp_path / "ledger.db"),
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "PYTHONIOENCODING": "ascii",
    }

    def run(*words):
        command = [*COUNTERFOIL, *words]
        done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=tmp_path)
        assert [*tmp_path.iterdir()] == []
        return done

    return run


def test_the_demo_counts_both_sides_in_80_columns(counterfoil):
    done = counterfoil("demo")
    assert (done.returncode, done.stderr) == (0, "")
    lines = done.stdout.splitlines()
    counts = [[part.split()[0] for part in line.split("= ")[1:]] for line in lines if "= " in line]
    assert counts == [["0", "0"], *[["1", "2"]] * 6]
    outcomes = [line.partition("Outcome: ")[2] for line in lines if "Outcome: " in line]
    assert outcomes[0] == "cancelled before it was created"
    assert outcomes[1] == "created before the cancellation: ticket 1"
    assert outcomes[5].startswith("unconfirmed")
    [commit, _] = re.findall(r"git +makes commit (\w+)", done.stdout)
    assert outcomes[7] == f"committed: {commit}, and not run again"
    assert "hears: error, nothing to commit" in done.stdout
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("door", [[], ["--http", "127.0.0.1:{port}"]])
def test_counterfoil_passes_its_audit(counterfoil, door):
    choice = ["--setup=keyed", "--scenario=stop-after", "--scenario=crash", "--patience=60"]
    done = counterfoil("audit", *choice, "--", *COUNTERFOIL, "serve", "--config={config}", *door)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["stop-after", "1", "created", "yes", "ok"] in rows
    assert ["crash", "1", "created", "yes", "ok"] in rows


def test_a_stock_proxy_is_seen_to_duplicate(counterfoil):
    choice = ["--json", "--setup=plain", "--scenario=reply-lost", "--patience=60"]
    done = counterfoil("audit", *choice, "--", sys.executable, "-c", FASTMCP, "{url}")
    [row] = json.loads(done.stdout)
    assert (row["tickets"], row["verdict"], done.returncode) == (2, "duplicate", 1)
    assert [said["claim"] for said in row["told"]] == ["error", "executed"]


def test_an_untrue_answer_fails_the_audit(counterfoil):
    liar = [sys.executable, str(ROOT / "tests/faults/lying_gateway.py"), "{url}"]
    done = counterfoil("audit", "--setup=plain", "--scenario=reply-lost", "--patience=60", *liar)
    assert done.returncode == 1
    assert done.stdout.splitlines()[3].split()[-2:] == ["no", "untrue"]


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        (["my-gateway"], 2, "Put {config}, {url} or {server} in it"),
        (["my-gateway", "{url}", "{server}"], 2, "{url} needs --upstream http"),
        (["no-such-gateway", "{server}"], 1, "Could not start no-such-gateway"),
        ([sys.executable, "-c", "exit('bad flag')", "{server}"], 1, "last output was:\nbad flag"),
    ],
)
def test_a_command_that_cannot_work_is_explained(counterfoil, command, code, message):
    done = counterfoil("audit", "--", *command)
    assert done.returncode == code
    assert message in done.stderr
    assert "Traceback" not in done.stderr
