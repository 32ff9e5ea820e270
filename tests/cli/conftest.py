import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def run():
    """Runs the real command, checks its exit code, and gives the finished process."""

    def run(*arguments, code=0, **options):
        command = [sys.executable, "-m", "counterfoil", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
