"""Each client's file means to us what it means to that client."""

from pathlib import Path

import pytest

from counterfoil.config.loading import load, read_servers

URL = "https://x.invalid/mcp"


@pytest.fixture(autouse=True)
def _variables(monkeypatch):
    monkeypatch.setenv("V", "value")
    monkeypatch.setenv("NESTED", "${V}")
    monkeypatch.delenv("UNSET", raising=False)


def only(write, name, entry, top="mcpServers", **more):
    config = load([write(name, {top: {"a": entry}, **more})])
    assert config.broken == {}
    return config.servers["a"]


def offered(server, *names):
    return [name for name in names if not server.policy.for_tool(name).hide]


@pytest.mark.parametrize(
    ("name", "written", "meant"),
    [
        ("claude_desktop_config.json", "${V} $V ${UNSET}", "${V} $V ${UNSET}"),
        (".mcp.json", "${V} $V ${UNSET:-a:b} ${V:-no} ${NESTED}", "value $V a:b value ${V}"),
        (".cursor/mcp.json", "${env:V} ${UNSET} ${userHome}", f"value ${{UNSET}} {Path.home()}"),
        (".copilot/mcp-config.json", "$V ${V} ${UNSET:-}", "value value "),
        (".gemini/settings.json", "$V/x pa$UNSET $1", "value/x pa$UNSET $1"),
        ("windsurf/mcp_config.json", "${env:V} ${file:token}", "value from a file"),
        ("mcp.json", "${x%.*} ${1}", "${x%.*} ${1}"),
    ],
)
def test_variables(write, name, written, meant):
    write("windsurf/token", "from a file\n")
    assert only(write, name, {"command": "x", "args": [written]}).endpoint.args == (meant,)


def test_a_variable_of_the_entrys_own_env_is_left_to_the_server(write):
    entry = {"command": "mcp-remote", "args": ["Authorization:${UNSET}"], "env": {"UNSET": "s"}}
    assert only(write, "mcp.json", entry).endpoint.args == ("Authorization:${UNSET}",)


def test_vs_code(write, tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_INPUT_API_KEY", "typed")
    env = {"A": "${input:api-key}", "B": "${input:region}", "N": 8080, "GONE": None}
    entry = {"type": "stdio", "command": "${workspaceFolder}${/}run", "env": env}
    inputs = [{"id": "region", "type": "pickString", "default": "eu"}]
    endpoint = only(write, "p/.vscode/mcp.json", entry, "servers", inputs=inputs).endpoint
    assert endpoint.env == {"A": "typed", "B": "eu", "N": "8080", "GONE": None}
    assert (endpoint.command, endpoint.cwd) == (str(tmp_path / "p/run"), str(tmp_path / "p"))


@pytest.mark.parametrize(
    "content",
    [
        {"mcp": {"servers": {"a": {"command": "x"}}}, "editor.fontSize": 12},
        {"mcp.servers": {"a": {"command": "x"}}},
        {"context_servers": {"a": {"command": "x"}}},
        {"a": {"command": "x"}, "$schema": "s", "counterfoil": {"servers": {"a": {}}}},
    ],
)
def test_where_servers_are_kept(write, content):
    assert list(load([write("f.json", content)]).servers) == ["a"]


def test_claude_code_uses_the_project_of_the_working_directory(write, tmp_path):
    here = {"mcpServers": {"db": {"command": "here"}}, "disabledMcpServers": ["off"]}
    projects = {str(tmp_path): here, "/elsewhere": {"mcpServers": {"other": {"command": "x"}}}}
    shared = {"db": {"command": "shared"}, "off": {"command": "x"}}
    policy = {"servers": {"other": {}}}
    file = write(
        ".claude.json", {"mcpServers": shared, "projects": projects, "counterfoil": policy}
    )
    config = load([file], directory=tmp_path / "src")
    assert {name: each.endpoint.command for name, each in config.servers.items()} == {"db": "here"}


@pytest.mark.parametrize(
    ("top", "entry", "transport"),
    [
        ("mcpServers", {"url": URL}, "auto"),
        ("mcpServers", {"serverUrl": URL}, "auto"),
        ("mcpServers", {"httpUrl": URL}, "http"),
        ("mcpServers", {"type": "streamable-http", "url": URL}, "http"),
        ("mcpServers", {"type": "streamableHttp", "url": URL}, "http"),
        ("mcpServers", {"type": "sse", "url": URL}, "sse"),
        ("servers", {"type": "http", "url": URL}, "auto"),
    ],
)
def test_transports(write, top, entry, transport):
    endpoint = only(write, "f.json", entry, top).endpoint
    assert (endpoint.url, endpoint.transport) == (URL, transport)


def test_codex(write):
    content = f"""
        [mcp_servers.local]
        command = "x"
        args = ["${{V}}"]
        env_vars = ["V", {{name = "NESTED", source = "local"}}, "UNSET"]
        enabled_tools = ["a", "b"]
        disabled_tools = ["b"]
        startup_timeout_sec = 20
        tool_timeout_sec = 1.5
        [mcp_servers.local.tools.a]
        approval_mode = "approve"
        [mcp_servers.remote]
        url = "{URL}"
        bearer_token_env_var = "V"
        http_headers = {{X-Fixed = "1"}}
        env_http_headers = {{X-Set = "V", X-Unset = "UNSET"}}
        [mcp_servers.off]
        command = "x"
        enabled = false
    """
    local, remote = load([write("config.toml", content)]).servers.values()
    assert (local.endpoint.args, local.endpoint.startup_seconds) == (("${V}",), 20)
    assert local.endpoint.env == {"V": "value", "NESTED": "${V}"}
    assert offered(local, "a", "b", "c") == ["a"]
    assert local.policy.for_tool("a").timeout == 1.5
    headers = {"X-Fixed": "1", "X-Set": "value", "Authorization": "Bearer value"}
    assert remote.endpoint.headers == headers


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"tools": ["*"]}, ["a", "b"]),
        ({"tools": []}, []),
        ({"tools": ["b"]}, ["b"]),
        ({"includeTools": ["a", "b"], "excludeTools": ["a"]}, ["b"]),
        ({"disabledTools": ["b"]}, ["a"]),
    ],
)
def test_tool_filters(write, filters, expected):
    assert offered(only(write, "f.json", {"command": "x", **filters}), "a", "b") == expected


@pytest.mark.parametrize(
    ("keys", "seconds"),
    [
        ({"timeout": 30000}, 30),
        ({"timeout": 500, "type": "local"}, 0.5),
        ({"timeout": 60, "autoApprove": []}, 60),
        ({"timeout": 1800, "autoApprove": []}, 1800),
        ({"timeout": 60000, "autoApprove": []}, 60),
        ({"timeout": 60}, None),
    ],
)
def test_timeouts(write, keys, seconds):
    config = load([write("f.json", {"mcpServers": {"a": {"command": "x", **keys}}})])
    assert config.servers["a"].policy.for_tool("t").timeout == seconds
    assert bool(config.notes) == (seconds is None)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("npx @playwright/mcp@latest", ["npx", "@playwright/mcp@latest"]),
        ('uvx db --dir "C:\\My Files"', ["uvx", "db", "--dir", "C:\\My Files"]),
        ("./bin/server --quiet", ["./bin/server", "--quiet"]),
        ("my tools/server", ["my tools/server"]),
        ("C:\\Program Files\\node.exe", ["C:\\Program Files\\node.exe"]),
        ("it's unclosed", ["it's unclosed"]),
        ("~/bin/server", [str(Path.home() / "bin/server")]),
    ],
)
def test_a_whole_command_line_in_command(write, command, words):
    write("bin/server", "")
    write("my tools/server", "")
    endpoint = only(write, "f.json", {"command": command, "args": ["last"]}).endpoint
    assert [endpoint.command, *endpoint.args] == [*words, "last"]


def test_empty_fields_and_comment_keys_are_passed_over(write):
    local, remote = {"command": "x", "url": ""}, {"command": "", "args": [], "url": URL}
    config = load([write("f.json", {"mcpServers": {"//": "mine", "a": local, "b": remote}})])
    assert config.broken == {}
    assert (config.servers["a"].endpoint.command, config.servers["b"].endpoint.url) == ("x", URL)


def test_a_second_block_of_servers_is_pointed_out(write):
    config = load([write("f.json", '{"mcpServers": {"a": {"command": "x"}}, "mcpServers": {}}')])
    assert "mcpServers: appears twice" in config.notes[0]


def test_the_top_level_lists_of_gemini_turn_servers_off(write):
    entries = {name: {"command": "x"} for name in ("on", "excluded", "unlisted")}
    lists = {"allowMCPServers": ["on", "excluded"], "excludeMCPServers": ["excluded"]}
    assert list(load([write("f.json", {"mcpServers": entries, **lists})]).servers) == ["on"]


def test_servers_that_are_turned_off_stay_off(write):
    entries = {name: {"command": "x"} for name in ("on", "excluded", "unlisted")}
    entries["disabled"] = {"command": "${UNSET}", "disabled": True}
    lists = {"allowed": ["on", "excluded", "disabled"], "excluded": ["excluded"]}
    config = load([write(".gemini/settings.json", {"mcpServers": entries, "mcp": lists})])
    assert (list(config.servers), config.broken) == (["on"], {})


def test_sign_in_settings_of_the_clients(write):
    auth = {"CLIENT_ID": "id", "CLIENT_SECRET": "${env:V}", "scopes": ["read"]}
    oauth = only(write, ".cursor/mcp.json", {"url": URL, "auth": auth}).credentials.oauth
    assert (oauth.client_id, oauth.client_secret, oauth.scopes) == ("id", "value", ("read",))
    entry = {"url": URL, "headersHelper": "echo ${V}", "oauth": {"callbackPort": 8765}}
    credentials = only(write, ".mcp.json", entry).credentials
    assert credentials.headers_command == "echo ${V}"
    assert credentials.oauth.redirect_uri == "http://localhost:8765/callback"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "x", "env": {"K": "${UNSET}"}}, "mcpServers.bad.env.K: the environment"),
        ({"command": "x", "env": {"K": "${input:a-b}"}}, "Set COUNTERFOIL_INPUT_A_B"),
        ({"command": "${command:pick}"}, "only the editor knows"),
        ({"command": "x", "sandboxEnabled": True}, "sandbox"),
        ({"command": "x", "disabled": "true"}, "true or false"),
        ({"command": "x", "args": "-y SECRET"}, "args: expected a list"),
        ({"command": "x", "args": ["SECRET\0"]}, "args[0]: holds a NUL"),
        ({"command": "x", "counterfoil": {}}, "move this to the top level"),
        ({"command": "x", "url": URL}, "has both"),
        ({"type": "ws", "url": "ws://x.invalid"}, "WebSocket"),
        ({"type": "htp", "url": URL}, "did you mean 'http'"),
        ({"type": "http", "command": "x"}, 'add the server\'s "url"'),
        ({"url": "x.invalid/SECRET"}, "starts with http://"),
        ({"url": URL, "headers": {"A": "SECRET\nB: c"}}, "line break"),
        ("SECRET", "expected an object"),
    ],
)
def test_a_broken_entry_leaves_the_others_alone(write, entry, message):
    config = load([write("f.json", {"mcpServers": {"bad": entry, "good": {"command": "x"}}})])
    assert list(config.servers) == ["good"]
    assert message in config.broken["bad"]
    assert "f.json:" in config.broken["bad"]
    assert "SECRET" not in config.broken["bad"]


@pytest.mark.parametrize(
    ("words", "skipped"),
    [
        (["counterfoil", "serve", "--config", "f.json"], True),
        (["C:\\bin\\Counterfoil.exe", "serve"], True),
        (["python", "-m", "counterfoil", "serve"], True),
        (["uvx", "counterfoil[all]@latest", "serve"], True),
        (["sh", "-c", "cd x && counterfoil serve --config f.json"], True),
        (["counterfoil", "serve", "--server", "a", "--", "counterfoil", "serve"], True),
        (["python", "-m", "counterfoil.testing.desk_server"], False),
        (["server-filesystem", "/src/counterfoil"], False),
        (["uv", "run", "--directory", "/src/counterfoil", "serve"], False),
    ],
)
def test_an_entry_that_starts_counterfoil_is_skipped(words, skipped):
    config = load([{"mcpServers": {"a": {"command": words[0], "args": words[1:]}}}])
    assert ("a" in config.skipped, "a" in config.servers) == (skipped, not skipped)


def test_a_later_file_replaces_an_entry_of_its_name(write):
    first = write("1.json", {"mcpServers": {name: {"command": "old"} for name in "abc"}})
    later = {"mcpServers": {"b": {"command": "new"}, "c": {"disabled": True}}}
    config = load([first, later])
    assert {name: each.endpoint.command for name, each in config.servers.items()} == {
        "a": "old",
        "b": "new",
    }


def test_a_programs_entries_are_final_and_borrow_policy(tmp_path):
    policy = load([{"counterfoil": {"servers": {"a": {"hide": ["x"]}}}}])
    entries = {"a": {"type": "local", "command": "c", "args": ["${V}"], "tools": ["x", "y"]}}
    server = read_servers(entries, directory=tmp_path, policy=policy).servers["a"]
    assert (server.endpoint.args, server.endpoint.cwd) == (("${V}",), str(tmp_path))
    assert offered(server, "x", "y", "z") == ["y"]


def test_no_repr_shows_a_secret():
    entries = {
        "a": {"command": "x", "args": ["SECRET"], "env": {"K": "SECRET"}},
        "b": {"url": f"{URL}/SECRET", "headers": {"K": "SECRET"}, "headersHelper": "echo SECRET"},
    }
    policy = {
        "http": {"tokens": {"ann": "SECRET"}},
        "servers": {"b": {"oauth": {"client_id": "i", "client_secret": "SECRET"}}},
    }
    config = load([{"mcpServers": entries, "counterfoil": policy}])
    assert len(config.servers) == 2
    assert "SECRET" not in repr(config)
