"""`counterfoil check` against a real server."""

import json
import sys

from tests.support.gateway import write_config


def report_on(run, tmp_path, servers, policy, *options, code):
    config = write_config(tmp_path / "mcp.json", servers, servers=policy)
    return json.loads(run("check", "--config", config, "--json", *options, code=code).stdout)


def test_a_sound_config(run, desk, tmp_path):
    policy = desk.policy | {"hide": ["peek_*"]}
    servers = {"desk": desk.entry, "off": {"command": "x", "disabled": True}}
    report = report_on(run, tmp_path, servers, {"desk": policy}, code=0)
    tools = {tool["name"]: tool for tool in report["servers"][0]["tools"]}
    assert tools["create_ticket"]["effect"] == "keyed"
    assert tools["create_plain_ticket"]["effect"] == "write"
    assert tools["peek_ticket"]["hidden"]
    assert [server["status"] for server in report["servers"]] == ["ok", "skipped"]
    assert report["findings"] == []
    assert (desk.arrivals(), desk.lookups()) == ([], [])
    text = run("check", "--config", tmp_path / "mcp.json").stdout
    assert "key in operation_id, fenced by find_ticket" in text


def test_policy_that_the_server_cannot_meet(run, desk, tmp_path):
    tools = {
        "create_tiket": {"hold": "1h"},
        "create_ticket": {"key_argument": "operation", "lookup": {"tool": "find", "found": "a"}},
        "create_plain_ticket": {
            "key_argument": "title",
            "lookup": {"tool": "peek_ticket", "found": "a"},
        },
    }
    report = report_on(run, tmp_path, {"desk": desk.entry}, {"desk": {"tools": tools}}, code=1)
    errors = "\n".join(each["message"] for each in report["findings"] if each["level"] == "error")
    assert "'create_tiket' matches no tool; did you mean 'create_ticket'?" in errors
    assert "'operation' is no argument of 'create_ticket'; did you mean 'operation_id'?" in errors
    assert "its lookup 'find' is not on this server" in errors
    assert "its lookup 'peek_ticket' also needs 'operation_id'" in errors


def test_a_suggestion_works_when_it_is_taken(run, desk, tmp_path):
    servers = {"desk": desk.entry}
    (suggestion,) = report_on(run, tmp_path, servers, {}, code=0)["findings"]
    report = report_on(run, tmp_path, servers, {"desk": suggestion["policy"]}, code=0)
    effects = {tool["name"]: tool["effect"] for tool in report["servers"][0]["tools"]}
    assert effects["create_ticket"] == "keyed"


def test_each_failure_is_shown_with_its_server_and_no_secret(run, tmp_path):
    servers = {
        "missing": {"command": "no-such-program", "args": ["SECRET"]},
        "silent": {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]},
        "unset": {"command": "x", "env": {"A": "SECRET", "B": "${NOT_SET_ANYWHERE}"}},
    }
    report = report_on(run, tmp_path, servers, {}, "--timeout", "2", code=1)
    causes = {finding["server"]: finding["message"] for finding in report["findings"]}
    assert "no-such-program" in causes["missing"]
    assert "within 2 s" in causes["silent"]
    assert "NOT_SET_ANYWHERE" in causes["unset"]
    assert "SECRET" not in json.dumps(report)


def test_json_is_given_for_a_config_that_cannot_be_read(run, tmp_path):
    report = report_on(run, tmp_path, {"a": {"command": "x"}}, {"b": {}}, "--no-start", code=1)
    assert not report["ok"]
    assert "no server has this name" in report["findings"][0]["message"]
