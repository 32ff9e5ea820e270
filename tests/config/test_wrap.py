"""What `wrap` does to a file. `tests/cli/test_wrapped_entries.py` starts what it wrote."""

import codecs
import json
import os
import re
import sqlite3
import stat
import tomllib

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil.cli.root import root
from counterfoil.config import jsonc
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import load, load_wrapped
from counterfoil.config.wrap.plans import WrapPlan
from counterfoil.config.wrap.presets import preset_for
from counterfoil.config.wrapping import parse_wrapping
from counterfoil.operations.policy import EffectWhen
from counterfoil.recipes.recipe import PLAIN_SELECT

pytestmark = pytest.mark.usefixtures("private_home")

JSON = """\
{
  // my servers
  "servers": {
    "café": {
      "command": "npx", // launcher
      "args": [
        // newest
        "@playwright/mcp@latest",
      ],
      "autoApprove": ["browser_click"],
    },
    "bare": {
      "command": "${env:V}" // no arguments
    },
    "db": {"command": "uvx", "args": ["postgres-mcp"], "env": {"URI": "SECRET ${env:V}"}},
    "api": {
      "type": "streamable-http",
      "url": "https://x.invalid/SECRET", // the address
      "headers": {
        // who
        "X-Api-Key": "SECRET ${env:V}" // mine
      }
    },
    "open": {"serverUrl": "https://x.invalid/n", "headersHelper": "print SECRET"}
  }
}
"""
TOML = """\
model = "x" # mine

# local
[mcp_servers.a]
command = "npx" # launcher
args = [
  "-y", # yes
  "pkg",
]

[mcp_servers.a.env]
K = "SECRET"

[mcp_servers.b]
command = 'C:\\x\\y.exe'

# remote
[mcp_servers.r]
url = "https://x.invalid/SECRET" # the address
bearer_token_env_var = "V" # who
env_http_headers = { "X-A" = "V" }

[mcp_servers.r.http_headers] # fixed
# where
X-Region = "SECRET" # near

[mcp_servers.s]
url = "https://x.invalid"
http_headers = { "X-B" = "b" }

# other
[other]
x = 1
"""
INLINE_TOML = 'mcp_servers.a.command = "x"\nmcp_servers.b = {url = "https://x.invalid", b = 1}\n'
SCATTERED_TOML = """\
[mcp_servers.a]
command = "x"
[mcp_servers.r]
url = "https://x.invalid"
[other]
[mcp_servers.a.env]
K = "v"
[mcp_servers.r.http_headers]
K = "v"
[mcp_servers.d]
url = "https://x.invalid"
http_headers.K = "v"
[mcp_servers.d.env_http_headers] # by name
L = "V" # a variable
"""
SAMPLES = [
    ("mcp.json", JSON),
    ("config.toml", TOML),
    ("config.toml", INLINE_TOML),
    ("config.toml", SCATTERED_TOML),
]


@pytest.fixture(autouse=True)
def _variables(monkeypatch):
    monkeypatch.setenv("V", "value")
    monkeypatch.delenv("COUNTERFOIL_LEDGER")


def wrap(*arguments, code=0):
    result = CliRunner().invoke(root, ["wrap", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def data_of(file):
    text = file.read_text("utf-8")
    return tomllib.loads(text) if file.suffix == ".toml" else jsonc.parse(text).value


def reached(file):
    config = load([file])
    assert config.broken == {}
    return {
        name: (server.endpoint, server.credentials.headers_command)
        for name, server in config.servers.items()
    }


@pytest.mark.parametrize(("name", "content"), SAMPLES, ids=["json", "toml", "inline", "scattered"])
def test_the_same_servers_are_reached_and_nothing_is_lost(write, name, content):
    file = write(name, content)
    before, original = reached(file), data_of(file)
    assert "SECRET" not in wrap(file)
    assert reached(file) == before
    entries = data_of(file).get("servers") or data_of(file)["mcp_servers"]
    for entry in entries.values():
        assert "serve" in entry["args"]
        assert "SECRET" not in str(entry["args"])
    comments = re.findall(r"(?:// |# )[a-z ]+", content)
    assert all(comment in file.read_text("utf-8") for comment in comments)

    wrapped = file.read_bytes()
    assert "Nothing to change" in wrap(file)
    assert file.read_bytes() == wrapped

    file.with_name(f"{name}.counterfoil-1.bak").unlink()
    wrap("--undo", file)
    assert data_of(file) == original
    if content != SCATTERED_TOML:
        assert json.dumps(data_of(file)) == json.dumps(original)  # in the same order
    assert all(comment in file.read_text("utf-8") for comment in comments)


@pytest.mark.parametrize(
    ("mark", "encoding"), [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (b"\xff\xfe", "utf-16-le")]
)
@pytest.mark.parametrize(("name", "content"), SAMPLES[:2], ids=["json", "toml"])
def test_encoding_and_line_ends_are_kept(write, name, content, mark, encoding):
    original = mark + content.replace("\n", "\r\n").encode(encoding)
    file = write(name, original)
    wrap(file)
    assert file.read_bytes().startswith(mark + content[0].encode(encoding))
    text = file.read_bytes().decode(encoding)
    assert text.count("\n") == text.count("\r\n") == text.count("\r")
    assert file.with_name(f"{name}.counterfoil-1.bak").read_bytes() == original
    wrap("--undo", file)
    assert file.read_bytes() == original


CODEX_KEYS = [
    'url = "https://x.invalid" # the address',
    'bearer_token_env_var = "V"',
    "# from the vault\nenabled = true",
    'http_headers = {X-B = "b", X-A = "a"}',
    'env_http_headers = {X-C = "V"}',
    'http_headers_helper = "print ${SECRET}"',
    'http_headers_helper_env_vars = ["VAULT", "V"]',
]


@settings(max_examples=12)
@given(st.permutations(CODEX_KEYS), st.sampled_from(["", "\n", "\n\n# mine\n[other]\nx = 1\n"]))
def test_a_codex_entry_comes_back_in_its_order(tmp_path_factory, lines, rest):
    file = tmp_path_factory.mktemp("order") / "config.toml"
    file.write_text(text := "[mcp_servers.r]\n" + "\n".join(lines) + rest)
    before = reached(file)
    assert before["r"][1] == "print ${SECRET}"

    wrap(file)

    entry = data_of(file)["mcp_servers"]["r"]
    assert entry.keys() == {"command", "args", "env", "env_vars", "enabled"}
    assert "VAULT" in entry["env_vars"]
    assert reached(file) == before
    file.with_name("config.toml.counterfoil-1.bak").unlink()
    wrap("--undo", file)
    assert file.read_text() == text


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_permissions_and_links_are_kept_and_the_backup_is_private(write, tmp_path):
    target = write("dotfiles/mcp.json", JSON)
    target.chmod(0o664)
    link = tmp_path / "mcp.json"
    link.symlink_to(target)
    wrap(link)
    assert link.is_symlink()
    assert '"serve"' in target.read_text("utf-8")
    assert stat.S_IMODE(target.stat().st_mode) == 0o664
    assert stat.S_IMODE((tmp_path / "mcp.json.counterfoil-1.bak").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("f.json", '{"mcpServers": {"a": {"command": "npx @playwright/mcp", "args": []}}}'),
        ("f.toml", '[mcp_servers.a]\ncommand = "npx @playwright/mcp"\nargs = []\n'),
    ],
)
def test_a_whole_command_line_with_empty_args_is_wrapped_and_comes_back(write, name, content):
    file = write(name, content)
    wrap(file)
    (entry,) = [*data_of(file).values()][-1].values()
    wrapping, start = parse_wrapping(words := [entry["command"], *entry["args"]])
    server = load_wrapped(wrapping, words[start:]).servers["a"]
    assert (server.endpoint.command, server.endpoint.args) == ("npx", ("@playwright/mcp",))
    assert server.policy.for_tool("click").on_repeat == "run"
    wrap("--undo", file)
    assert file.read_text("utf-8") == content


def test_a_dry_run_writes_nothing(write, tmp_path):
    file = write("mcp.json", JSON)
    report = json.loads(wrap(file, "--dry-run", "--json"))
    assert [entry["preset"] for entry in report["entries"]] == ["browser", None, "SQL", None, None]
    assert (list(tmp_path.iterdir()), file.read_text("utf-8")) == ([file], JSON)


def test_a_failed_write_leaves_the_file_whole(write, tmp_path, monkeypatch):
    file = write("mcp.json", JSON)
    flushes = iter([None, None])

    def fail_on_the_config(_):
        if next(flushes, "full"):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_on_the_config)
    assert "is unchanged" in wrap(file, code=1)
    assert file.read_text("utf-8") == JSON
    assert not list(tmp_path.glob(".*"))


def test_an_edit_made_meanwhile_is_not_overwritten(write):
    plan = WrapPlan(write("mcp.json", JSON), ())
    plan.wrap(ledger=None, launcher=None)
    file = write("mcp.json", JSON + "// just saved")
    with pytest.raises(ConfigError, match="changed just now"):
        plan.carry_out()
    assert file.read_text("utf-8").endswith("just saved")


def test_later_edits_survive_another_wrap_and_the_undo(write, tmp_path):
    file = write("mcp.json", JSON)
    wrap(file, "--server", "café")
    policy = tmp_path / "mcp.counterfoil.jsonc"
    policy.write_text(policy.read_text("utf-8").replace('"run"', '"warn"'), "utf-8")
    file.write_text(file.read_text("utf-8").replace("@latest", "@1.2"), "utf-8")
    wrap(file)
    servers = load([file]).servers
    assert servers["café"].policy.for_tool("browser_click").on_repeat == "warn"
    assert servers["db"].policy.for_tool("list_schemas").effect == "read"
    wrap("--undo", file)
    assert file.read_text("utf-8") == JSON.replace("@latest", "@1.2")
    assert (tmp_path / "mcp.json.counterfoil-1.bak").read_text("utf-8") == JSON


@pytest.mark.parametrize("edit", [('"pkg"', '"pkg@2"'), ("# local", "# nearby")])
def test_no_backup_takes_back_a_later_edit(write, edit):
    file = write("config.toml", TOML)
    wrap(file)
    file.write_text(file.read_text().replace(*edit))
    wrap("--undo", file)
    assert edit[1] in file.read_text()


def test_variables_added_later_are_named_by_the_next_wrap(write):
    file = write("mcp.json", JSON)
    wrap(file)
    write("mcp.json", file.read_text("utf-8").replace('{"URI"', '{"NEW": "x", "URI"'))
    assert "Run `counterfoil wrap` again" in load([file]).notes[0]
    assert "updated" in wrap(file)
    assert load([file]).notes == ()


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "x", "sandboxEnabled": True},
        {"command": "counterfoil", "args": ["serve", "--config", "other.json"]},
        {"url": "https://x.invalid", "oauth": {"clientId": "c"}},
        {"url": "https://x.invalid", "headersHelper": "print ${TOKEN}"},
        {"url": "https://x.invalid", "headers": {"A-B": "1", "A_B": "2"}},
        {"url": "unix:///tmp/server.sock"},
        {"type": "ws", "url": "ws://x.invalid"},
    ],
)
def test_an_entry_that_would_not_work_is_left_alone(write, entry):
    file = write("mcp.json", {"mcpServers": {"a": entry, "b": {"command": "x"}}})
    actions = [each["action"] for each in json.loads(wrap(file, "--json"))["entries"]]
    assert [action == "wrapped" for action in actions] == [False, True]
    assert data_of(file)["mcpServers"]["a"] == entry


def test_a_wrapped_entry_that_needs_its_editor_is_no_fault(write):
    file = write("mcp.json", {"servers": {"a": {"command": "x", "env": {"K": "${input:k}"}}}})
    assert list(load([file]).broken) == ["a"]
    wrap(file)
    assert "set COUNTERFOIL_INPUT_K" in load([file]).skipped["a"]


def test_options_are_checked(write):
    file = write("mcp.json", JSON)
    assert "did you mean 'bare'" in wrap(file, "--server", "bar", code=1)
    assert "SECRET" not in wrap(file, "--ledger", "postgresql://u:SECRET@db.invalid/x", code=1)
    wrap(file, "--command", "python", code=2)
    wrap(file, "--command", "uvx counterfoil", "--ledger", "calls.db")
    entry = data_of(file)["servers"]["bare"]
    assert [entry["command"], *entry["args"][:2]] == ["uvx", "counterfoil", "serve"]
    assert str(file.with_name("calls.db")) in entry["args"]


blanks = st.sampled_from(["", " ", "\n  ", "\r\n\t", "/*,*/", " // ]\n"])
entries = st.sampled_from(
    [
        {"command": "x"},
        {"args": ["a", "--", "b"], "command": "x", "env": {"K": "v"}},
        {"headers": {"A": "1", "B": "2"}, "url": "https://x.invalid", "type": "sse"},
        {"headersHelper": "h", "httpUrl": "https://x.invalid"},
    ]
)


@given(entries, st.booleans(), st.data())
def test_any_layout_comes_back(tmp_path_factory, entry, trailing_commas, data):
    text = json.dumps({"mcpServers": {"a": entry}})
    text = re.sub(r"(?=[}\]])", "," * trailing_commas, text)
    text = re.sub(r"(?<=[{\[, ])|(?=[}\],])", lambda _: data.draw(blanks), text)
    file = tmp_path_factory.mktemp("layout") / "mcp.json"
    file.write_bytes(text.encode())
    before = reached(file)
    wrap(file)
    assert reached(file) == before
    assert file.read_text().count("/*") == text.count("/*")
    wrap("--undo", file)
    assert data_of(file) == {"mcpServers": {"a": entry}}


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        (["npx", "-y", "@playwright/mcp@latest"], "browser"),
        (["node", "C:\\p\\node_modules\\@playwright\\mcp\\cli.js"], "browser"),
        (["/venv/bin/mcp-shell-server"], "shell"),
        (["uvx", "mcp-server-sqlite", "--db-path", "x"], "SQL"),
        (["server-filesystem", "/src/playwright-mcp"], None),
        (["server-filesystem", "playwright-mcp/src"], None),
        (["uvx", "postgres-mcp-writer"], None),
    ],
)
def test_which_servers_get_a_preset(words, kind):
    assert getattr(preset_for(words), "kind", None) == kind


def is_read(sql):
    return EffectWhen(argument="sql", matches=PLAIN_SELECT, effect="read").applies_to({"sql": sql})


@pytest.mark.parametrize(
    "sql",
    [
        "select 1; drop table t",
        "select 1;\ndelete from t;",
        "select * into copy from t",
        "select 1into copy",
        "select nextval('s')",
        "select delete_user (1)",
        "select my.count(*) from t",
        "select next value for s",
        "select * from t for\nupdate",
        "select @a := 1",
        "select 1 /*! ; drop table t */",
        "with gone as (delete from t returning *) select * from gone",
        "explain analyze delete from t",
        "-- select 1\ndelete from t",
    ],
)
def test_the_sql_preset_takes_no_write_for_a_read(sql):
    assert not is_read(sql)


def test_the_sql_preset_knows_a_plain_select():
    assert is_read("SELECT count(*), a.b\nFROM a WHERE c LIKE 'x%' ORDER BY 1 LIMIT 5;\n")


fragments = [" ", "\n", ";", "1", "* from t", "--", "'", "delete from t", "update t set a=2"]


@given(st.lists(st.sampled_from(fragments), max_size=6))
def test_what_the_sql_preset_calls_a_read_changes_nothing(pieces):
    sql = "select " + "".join(pieces)
    database = sqlite3.connect(":memory:")
    database.executescript("create table t (a); insert into t values (1)")
    try:
        database.executescript(sql)
    except sqlite3.Error:
        pass
    finally:
        rows = database.execute("select a from t").fetchall()
        database.close()
    assert rows == [(1,)] or not is_read(sql)
