"""The plugin and the guides' examples, run as a user's project would run them."""

import json
import re
import subprocess
import sys

import pytest

from counterfoil.destination import Keys
from tests.support.programs import ROOT

pytest_plugins = ["pytester"]


def example(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def run_guide(pytester, server, test):
    pytester.makepyfile(orders=server, test_orders=test)
    others = ("asyncio", "anyio", "hypothesispytest", "langsmith_plugin", "xdist")
    return pytester.runpytest_subprocess(
        "--counterfoil-evidence=kept", *(f"-pno:{plugin}" for plugin in others)
    )


def test_the_ten_line_test_passes_on_the_authors_example(pytester):
    test = example("testing.md", "python")
    run_guide(pytester, example("tool-authors.md", "python"), test).assert_outcomes(passed=1)
    assert len(test[test.index("def test") :].splitlines()) == 10
    [kept] = (pytester.path / "kept").iterdir()
    record = json.loads(kept.read_text())
    judged = [record[name] for name in ("caller_stopped", "worker_stopped", "destination_changed")]
    assert judged == [True, False, True]
    assert record["cancellation_seen"] == ["proxy: reply"]
    assert (record["lookups"][-1], record["status_shown"]) == ("found", "executed")


def test_it_fails_on_a_lookup_that_lies(pytester):
    server = example("tool-authors.md", "python").replace(
        "fence(db, operation_id)", "fence(db, 'x')"
    )
    test = example("testing.md", "python").replace('== "executed"', "")
    result = run_guide(pytester, server, test.replace("len(orders))", "len(orders), timeout=0)"))
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Untrue status: the caller was shown not_executed*"])


def test_the_guide_shows_the_policy_that_is_advertised():
    shown = json.loads(example("tool-authors.md", "json"))
    assert Keys("place_order").advertise(lookup="find_order") == {"counterfoil/policy": shown}


def test_importing_the_plugin_loads_nothing_else():
    code = (
        "import pytest, sys; before = set(sys.modules); import counterfoil.testing.plugin;"
        "print(*sorted(set(sys.modules) - before))"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    ours = {
        "counterfoil",
        "counterfoil.testing",
        "counterfoil.testing.plugin",
        "counterfoil.version",
        "lazy_loader",
    }
    assert {name for name in loaded if name.split(".")[0] not in sys.stdlib_module_names} <= ours


def test_every_public_name_exists():
    from counterfoil import testing

    assert all(getattr(testing, name).__name__ == name for name in testing.__all__)
    with pytest.raises(AttributeError):
        _ = testing.Trial
